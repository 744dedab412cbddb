"""Puts llvmlite, and so Numba, on graft.

    import graft.llvmlite
    graft.llvmlite.install()  # before anything is compiled

LLVM still generates the code. graft takes the place of MCJIT, which linked it.
"""
from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding import executionengine
from llvmlite.binding.ffi import ObjectRef

from .errors import UsageError
from .module import Module
from .session import Input, Session

_originals: list[tuple[object, str, object]] = []


class ExecutionEngine(llvm.ExecutionEngine):  # type: ignore[misc]
    """llvmlite's engine, with MCJIT's rules: modules are compiled when they are first needed, a
    later strong definition replaces an earlier one, and weak and common ones are shared."""

    def __init__(self, module: Any, target_machine: Any):
        ObjectRef.__init__(self, target_machine._ptr)
        target_machine._owned = True
        self._target_machine = target_machine
        self._td = None
        self._modules: set[Any] = set()
        self._uncompiled: list[Any] = []
        self._unlinked: list[tuple[str, Input]] = []
        self._linked: list[Module] = []
        self._started = 0  # how many of those have run their constructors
        self._notify: Callable[[Any, bytes], None] | None = None
        self._get_buffer: Callable[[Any], bytes | None] | None = None
        # LLVM's own table holds the symbols of add_symbol and load_library_permanently.
        self.session = Session(resolver=llvm.address_of_symbol)
        self.add_module(module)

    def _check_open(self) -> None:
        if self.closed:
            raise ctypes.ArgumentError("the execution engine has been closed")

    def add_module(self, module: Any) -> None:
        self._check_open()
        if module in self._modules:
            raise KeyError("module already added to this engine")
        if not module.data_layout:
            module.data_layout = str(self.target_data)
        module._owned = True
        self._modules.add(module)
        self._uncompiled.append(module)

    def remove_module(self, module: Any) -> None:
        """As with MCJIT, code that was linked from the module stays."""
        self._check_open()
        self._modules.remove(module)
        self._uncompiled = [other for other in self._uncompiled if other is not module]
        module._owned = False

    def add_object_file(self, obj_file: Any) -> None:
        self._check_open()
        if isinstance(obj_file, str):
            obj_file = llvm.ObjectFileRef.from_path(obj_file)
        if not hasattr(obj_file, "graft_bytes"):
            raise UsageError("the object file was opened before graft.llvmlite.install()")
        self._unlinked.append(("<object file>", obj_file.graft_bytes))

    def add_global_mapping(self, gv: Any, addr: int) -> None:
        self._check_open()
        self.session.define(gv.name, addr)

    def set_object_cache(self, notify_func: Callable[[Any, bytes], None] | None = None,
                         getbuffer_func: Callable[[Any], bytes | None] | None = None) -> None:
        self._notify = notify_func
        self._get_buffer = getbuffer_func

    def _compile(self, module: Any) -> bytes:
        code = self._get_buffer(module) if self._get_buffer else None
        if code is None:
            code = bytes(self._target_machine.emit_object(module))
            if self._notify:
                self._notify(module, code)
        return code

    def finalize_object(self) -> None:
        """Links all that was added since the last call as one module, so its parts may use each
        other. If that raises a graft.Error they are dropped, and the engine can go on."""
        self._check_open()
        modules, self._uncompiled = self._uncompiled, []
        inputs, self._unlinked = self._unlinked, []
        inputs += [(module.name, self._compile(module)) for module in modules]
        if not inputs:
            return
        with self.session.link(name=inputs[-1][0], override=True, share_weak=True,
                               defer_start=True) as link:
            for name, code in inputs:
                link.add(code, name=name)
            self._linked.append(link.finish())

    def get_function_address(self, name: str) -> int:
        """Zero if nothing defines it. Pending modules are linked only if the name is still unknown:
        Numba asks for other names while a recursive function's imports are not yet mapped."""
        self._check_open()
        if self.session.lookup(name) is None:
            self.finalize_object()
        return self.session.lookup(name) or 0

    get_global_value_address = get_function_address

    def run_static_constructors(self) -> None:
        self.finalize_object()
        for module in self._linked[self._started:]:
            module.start()
            self._started += 1

    def run_static_destructors(self) -> None:
        self._check_open()
        for module in reversed(self._linked):
            module.run_destructors()

    @property
    def target_data(self) -> Any:
        self._check_open()
        if self._td is None:
            self._td = self._target_machine.target_data
        return self._td

    def enable_jit_events(self) -> bool:
        """Tells perf about later code, in a perf map and a jitdump file."""
        self.session.enable(perf_map=True, jitdump=True)
        return True

    def _dispose(self) -> None:
        self.session.close()
        for owned in [*self._modules, self._target_machine]:
            if not owned.closed:
                owned._owned = False
                owned.close()
        self._modules.clear()


def _let_numba_call_any_engine() -> None:
    """Numba's wrapper calls some methods on llvmlite's class, and not on its own engine."""
    def forward(name: str) -> Callable[..., Any]:
        return lambda wrapper, *arguments: getattr(wrapper._ee, name)(*arguments)

    wrapper_class = getattr(sys.modules.get("numba.core.codegen"), "JitEngine", None)
    for name, method in list(vars(wrapper_class).items()) if wrapper_class else []:
        if getattr(method, "__wrapped__", None) is vars(llvm.ExecutionEngine).get(name, False):
            setattr(wrapper_class, name, forward(name))


def create_mcjit_compiler(module: Any, target_machine: Any,
                          use_lmm: bool | None = None) -> ExecutionEngine:
    """`use_lmm` chooses MCJIT's memory manager, and so means nothing here."""
    _let_numba_call_any_engine()
    return ExecutionEngine(module, target_machine)


def _replace(owner: object, name: str, value: object) -> None:
    _originals.append((owner, name, vars(owner)[name]))
    setattr(owner, name, value)


def _numba_has_an_engine() -> bool:
    registry = sys.modules.get("numba.core.registry")
    return bool(registry) and "_toplevel_target_context" in vars(getattr(registry, "cpu_target"))


def install() -> None:
    """Makes the engines that llvmlite creates from now on use graft. Numba makes its one engine for
    its first jitted function, so after that this raises UsageError."""
    if _originals:
        return
    if _numba_has_an_engine():
        raise UsageError("Numba is already using MCJIT: call graft.llvmlite.install() before the "
                         "first function is decorated or compiled")
    from_data = llvm.ObjectFileRef.from_data

    # LLVM does not give an object file's bytes back.
    def keep_data(_: type, data: bytes) -> Any:
        reference = from_data(data)
        reference.graft_bytes = data
        return reference

    def keep_file(cls: type, path: str) -> Any:
        with open(path, "rb") as file:
            return keep_data(cls, file.read())

    _replace(llvm.ObjectFileRef, "from_data", classmethod(keep_data))
    _replace(llvm.ObjectFileRef, "from_path", classmethod(keep_file))
    for owner in (llvm, executionengine):
        _replace(owner, "create_mcjit_compiler", create_mcjit_compiler)


def uninstall() -> None:
    """Undoes install(). Engines that exist keep using graft."""
    while _originals:
        setattr(*_originals.pop())
