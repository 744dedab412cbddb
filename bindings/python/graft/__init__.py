"""graft turns relocatable objects into running code inside this process.

    module = graft.load("plugin.o", symbols={"host_log": callback})
    add = module.function("add", "int(int, int)")
    add(2, 3)
"""
from ._calls import text as _text
from ._native import lib as _lib
from .errors import (DuplicateSymbolError, Error, IncompatibleError, InUseError, MalformedError,
                     NoMemoryError, OutOfReachError, PassError, StaticTlsError, SystemCallError,
                     TrapError, UndefinedSymbolError, UnsupportedError, UsageError)
from .module import Function, Module
from .session import Link, Location, Session, Stats, load

__version__ = _text(_lib.graft_version())

__all__ = [
    "DuplicateSymbolError", "Error", "Function", "InUseError", "IncompatibleError", "Link",
    "Location", "MalformedError", "Module", "NoMemoryError", "OutOfReachError", "PassError",
    "Session", "StaticTlsError", "Stats", "SystemCallError", "TrapError", "UndefinedSymbolError",
    "UnsupportedError", "UsageError", "load",
]
