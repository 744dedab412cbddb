"""Numba on MCJIT and on graft, each in fresh processes that take turns. `make bench-numba` runs it.

The time in the linker runs from the moment that LLVM hands over an object until finalize_object
returns, so it leaves out code generation and includes the Python of graft's adapter.
"""
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from typing import Any

FUNCTIONS = 150
ROUNDS = 3
MOST_MODULES = 100_000
SOURCE = "def f(a):\n s = 0.0\n for x in a:\n  s += x * {}\n return s"


def footprint() -> tuple[int, int]:
    """Resident bytes, and mappings."""
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGESIZE"), Path("/proc/self/maps").read_text().count("\n")


def compile_functions() -> None:
    import numba
    from numba.core import codegen
    compiled_at = linking = 0.0
    on_object = codegen.JITCodeLibrary._object_compiled_hook
    finalize = codegen.JITCodeLibrary._finalize_specific

    def note_object(module: Any, code: bytes) -> None:
        nonlocal compiled_at
        on_object(module, code)
        compiled_at = time.perf_counter()

    def time_finalize(library: Any) -> None:
        nonlocal linking
        finalize(library)
        linking += time.perf_counter() - compiled_at

    def compile_one(number: int) -> Any:
        names: dict[str, Any] = {}
        exec(SOURCE.format(number), names)
        return numba.njit("float64(float64[:])")(names["f"])

    codegen.JITCodeLibrary._object_compiled_hook = staticmethod(note_object)
    codegen.JITCodeLibrary._finalize_specific = time_finalize
    kept = [compile_one(0)]
    linking, before, start = 0.0, footprint(), time.perf_counter()
    kept += [compile_one(number + 1) for number in range(FUNCTIONS)]
    totals = {"time in the linker, us": linking * 1e6,
              "whole compile time, ms": (time.perf_counter() - start) * 1e3,
              "resident memory, kB": (footprint()[0] - before[0]) / 1e3,
              "mappings": footprint()[1] - before[1]}
    print(json.dumps({name: total / FUNCTIONS for name, total in totals.items()}))


def fill_engine() -> None:
    """Prints its progress, because MCJIT ends the process when it runs out of mappings."""
    import llvmlite.binding as llvm
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(jit=True)
    code = machine.emit_object(llvm.parse_assembly(
        "@n = internal global i32 1 define i32 @f() { %n = load volatile i32, ptr @n ret i32 %n }"))
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    for count in range(1, MOST_MODULES + 1):
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        if count % 100 == 0:
            print(count, flush=True)
    os._exit(0)


def last_line(linker: str, job: str) -> str:
    result = subprocess.run([sys.executable, __file__, linker, job], capture_output=True, text=True)
    if not result.stdout:
        sys.exit(result.stderr)
    return result.stdout.splitlines()[-1]


def main() -> None:
    linkers = ("MCJIT", "graft")
    rounds = [{linker: json.loads(last_line(linker, "compile")) for linker in linkers}
              for _ in range(ROUNDS)]
    print(f"{'For each function':32}{linkers[0]:>10}{linkers[1]:>10}")
    for name in rounds[0]["graft"]:
        medians = (median(figures[linker][name] for figures in rounds) for linker in linkers)
        print(f"{name:32}" + "".join(f"{value:10.2f}" for value in medians))
    print(f"{f'Modules that fit, of {MOST_MODULES}':32}"
          + "".join(f"{last_line(linker, 'fill'):>10}" for linker in linkers))


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    else:
        if sys.argv[1] == "graft":
            import graft.llvmlite
            graft.llvmlite.install()
        {"compile": compile_functions, "fill": fill_engine}[sys.argv[2]]()
