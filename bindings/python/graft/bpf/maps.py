"""Maps, as mappings whose keys and values follow their BTF types."""
from __future__ import annotations

import errno
import os
from collections.abc import Iterator, MutableMapping
from typing import TYPE_CHECKING, Any

from .._calls import c_string, call, sized, text, to_int
from .._native import ffi, lib
from ..errors import UsageError
from .values import Type

if TYPE_CHECKING:
    from .module import BpfModule

_PER_CPU = (lib.GRAFT_BPF_MAP_PERCPU_HASH, lib.GRAFT_BPF_MAP_PERCPU_ARRAY,
            lib.GRAFT_BPF_MAP_LRU_PERCPU_HASH)
_OF_MAPS = (lib.GRAFT_BPF_MAP_ARRAY_OF_MAPS, lib.GRAFT_BPF_MAP_HASH_OF_MAPS)


class Map(MutableMapping[Any, Any]):
    """A per-CPU map's value is a list with an item for each CPU. A map of maps holds Maps, and a
    program array Programs. A missing key raises KeyError, and any other failure the OSError that a
    kernel would give."""

    def __init__(self, module: BpfModule, handle: Any):
        info = sized("graft_bpf_map_info")
        lib.graft_bpf_map_get_info(handle, info)
        self.module = module
        self.name = text(info.name)
        self.type = text(info.type_name)
        self.max_entries: int = info.max_entries
        self.key_type = Type(info.key_type, info.key_size)
        self.value_type = Type(info.value_type, info.value_size)
        self._handle = handle
        self._kind = info.type
        self._cpus = info.cpu_count if self._kind in _PER_CPU else 1
        self._holds_handles = self._kind in (*_OF_MAPS, lib.GRAFT_BPF_MAP_PROG_ARRAY)

    @property
    def handle(self) -> Any:
        self.module.handle  # raises if the map is gone
        return self._handle

    def _check(self, result: int, key: object = None) -> None:
        if result == -errno.ENOENT:
            raise KeyError(key)
        if result:
            raise OSError(-result, f"map {self.name!r}: {os.strerror(-result)}")

    def _key(self, key: object) -> Any:
        if not self.key_type.size:
            return ffi.NULL
        return self.key_type.encode(key, f"a key of {self.name}")

    def _value(self, value: Any, key: object) -> bytes:
        place = f"{self.name}[{key!r}]"
        if self._holds_handles:
            if getattr(value, "module", None) is not self.module or (
                    isinstance(value, Map) != (self._kind in _OF_MAPS)):
                raise UsageError(f"{place}: expected a map or a program of the same module")
            return to_int(value.handle).to_bytes(8, "little")
        if self._kind not in _PER_CPU:
            return self.value_type.encode(value, place)
        if not isinstance(value, list) or len(value) != self._cpus:
            raise UsageError(f"{place}: expected a list of {self._cpus} values, one for each CPU")
        return b"".join(self.value_type.encode(item, place) for item in value)

    def _fetch(self, function: Any, key: object) -> Any:
        size = 8 if self._holds_handles else self.value_type.size
        room = ffi.new("char[]", size * self._cpus)
        self._check(function(self.handle, self._key(key), room), key)
        if self._kind in _OF_MAPS:
            return Map(self.module, ffi.cast("graft_bpf_map **", room)[0])
        if self._holds_handles:
            return self.module.program_of(ffi.cast("graft_bpf_program **", room)[0])
        values = [self.value_type.decode(ffi.buffer(room)[cpu * size:(cpu + 1) * size])
                  for cpu in range(self._cpus)]
        return values if self._kind in _PER_CPU else values[0]

    def __getitem__(self, key: Any) -> Any:
        return self._fetch(lib.graft_bpf_map_lookup, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._check(lib.graft_bpf_map_update(self.handle, self._key(key), self._value(value, key),
                                             lib.GRAFT_BPF_ANY), key)

    def __delitem__(self, key: Any) -> None:
        self._check(lib.graft_bpf_map_delete(self.handle, self._key(key)), key)

    def __iter__(self) -> Iterator[Any]:
        """The keys that are there now, so the loop may change the map."""
        keys: list[bytes] = []
        room = ffi.new("char[]", self.key_type.size)
        while self.key_type.size:
            result = lib.graft_bpf_map_next_key(self.handle, keys[-1] if keys else ffi.NULL, room)
            if result == -errno.ENOENT:
                break
            self._check(result)
            keys.append(ffi.buffer(room)[:])
        # As in a kernel, an array of maps, programs or devices lists its empty places too.
        return iter([self.key_type.decode(key) for key in keys if key in self])

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def push(self, value: Any) -> None:
        """Adds to a queue or a stack."""
        self[None] = value

    def take(self) -> Any:
        """Takes from a queue or a stack. KeyError if it is empty."""
        return self._fetch(lib.graft_bpf_map_lookup_and_delete, None)

    def new_inner(self, name: str = "inner", max_entries: int = 0) -> Map:
        """An empty map that fits in this map of maps."""
        return Map(self.module,
                   call(lib.graft_bpf_map_new_inner, self.handle, c_string(name), max_entries))

    def add_record(self, record: bytes) -> None:
        """Adds to a user ring buffer."""
        self._check(lib.graft_bpf_map_add_record(self.handle, record, len(record)))

    def take_records(self, type_name: str | None = None) -> list[Any]:
        """Empties a ring buffer or a perf event array. The records are bytes, or else values of a
        type such as "struct event"."""
        records: list[bytes] = []
        size = ffi.new("size_t *", 256)
        while True:
            room = ffi.new("char[]", size[0])
            result = lib.graft_bpf_map_take_record(self.handle, room, size)
            if result == -errno.ENOENT:
                break
            if result != -errno.ENOSPC:
                self._check(result)
                records.append(ffi.buffer(room, size[0])[:])
        return [self.module.decode(type_name, item) for item in records] if type_name else records

    def __repr__(self) -> str:
        return f"<graft.bpf.Map {self.name!r} ({self.type})>"
