"""Python values to and from the bytes of a BTF type.

A number is an int or a float, an enum its name or number, a char array a str, another array a list,
and a struct or union a dict, whose missing members are zero. bytes of the right size fit any type.
With no BTF, a value of 1, 2, 4 or 8 bytes is an unsigned int, and any other is bytes.
"""
from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from .._calls import c_string, numbered, sized, text
from .._native import ffi, lib
from ..errors import MalformedError, UsageError

DEEPEST = 64
FLOAT_FORMATS = {4: "<f", 8: "<d"}


class Member(NamedTuple):
    name: str
    type: Type
    bit_offset: int
    bits: int


class Type:
    """A type within one object's BTF, or only a size if that object has none."""

    def __init__(self, handle: Any, size: int | None = None, type_id: int = 0, depth: int = 0):
        if depth > DEEPEST:
            raise MalformedError(f"a BTF type is nested more than {DEEPEST} deep")
        self._handle, self._id, self._depth = handle, type_id, depth
        self._info = sized("graft_bpf_type_info")
        is_known = lib.graft_bpf_type_get_info(handle, type_id, self._info)
        self._kind = self._info.kind if is_known and size in (None, self._info.value_size) else 0
        self.size: int = self._info.value_size if size is None else size

    def __str__(self) -> str:
        if not self._kind:
            return f"{self.size} bytes"
        spelling = ffi.new("char[256]")
        lib.graft_bpf_type_spell(self._handle, self._id, spelling, len(spelling))
        return text(spelling)

    def find(self, name: str) -> Type | None:
        """Another type of the same object, such as "struct event"."""
        type_id = lib.graft_bpf_type_find(self._handle, c_string(name))
        return Type(self._handle, None, type_id) if type_id else None

    def _other(self, type_id: int) -> Type:
        return Type(self._handle, None, type_id, self._depth + 1)

    def _raw_members(self) -> Iterator[Any]:
        def get(handle: Any, index: int, member: Any) -> bool:
            return bool(lib.graft_bpf_type_get_member(handle, self._id, index, member))
        return numbered(get, self._handle, "graft_bpf_member")

    @cached_property
    def _enumerators(self) -> dict[str, int]:
        return {text(item.name): self._from_bits(item.value, 8 * self.size)
                for item in self._raw_members()}

    @cached_property
    def _members(self) -> dict[str, Member]:
        """Those of anonymous structs and unions count as this type's own, as in C."""
        members = {}
        for raw in self._raw_members():
            inner = self._other(raw.id)
            member = Member(text(raw.name), inner, raw.bit_offset, raw.bit_size or 8 * inner.size)
            if member.bit_offset + member.bits > 8 * self.size:
                raise MalformedError(f"the member {member.name!r} lies outside {self}")
            if member.name:
                members[member.name] = member
            elif inner._is_record:
                members |= {name: nested._replace(bit_offset=raw.bit_offset + nested.bit_offset)
                            for name, nested in inner._members.items()}
        return members

    @cached_property
    def _element(self) -> Type:
        return self._other(self._info.element_id)

    @property
    def _is_record(self) -> bool:
        return self._kind in (lib.GRAFT_BPF_TYPE_STRUCT, lib.GRAFT_BPF_TYPE_UNION)

    @property
    def _is_string(self) -> bool:
        return bool(self._kind == lib.GRAFT_BPF_TYPE_ARRAY
                    and self._element._kind == lib.GRAFT_BPF_TYPE_CHARACTER)

    @property
    def _is_float(self) -> bool:
        return self._kind == lib.GRAFT_BPF_TYPE_FLOAT and self.size in FLOAT_FORMATS

    @property
    def _is_integer(self) -> bool:
        if not self._kind:
            return self.size in (1, 2, 4, 8)
        return not self._is_record and self._kind not in (lib.GRAFT_BPF_TYPE_ARRAY,
                                                          lib.GRAFT_BPF_TYPE_FLOAT)

    def _from_bits(self, number: int, bits: int) -> int:
        number &= (1 << bits) - 1
        is_negative = self._kind and self._info.is_signed and bits and number >> (bits - 1)
        return number - (1 << bits) if is_negative else number

    def _decode_integer(self, number: int, bits: int) -> Any:
        number = self._from_bits(number, bits)
        if self._kind == lib.GRAFT_BPF_TYPE_ENUM:
            return next((name for name, value in self._enumerators.items() if value == number),
                        number)
        return bool(number) if self._kind == lib.GRAFT_BPF_TYPE_BOOLEAN else number

    def decode(self, data: bytes) -> Any:
        if self._is_integer:
            return self._decode_integer(int.from_bytes(data, "little"), 8 * self.size)
        if self._is_float:
            return struct.unpack(FLOAT_FORMATS[self.size], data)[0]
        if self._is_string and not data.partition(b"\0")[2].strip(b"\0"):
            return data.rstrip(b"\0").decode(errors="surrogateescape")
        if self._kind == lib.GRAFT_BPF_TYPE_ARRAY and self._element.size:
            step = self._element.size
            return [self._element.decode(data[at:at + step]) for at in range(0, self.size, step)]
        if self._is_record:
            return {name: _decode_member(member, data) for name, member in self._members.items()}
        return data

    def _misfit(self, value: object, place: str) -> UsageError:
        return UsageError(f"{place}: expected {self}, and got {value!r}")

    def _encode_integer(self, value: object, bits: int, place: str) -> int:
        number = value
        if isinstance(value, str) and self._kind == lib.GRAFT_BPF_TYPE_ENUM:
            number = self._enumerators.get(value)
        if not isinstance(number, int) or self._from_bits(number, bits) != number:
            raise self._misfit(value, place)
        return number & ((1 << bits) - 1)

    def _encode_record(self, value: Mapping[str, object], place: str) -> bytes:
        whole = 0
        for name, item in value.items():
            if name not in self._members:
                raise UsageError(f"{place}: {self} has no member {name!r}; "
                                 f"it has {', '.join(self._members)}")
            _, inner, bit_offset, bits = self._members[name]
            if bits == 8 * inner.size:
                number = int.from_bytes(inner.encode(item, f"{place}.{name}"), "little")
            else:
                number = inner._encode_integer(item, bits, f"{place}.{name}")
            whole = whole & ~((1 << bits) - 1 << bit_offset) | number << bit_offset
        return whole.to_bytes(self.size, "little")

    def encode(self, value: object, place: str) -> bytes:
        """`place` is what an error calls the value."""
        data = None
        if isinstance(value, (bytes, bytearray)):
            data = bytes(value) if len(value) == self.size else None
        elif self._is_integer:
            data = self._encode_integer(value, 8 * self.size, place).to_bytes(self.size, "little")
        elif self._is_float and isinstance(value, (int, float)):
            data = struct.pack(FLOAT_FORMATS[self.size], value)
        elif isinstance(value, str):
            data = value.encode(errors="surrogateescape") if self._is_string else None
        elif self._kind == lib.GRAFT_BPF_TYPE_ARRAY and isinstance(value, Sequence):
            data = b"".join(self._element.encode(item, f"{place}[{index}]")
                            for index, item in enumerate(value))
        elif self._is_record and isinstance(value, Mapping):
            data = self._encode_record(value, place)
        if data is None or len(data) > self.size:
            raise self._misfit(value, place)
        return data.ljust(self.size, b"\0")

    def encode_with_tail(self, value: object, place: str) -> bytes:
        """As encode, but a last member of no length, such as a tracepoint's `args`, can be set."""
        last = next(reversed(self._members.values()), None) if self._is_record else None
        if (not isinstance(value, Mapping) or last is None or last.name not in value
                or last.type.size or last.type._kind != lib.GRAFT_BPF_TYPE_ARRAY):
            return self.encode(value, place)
        rest, tail_place = dict(value), f"{place}.{last.name}"
        tail = rest.pop(last.name)
        if isinstance(tail, str):
            tail = tail.encode(errors="surrogateescape") + b"\0"
        elif isinstance(tail, (list, tuple)):
            tail = b"".join(last.type._element.encode(item, f"{tail_place}[{index}]")
                            for index, item in enumerate(tail))
        if not isinstance(tail, bytes):
            raise last.type._misfit(tail, tail_place)
        return (self.encode(rest, place)[:last.bit_offset // 8] + tail).ljust(self.size, b"\0")


def _decode_member(member: Member, data: bytes) -> Any:
    start, shift = divmod(member.bit_offset, 8)
    field = data[start:start + (shift + member.bits + 7) // 8]
    if member.bits == 8 * member.type.size and not shift:
        return member.type.decode(field)
    return member.type._decode_integer(int.from_bytes(field, "little") >> shift, member.bits)
