"""arm64_ranges.py graft|llvm-jitlink|ld64.lld

Links each arm64 relocation at both ends of its range and one beyond. graft and llvm-jitlink must
satisfy the same check, or both refuse. ld64.lld must write the same bytes as graft, or refuse too.
"""
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

LINKER = sys.argv[1]
BASE = 0x2_0000_0000  # of _site, which starts a page
MASK = 2**64 - 1
ALL = ("graft", "llvm-jitlink", "ld64.lld")
NOT_JITLINK = ("graft", "ld64.lld")  # it sends every branch to an external through a stub
NOT_LLD = ("graft", "llvm-jitlink")  # it gives slots and stubs other addresses


@dataclass
class Case:
    relocation: str
    code: str
    target: int
    check: Optional[str]  # None if the link must fail
    linkers: tuple[str, ...] = ALL


def operand(number: int, value: int, at: int = 0) -> str:
    return f"decode_operand(_site + {at}, {number}) = {value & MASK:#x}"


def ends(relocation: str, code: str, checks: dict[int, str], step: int,
         linkers: tuple[str, ...] = ALL) -> list[Case]:
    """`checks` has the two ends of the range. One step beyond either must fail."""
    beyond = (min(checks) - step, max(checks) + step)
    return ([Case(relocation, code, target, check, linkers) for target, check in checks.items()] +
            [Case(relocation, code, target, None, linkers) for target in beyond])


def branches() -> list[Case]:
    cases = []
    through_stub = "(decode_operand(_site, 0) << 2) + _site = stub_addr(site.o, _target)"
    for code in ("b _target", "bl _target"):
        for words in (-2**25, 2**25 - 1):
            cases.append(Case("BRANCH26", code, BASE + 4 * words, operand(0, words), NOT_JITLINK))
        for words in (-2**25 - 1, 2**25):
            cases.append(Case("BRANCH26", code, BASE + 4 * words, through_stub, NOT_LLD))
    return cases + [Case("ADDEND", "bl _target + 8", BASE + 64, operand(0, 18), NOT_JITLINK)]


def pages() -> list[Case]:
    cases = ends("PAGE21", "adrp x0, _target@PAGE", {BASE - 2**32: operand(1, -2**20),
                                                     BASE + 2**32 - 1: operand(1, 2**20 - 1)}, 1,
                 NOT_LLD)  # ld64.lld 22 checks 35 bits of the distance, where adrp has 33
    cases += [Case(case.relocation, case.code, case.target, case.check, ("ld64.lld",))
              for case in cases if case.check]
    for addend in (-2**23, 2**23 - 1):
        cases.append(Case("ADDEND", f"adrp x0, _target@PAGE + {addend}", BASE,
                          operand(1, addend >> 12)))
    accesses = {"ldrb w0": 1, "strh w0": 2, "ldrsw x0": 4, "ldr x0": 8, "str d0": 8, "ldr q0": 16}
    for access, size in accesses.items():
        code = f"{access}, [x1, _target@PAGEOFF]"
        cases.append(Case("PAGEOFF12", code, BASE + 4096 - size, operand(2, 4096 // size - 1)))
        if size > 1:
            cases.append(Case("PAGEOFF12", code, BASE + size // 2, None))
    for offset in (0, 4095, 4096):
        cases.append(Case("PAGEOFF12", "add x0, x1, _target@PAGEOFF + 1", BASE + offset - 1,
                          operand(2, offset % 4096)))
    return cases


def slots() -> list[Case]:
    load = "adrp x0, _target@GOTPAGE\nldr x0, [x0, _target@GOTPAGEOFF]"
    slot = "got_addr(site.o, _target)"
    from_slot = (f"(decode_operand(_site, 1) << 12) + (decode_operand(_site + 4, 2) << 3) + _site"
                 f" = {slot}\n*{{8}}{slot} = _target")
    as_add = "*{4}(_site + 4) = %#x\n"
    return [
        Case("GOT_LOAD_PAGE21", load, BASE - 2**32, as_add % 0x91000000 + operand(1, -2**20),
             NOT_JITLINK),
        Case("GOT_LOAD_PAGEOFF12", load, BASE + 2**32 - 1,
             as_add % 0x913ffc00 + operand(1, 2**20 - 1), NOT_JITLINK),
        Case("GOT_LOAD_PAGE21", load, BASE - 2**32 - 1, from_slot, NOT_LLD),
        Case("GOT_LOAD_PAGEOFF12", load, BASE + 2**32, from_slot, NOT_LLD),
        Case("POINTER_TO_GOT", ".long _target@GOT - .", 5, f"*{{4}}_site = {slot} - _site",
             NOT_LLD),
        Case("POINTER_TO_GOT", ".quad _target@GOT", 5, f"*{{8}}_site = {slot}", ("graft",)),
    ]


def data() -> list[Case]:
    def word(value: int) -> str:
        return f"*{{4}}_site = {value & 0xffffffff:#x}"
    return [
        *ends("UNSIGNED", ".long _target", {0: word(0), 2**32 - 1: word(-1)}, 1, NOT_LLD),
        Case("UNSIGNED", ".quad _target - 1", 0, f"*{{8}}_site = {MASK:#x}", NOT_LLD),
        *ends("SUBTRACTOR", ".long _target - _site",
              {BASE - 2**31: word(-2**31), BASE + 2**31 - 1: word(2**31 - 1)}, 1, NOT_LLD),
        Case("SUBTRACTOR", ".long _target - _site + 3", BASE - 64, word(-61)),
        Case("SUBTRACTOR", ".quad _site - _target", 8, f"*{{8}}_site = {BASE - 8:#x}"),
    ]


def run(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)


def assemble(name: str, source: str) -> None:
    """LLVM 22 damages an ADDEND that is negative, so such a one is written in afterwards."""
    negative = re.search(r"@PAGE \+ (-\d+)", source)
    content = subprocess.check_output(
        ["llvm-mc", "-triple=arm64-apple-macos11", "-filetype=obj"],
        input=(source.replace(negative[1], "0x123456") if negative else source).encode())
    if negative:
        addend = int(negative[1]).to_bytes(3, "little", signed=True)
        content = content.replace(b"\x56\x34\x12", addend)
    Path(name).write_bytes(content)


def link_with_graft(case: Case) -> subprocess.CompletedProcess[str]:
    return run(os.environ["GRAFT"], "link", f"--base={BASE:#x}", "--check=checks", "site.o",
               f"--define=target={case.target & MASK:#x}", "-o", "image")


def link_with_lld(case: Case) -> subprocess.CompletedProcess[str]:
    """It chooses where _site goes, so the target moves by as much."""
    def link(target: int) -> subprocess.CompletedProcess[str]:
        assemble("target.o", f".globl _target\n_target = {target}\n")
        return run("ld64.lld", "-arch", "arm64", "-platform_version", "macos", "11", "11", "-e",
                   "_site", "-pagezero_size", f"{BASE:x}", "site.o", "target.o", "-o", "linked")
    offset = 4096  # of _site in the file, after the headers
    done = link(case.target + offset)
    if done.returncode == 0:
        assert re.search(f"{BASE + offset:x} T _site", run("llvm-nm", "linked").stdout)
        link_with_graft(case)
        size = 8 if ".quad" in case.code or "\n" in case.code else 4
        theirs = Path("linked").read_bytes()[offset:][:size]
        ours = Path("image").read_bytes()[:size]
        assert theirs == ours, (case, theirs.hex(), ours.hex())
    return done


def link_with_jitlink(case: Case) -> subprocess.CompletedProcess[str]:
    # It puts the GOT's page before the code's, so the target moves by as much.
    shift = 4096 if "got_addr" in (case.check or "") or "stub_addr" in (case.check or "") else 0
    return run("llvm-jitlink", "-noexec", "-no-process-syms", "-entry=_site", "-num-threads=0",
               "-slab-allocate=64Kb", f"-slab-address={BASE - shift:#x}", "-slab-page-size=4096",
               "-check=checks", f"-abs=_target={case.target & MASK:#x}", "site.o")


def main() -> None:
    link = {"graft": link_with_graft, "llvm-jitlink": link_with_jitlink,
            "ld64.lld": link_with_lld}[LINKER]
    faults = []
    cases = [case for case in branches() + pages() + slots() + data() if LINKER in case.linkers]
    for case in cases:
        assemble("site.o",
                 f".subsections_via_symbols\n.p2align 12\n.globl _site\n_site: {case.code}\n")
        if LINKER == "graft":
            assert f"ARM64_RELOC_{case.relocation} " in run("llvm-readobj", "-r", "site.o").stdout
        Path("checks").write_text("".join(f"# jitlink-check: {line}\n"
                                          for line in (case.check or "_site = _site").splitlines()))
        done = link(case)
        is_refused = done.returncode != 0 and re.search("reach|range|align|multiple", done.stdout)
        if done.returncode != 0 if case.check else not is_refused:
            faults.append(f"{case.code!r} to {case.target:#x}: {done.stdout or 'linked'}")
    assert len(cases) > 20
    if faults:
        sys.exit("\n".join(faults))


main()
