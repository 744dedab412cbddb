"""Every relocation and relaxation, with the psABI's or Mach-O's formula for it, and its range.

A field is brought to an end of its range in one of two ways. A `Case` moves its target, which is
outside the link. A slot or a thread-local cannot be moved, so a `Sum` changes its addend instead.
"""
from dataclasses import dataclass
from typing import Optional, Union


@dataclass
class Case:
    name: str  # starts with the relocation that the code must assemble to
    code: str  # after the label `site`
    check: str
    ends: tuple[int, int]  # of the target's address less the origin
    origin: Optional[str] = None  # an expression; None is address zero
    beyond: Optional[str] = None  # the check that holds out of range; None if the link fails
    jitlink_differs: str = ""
    definition: str = ""  # of `target`, if it is in the link, where it stays
    needs_runtime: bool = False  # so it is linked for graft's own process


@dataclass
class Sum:
    name: str
    code: str  # ends with its field, which starts at the label `field`
    term: str  # the field holds this expression plus the addend
    bits: int
    ends: tuple[int, int]  # of that sum
    also: str = "0 = 0"  # what else must hold
    definition: str = ""
    needs_runtime: bool = False
    jitlink_differs: str = ""


Row = Union[Case, Sum]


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
GOT = "_GLOBAL_OFFSET_TABLE_"
NEXT = "next_pc(site)"
SIZED = ".data; target: .skip 24; .size target, 24"
# An image's thread-locals are module 1, and end at the thread pointer. These take 24 bytes.
THREAD_LOCAL = '.section .tdata,"awT"; .quad 1; target: .quad 2, 3'
ANYWHERE = (-(2**63), 2**63 - 1)
PADDED_CALL = f"*{{4}}site = 0x15ff4866\n*{{4}}(site + 4) = ({SLOT} - (site + 8))[31:0]"
LACKS_IT = "does not have it, or needs its runtime for it"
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


ELF_CASES = [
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
    Case("R_X86_64_CODE_4_GOTPCRELX mov", "movq target@GOTPCREL(%rip), %r16",
         f"{opcode(2, 0x8d)}\n*{{4}}(site + 4) = (target - (site + 8))[31:0]", signed(32),
         "site + 8", f"{opcode(2, 0x8b)}\n*{{4}}(site + 4) = ({SLOT} - (site + 8))[31:0]",
         LACKS_IT),
    Case("R_X86_64_GOTPCRELX call", "call *target@GOTPCREL(%rip)",
         f"*{{2}}site = 0xe867\n{operand(0)}", signed(32), NEXT,
         f"*{{2}}site = 0x15ff\n{through_slot(3)}", ONLY_LOW),
    # The direct jump ends a byte sooner than the indirect one.
    Case("R_X86_64_GOTPCRELX jmp", "jmp *target@GOTPCREL(%rip)",
         f"{opcode(0, 0xe9)}\n{opcode(5, 0x90)}\n{operand(0)}", signed(32), "site + 5",
         f"*{{2}}site = 0x25ff\n{through_slot(3)}", ONLY_LOW),
    # With the prefixes that pad a call to __tls_get_addr, a direct call would have 16 bits.
    Case("R_X86_64_GOTPCRELX padded call", ".byte 0x66, 0x48; call *target@GOTPCREL(%rip)",
         PADDED_CALL, signed(32), "site + 8", PADDED_CALL),
    Case("R_X86_64_REX_GOTPCRELX add", "addq target@GOTPCREL(%rip), %rcx", through_slot(5),
         ANYWHERE),
    Case("R_X86_64_GOTPCREL", ".long target@GOTPCREL",
         f"{field(32, SLOT + ' - site')}\n*{{8}}({SLOT}) = target", ANYWHERE),
    Case("R_X86_64_GOTPCREL64", raw("R_X86_64_GOTPCREL64", 64),
         f"{field(64, SLOT + ' - site')}\n*{{8}}({SLOT}) = target", ANYWHERE),
    Case("R_X86_64_PLTOFF64", raw("R_X86_64_PLTOFF64", 64), field(64, f"target - {GOT}"), ANYWHERE,
         jitlink_differs=LACKS_IT),
    Case("R_X86_64_NONE", raw("R_X86_64_NONE", 64), field(64, "0"), ANYWHERE),
    Case("R_X86_64_TLSDESC_CALL", ".reloc ., R_X86_64_TLSDESC_CALL, target; call *(%rax)",
         "*{2}site = 0x10ff", ANYWHERE, jitlink_differs=LACKS_IT, definition=THREAD_LOCAL),
    Case("R_X86_64_DTPMOD64", raw("R_X86_64_DTPMOD64", 64), field(64, "1"), ANYWHERE,
         jitlink_differs=LACKS_IT, definition=THREAD_LOCAL),
    Case("R_X86_64_GOTOFF64", ".quad target@GOTOFF, _GLOBAL_OFFSET_TABLE_-.",
         field(64, "target - ((site + 8) + (*{8}(site + 8)))"), ANYWHERE),
]

MACHO_CASES = [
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

UNSIGNED32 = (0, 2**32 - 1)
FROM_TP = "(0 - 16)"
HOLDS_TARGET = f"*{{8}}{SLOT} = target"
HOLDS_FROM_TP = f"*{{8}}{SLOT} = {FROM_TP}"
MOV, REX_MOV, REX2_MOV = "8b 05", "48 8b 05", "d5 48 8b 05"
LEA, REX2_LEA = "48 8d 05", "d5 48 8d 05"
# Prefixes of three and four bytes come before these opcodes.
VEX_LOAD, EVEX_ADD = "c4 e2 f8 f2 05", "62 f4 fc 18 03 05"


def elf_sum(name: str, term: str, bits: int = 32, ends: Optional[tuple[int, int]] = None,
            opcodes: str = "", also: str = "0 = 0", definition: str = "",
            needs_runtime: bool = False, jitlink_differs: str = LACKS_IT,
            symbol: str = "target") -> Sum:
    """The instruction that `opcodes` start must be left as it is."""
    before = bytes.fromhex(opcodes)
    code = "".join(f".byte {byte}; " for byte in before)
    code += ".globl field; field: " + raw(name.split()[0], bits, symbol)
    also += "".join(f"\n{opcode(offset, byte)}" for offset, byte in enumerate(before))
    return Sum(name, code, term, bits, ends or signed(bits), also, definition, needs_runtime,
               jitlink_differs)


def to_slot(name: str, opcodes: str, jitlink_differs: str = LACKS_IT) -> Sum:
    return elf_sum(name, f"{SLOT} - field", opcodes=opcodes, also=HOLDS_TARGET,
                   jitlink_differs=jitlink_differs)


def to_tls_entry(name: str, opcodes: str, also: str, entry: str = SLOT) -> Sum:
    return elf_sum(name, f"{entry} - field", opcodes=opcodes, also=also, definition=THREAD_LOCAL)


def to_descriptor(name: str, opcodes: str) -> Sum:
    """elf.test has what the descriptor holds."""
    return elf_sum(name, f"{SLOT} - field", opcodes=opcodes, definition=THREAD_LOCAL,
                   needs_runtime=True)


ELF_SUMS = [
    elf_sum("R_X86_64_SIZE32", "24", ends=UNSIGNED32, definition=SIZED, jitlink_differs=""),
    elf_sum("R_X86_64_SIZE64", "24", 64, definition=SIZED, jitlink_differs=""),
    elf_sum("R_X86_64_GOTPC32", f"{GOT} - field", symbol=GOT, jitlink_differs=""),
    elf_sum("R_X86_64_GOTPC64", f"{GOT} - field", 64, symbol=GOT, jitlink_differs=""),
    elf_sum("R_X86_64_GOTPC32 any symbol", f"{GOT} - field", jitlink_differs="uses the symbol"),
    elf_sum("R_X86_64_GOT32", f"{SLOT} - {GOT}", also=HOLDS_TARGET),
    elf_sum("R_X86_64_GOT64", f"{SLOT} - {GOT}", 64, also=HOLDS_TARGET, jitlink_differs=""),
    elf_sum("R_X86_64_GOTPLT64", f"{SLOT} - {GOT}", 64, also=HOLDS_TARGET),
    elf_sum("R_X86_64_GOTPCREL64 addend", f"{SLOT} - field", 64, also=HOLDS_TARGET,
            jitlink_differs=""),
    to_slot("R_X86_64_GOTPCREL addend", REX_MOV, ""),
    to_slot("R_X86_64_GOTPCRELX addend", MOV, "ignores the addend"),
    to_slot("R_X86_64_REX_GOTPCRELX addend", REX_MOV, "ignores the addend"),
    to_slot("R_X86_64_CODE_4_GOTPCRELX addend", REX2_MOV),
    to_slot("R_X86_64_CODE_5_GOTPCRELX", VEX_LOAD),
    to_slot("R_X86_64_CODE_6_GOTPCRELX", EVEX_ADD),
    elf_sum("R_X86_64_PLT32 data", f"{STUB} - field", also=HOLDS_TARGET, jitlink_differs=""),
    elf_sum("R_X86_64_PLT32 inside", "target - field", opcodes="e8",
            definition='.section .text.other,"ax"; target: ret', jitlink_differs=""),
    elf_sum("R_X86_64_PC32 inside", "target - field", definition=SIZED, jitlink_differs=""),
    elf_sum("R_X86_64_TPOFF32", FROM_TP, definition=THREAD_LOCAL),
    elf_sum("R_X86_64_TPOFF64", FROM_TP, 64, definition=THREAD_LOCAL),
    elf_sum("R_X86_64_DTPOFF32", "8", definition=THREAD_LOCAL),
    elf_sum("R_X86_64_DTPOFF64", "8", 64, definition=THREAD_LOCAL),
    to_tls_entry("R_X86_64_GOTTPOFF", REX_MOV, HOLDS_FROM_TP),
    to_tls_entry("R_X86_64_CODE_4_GOTTPOFF", REX2_MOV, HOLDS_FROM_TP),
    to_tls_entry("R_X86_64_CODE_5_GOTTPOFF", VEX_LOAD, HOLDS_FROM_TP),
    to_tls_entry("R_X86_64_CODE_6_GOTTPOFF", EVEX_ADD, HOLDS_FROM_TP),
    to_tls_entry("R_X86_64_TLSGD", LEA, f"*{{8}}{SLOT} = 1\n*{{8}}({SLOT} + 8) = 8"),
    # This pair belongs to no symbol, and is all that the GOT holds.
    to_tls_entry("R_X86_64_TLSLD", LEA, f"*{{8}}{GOT} = 1\n*{{8}}({GOT} + 8) = 0", GOT),
    to_descriptor("R_X86_64_GOTPC32_TLSDESC", LEA),
    to_descriptor("R_X86_64_CODE_4_GOTPC32_TLSDESC", REX2_LEA),
    to_descriptor("R_X86_64_CODE_5_GOTPC32_TLSDESC", VEX_LOAD),
    to_descriptor("R_X86_64_CODE_6_GOTPC32_TLSDESC", EVEX_ADD),
]

THREAD_VARIABLE = """
.section __DATA,__thread_data,thread_local_regular
.quad 1
_initial: .quad 2
.section __DATA,__thread_vars,thread_local_variables
target: .quad __tlv_bootstrap, 0, _initial"""
# got_addr is the descriptor: a function, a key and an offset. The slot that points at it follows.
TLV_SLOT = f"({SLOT} + 24)"


def macho_load(name: str, instruction: str, slot: str = SLOT, also: str = HOLDS_TARGET,
               definition: str = "", jitlink_differs: str = "") -> Sum:
    return Sum(name, f"{instruction}; .set field, site + 3", f"{slot} - (field + 4)", 32,
               signed(32), also, definition, bool(definition), jitlink_differs)


MACHO_SUMS = [
    macho_load("X86_64_RELOC_GOT addend", "addq target@GOTPCREL(%rip), %rcx"),
    macho_load("X86_64_RELOC_GOT_LOAD addend", "movq target@GOTPCREL(%rip), %rcx",
               also=f"{HOLDS_TARGET}\n{opcode(1, 0x8b)}"),
    macho_load("X86_64_RELOC_TLV", "movq target@TLVP(%rip), %rdi", TLV_SLOT,
               f"*{{8}}{TLV_SLOT} = {SLOT}\n*{{8}}({SLOT} + 16) = 8\n{opcode(1, 0x8b)}",
               THREAD_VARIABLE, "needs its runtime"),
]

ROWS: dict[str, list[Row]] = {"elf": [*ELF_CASES, *ELF_SUMS], "macho": [*MACHO_CASES, *MACHO_SUMS]}
