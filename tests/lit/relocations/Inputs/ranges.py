"""ranges.py elf|macho graft|llvm-jitlink

Links each relocation with its target at both ends of its range, and then one byte beyond each end.
There the link must fail or, for a relaxation, keep its slot or stub. One table serves both linkers.
"""
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

BASE = 0x7000_0000_0000
MASK = 2**64 - 1


@dataclass
class Case:
    name: str  # starts with the relocation that the code must assemble to
    code: str  # after the label `site`
    check: str
    ends: tuple[int, int]  # of the target's address less the origin
    origin: Optional[str] = None  # an expression; None is address zero
    beyond: Optional[str] = None  # the check that holds out of range; None if the link fails
    jitlink_differs: str = ""


def signed(bits: int, shift: int = 0) -> tuple[int, int]:
    return -(2**(bits - 1)) - shift, 2**(bits - 1) - 1 - shift


def field(bits: int, value: str) -> str:
    return f"*{{{bits // 8}}}site = ({value})" + (f"[{bits - 1}:0]" if bits < 64 else "")


def raw(relocation: str, bits: int, target: str = "target") -> str:
    return f".reloc ., {relocation}, {target}; .skip {bits // 8}"


def operand(number: int, target: str = "target") -> str:
    return f"decode_operand(site, {number}) = ({target}) - next_pc(site)"


def opcode(offset: int, value: int) -> str:
    return f"*{{1}}(site + {offset}) = {value:#x}"


SLOT = "got_addr(site.o, target)"
STUB = "stub_addr(site.o, target)"
NEXT = "next_pc(site)"
ANYWHERE = (-(2**63), 2**63 - 1)
ONLY_LOW = "relaxes it only for a target in the low 4 GB"


def through_slot(number: int) -> str:
    return f"{operand(number, SLOT)}\n*{{8}}({SLOT}) = target"


def relaxed_load(name: str, code: str, prefix_bytes: int) -> Case:
    return Case(name, code, f"{opcode(prefix_bytes, 0x8d)}\n{operand(4)}", signed(32), NEXT,
                f"{opcode(prefix_bytes, 0x8b)}\n{through_slot(4)}")


def branch(name: str, code: str, jitlink_differs: str = "") -> Case:
    return Case(name, code, operand(0), signed(32), NEXT,
                f"{operand(0, STUB)}\n*{{8}}({SLOT}) = target", jitlink_differs)


def branch_with_addend(name: str, code: str) -> Case:
    """Out of range, the stub is entered at its start, and its slot holds the sum."""
    slot = f"({STUB} + 6) + (*{{4}}({STUB} + 2))"
    return Case(name, code, operand(0, "target + 8"), signed(32, 8), NEXT,
                f"{operand(0, STUB)}\n*{{8}}({slot}) = target + 8",
                jitlink_differs="adds the addend to the stub")


ELF = [
    Case("R_X86_64_64", ".quad target+5", field(64, "target + 5"), ANYWHERE),
    Case("R_X86_64_32", ".long target+5", field(32, "target + 5"), (-5, 2**32 - 6)),
    Case("R_X86_64_32S", "movq $target-5, %rcx", "decode_operand(site, 1) = target - 5",
         signed(32, -5)),
    Case("R_X86_64_16", ".short target", field(16, "target"), (-(2**15), 2**16 - 1),
         jitlink_differs="takes only unsigned values"),
    Case("R_X86_64_8", ".byte target", field(8, "target"), (-(2**7), 2**8 - 1),
         jitlink_differs="takes only unsigned values"),
    Case("R_X86_64_PC64", ".quad target-.+5", field(64, "target - site + 5"), ANYWHERE, "site"),
    Case("R_X86_64_PC32", ".long target-.", field(32, "target - site"), signed(32), "site"),
    Case("R_X86_64_PC32 positive addend", "movl target+64(%rip), %ecx", operand(4, "target + 64"),
         signed(32, 64), NEXT),
    Case("R_X86_64_PC32 negative addend", "movl $1, target-64(%rip)", operand(3, "target - 64"),
         signed(32, -64), NEXT),
    Case("R_X86_64_PC16", raw("R_X86_64_PC16", 16), field(16, "target - site"), signed(16),
         "site"),
    Case("R_X86_64_PC8", raw("R_X86_64_PC8", 8), field(8, "target - site"), signed(8), "site"),
    branch("R_X86_64_PLT32 call", "call target"),
    branch("R_X86_64_PLT32 jmp", "jmp target"),
    branch("R_X86_64_PLT32 jne", "jne target"),
    branch("R_X86_64_PC32 call", ".byte 0xe8; " + raw("R_X86_64_PC32", 32, "target-4"),
           jitlink_differs="makes no stub"),
    branch_with_addend("R_X86_64_PLT32 addend", "call target@PLT+8"),
    relaxed_load("R_X86_64_REX_GOTPCRELX mov", "movq target@GOTPCREL(%rip), %rcx", 1),
    relaxed_load("R_X86_64_GOTPCRELX mov", "movl target@GOTPCREL(%rip), %ecx", 0),
    Case("R_X86_64_GOTPCRELX call", "call *target@GOTPCREL(%rip)",
         f"*{{2}}site = 0xe867\n{operand(0)}", signed(32), NEXT,
         f"*{{2}}site = 0x15ff\n{through_slot(3)}", ONLY_LOW),
    # The direct jump ends a byte sooner than the indirect one.
    Case("R_X86_64_GOTPCRELX jmp", "jmp *target@GOTPCREL(%rip)",
         f"{opcode(0, 0xe9)}\n{opcode(5, 0x90)}\n{operand(0)}", signed(32), "site + 5",
         f"*{{2}}site = 0x25ff\n{through_slot(3)}", ONLY_LOW),
    Case("R_X86_64_REX_GOTPCRELX add", "addq target@GOTPCREL(%rip), %rcx", through_slot(5),
         ANYWHERE),
    Case("R_X86_64_GOTPCREL", ".long target@GOTPCREL",
         f"{field(32, SLOT + ' - site')}\n*{{8}}({SLOT}) = target", ANYWHERE),
    Case("R_X86_64_GOTPCREL64", raw("R_X86_64_GOTPCREL64", 64),
         f"{field(64, SLOT + ' - site')}\n*{{8}}({SLOT}) = target", ANYWHERE),
    Case("R_X86_64_GOTOFF64", ".quad target@GOTOFF, _GLOBAL_OFFSET_TABLE_-.",
         field(64, "target - ((site + 8) + (*{8}(site + 8)))"), ANYWHERE),
]

MACHO = [
    Case("X86_64_RELOC_UNSIGNED 64", ".quad target-5", field(64, "target - 5"), ANYWHERE),
    Case("X86_64_RELOC_UNSIGNED 32", ".long target+5", field(32, "target + 5"), (-5, 2**32 - 6)),
    Case("X86_64_RELOC_UNSIGNED 32 negative addend", ".long target-5", field(32, "target - 5"),
         (5, 2**32 + 4), jitlink_differs="reads the addend as unsigned"),
    Case("X86_64_RELOC_SIGNED", "movl target-64(%rip), %ecx", operand(4, "target - 64"),
         signed(32, -64), NEXT),
    Case("X86_64_RELOC_SIGNED_1", "movb $1, target(%rip)", operand(3), signed(32), NEXT),
    Case("X86_64_RELOC_SIGNED_2", "movw $1, target(%rip)", operand(3), signed(32), NEXT),
    Case("X86_64_RELOC_SIGNED_4", "movl $1, target(%rip)", operand(3), signed(32), NEXT),
    branch("X86_64_RELOC_BRANCH call", "call target"),
    branch("X86_64_RELOC_BRANCH jne", "jne target"),
    branch_with_addend("X86_64_RELOC_BRANCH addend", "call target+8"),
    relaxed_load("X86_64_RELOC_GOT_LOAD", "movq target@GOTPCREL(%rip), %rcx", 1),
    Case("X86_64_RELOC_GOT", "addq target@GOTPCREL(%rip), %rcx", through_slot(5), ANYWHERE),
    Case("X86_64_RELOC_BRANCH 8", "jrcxz target", operand(0), signed(8), NEXT,
         jitlink_differs="has only the 32-bit form"),
]

FORMAT, LINKER = sys.argv[1:]


def spelled(text: str) -> str:
    return re.sub(r"\b(site|target)\b(?!\.o)", r"_\1", text) if FORMAT == "macho" else text


def run(folder: Path, *command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, cwd=folder, text=True, stdout=subprocess.PIPE,
                          stderr=subprocess.STDOUT)


def assemble(folder: Path, case: Case) -> None:
    size = ".size site, .-site" if FORMAT == "elf" else ".subsections_via_symbols"
    (folder / "site.s").write_text(
        spelled(f".text\n.globl site\nsite: {case.code}\n{size}\n"))
    triple = "x86_64-linux" if FORMAT == "elf" else "x86_64-apple-macos11"
    done = run(folder, "llvm-mc", f"-triple={triple}", "-filetype=obj", "site.s", "-o", "site.o")
    assert done.returncode == 0, done.stdout
    assert case.name.split()[0].encode() in subprocess.check_output(
        ["llvm-readobj", "-r", folder / "site.o"]).split(), f"{case.name}: another relocation"


def link(folder: Path, target: int, checks: str) -> subprocess.CompletedProcess[str]:
    (folder / "checks").write_text(
        "".join(f"# jitlink-check: {spelled(line)}\n" for line in checks.splitlines()))
    if LINKER == "graft":
        return run(folder, os.environ["GRAFT"], "link", f"--base={BASE:#x}", "--check=checks",
                   f"--define=target={target & MASK:#x}", "--abi=host", "site.o")
    return run(folder, "llvm-jitlink", "-noexec", "-no-process-syms", spelled("-entry=site"),
               "-num-threads=0", "-slab-allocate=64Kb", f"-slab-address={BASE:#x}",
               "-slab-page-size=4096", "-check=checks",
               f"-abs={spelled('target')}={target & MASK:#x}", "site.o")


def origin_of(folder: Path, case: Case) -> int:
    """A false check makes either linker print the value of its left side."""
    if case.origin is None:
        return 0
    for nearby in BASE + 0x10, BASE + 0x1010:  # code is in the first page or the second
        output = link(folder, nearby, f"{case.origin} = 0").stdout
        if value := re.search(r"is false: (0x[0-9a-f]+)", output):
            return int(value[1], 16)
    raise AssertionError(f"{case.name}: {output}")


def faults(case: Case) -> list[str]:
    folder = Path(FORMAT, LINKER, case.name.replace(" ", "-"))
    folder.mkdir(parents=True, exist_ok=True)
    assemble(folder, case)
    origin = origin_of(folder, case)
    lowest, highest = case.ends
    # LLVM 22 decides whether to relax with the addend's sign reversed, so it is off by up to 8.
    slack = 8 if LINKER != "graft" and case.beyond else 0
    trials: list[tuple[int, Optional[str]]]
    trials = [(lowest + slack, case.check), (highest - slack, case.check)]
    if case.ends != ANYWHERE:
        trials += [(lowest - 1 - slack, case.beyond), (highest + 1 + slack, case.beyond)]
    found = []
    for distance, check in trials:
        done = link(folder, origin + distance, check or "0 = 0")
        is_refused = done.returncode == 1 and re.search("cannot reach|out of range", done.stdout)
        if done.returncode != 0 if check else not is_refused:
            found.append(f"{case.name} at {distance:#x}: {done.stdout or 'linked'}")
    return found


cases = [case for case in (ELF if FORMAT == "elf" else MACHO)
         if LINKER == "graft" or not case.jitlink_differs]
with ThreadPoolExecutor(2) as pool:
    failures = [fault for found in pool.map(faults, cases) for fault in found]
print("\n".join(failures) or f"{len(cases)} cases hold")
sys.exit(1 if failures else 0)
