"""Puts every Python process of a test run on graft, including those that the tests start."""
import graft.llvmlite

graft.llvmlite.install()
