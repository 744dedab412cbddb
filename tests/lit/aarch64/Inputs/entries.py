"""Follows each sequence of table.py to its entry in an image's GOT, and checks what that holds."""
import os
import re
import struct
import subprocess
from pathlib import Path

from table import FIELDS, SEQUENCES

BASE = 0x1234_5000
GOT = BASE + 0x1000
FAR = 0x7f00_0000_0000
SITE_BYTES = 16
OFFSET = 8  # of the thread-local, in its module
TP_OFFSET = 64 + OFFSET  # the control block is padded to the thread-locals' alignment
STATIC_DESCRIPTOR = (0xd503245f, 0xf9400400, 0xd65f03c0)  # bti c; ldr x0, [x0, #8]; ret


def signed(value: int, bits: int) -> int:
    return (value + 2**(bits - 1)) % 2**bits - 2**(bits - 1)


def entry_of(code: tuple[int, ...], start: int) -> int:
    """Runs the instructions, with loads that give their address, and returns x0."""
    x = {1: GOT, 2: GOT & ~4095}
    for i, word in enumerate(code):
        place, to, source = start + 4 * i, word & 31, word >> 5 & 31
        imm21 = signed((word >> 5 & 0x7ffff) << 2 | word >> 29 & 3, 21)
        imm16 = (word >> 5 & 0xffff) << 16 * (word >> 21 & 3)
        if word & 0x9f000000 == 0x90000000:
            x[to] = (place & ~4095) + (imm21 << 12)
        elif word & 0x9f000000 == 0x10000000:
            x[to] = place + imm21
        elif word >> 24 == 0x58:
            x[to] = place + (imm21 & ~3)
        elif word >> 24 in (0x91, 0xf9):
            x[to] = x[source] + (word >> 10 & 0xfff) * (8 if word >> 24 == 0xf9 else 1)
        elif word >> 24 in (0xd2, 0xf2):
            x[to] = imm16 + (x[to] if word >> 24 == 0xf2 else 0)
        elif word >> 24 == 0x8b:
            x[to] = x[source] + x[word >> 16 & 31]
        else:
            assert word == 0xd503201f, hex(word)
    return x[0]


# An addend belongs in the entry.
sites = [(*sequence, addend) for sequence in SEQUENCES for addend in (0, 24)]
source = '.section .tdata, "awT"\n.balign 64\n.quad 0\nvariable: .zero 32\n.text\n'
for holds, code, relocations, addend in sites:
    symbol = "far" if holds == "address" else "variable"
    for i, relocation in enumerate(relocations.split()):
        source += f".reloc . + {4 * i}, R_AARCH64_{relocation}, {symbol} + {addend}\n"
    source += "\n".join(code) + f"\n.balign {SITE_BYTES}\n"
source += (".reloc ., R_AARCH64_GOTPCREL32, far + 4\n.word 0\n.word 0\n"
           ".reloc ., R_AARCH64_TLS_DTPMOD64, variable\n.quad 0\n")
subprocess.run(["llvm-mc", "-triple=aarch64-linux", "-filetype=obj", "-o", "entries.o"],
               input=source, text=True, check=True)
link = [os.environ["GRAFT"], "link", f"--base={BASE}", f"--define=far={FAR}", "-o", "entries.bin"]
subprocess.run([*link, "entries.o"], check=True)
image = Path("entries.bin").read_bytes() + bytes(8)

for i, (holds, code, relocations, addend) in enumerate(sites):
    start = i * SITE_BYTES
    entry = entry_of(struct.unpack_from(f"<{len(code)}I", image, start), BASE + start)
    first, second = struct.unpack_from("<QQ", image, entry - BASE)
    if holds == "descriptor":
        is_right = (second == TP_OFFSET + addend and
                    struct.unpack_from("<3I", image, first - BASE) == STATIC_DESCRIPTOR)
    else:
        is_right = {"address": first == FAR + addend,
                    "tp offset": first == TP_OFFSET + addend,
                    "index": (first, second) == (1, OFFSET + addend),
                    "module": (first, second) == (1, 0)}[holds]
    assert is_right, f"{relocations} + {addend}: {first:#x}, {second:#x}"

end = len(sites) * SITE_BYTES
distance, module_id = struct.unpack_from("<i4xQ", image, end)
assert struct.unpack_from("<Q", image, end + distance - 4) == (FAR,) and module_id == 1

# The two tables name every relocation that the public header has a kind for.
header = Path(os.environ["GRAFT_SOURCE"], "include/graft/aarch64.h").read_text()
kinds = set(re.findall(r"GRAFT_AARCH64_(\w+) =", header.split("not ELF relocations")[0]))
tested = re.findall(r"R_AARCH64_(\w+)", source) + [field.name for field in FIELDS]
assert not kinds - {re.sub(r"^(TLS_\w+)64", r"\1", name) for name in tested}
