"""A linked BPF module: its programs, maps, globals and coverage."""
from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import count, takewhile
from pathlib import Path
from typing import Any

from .._calls import c_string, call, numbered, text
from .._native import ffi, lib
from ..errors import UsageError
from ..module import Module
from ..session import call_with_callbacks
from .maps import Map
from .programs import Program
from .values import Type


class Globals(Mapping[str, Any]):
    """The module's variables, static and constant ones included. Each can be assigned."""

    def __init__(self, module: Module):
        self._module = module
        self.types: dict[str, Type] = {}
        self._buffers: dict[str, Any] = {}
        for item in numbered(lib.graft_bpf_get_variable, module.handle, "graft_bpf_variable"):
            self.types.setdefault(text(item.name), Type(item.type, item.value_size))
            # Statics of two objects can share a name, and then neither is meant.
            buffer = ffi.buffer(item.value, item.value_size)
            self._buffers[text(item.name)] = None if text(item.name) in self._buffers else buffer

    def _buffer(self, name: str) -> Any:
        self._module.handle  # raises if the variable is gone
        if self._buffers[name] is None:
            raise UsageError(f"several variables are called {name!r}")
        return self._buffers[name]

    def __getitem__(self, name: str) -> Any:
        data = self._buffer(name)[:]
        return self.types[name].decode(data)

    def __setitem__(self, name: str, value: object) -> None:
        buffer = self._buffer(name)
        buffer[:] = self.types[name].encode(value, name)

    def __iter__(self) -> Iterator[str]:
        return (name for name, buffer in self._buffers.items() if buffer is not None)

    def __len__(self) -> int:
        return sum(1 for _ in self)


class BpfModule:
    def __init__(self, module: Module, printed: list[str]):
        if not lib.graft_module_is_bpf(module.handle):
            raise UsageError(f"{module.name} holds native code, not BPF")
        self._module = module
        self.printed = printed
        """The text of each bpf_printk so far."""
        self.globals = Globals(module)

    @property
    def handle(self) -> Any:
        return self._module.handle

    def _each(self, item_at: Any) -> Iterator[Any]:
        return takewhile(bool, (item_at(self.handle, index) for index in count()))

    @property
    def programs(self) -> dict[str, Program]:
        programs = map(self.program_of, self._each(lib.graft_bpf_program_at))
        return {program.name: program for program in programs}

    def program(self, name: str | None = None) -> Program:
        """Any function, by name. With no name, the module's only program."""
        return self.program_of(call(lib.graft_bpf_find_program, self.handle, c_string(name)))

    def program_of(self, handle: Any) -> Program:
        return Program(self, handle)

    @property
    def maps(self) -> dict[str, Map]:
        maps = (Map(self, handle) for handle in self._each(lib.graft_bpf_map_at))
        return {item.name: item for item in maps}

    @property
    def unsupported(self) -> list[str]:
        """What was linked only to trap if it is reached."""
        return [text(item.description) for item in
                numbered(lib.graft_bpf_get_unsupported, self.handle, "graft_bpf_unsupported")]

    def target_type(self, name: str) -> Type | None:
        """The type of that name, whatever its ___flavour, among those that load() got as `btf`."""
        return Type(lib.graft_bpf_target_types(self.handle), 0).find(name.partition("___")[0])

    def _find_type(self, name: str) -> Type:
        if found := self.target_type(name):
            return found
        known = list(self.globals.types.values())
        for item in self.maps.values():
            known += [item.key_type, item.value_type]
        for other in known:
            if found := other.find(name):
                return found
        raise UsageError(f"{self._module.name} has no type {name!r}; compile it with -g, and "
                         "declare a global of that type or of a pointer to it")

    def encode(self, type_name: str, value: object) -> bytes:
        """The bytes of a value of one of the module's types, such as "struct task_struct". A
        type that `btf` also has gets the layout from there, in which the program reads it."""
        return self._find_type(type_name).encode(value, type_name)

    def decode(self, type_name: str, data: bytes) -> Any:
        """Bytes after the value are ignored."""
        kind = self._find_type(type_name)
        if len(data) < kind.size:
            raise UsageError(f"{type_name} has {kind.size} bytes, and got {len(data)}")
        return kind.decode(data[:kind.size])

    def set_seed(self, seed: int) -> None:
        lib.graft_bpf_set_seed(self.handle, seed)

    def set_clock(self, nanoseconds: int) -> None:
        lib.graft_bpf_set_clock(self.handle, nanoseconds)

    def run_timers(self) -> None:
        """Runs the callback of each bpf_timer that is due."""
        call_with_callbacks(lib.graft_bpf_run_timers, self.handle)

    def coverage(self) -> dict[str, dict[int, int]]:
        """For each source file, how often each of its lines has run."""
        files: dict[str, dict[int, int]] = defaultdict(dict)
        for item in numbered(lib.graft_bpf_get_coverage, self.handle, "graft_bpf_coverage"):
            if item.file and item.line:
                lines = files[text(item.file)]
                lines[item.line] = max(lines.get(item.line, 0), item.count)
        if not files:
            raise UsageError("coverage needs load(coverage=True), and objects built with -g")
        return dict(files)

    def write_lcov(self, path: str | os.PathLike[str]) -> None:
        records = []
        for file, lines in sorted(self.coverage().items()):
            records += ["SF:" + file.replace("\n", "\\n"),
                        *(f"DA:{line},{hits}" for line, hits in sorted(lines.items())),
                        f"LF:{len(lines)}", f"LH:{sum(map(bool, lines.values()))}", "end_of_record"]
        Path(path).write_bytes(os.fsencode("\n".join(records) + "\n"))

    def unload(self) -> None:
        self._module.unload()

    def __enter__(self) -> BpfModule:
        return self

    def __exit__(self, *exception: object) -> None:
        self.unload()
