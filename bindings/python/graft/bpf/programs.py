"""Running a program."""
from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from .._calls import c_string, flags, numbered, sized, text
from .._native import ffi, lib
from ..errors import UsageError
from ..session import call_with_callbacks
from .capture import Packet, read_pcap, write_pcap
from .maps import Map
from .values import Type

if TYPE_CHECKING:
    from .module import BpfModule

_ROOM_TO_GROW = 1 << 16  # a program can lengthen its packet
_REDIRECT_KINDS = ["none", "device", "map", "peer", "neighbour"]


@dataclass
class Task:
    """What the helpers of tracing programs answer from. `memory` maps addresses, which should be
    above 4 GiB, to the bytes there. Stacks are return addresses, the innermost first."""
    pid: int = 0
    tgid: int = 0
    uid: int = 0
    gid: int = 0
    comm: str = ""
    cgroup_id: int = 0
    address: int = 0
    function: int = 0
    attach_cookie: int = 0
    kernel_stack: Sequence[int] = ()
    user_stack: Sequence[int] = ()
    memory: Mapping[int, bytes] = field(default_factory=dict)

    def _to_c(self, kept: list[object]) -> Any:
        fields = {name: value for name, value in vars(self).items() if isinstance(value, int)}
        buffers = {at: ffi.from_buffer(data) for at, data in self.memory.items()}
        pointers = {
            "comm": c_string(self.comm),
            "kernel_stack": ffi.new("uint64_t[]", list(self.kernel_stack)),
            "user_stack": ffi.new("uint64_t[]", list(self.user_stack)),
            "regions": ffi.new("graft_bpf_region[]",
                               [(at, data, len(data)) for at, data in buffers.items()]),
        }
        task = sized("graft_bpf_task", **fields, **pointers, region_count=len(buffers),
                     kernel_stack_depth=len(self.kernel_stack),
                     user_stack_depth=len(self.user_stack))
        kept += [buffers, pointers, task]
        return task


@dataclass(frozen=True)
class Redirect:
    kind: str  # "device", "map", "peer" or "neighbour"
    target: int  # the interface's index, the CPU, or the socket
    map: str | None = None
    key: int = 0
    flags: int = 0


@dataclass(frozen=True)
class Run:
    result: int  # r0
    verdict: str | None  # the kernel's name for it, such as "XDP_PASS"
    data: bytes  # the packet as the run left it
    context: Any  # likewise, or None
    redirect: Redirect | None


class _PacketContext:
    """A struct xdp_md or __sk_buff, by the fields that the library knows without BTF."""

    def __init__(self, handle: Any, size: int):
        self.size = size
        self._fields = {text(item.name): item for item in
                        numbered(lib.graft_bpf_get_context_field, handle, "graft_bpf_field")}

    def encode(self, value: object, place: str) -> bytes:
        if not isinstance(value, Mapping):
            return Type(ffi.NULL, self.size).encode(value, place)
        data = bytearray(self.size)
        for name, numbers in value.items():
            if name not in self._fields:
                raise UsageError(f"{place} has no field {name!r}; it has {', '.join(self._fields)}")
            item = self._fields[name]
            numbers = numbers if isinstance(numbers, list) else [numbers]
            if len(numbers) > item.count:
                raise UsageError(f"{place}.{name}: expected at most {item.count} numbers")
            element = Type(ffi.NULL, item.element_size)
            encoded = b"".join(element.encode(number, f"{place}.{name}") for number in numbers)
            data[item.offset:item.offset + len(encoded)] = encoded
        return bytes(data)

    def decode(self, data: bytes) -> dict[str, Any]:
        context = {}
        for name, item in self._fields.items():
            starts = range(item.offset, self.size, item.element_size)[:item.count]
            numbers = [int.from_bytes(data[at:at + item.element_size], "little") for at in starts]
            context[name] = numbers if item.count > 1 else numbers[0]
        return context


class Program:
    def __init__(self, module: BpfModule, handle: Any):
        info = sized("graft_bpf_program_info")
        lib.graft_bpf_program_get_info(handle, info)
        self.module = module
        self.name = text(info.name)
        self.section = text(info.section)
        self.type = text(info.type_name)
        self.takes_packet = bool(info.takes_packet)
        self._handle = handle
        self._needs_context = info.type != lib.GRAFT_BPF_PROGRAM_FUNCTION
        own_type = Type(info.context_type, info.context_size)
        self._context: _PacketContext | Type = (
            _PacketContext(handle, info.context_size) if self.takes_packet
            else module.target_type(str(own_type)) or own_type)

    @property
    def handle(self) -> Any:
        self.module.handle  # raises if the program is gone
        return self._handle

    def run(self, data: bytes | None = None, *, arguments: Sequence[int] = (),
            context: object = None, task: Task | None = None, link_layer: bool = False) -> Run:
        """`data` is the Ethernet frame, or else bytes whose address and size go in r1 and r2.
        `context` is a dict of fields, or bytes. Raises TrapError if the program breaks a rule."""
        handle = self.handle
        if len(arguments) > 5:
            raise UsageError("a BPF function takes at most five arguments")
        if context is None and (self.takes_packet or self._needs_context and data is None
                                and not arguments):
            context = b""
        fields: dict[str, Any] = {"redirect": ffi.new("graft_bpf_redirect *")}
        if data is not None:
            fields |= _in_and_out("data", "output", data, len(data) + _ROOM_TO_GROW)
        if context is not None:
            encoded = context if isinstance(context, bytes) else self._encode_context(context)
            fields |= _in_and_out("context", "context_output", encoded,
                                  max(len(encoded), self._context.size))
        kept: list[object] = []
        options = sized("graft_bpf_run_options", **fields,
                        arguments=[number & ((1 << 64) - 1) for number in arguments],
                        task=task._to_c(kept) if task else ffi.NULL,
                        flags=flags("GRAFT_BPF_RUN_", link_layer=link_layer))
        result = ffi.new("uint64_t *")
        call_with_callbacks(lib.graft_bpf_run, handle, options, result)
        return Run(result[0], text(lib.graft_bpf_verdict_name(handle, result[0])) or None,
                   _output(fields, "output") or b"",
                   self._decode_context(_output(fields, "context_output"), context),
                   self._describe_redirect(fields["redirect"]))

    def _encode_context(self, context: object) -> bytes:
        if isinstance(self._context, Type):
            return self._context.encode_with_tail(context, "the context")
        return self._context.encode(context, "the context")

    def _decode_context(self, data: bytes | None, given: object) -> Any:
        if data and isinstance(given, Mapping):
            data = data[:self._context.size]
        return self._context.decode(data) if data and len(data) == self._context.size else data

    def _describe_redirect(self, redirect: Any) -> Redirect | None:
        if not redirect.kind:
            return None
        return Redirect(_REDIRECT_KINDS[redirect.kind], redirect.target,
                        Map(self.module, redirect.map).name if redirect.map else None,
                        redirect.key, redirect.flags)

    def run_pcap(self, path: str | os.PathLike[str], output: str | os.PathLike[str] | None = None,
                 *, follow_clock: bool = False, **options: Any) -> list[Run]:
        """Runs each packet of a pcap or pcapng file, and can write them as the runs left them. With
        `follow_clock`, the clocks show each packet's time, and timers that are due fire before it.
        The other options are run()'s."""
        packets = read_pcap(path)
        runs = []
        for packet in packets:
            if follow_clock:
                self.module.set_clock(packet.nanoseconds)
                self.module.run_timers()
            runs.append(self.run(packet.data, **options))
        if output is not None:
            write_pcap(output, [Packet(run.data, packet.nanoseconds)
                                for run, packet in zip(runs, packets)])
        return runs

    def __repr__(self) -> str:
        return f"<graft.bpf.Program {self.name!r} ({self.type})>"


def _in_and_out(name: str, output: str, data: bytes, room: int) -> dict[str, Any]:
    return {name: ffi.new("char[]", bytes(data)), f"{name}_size": len(data),
            output: ffi.new("char[]", room), f"{output}_size": ffi.new("size_t *", room)}


def _output(fields: dict[str, Any], name: str) -> bytes | None:
    return ffi.buffer(fields[name])[:fields[f"{name}_size"][0]] if name in fields else None
