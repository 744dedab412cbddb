"""ranges.py elf|macho graft|llvm-jitlink

Links each row of table.py at both ends of its range, and then one byte beyond each end. There the
link must fail or, for a relaxation, keep its slot or stub. One table serves both linkers.
"""
import os
import re
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Iterator, Optional

from table import ANYWHERE, ROWS, Case, Row, Sum

FORMAT, LINKER = sys.argv[1:]
BASE = 0x7000_0000_0000
FAR = 0x7f00_0000_0000
MASK = 2**64 - 1
END_OF_CODE = "end of code"
MORE_THAN_ELF_TYPES = 64

# The psABI has these types, and LLVM 22's assembler has no names for them.
UNNAMED = {"R_X86_64_CODE_5_GOTPCRELX": 46, "R_X86_64_CODE_5_GOTTPOFF": 47,
           "R_X86_64_CODE_5_GOTPC32_TLSDESC": 48, "R_X86_64_CODE_6_GOTPCRELX": 49,
           "R_X86_64_CODE_6_GOTPC32_TLSDESC": 51}

Outcome = subprocess.CompletedProcess[str]


def spelled(text: str) -> str:
    return re.sub(r"\b(site|target|field)\b(?!\.o)", r"_\1", text) if FORMAT == "macho" else text


def wrapped(value: int) -> int:
    return (value + 2**63 & MASK) - 2**63


def first_record(elf: bytes) -> int:
    """The offset of the first relocation: its type is 8 bytes in, and its addend 16."""
    sht_rela = 4
    (headers,) = struct.unpack_from("<Q", elf, 0x28)
    return next(int(offset) for kind, offset in struct.iter_unpack("<4xI16xQ32x", elf[headers:])
                if kind == sht_rela)


def patched(content: bytes, offset: int, size: int, value: int) -> bytes:
    return content[:offset] + value.to_bytes(size, "little", signed=True) + content[offset + size:]


def with_type(elf: bytes, number: int) -> bytes:
    return patched(elf, first_record(elf) + 8, 4, number)


def with_addend(content: bytes, addend: int) -> bytes:
    """An assembler that was given the addend might choose another relocation."""
    if FORMAT == "elf":
        return patched(content, first_record(content) + 16, 8, addend)
    return patched(content, content.index(END_OF_CODE.encode()) - 4, 4, addend)


class Bench:
    """A folder in which one row is assembled and linked."""

    def __init__(self, row: Row) -> None:
        self.row = row
        self.relocation = row.name.split()[0]
        self.folder = Path(FORMAT, LINKER, row.name.replace(" ", "-"))
        self.object = self.folder / "site.o"
        self.folder.mkdir(parents=True)

    def run(self, *command: str) -> Outcome:
        return subprocess.run(command, cwd=self.folder, text=True, stdout=subprocess.PIPE,
                              stderr=subprocess.STDOUT)

    def assemble(self, section: str = ".text") -> bytes:
        code = self.row.code
        if self.relocation in UNNAMED:
            code = code.replace(self.relocation, "R_X86_64_NONE")
        end = ".size site, .-site"
        if FORMAT == "macho":
            end = f'.ascii "{END_OF_CODE}"; .subsections_via_symbols'
        (self.folder / "site.s").write_text(spelled(
            f"{section}\n.globl site, target\nsite: {code}\n{end}\n{self.row.definition}\n"))
        triple = "x86_64-linux" if FORMAT == "elf" else "x86_64-apple-macos11"
        done = self.run("llvm-mc", f"-triple={triple}", "-filetype=obj", "site.s", "-o", "site.o")
        assert done.returncode == 0, done.stdout
        content = self.object.read_bytes()
        if self.relocation in UNNAMED:
            content = with_type(content, UNNAMED[self.relocation])
            self.object.write_bytes(content)
        return content

    def has_its_relocation(self) -> bool:
        return (self.relocation in self.row.code or
                self.relocation in self.run("llvm-readobj", "-r", "site.o").stdout.split())

    def link(self, checks: str, target: int = FAR) -> Outcome:
        (self.folder / "checks").write_text(
            "".join(f"# jitlink-check: {spelled(line)}\n" for line in checks.splitlines()))
        name = "unused" if self.row.definition else "target"
        if LINKER == "graft":
            base = [] if self.row.needs_runtime else [f"--base={BASE:#x}"]
            return self.run(os.environ["GRAFT"], "link", *base, "--check=checks",
                            f"--define={name}={target & MASK:#x}", "--abi=host", "site.o")
        return self.run("llvm-jitlink", "-noexec", "-no-process-syms", spelled("-entry=site"),
                        "-num-threads=0", "-slab-allocate=64Kb", f"-slab-address={BASE:#x}",
                        "-slab-page-size=4096", "-check=checks",
                        f"-abs={spelled(name)}={target & MASK:#x}", "site.o")

    def value_of(self, expression: str, targets: tuple[int, ...] = (FAR,)) -> int:
        """A false check makes either linker print the value of its left side."""
        for target in targets:
            output = self.link(f"{expression} = 0x5eed", target).stdout
            if value := re.search(r"is false: (0x[0-9a-f]+)", output):
                return wrapped(int(value[1], 16))
        raise AssertionError(f"{self.row.name}: {output}")

    def fault(self, check: Optional[str], target: int = FAR) -> str:
        """What is wrong, if the check does not hold or, without one, if the link is not refused."""
        done = self.link(check or "0 = 0", target)
        if check:
            return done.stdout if done.returncode else ""
        refusal = "out of range"
        if LINKER == "graft":
            refusal = r"site\.o: \S+\+0x[0-9a-f]+ .*cannot reach (?!'\.(got|plt))"
        return "" if done.returncode == 1 and re.search(refusal, done.stdout) else (
            done.stdout or "linked")


def move_target(bench: Bench, case: Case) -> Iterator[tuple[int, str]]:
    # Code is in the first page or the second.
    origin = bench.value_of(case.origin, (BASE + 0x10, BASE + 0x1010)) if case.origin else 0
    lowest, highest = case.ends
    # LLVM 22 decides whether to relax with the addend's sign reversed, so it is off by up to 8.
    slack = 8 if LINKER != "graft" and case.beyond else 0
    trials: list[tuple[int, Optional[str]]]
    trials = [(lowest + slack, case.check), (highest - slack, case.check)]
    if case.ends != ANYWHERE:
        trials += [(lowest - 1 - slack, case.beyond), (highest + 1 + slack, case.beyond)]
    for distance, check in trials:
        yield distance, bench.fault(check, origin + distance)


def move_addend(bench: Bench, row: Sum) -> Iterator[tuple[int, str]]:
    limit = 2**63
    placements = [(bench.object.read_bytes(), bench.value_of(row.term))]
    if FORMAT == "macho":
        # With a 32-bit addend, one end needs the field before the slot, and the other after it.
        limit = 2**31
        placements.append((bench.assemble(".data"), bench.value_of(row.term)))
    lowest, highest = row.ends
    for value in row.ends + (() if row.ends == ANYWHERE else (lowest - 1, highest + 1)):
        ways = [(content, wrapped(value - term)) for content, term in placements
                if -limit <= wrapped(value - term) < limit]
        if not ways and LINKER != "graft":
            continue  # llvm-jitlink puts its GOT before every section
        content, addend = ways[0]
        bench.object.write_bytes(with_addend(content, addend))
        check = (f"*{{{row.bits // 8}}}field = {value % 2**row.bits:#x}\n"
                 f"({row.term}) + {addend & MASK:#x} = {value & MASK:#x}\n{row.also}")
        yield value, bench.fault(check if lowest <= value <= highest else None)


def faults(bench: Bench) -> list[str]:
    row = bench.row
    bench.assemble()
    assert bench.has_its_relocation(), f"{row.name}: another relocation"
    trials = move_target(bench, row) if isinstance(row, Case) else move_addend(bench, row)
    return [f"{row.name} at {value:#x}: {fault}" for value, fault in trials if fault]


def types_without_rows(benches: list[Bench]) -> Iterator[str]:
    """graft must refuse every ELF type that the table lacks."""
    objects = [bench.object.read_bytes() for bench in benches]
    pinned = {elf[first_record(elf) + 8] for elf in objects}
    for number in set(range(MORE_THAN_ELF_TYPES)) - pinned:
        benches[0].object.write_bytes(with_type(objects[0], number))
        if f"unknown relocation type {number}\n" not in benches[0].link("0 = 0").stdout:
            yield f"type {number} has no row, and is not refused"


benches = [Bench(row) for row in ROWS[FORMAT] if LINKER == "graft" or not row.jitlink_differs]
with ThreadPoolExecutor(2) as pool:
    failures = [fault for found in pool.map(faults, benches) for fault in found]
if (FORMAT, LINKER) == ("elf", "graft"):
    failures += types_without_rows(benches)
print("\n".join(failures) or f"{len(benches)} rows hold")
sys.exit(1 if failures else 0)
