"""Running and testing BPF programs, with no root and no kernel.

    module = graft.bpf.load("filter.bpf.o")
    module.maps["blocked"][{"port": 23}] = 1
    assert module.program("filter").run(packet).verdict == "XDP_DROP"
"""
from .capture import Packet, read_pcap, write_pcap
from .linking import link_relocatable, load
from .maps import Map
from .mocks import Call
from .module import BpfModule
from .programs import Program, Redirect, Run, Task

__all__ = ["BpfModule", "Call", "Map", "Packet", "Program", "Redirect", "Run", "Task",
           "link_relocatable", "load", "read_pcap", "write_pcap"]
