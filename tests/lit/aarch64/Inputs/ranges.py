"""ranges.py graft|lld|llvm-jitlink

Links each field of table.py with a value at each end of its range, and compares the result with
what the assembler makes of that value. One step beyond each end, or off its alignment, the link
must fail if the relocation is checked. One table serves all three linkers.
"""
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator

from table import FIELDS, Field

LINKER = sys.argv[1]
BASE = 0x7000_0000_0000
PAGE = 4096
ORIGINS = {"zero": ("zero", 0), "module": ("variable", 0), "tp": ("variable", -16)}

# The relocations that each linker lacks.
LACKS = {"graft": "none",
         "lld": r"TLSLD|TLS_|GOTREL|TLSLE_(ADD|LDST\d+)_TPREL_LO12$",
         "llvm-jitlink": r"TLS|GOTREL|MOVW_(SABS|PREL)|UABS_G[012]$|16$|PLT32|HI21_NC"}[LINKER]
# Those that it does not check as the ABI says. lld makes thunks for CALL26, JUMP26 and PLT32, does
# not check a branch's alignment, and takes PREL to be signed or unsigned. JITLink takes ABS32 to be
# unsigned.
LENIENT = {"graft": "none", "lld": "(CALL|JUMP)26|PLT32|PREL(16|32)",
           "llvm-jitlink": "ABS32"}[LINKER]


@dataclass
class Trial:
    field: Field
    value: int
    links: bool


def trials() -> Iterator[Trial]:
    for field in FIELDS:
        if re.search(LACKS, field.name):
            continue
        lowest, highest = field.ends
        is_lenient = re.fullmatch(LENIENT, field.name)
        if (LINKER, field.name) != ("llvm-jitlink", "ABS32"):
            yield Trial(field, lowest, True)
        if (LINKER, field.name) != ("lld", "PLT32"):
            yield Trial(field, highest, True)
        if highest - lowest < 2**64 - 1 and not is_lenient:
            yield Trial(field, lowest - field.step, not field.is_checked)
            yield Trial(field, highest + field.step, not field.is_checked)
        if field.step > 1 and not (LINKER == "lld" and (is_lenient or field.name == "TSTBR14")):
            yield Trial(field, field.step // 2, False)


def run(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)


def assemble(name: str, source: str) -> None:
    Path(f"{name}.s").write_text(source)
    subprocess.run(["llvm-mc", "-triple=aarch64-linux", "-filetype=obj", f"{name}.s", "-o",
                    f"{name}.o"], check=True)


def assemble_sites(name: str, chosen: list[Trial]) -> None:
    """Each trial gets a section, and so a page, of its own."""
    source = '.section .tdata, "awT"\nvariable: .byte 1\n'
    for i, trial in enumerate(chosen):
        origin = trial.field.origin
        symbol, bias = (f"site{i}", 0) if origin == "place" else ORIGINS.get(origin, (origin, 0))
        source += (f'.section .text.{i}, "ax"\n.balign {PAGE}\n.globl site{i}\nsite{i}:\n'
                   f".reloc ., R_AARCH64_{trial.field.name}, "
                   f"{symbol} + {(trial.value + bias) % 2**64}\n"
                   f"{trial.field.code(0)}\n.balign 8, 0\n")
    assemble(name, source)


def words(path: str, count: int, stride: int) -> list[int]:
    content = Path(path).read_bytes()
    return [int.from_bytes(content[i * stride:][:8], "little") for i in range(count)]


def lld(*arguments: str) -> subprocess.CompletedProcess[str]:
    return run("ld.lld", f"-Ttext={BASE:#x}", "-e0", "--defsym=zero=0",
               "--no-relax", "--error-limit=0", *arguments)


def jitlink(*arguments: str) -> subprocess.CompletedProcess[str]:
    return run("llvm-jitlink", "-noexec", "-no-process-syms", "-num-threads=0", "-entry=site0",
               "-abs=zero=0",
               "-slab-allocate=4Mb", f"-slab-address={BASE:#x}", f"-slab-page-size={PAGE}",
               *arguments)


def graft(*arguments: str) -> subprocess.CompletedProcess[str]:
    return run(os.environ["GRAFT"], "link", f"--base={BASE:#x}", "--define=zero=0", *arguments)


def wrong_values(chosen: list[Trial]) -> Iterator[str]:
    assemble_sites("good", chosen)
    assemble("expected", "".join(f"{t.field.code(t.value)}\n.balign 8, 0\n" for t in chosen))
    run("llvm-objcopy", "-Obinary", "-j.text", "expected.o", "expected.bin")
    expected = words("expected.bin", len(chosen), 8)
    if LINKER == "llvm-jitlink":
        Path("checks").write_text("".join(
            f"# jitlink-check: *{{8}}site{i} = {word:#x}\n" for i, word in enumerate(expected)))
        done = jitlink("-check=checks", "good.o")
    elif LINKER == "lld":
        done = lld("good.o", "-o", "good")
        run("llvm-objcopy", "-Obinary", "-j.text", "good", "good.bin")
    else:
        done = graft("good.o", "-o", "good.bin")
    if done.returncode:
        yield done.stdout
    elif LINKER != "llvm-jitlink":
        for trial, got, wanted in zip(chosen, words("good.bin", len(chosen), PAGE), expected):
            if got != wanted:
                yield f"{trial.field.name} at {trial.value:#x}: {got:#x}, and not {wanted:#x}"


def missed_faults(chosen: list[Trial]) -> Iterator[str]:
    assemble_sites("bad", chosen)
    all_errors = lld("bad.o", "-o", "bad").stdout if LINKER == "lld" else ""
    for i, trial in enumerate(chosen):
        if LINKER == "lld":
            is_refused = f"(.text.{i}+0x0)" in all_errors or f"(function site{i}:" in all_errors
        elif LINKER == "graft":
            done = graft("bad.o", "--gc-sections", f"--entry=site{i}")
            name = trial.field.name
            is_refused = done.returncode == 1 and bool(re.search(
                rf"bad\.o: \.text\.{i}\+0x0.*(cannot reach|not aligned).*R_AARCH64_{name},",
                done.stdout))
        else:
            assemble_sites("bad", [trial])
            is_refused = bool(re.search("out of range|align", jitlink("bad.o").stdout))
        if not is_refused:
            yield f"{trial.field.name} at {trial.value:#x} is not refused"


everything = list(trials())
failures = [*wrong_values([trial for trial in everything if trial.links]),
            *missed_faults([trial for trial in everything if not trial.links])]
print("\n".join(failures) or f"{len(everything)} trials hold")
sys.exit(1 if failures else 0)
