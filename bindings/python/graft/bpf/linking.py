"""Linking BPF objects: to run them here, or into one object for a kernel."""
from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._calls import c_string, flags, sized
from .._native import ffi, lib
from ..errors import UsageError
from ..session import Input, Link, Session
from .mocks import Mock
from .module import BpfModule


def _add_mock(link: Link, add: Any, key: object, mock: Mock) -> None:
    context = ffi.new_handle(mock)
    link.kept.append(context)
    add(link.handle, key, lib.call_helper, context)


def _helper_number(helper: str | int) -> int:
    number = helper if isinstance(helper, int) else lib.graft_bpf_helper_number(c_string(helper))
    if not number:
        raise UsageError(f"the kernel has no helper called {helper!r}")
    return int(number)


def load(*inputs: Input, session: Session | None = None,
         helpers: Mapping[str | int, Mock] = {}, functions: Mapping[str, Mock] = {},
         mock_maps: Mapping[str, Mock] = {}, variables: Mapping[str, bytes] = {},
         kconfig: Mapping[str, int | str] = {}, max_entries: Mapping[str, int] = {},
         btf: str | os.PathLike[str] | None = None, seed: int | None = None,
         clock: int | None = None, max_steps: int = 0, cpu_count: int = 0, strict: bool = False,
         coverage: bool = False, interpret: bool = False,
         trap_unsupported: bool = True) -> BpfModule:
    """Links BPF objects and archives.

    helpers, functions, mock_maps  mocks of helpers (by name or number), of kfuncs and of maps
    variables, kconfig             values for extern variables, and for CONFIG_ ones
    max_entries                    sizes for maps, in place of the declared ones
    btf                            the types that CO-RE relocations are resolved against
    seed, clock                    make random numbers repeat, and stop the clock at a time
    strict                         trap an overrun from one value, global or packet into the next
    coverage                       count what runs, for BpfModule.write_lcov
    trap_unsupported               link what nothing supplies, and trap only if it is reached
    """
    printed: list[str] = []
    with Link(session or Session()) as link:
        link.kept.append(ffi.new_handle(printed))
        lib.graft_bpf_configure(link.handle, sized(
            "graft_bpf_options", max_steps=max_steps, cpu_count=cpu_count, print=lib.print_text,
            print_context=link.kept[-1],
            flags=flags("GRAFT_BPF_", strict=strict, coverage=coverage, interpret=interpret,
                        trap_unsupported=trap_unsupported)))
        for helper, mock in helpers.items():
            _add_mock(link, lib.graft_bpf_add_helper, _helper_number(helper), mock)
        for name, mock in functions.items():
            _add_mock(link, lib.graft_bpf_add_function, c_string(name), mock)
        for name, mock in mock_maps.items():
            _add_mock(link, lib.graft_bpf_add_map, c_string(name), mock)
        for name, data in variables.items():
            lib.graft_bpf_add_variable(link.handle, c_string(name), data, len(data))
        for name, value in kconfig.items():
            lib.graft_bpf_add_kconfig(link.handle, c_string(f"{name}={value}"))
        for name, count in max_entries.items():
            lib.graft_bpf_resize_map(link.handle, c_string(name), count)
        if btf is not None:
            types = ffi.from_buffer(Path(btf).read_bytes())
            lib.graft_bpf_set_target_btf(link.handle, c_string(btf), types, len(types))
        for item in inputs:
            link.add(item)
        module = BpfModule(link.finish(), printed)
    if seed is not None:
        module.set_seed(seed)
    if clock is not None:
        module.set_clock(clock)
    return module


def link_relocatable(*inputs: Input, lower_jump_tables: bool = False,
                     gc_sections: bool = False) -> bytes:
    """One relocatable object for libbpf to load, as `graft link -r` writes."""
    with Session() as session, session.link(gc_sections=gc_sections) as link:
        lib.graft_link_as_relocatable(link.handle, sized(
            "graft_relocatable_options",
            flags=flags("GRAFT_RELOCATABLE_", lower_jump_tables=lower_jump_tables)))
        for item in inputs:
            link.add(item)
        module = link.finish()
        size = ffi.new("size_t *")
        start = lib.graft_relocatable_bytes(module.handle, size)
        return bytes(ffi.buffer(start, size[0]))
