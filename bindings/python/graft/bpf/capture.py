"""Packet captures, through libpcap, which is opened when it is first needed."""
import os
import warnings
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

from ..errors import MalformedError, SystemCallError, UnsupportedError

_DECLARATIONS = """
struct header { long seconds, nanoseconds; uint32_t captured, length; };
void *pcap_open_offline_with_tstamp_precision(const char *, unsigned, char *);
void *pcap_open_dead_with_tstamp_precision(int, int, unsigned);
int pcap_datalink(void *);
int pcap_next_ex(void *, struct header **, const unsigned char **);
char *pcap_geterr(void *);
void pcap_close(void *);
void *pcap_dump_open(void *, const char *);
void pcap_dump(void *, const struct header *, const char *);
int pcap_dump_flush(void *);
void pcap_dump_close(void *);
"""
_NANOSECONDS = 1  # PCAP_TSTAMP_PRECISION_NANO
_ETHERNET = 1
_END_OF_FILE = -2
_LONGEST_PACKET = 262144


class Packet(NamedTuple):
    data: bytes
    nanoseconds: int = 0


@cache
def _libpcap() -> tuple[Any, Any]:
    from cffi import FFI
    types = FFI()
    types.cdef(_DECLARATIONS)
    try:
        return types, types.dlopen("pcap")
    except OSError as error:
        raise SystemCallError("reading and writing captures needs libpcap") from error


def read_pcap(path: str | os.PathLike[str]) -> list[Packet]:
    """The Ethernet frames of a pcap or pcapng file."""
    types, pcap = _libpcap()
    os.stat(path)  # for the usual exception if there is no such file
    problem = types.new("char[256]")
    capture = pcap.pcap_open_offline_with_tstamp_precision(os.fsencode(path), _NANOSECONDS, problem)
    if not capture:
        raise MalformedError(f"{path}: {os.fsdecode(types.string(problem))}")
    try:
        if pcap.pcap_datalink(capture) != _ETHERNET:
            raise UnsupportedError(f"{path}: its packets are not Ethernet frames")
        packets: list[Packet] = []
        header, data = types.new("struct header **"), types.new("unsigned char **")
        while (status := pcap.pcap_next_ex(capture, header, data)) != _END_OF_FILE:
            place = f"{path}: packet {len(packets) + 1}"
            if status < 0:
                reason = os.fsdecode(types.string(pcap.pcap_geterr(capture)))
                raise MalformedError(f"{place}: {reason}")
            if header[0].captured < header[0].length:
                warnings.warn(f"{place} was cut short by the capture", stacklevel=2)
            packets.append(Packet(types.buffer(data[0], header[0].captured)[:],
                                  header[0].seconds * 10**9 + header[0].nanoseconds))
        return packets
    finally:
        pcap.pcap_close(capture)


def write_pcap(path: str | os.PathLike[str], packets: Iterable[Packet | bytes]) -> None:
    types, pcap = _libpcap()
    capture = types.gc(pcap.pcap_open_dead_with_tstamp_precision(_ETHERNET, _LONGEST_PACKET,
                                                                 _NANOSECONDS), pcap.pcap_close)
    file = pcap.pcap_dump_open(capture, os.fsencode(path))
    if not file:
        raise SystemCallError(os.fsdecode(types.string(pcap.pcap_geterr(capture))))
    try:
        for packet in packets:
            data, time = packet if isinstance(packet, Packet) else Packet(packet)
            header = types.new("struct header *", (*divmod(time, 10**9), len(data), len(data)))
            pcap.pcap_dump(file, header, data)
        if pcap.pcap_dump_flush(file):
            raise SystemCallError(f"cannot write {path}: {os.strerror(types.errno)}")
    finally:
        pcap.pcap_dump_close(file)
