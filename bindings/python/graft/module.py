"""What a link made, and the functions in it."""
from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any

from ._calls import c_string, call, numbered, text, to_int
from ._native import ffi, lib
from .errors import UndefinedSymbolError, UsageError

if TYPE_CHECKING:
    from .session import Session


def _give_up(session: Session, handle: Any, _kept: list[object]) -> None:
    if not session.closed:
        call(lib.graft_unload_when_unused, handle)


class Module:
    """Linked code. It is unloaded once nothing refers to it or to its functions, and no other
    module needs it. A published module stays until unload() or the end of its session."""

    def __init__(self, session: Session, handle: Any, kept: list[object], is_published: bool):
        self.session = session
        self.name = text(lib.graft_module_name(handle))
        self._handle = handle
        self._is_unloaded = False
        # At exit the library runs the destructors, in their turn among the process's own.
        self._finalizer = weakref.finalize(self, _give_up, session, handle, kept)
        self._finalizer.atexit = False
        if is_published:
            self._finalizer.detach()

    @property
    def handle(self) -> Any:
        """The graft_module *, for calls through cffi."""
        if self._is_unloaded or self.session.closed:
            raise UsageError(f"{self.name} has been unloaded")
        return self._handle

    def lookup(self, symbol: str) -> int | None:
        """The address of an export, or None. It does not keep the module alive."""
        return to_int(lib.graft_lookup(self.handle, c_string(symbol))) or None

    def __getitem__(self, symbol: str) -> int:
        address = self.lookup(symbol)
        if address is None:
            raise UndefinedSymbolError(f"{self.name} exports no symbol {symbol!r}")
        return address

    def __contains__(self, symbol: str) -> bool:
        return self.lookup(symbol) is not None

    @property
    def exports(self) -> dict[str, int]:
        return {text(item.name): to_int(item.address)
                for item in numbered(lib.graft_module_get_export, self.handle, "graft_export")}

    def function(self, symbol: str, signature: str | type) -> Function:
        """`signature` is a C function type, such as "double(const char *, int)", or a type from
        ctypes.CFUNCTYPE. Declare any structs that it names with session.ffi.cdef()."""
        address = self[symbol]
        if not isinstance(signature, str):
            return Function(self, symbol, address, signature(address))
        result, bracket, parameters = signature.partition("(")
        pointer = signature if parameters.startswith("*)") else f"{result}(*){bracket}{parameters}"
        return Function(self, symbol, address, self.session.ffi.cast(pointer, address))

    def variable(self, symbol: str, c_type: str) -> Any:
        """A cffi pointer to an exported variable, which keeps the module alive."""
        types = self.session.ffi
        pointer = types.cast(types.getctype(c_type, "*"), self[symbol])
        return types.gc(pointer, lambda _, module=self: None)

    def start(self) -> None:
        """Runs the constructors of a module that was linked with defer_start."""
        call(lib.graft_start, self.handle, 0, ffi.NULL)

    def run_destructors(self) -> None:
        """Runs the destructors, and leaves the module loaded."""
        call(lib.graft_run_destructors, self.handle)

    def unload(self) -> None:
        """Unloads it now, or raises InUseError. No thread may be running its code."""
        if self._is_unloaded or self.session.closed:
            return
        call(lib.graft_unload, self._handle)
        self._is_unloaded = True
        self._finalizer.detach()

    def __enter__(self) -> Module:
        return self

    def __exit__(self, *exception: object) -> None:
        self.unload()

    def __repr__(self) -> str:
        return f"<graft.Module {self.name!r}>"


class Function:
    """A native function. It keeps its module alive, and releases the GIL while it runs."""

    def __init__(self, module: Module, name: str, address: int, target: Any):
        self.module = module
        self.name = name
        self.address = address
        self._target = target

    def __call__(self, *arguments: Any) -> Any:
        self.module.handle  # raises if the code is gone
        return self._target(*arguments)

    def __repr__(self) -> str:
        return f"<graft.Function {self.name!r} of {self.module.name!r}>"
