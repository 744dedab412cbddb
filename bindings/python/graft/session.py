"""Sessions and links."""
from __future__ import annotations

import ctypes
import os
import threading
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ._calls import c_string, call, flags, sized, text, to_int
from ._native import ffi, lib
from .errors import Error, UsageError
from .module import Function, Module

Input = str | os.PathLike[str] | bytes | bytearray | memoryview
"""The path of an object, an archive or a shared library; or an object's or an archive's bytes."""

Resolver = Callable[[str], object]

_raised = threading.local()  # what a callback on this thread raised, for the error's __cause__


def address_of(value: object) -> int:
    """Takes an int, a Function, a cffi pointer or callback, or any ctypes object."""
    if isinstance(value, int) and 0 <= value < 1 << 64:
        return value
    if isinstance(value, Function):
        return value.address
    if isinstance(value, ffi.CData):
        return to_int(value)
    if isinstance(value, (ctypes._CFuncPtr, ctypes._Pointer,  # type: ignore[attr-defined]
                          ctypes.c_void_p)):
        return ctypes.cast(value, ctypes.c_void_p).value or 0
    if isinstance(value, (ctypes._SimpleCData, ctypes.Array, ctypes.Structure, ctypes.Union)):
        return ctypes.addressof(value)
    raise TypeError(f"{value!r} is not an address: give an int, or a cffi or ctypes object")


def note_exception(exception: BaseException) -> Any:
    """For a callback, which cannot raise through C. Returns the exception's message for C."""
    _raised.exception = exception
    return c_string(f"{type(exception).__name__}: {exception}".replace("\0", ""))


def call_with_callbacks(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return call(function, *arguments)
    except Error as error:
        cause = vars(_raised).pop("exception", None)
        if cause and not isinstance(cause, Exception):
            raise cause from None  # such as KeyboardInterrupt
        raise error from cause


@dataclass
class _Resolution:
    resolver: Resolver
    kept: list[object]


@ffi.def_extern()  # type: ignore[misc]
def resolve_symbol(context: Any, link: Any, symbol: Any) -> Any:
    resolution: _Resolution = ffi.from_handle(context)
    try:
        answer = resolution.resolver(text(symbol))
        if not isinstance(answer, (int, type(None))):
            resolution.kept.append(answer)
        return ffi.cast("void *", address_of(answer) if answer is not None else 0)
    except BaseException as exception:
        lib.graft_link_fail(link, lib.GRAFT_ERROR_UNDEFINED, note_exception(exception))
        return ffi.NULL


def _free_session(handle: Any, _kept: list[object]) -> None:
    lib.graft_session_free(handle)


@dataclass(frozen=True)
class Stats:
    modules: int
    links: int
    module_bytes: int
    total_bytes: int
    peak_bytes: int


@dataclass(frozen=True)
class Location:
    module: str
    symbol: str | None
    offset: int


class Session:
    """Memory and a symbol scope that modules share. It lives as long as any of them.

    An undefined symbol is looked for in `symbols` and define(), in published modules, through
    `resolver`, and in the process. With `resolver_last`, the last two swap. The session keeps alive
    the objects that it is given as symbols."""

    def __init__(self, symbols: Mapping[str, object] | None = None, *,
                 resolver: Resolver | None = None, resolver_last: bool = False,
                 cache_resolver: bool = False, process_symbols: bool = True,
                 keep_local_names: bool = False, gdb: bool = False, perf_map: bool = False,
                 jitdump: bool = False, memory_limit: int = 0):
        options = sized("graft_session_options", memory_limit=memory_limit, flags=flags(
            "GRAFT_SESSION_", resolver_last=resolver_last, cache_resolver=cache_resolver,
            no_process_symbols=not process_symbols, keep_local_names=keep_local_names, gdb=gdb,
            perf_map=perf_map, jitdump=jitdump))
        self._handle = call(lib.graft_session_new, options)
        self._kept: list[object] = []
        self._links: weakref.WeakSet[Link] = weakref.WeakSet()
        self._finalizer = weakref.finalize(self, _free_session, self._handle, self._kept)
        self._finalizer.atexit = False
        if resolver:
            context = ffi.new_handle(_Resolution(resolver, self._kept))
            self._kept.append(context)
            lib.graft_session_set_resolver(self._handle, lib.resolve_symbol, context)
        for name, value in (symbols or {}).items():
            self.define(name, value)

    @property
    def closed(self) -> bool:
        return not self._finalizer.alive

    @property
    def handle(self) -> Any:
        """The graft_session *, for calls through cffi."""
        if self.closed:
            raise UsageError("the session has been closed")
        return self._handle

    @cached_property
    def ffi(self) -> Any:
        """The cffi.FFI that reads signatures. Use it for callbacks, structs and buffers."""
        from cffi import FFI
        return FFI()

    def define(self, symbol: str, value: object) -> None:
        """Gives later links a symbol. A ctypes variable stands for its own address."""
        call(lib.graft_define, self.handle, c_string(symbol), ffi.cast("void *", address_of(value)))
        if isinstance(value, Function) and value.module.session is self:
            # Holding it would make a cycle through the finalizers, so the module just stays.
            value.module._finalizer.detach()
        elif not isinstance(value, int):
            self._kept.append(value)

    def lookup(self, symbol: str) -> int | None:
        """The address that define() or a published module gives a symbol, or None."""
        return to_int(lib.graft_session_lookup(self.handle, c_string(symbol), ffi.NULL)) or None

    def link(self, **options: Any) -> Link:
        """Starts a link of many inputs. The options are Link's."""
        return Link(self, **options)

    def load(self, *inputs: Input, **options: Any) -> Module:
        """Links the inputs as one module, and runs its constructors. The options are Link's."""
        with self.link(**options) as link:
            for item in inputs:
                link.add(item)
            return link.finish()

    def enable(self, *, gdb: bool = False, perf_map: bool = False, jitdump: bool = False) -> None:
        """Shows the links that follow to GDB or perf."""
        call(lib.graft_session_enable, self.handle,
             flags("GRAFT_SESSION_", gdb=gdb, perf_map=perf_map, jitdump=jitdump))

    def symbolize(self, address: int) -> Location | None:
        found = sized("graft_location")
        if not lib.graft_symbolize(self.handle, ffi.cast("void *", address), found):
            return None
        return Location(text(lib.graft_module_name(found.module)), text(found.symbol) or None,
                        found.offset)

    @property
    def stats(self) -> Stats:
        stats = sized("graft_session_stats")
        lib.graft_session_get_stats(self.handle, stats)
        return Stats(stats.modules, stats.links, stats.module_bytes, stats.total_bytes,
                     stats.peak_bytes)

    def close(self) -> None:
        """Unloads every module now. No thread may be using the session or running its code."""
        for link in list(self._links):
            link.cancel()
        self._finalizer()

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _cancel(session: Session, handle: Any) -> None:
    if not session.closed:
        lib.graft_link_cancel(handle)


class Link:
    """The inputs of a link that has not run yet. finish() reports the first failure.

    publish       later links resolve against this module
    override      the same, but ahead of the modules that are published already
    share_weak    weak and common definitions give way to those of published modules
    gc_sections   drop what `entry`, the roots and constructors do not need
    defer_start   run no constructor until Module.start()
    """

    def __init__(self, session: Session, *, name: str | None = None, entry: str | None = None,
                 publish: bool = False, override: bool = False, share_weak: bool = False,
                 gc_sections: bool = False, defer_start: bool = False):
        strings = {"name": c_string(name), "entry": c_string(entry)}
        options = sized("graft_link_options", **strings, flags=flags(
            "GRAFT_LINK_", publish=publish, override=override, share_weak=share_weak,
            gc_sections=gc_sections, defer_start=defer_start))
        self.session = session
        self.kept: list[object] = []
        """Whatever is put here lives as long as the module."""
        self._is_published = publish or override
        self._buffers: list[object] = []
        self._handle = call(lib.graft_link_new, session.handle, options)
        self._finalizer = weakref.finalize(self, _cancel, session, self._handle)
        self._finalizer.atexit = False
        session._links.add(self)

    @property
    def handle(self) -> Any:
        """The graft_link *, for calls through cffi."""
        if not self._finalizer.alive:
            raise UsageError("the link has ended")
        return self._handle

    def add(self, item: Input, *, name: str = "<bytes>", whole_archive: bool = False,
            host_abi: bool = False, fallback: bool = False) -> Link:
        """`name` is what messages call an input that is given as bytes."""
        bits = flags("GRAFT_INPUT_", whole_archive=whole_archive, host_abi=host_abi,
                     fallback=fallback)
        if isinstance(item, (str, os.PathLike)):
            lib.graft_link_add_file(self.handle, c_string(item), bits)
        else:
            buffer = ffi.from_buffer(bytes(item))  # a copy, if the caller could change it
            self._buffers.append(buffer)
            lib.graft_link_add(self.handle, c_string(name), buffer, len(buffer), bits)
        return self

    def add_library(self, name: str, *, fallback: bool = False) -> Link:
        """Adds a shared library that the dynamic loader finds by name, such as "libm.so.6"."""
        lib.graft_link_add_library(self.handle, c_string(name),
                                   flags("GRAFT_INPUT_", fallback=fallback))
        return self

    def add_root(self, symbol: str) -> Link:
        """Requires a symbol: it is pulled from archives, and survives gc_sections."""
        lib.graft_link_add_root(self.handle, c_string(symbol))
        return self

    def finish(self) -> Module:
        handle = self.handle
        self._finalizer.detach()
        try:
            module = call_with_callbacks(lib.graft_link_finish, handle)
        finally:
            self._buffers.clear()
        if self._is_published:
            self.session._kept.extend(self.kept)
        return Module(self.session, module, self.kept, self._is_published)

    def cancel(self) -> None:
        self._finalizer()

    def __enter__(self) -> Link:
        return self

    def __exit__(self, *exception: object) -> None:
        self.cancel()


def load(*inputs: Input, symbols: Mapping[str, object] | None = None, **options: Any) -> Module:
    """Links the inputs in a session of their own. The options are Link's."""
    return Session(symbols).load(*inputs, **options)
