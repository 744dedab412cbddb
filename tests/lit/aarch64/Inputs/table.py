"""Every AArch64 relocation that graft accepts, as "ELF for the Arm 64-bit Architecture" has it."""
from dataclasses import dataclass
from typing import Callable


@dataclass
class Field:
    """A relocation that puts a value of its own in a field."""
    name: str
    origin: str  # the symbol from which an addend gives the value: place, zero, tp or module
    code: Callable[[int], str]  # the instruction or datum, with that value written out
    ends: tuple[int, int]
    is_checked: bool = True  # so a value beyond the ends fails the link
    step: int = 1  # a value must be a multiple of this


def signed(bits: int, step: int = 1) -> tuple[int, int]:
    return -2**(bits - 1), 2**(bits - 1) - step


def datum(name: str, origin: str, size: int, ends: tuple[int, int]) -> Field:
    return Field(name, origin, lambda x: f".{size}byte {x % 2**(8 * size)}", ends, size < 8)


def relative(name: str, instruction: str, bits: int, step: int = 4) -> Field:
    return Field(name, "place", lambda x: f"{instruction} #{x}", signed(bits, step), step=step)


def page(name: str, is_checked: bool) -> Field:
    return Field(name, "place", lambda x: f"adrp x3, #{(x + 2**32) % 2**33 - 2**32 & ~4095}",
                 signed(33), is_checked)


def low12(name: str, origin: str, size: int) -> Field:
    """`size` is that of a load, or zero for an add."""
    instruction = {0: "add x3, x4, #{}", 1: "ldrb w3, [x4, #{}]", 2: "strh w3, [x4, #{}]",
                   4: "ldr w3, [x4, #{}]", 8: "str x3, [x4, #{}]", 16: "ldr q3, [x4, #{}]"}[size]
    step = max(size, 1)
    return Field(name, origin, lambda x: instruction.format(x % 4096), (0, 4096 - step),
                 not name.endswith("_NC"), step)


def move(name: str, origin: str) -> Field:
    shift = 16 * int(name.removesuffix("_NC")[-1])
    is_signed = "UABS" not in name

    def code(x: int) -> str:
        if name.endswith("_NC"):
            return f"movk x3, #{x >> shift & 0xffff}, lsl #{shift}"
        if is_signed and x < 0 and shift < 48:
            return f"movn x3, #{~x >> shift & 0xffff}, lsl #{shift}"
        return f"movz x3, #{x >> shift & 0xffff}, lsl #{shift}"

    ends = signed(min(shift + 17, 64)) if is_signed else (0, 2**(shift + 16) - 1)
    return Field(name, origin, code, ends, not name.endswith("_NC") and shift < 48)


def offsets(model: str, kind: str, origin: str) -> list[Field]:
    return [
        *(move(f"{model}_MOVW_{kind}_{g}", origin) for g in ("G0", "G0_NC", "G1", "G1_NC", "G2")),
        Field(f"{model}_ADD_{kind}_HI12", origin, lambda x: f"add x3, x4, #{x >> 12}, lsl #12",
              (0, 2**24 - 1)),
        *(low12(f"{model}_{use}_{kind}_LO12{nc}", origin, size)
          for use, size in USES for nc in ("", "_NC")),
    ]


USES = [("ADD", 0), ("LDST8", 1), ("LDST16", 2), ("LDST32", 4), ("LDST64", 8), ("LDST128", 16)]
GROUPS = ["G0", "G0_NC", "G1", "G1_NC", "G2", "G2_NC", "G3"]

FIELDS = [
    datum("ABS64", "zero", 8, signed(64)),
    datum("ABS32", "zero", 4, (-2**31, 2**32 - 1)),
    datum("ABS16", "zero", 2, (-2**15, 2**16 - 1)),
    datum("PREL64", "place", 8, signed(64)),
    datum("PREL32", "place", 4, signed(32)),
    datum("PREL16", "place", 2, signed(16)),
    datum("PLT32", "place", 4, signed(32)),
    datum("GOTREL64", "_GLOBAL_OFFSET_TABLE_", 8, signed(64)),
    datum("GOTREL32", "_GLOBAL_OFFSET_TABLE_", 4, signed(32)),
    datum("TLS_DTPREL64", "module", 8, signed(64)),
    datum("TLS_TPREL64", "tp", 8, signed(64)),
    relative("CALL26", "bl", 28),
    relative("JUMP26", "b", 28),
    relative("CONDBR19", "b.ne", 21),
    relative("TSTBR14", "tbz x3, #35,", 16),
    relative("LD_PREL_LO19", "ldr x3,", 21),
    relative("ADR_PREL_LO21", "adr x3,", 21, step=1),
    page("ADR_PREL_PG_HI21", True),
    page("ADR_PREL_PG_HI21_NC", False),
    *(low12(f"{use}_ABS_LO12_NC", "zero", size) for use, size in USES),
    *(move(f"MOVW_UABS_{group}", "zero") for group in GROUPS),
    *(move(f"MOVW_SABS_{group}", "zero") for group in ("G0", "G1", "G2")),
    *(move(f"MOVW_PREL_{group}", "place") for group in GROUPS),
    *offsets("TLSLE", "TPREL", "tp"),
    *offsets("TLSLD", "DTPREL", "module"),
]

# Instructions that leave an entry's address in x0, or would load from it. x1 holds the GOT's
# address, and x2 that of its page.
SMALL = ["adrp x0, 0", "add x0, x0, 0"]
SMALL_LOAD = ["adrp x3, 0", "ldr x0, [x3]"]
LARGE = ["movz x0, 0, lsl 16", "movk x0, 0", "add x0, x1, x0"]

# What the entry holds: the relocations, in the order of those instructions.
SEQUENCES = [
    ("address", SMALL_LOAD, "ADR_GOT_PAGE LD64_GOT_LO12_NC"),
    ("address", ["ldr x0, 0"], "GOT_LD_PREL19"),
    ("address", ["ldr x0, [x2]"], "LD64_GOTPAGE_LO15"),
    ("address", ["ldr x0, [x1]"], "LD64_GOTOFF_LO15"),
    ("address", LARGE, "MOVW_GOTOFF_G1 MOVW_GOTOFF_G0_NC"),
    ("tp offset", SMALL_LOAD, "TLSIE_ADR_GOTTPREL_PAGE21 TLSIE_LD64_GOTTPREL_LO12_NC"),
    ("tp offset", ["ldr x0, 0"], "TLSIE_LD_GOTTPREL_PREL19"),
    ("tp offset", LARGE, "TLSIE_MOVW_GOTTPREL_G1 TLSIE_MOVW_GOTTPREL_G0_NC"),
    ("index", SMALL, "TLSGD_ADR_PAGE21 TLSGD_ADD_LO12_NC"),
    ("index", ["adr x0, 0"], "TLSGD_ADR_PREL21"),
    ("index", LARGE, "TLSGD_MOVW_G1 TLSGD_MOVW_G0_NC"),
    ("module", SMALL, "TLSLD_ADR_PAGE21 TLSLD_ADD_LO12_NC"),
    ("module", ["adr x0, 0"], "TLSLD_ADR_PREL21"),
    ("module", ["ldr x0, 0"], "TLSLD_LD_PREL19"),
    ("module", LARGE, "TLSLD_MOVW_G1 TLSLD_MOVW_G0_NC"),
    ("descriptor", SMALL + ["nop"], "TLSDESC_ADR_PAGE21 TLSDESC_ADD_LO12 TLSDESC_CALL"),
    ("descriptor", SMALL_LOAD, "TLSDESC_ADR_PAGE21 TLSDESC_LD64_LO12"),
    ("descriptor", ["adr x0, 0"], "TLSDESC_ADR_PREL21"),
    ("descriptor", ["ldr x0, 0"], "TLSDESC_LD_PREL19"),
    ("descriptor", LARGE + ["nop"], "TLSDESC_OFF_G1 TLSDESC_OFF_G0_NC TLSDESC_ADD TLSDESC_LDR"),
]
