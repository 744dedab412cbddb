"""What Numba's and llvmlite's suites cannot tell: that graft is the linker, and how it fails."""
import ctypes
import os
import subprocess
import sys

import llvmlite.binding as llvm
import numba
import pytest

import graft
import graft.llvmlite


def new_engine():
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(jit=True)
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)


def add(engine, source):
    engine.add_module(llvm.parse_assembly(source))
    engine.finalize_object()


def call(engine, name):
    return ctypes.CFUNCTYPE(ctypes.c_int)(engine.get_function_address(name))()


def test_numbas_code_is_in_grafts_session():
    function = numba.cfunc("int64(int64)")(lambda n: n + 1)
    assert function.ctypes(41) == 42
    engine = numba.core.registry.cpu_target.target_context.codegen()._engine._ee
    assert engine.session.symbolize(function.address).symbol == function.native_name


def test_a_link_error_is_an_exception_and_the_engine_goes_on():
    engine = new_engine()
    with pytest.raises(graft.UndefinedSymbolError, match="'absent'"):
        add(engine, "declare i32 @absent() define i32 @f() { %r = call i32 @absent() ret i32 %r }")
    add(engine, "define i32 @f() { ret i32 7 }")
    assert call(engine, "f") == 7


def test_numba_goes_on_after_a_link_error():
    absent = numba.types.ExternalFunction("absent", numba.int64())
    with pytest.raises(graft.UndefinedSymbolError, match="'absent'"):
        numba.njit(lambda: absent())()
    assert numba.njit(lambda: 7)() == 7


def test_commons_are_shared_and_later_functions_replace_earlier_ones():
    engine = new_engine()
    for step in (1, 10):
        add(engine, f"""@count = common global i32 0
            define i32 @bump() {{
              %old = atomicrmw add ptr @count, i32 {step} monotonic
              ret i32 %old
            }}""")
        call(engine, "bump")
    assert ctypes.c_int.from_address(engine.get_global_value_address("count")).value == 11


def test_installing_too_late_is_refused():
    script = ("import numba, graft.llvmlite as g; g.uninstall(); numba.njit(lambda: 1)();"
              "g.install()")
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, env=os.environ)
    assert b"already using MCJIT" in result.stderr
