"""Python as the host: compiles a function, links it with libgraft.so, and calls it.

    python3 host.py [path/to/libgraft.so]
"""
import ctypes
import subprocess
import sys
import tempfile
from ctypes import POINTER, byref, c_bool, c_char_p, c_long, c_size_t, c_void_p
from pathlib import Path
from typing import Any

SOURCE = b"""
#include <stdlib.h>
long triangle(const char *text) { long n = atol(text); return n * (n + 1) / 2; }
"""

graft = ctypes.CDLL(sys.argv[1] if len(sys.argv) > 1 else "libgraft.so.0")


def declare(function: Any, result: Any, *parameters: Any) -> None:
    function.restype, function.argtypes = result, parameters


ErrorSlot = POINTER(c_void_p)
declare(graft.graft_session_new, c_void_p, c_void_p, ErrorSlot)
declare(graft.graft_session_free, None, c_void_p)
declare(graft.graft_load, c_void_p, c_void_p, c_char_p, c_char_p, c_size_t, ErrorSlot)
declare(graft.graft_lookup, c_void_p, c_void_p, c_char_p)
declare(graft.graft_unload, c_bool, c_void_p, ErrorSlot)
declare(graft.graft_error_message, c_char_p, c_void_p)
declare(graft.graft_error_free, None, c_void_p)


def checked(function: Any, *arguments: Any) -> Any:
    """Calls a function whose last parameter takes an error, and raises that error."""
    error = c_void_p()
    result = function(*arguments, byref(error))
    if error:
        message = graft.graft_error_message(error).decode(errors="replace")
        graft.graft_error_free(error)
        raise RuntimeError(message)
    return result


def compile_c(source: bytes) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "out.o")
        command = ["cc", "-O2", "-fPIC", "-xc", "-c", "-", "-o", str(output)]
        subprocess.run(command, input=source, check=True)
        return output.read_bytes()


def main() -> None:
    code = compile_c(SOURCE)
    session = checked(graft.graft_session_new, None)
    module = checked(graft.graft_load, session, b"triangle.o", code, len(code))
    triangle = ctypes.CFUNCTYPE(c_long, c_char_p)(graft.graft_lookup(module, b"triangle"))
    print(triangle(b"100"))
    checked(graft.graft_unload, module)
    graft.graft_session_free(session)


if __name__ == "__main__":
    main()
