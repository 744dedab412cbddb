"""Python functions in place of helpers, kfuncs and maps."""
from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._calls import text
from .._native import ffi, lib
from ..errors import TrapError, UsageError
from ..session import note_exception


class Call:
    """One call of a mock, which is good until the mock returns. Addresses are the program's."""

    def __init__(self, handle: Any, arguments: tuple[int, ...]):
        self._handle = handle
        self.arguments = arguments
        """r1 to r5."""
        self.helper: int = lib.graft_bpf_called_helper(handle)
        """The number of the helper that was called, which a map's mock needs."""

    def _reach(self, function: Any, address: int, size: int) -> Any:
        pointer = function(self._live_handle(), address, size)
        if not pointer:
            raise TrapError(f"the program may not reach {size} bytes at {address:#x}")
        return ffi.buffer(pointer, size)

    def _live_handle(self) -> Any:
        if not self._handle:
            raise UsageError("the mock has returned")
        return self._handle

    def read(self, address: int, size: int) -> bytes:
        return bytes(self._reach(lib.graft_bpf_readable, address, size))

    def write(self, address: int, data: bytes) -> None:
        self._reach(lib.graft_bpf_writable, address, len(data))[:] = data

    def allocate(self, data: bytes) -> int:
        """The address of a copy that lasts until the run ends, for a mock to return."""
        address: int = lib.graft_bpf_allocate(self._live_handle(), len(data))
        self.write(address, data)
        return address

    @property
    def packet(self) -> bytes:
        size = ffi.new("size_t *")
        address = lib.graft_bpf_packet_address(self._live_handle(), size)
        return self.read(address, size[0]) if size[0] else b""


Mock = Callable[[Call], int | None]
"""Returns r0, which may be negative; None is zero. An exception makes the run raise TrapError."""


@ffi.def_extern()  # type: ignore[misc]
def call_helper(handle: Any, arguments: Any, context: Any) -> int:
    this_call = Call(handle, tuple(arguments[0:5]))
    try:
        return int(ffi.from_handle(context)(this_call) or 0) & ((1 << 64) - 1)
    except BaseException as exception:
        lib.graft_bpf_fail(handle, note_exception(exception))
        return 0
    finally:
        this_call._handle = None


@ffi.def_extern()  # type: ignore[misc]
def print_text(context: Any, line: Any) -> None:
    ffi.from_handle(context).append(text(line))
