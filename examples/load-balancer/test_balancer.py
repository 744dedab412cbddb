"""Tests of balancer.bpf.c that need no root and no kernel.

    pip install ./bindings/python pytest
    CLANG=clang pytest examples/load-balancer
"""
import os
import struct
import subprocess
import sysconfig
from collections import Counter
from ipaddress import IPv4Address
from pathlib import Path

import pytest

from graft import bpf

TCP = 6
ROUTER, SELF = b"router", b"myself"  # as Ethernet addresses
BACKENDS = ["10.0.0.1", "10.0.0.2", "10.0.0.3"]


def packed(address):
    return IPv4Address(address).packed


SERVICE = {"address": packed("192.0.2.1"), "port": 443, "protocol": TCP}


def packet(client_port=40000, port=443):
    ip = struct.pack("!BxHxxxxBBxx4s4s", 0x45, 40, 64, TCP, packed("198.51.100.7"),
                     SERVICE["address"])
    return SELF + ROUTER + b"\x08\x00" + ip + struct.pack("!HH16x", client_port, port)


def backend_of(run):
    return str(IPv4Address(run.data[30:34]))


def set_backends(balancer, addresses):
    balancer.maps["services"][SERVICE] = {"count": len(addresses),
                                          "addresses": [packed(item) for item in addresses]}


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    path = tmp_path_factory.mktemp("build") / "balancer.bpf.o"
    subprocess.run([os.environ.get("CLANG", "clang-22"), "-target", "bpf", "-O2", "-g", "-c",
                    f"-I/usr/include/{sysconfig.get_config_var('MULTIARCH')}",
                    Path(__file__).with_name("balancer.bpf.c"), "-o", path], check=True)
    return path


@pytest.fixture
def balancer(compiled):
    module = bpf.load(compiled, seed=1, strict=True, coverage=True)
    module.globals["own_address"] = packed("10.0.0.254")
    set_backends(module, BACKENDS)
    return module


def test_a_packet_is_tunnelled_whole(balancer):
    run = balancer.program().run(packet())
    assert run.verdict == "XDP_TX"
    assert run.data[:12] == ROUTER + SELF
    assert run.data[26:30] == packed("10.0.0.254") and backend_of(run) in BACKENDS
    assert sum(struct.unpack("!10H", run.data[14:34])) % 0xffff == 0  # the header's checksum
    assert run.data[34:] == packet()[14:]


def test_a_flow_keeps_its_backend_when_the_list_changes(balancer):
    first = backend_of(balancer.program().run(packet()))
    set_backends(balancer, ["10.0.0.9"])
    assert backend_of(balancer.program().run(packet())) == first
    assert backend_of(balancer.program().run(packet(client_port=1))) == "10.0.0.9"
    assert sorted(flow["client_port"] for flow in balancer.maps["flows"]) == [1, 40000]


def test_a_capture_is_spread_over_the_backends(balancer, tmp_path):
    bpf.write_pcap(tmp_path / "clients.pcap", [packet(port) for port in range(300)])
    shares = Counter(map(backend_of, balancer.program().run_pcap(tmp_path / "clients.pcap")))
    assert set(shares) == set(BACKENDS) and min(shares.values()) > 70
    assert balancer.globals["counters"] == {"forwarded": 300, "dropped": 0}


@pytest.mark.parametrize("other", [packet(port=22), packet()[:36], packet()[:12] + bytes(42)])
def test_other_traffic_goes_to_the_host(balancer, other):
    run = balancer.program().run(other)
    assert (run.verdict, run.data) == ("XDP_PASS", other)


def test_a_service_with_no_backends_drops(balancer):
    set_backends(balancer, [])
    assert balancer.program().run(packet()).verdict == "XDP_DROP"


def test_a_failing_helper_drops(compiled):
    balancer = bpf.load(compiled, helpers={"xdp_adjust_head": lambda call: -1})
    set_backends(balancer, BACKENDS)
    assert balancer.program().run(packet()).verdict == "XDP_DROP"
    assert balancer.globals["counters"]["dropped"] == 1
