"""craft.py NAME... writes inputs that no tool would, each to a file named after its function."""
import struct
import sys

MANY = 60000
LONG = b"_" * (1 << 20) + b"\0"
PROGBITS, SYMTAB, STRTAB, RELA, NOBITS, GROUP = 1, 2, 3, 4, 8, 17
WRITE, ALLOC, CODE, LINK_ORDER, TLS = 1, 2, 4, 0x80, 0x400
X86_64, BPF = 62, 247
DATA, FUNCTION, COMMON = 0x11, 0x12, 0xFFF2
BPF_EXIT = b"\x95" + bytes(7)


def section(kind, flags=0, size=0, name=1, align=1, link=0, info=0):
    """Every section's content starts where the file's does."""
    return struct.pack("<IIQQQQIIQQ", name, kind, flags, 0, 64, size, link, info, align, 0)


def symbol(name, kind, index, value=0, size=0):
    return struct.pack("<IBBHQQ", name, kind, 0, index, value, size)


def elf(sections, content=b"", symbols=(), names=b"", machine=X86_64, count=None):
    """Sections are numbered from 3, and `names` start at offset 3."""
    table = bytes(24) + b"".join(symbols)
    strings = b"\0x\0" + names
    at = 64 + len(content)
    headers = [
        struct.pack("<32xQ24x", count or 0),
        struct.pack("<IIQQQQIIQQ", 0, STRTAB, 0, 0, at, len(strings), 0, 0, 1, 0),
        struct.pack("<IIQQQQIIQQ", 0, SYMTAB, 0, 0, at + len(strings), len(table), 1, 1, 1, 24),
        *sections]
    body = content + strings + table
    return struct.pack("<4sBBB9xHHI16xQ4xH4xHHH", b"\x7fELF", 2, 1, 1, 1, machine, 1,
                       64 + len(body), 64, 64, 0 if count else len(headers), 1
                       ) + body + b"".join(headers)


def macho(sections=(), content=b"", symbols=(), names=b"\0", count=None):
    """Each section is (size, log2 of its alignment, flags)."""
    segment_size = 72 + 80 * len(sections)
    at = 32 + segment_size + 24
    table = b"".join(symbols)
    return b"".join([
        struct.pack("<8I", 0xFEEDFACF, 0x1000007, 3, 1, 2, segment_size + 24, 0x2000, 0),
        struct.pack("<II56xI4x", 0x19, segment_size, len(sections)),
        *(struct.pack("<16s16sQQII8xI12x", b"__data", b"__DATA", 0, size, at, align, flags)
          for size, align, flags in sections),
        struct.pack("<6I", 2, 24, at + len(content), count or len(symbols),
                    at + len(content) + len(table), len(names)),
        content, table, names])


def member_header(name, size):
    return b"%-48s%-10d`\n" % (name, size)


def member(name, content):
    return member_header(name, len(content)) + content + b"\n" * (len(content) % 2)


def archive(index, rest, magic=b"!<arch>\n"):
    """`index` has names, and offsets in `rest`."""
    def table(start):
        return member(b"/", struct.pack(">I", len(index))
                      + b"".join(struct.pack(">I", start + offset) for _, offset in index)
                      + b"".join(name + b"\0" for name, _ in index))
    return magic + table(len(magic + table(0))) + rest


def numbered(count, kind, index, **fields):
    """elf()'s arguments for the symbols s000000, s000001 and so on."""
    return {"symbols": [symbol(3 + 8 * i, kind, index, **fields) for i in range(count)],
            "names": b"".join(b"s%06d\0" % i for i in range(count))}


def elf_count():
    return elf([], count=1 << 30)


def elf_size():
    return elf([section(PROGBITS, ALLOC, 1 << 30)])


def elf_zeros():
    return elf([section(NOBITS, ALLOC | WRITE, 1 << 39)])


def elf_sum():
    return elf([section(NOBITS, ALLOC | WRITE, 1 << 40)] * 1000)


def elf_alignment():
    return elf([section(PROGBITS, ALLOC, align=1 << 62)])


def elf_common():
    return elf([], symbols=[symbol(1, DATA, COMMON, 8, 1 << 63)])


def elf_padding():
    return elf([section(PROGBITS, ALLOC, 1, align=1 << 28)] * 4, b"1234")


def elf_constant_zeros():
    return elf([section(NOBITS, ALLOC, 1 << 30)])


def elf_thread_zeros():
    """With a relocation that wants them at a fixed offset, for which the command would restart."""
    return elf([section(NOBITS, ALLOC | WRITE | TLS, 900 << 20), section(PROGBITS, ALLOC, 8),
                section(RELA, size=24, link=2, info=4)],
               struct.pack("<QIIq", 0, 23, 1, 0), [symbol(1, 0x16, 3)])


def elf_thread_alignment():
    return elf([section(NOBITS, ALLOC | WRITE | TLS, 8, align=1 << 27), section(PROGBITS, ALLOC, 8),
                section(RELA, size=24, link=2, info=4)],
               struct.pack("<QIIq", 0, 23, 1, 0), [symbol(1, 0x16, 3)])


def elf_overlap():
    return elf([section(PROGBITS, ALLOC, len(LONG))] * MANY, LONG)


def elf_symbol_names():
    return elf([], symbols=[symbol(3 + i, DATA, 0) for i in range(MANY)], names=LONG)


def elf_section_names():
    return elf([section(PROGBITS, ALLOC, name=3 + i) for i in range(MANY)], names=LONG)


def elf_group_names():
    return elf([section(GROUP, size=4, link=2, info=1)] * MANY, b"\1\0\0\0",
               [symbol(3, DATA, 0)], LONG)


def elf_owner_cycle():
    return elf([section(PROGBITS, ALLOC | LINK_ORDER, 1, link=4),
                section(PROGBITS, ALLOC | LINK_ORDER, 1, link=3)], b"12", [symbol(1, DATA, 3)])


def elf_colliding_names():
    """Without a key, the second word of each name would zero its hash."""
    count = 4 * MANY
    return elf([section(PROGBITS, ALLOC)],
               symbols=[symbol(3 + 17 * i, DATA, 3) for i in range(count)],
               names=b"".join(b"%08d" % i + struct.pack("<Qx", 0xC2B2AE3D27D4EB4F)
                              for i in range(count)))


def elf_mangled_name():
    """Each parameter's type is a template of two of the one before."""
    name = b"_Z1f1AIiiE" + b"".join(b"S_IS%c_S%c_E" % (digit, digit)
                                    for digit in b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ")
    return elf([section(PROGBITS, ALLOC | WRITE, 8), section(RELA, size=24, link=2, info=3)],
               struct.pack("<QIIq", 0, 1, 1, 0), [symbol(3, FUNCTION, 0)], name + b"\0")


def macho_count():
    return macho(count=0xFFFFFFFF)


def macho_zeros():
    return macho([(1 << 39, 0, 1)])


def macho_alignment():
    return macho([(0, 31, 0)])


def macho_overlap():
    return macho([(len(LONG), 0, 0)] * 255, LONG)


def macho_names():
    return macho(symbols=[struct.pack("<IB11x", 1 + i, 1) for i in range(MANY)], names=LONG)


def bpf_zeros():
    return elf([section(NOBITS, ALLOC | WRITE, 1 << 39)], machine=BPF)


def bpf_alignment():
    return elf([section(PROGBITS, ALLOC | WRITE, 1, align=1 << 30)] * 3, b"123", machine=BPF)


def bpf_overlap():
    return elf([section(PROGBITS, ALLOC | CODE, 8 * MANY)] * MANY, BPF_EXIT * MANY, machine=BPF)


def bpf_section_name():
    return elf([section(PROGBITS, ALLOC | CODE, 8, name=3)], BPF_EXIT, names=LONG, machine=BPF)


def bpf_variable_names():
    types = b"".join(struct.pack("<4I", i, 14 << 24, 0, 0) for i in range(MANY))
    btf = struct.pack("<6I", 0x1EB9F, 24, 0, len(types), len(types), len(LONG)) + types + LONG
    return elf([section(PROGBITS, size=len(btf), name=3)], btf, names=b".BTF\0", machine=BPF)


def bpf_map_of_zeros():
    return elf([section(NOBITS, ALLOC | WRITE, 64, name=3)], b"", [symbol(1, DATA, 3, size=64)],
               b".maps\0", BPF)


def archive_count():
    return b"!<arch>\n" + member(b"/", b"\xff\xff\xff\xff")


def archive_size():
    return b"!<arch>\n" + member_header(b"a.o/", 9999999999)


def archive_member_name():
    return archive([], member(b"//", LONG + b"\n") + member(b"/0", elf([])))


def archive_names():
    entries = b"".join(struct.pack("<II", i, 8) for i in range(MANY))
    return b"!<arch>\n" + member(b"__.SYMDEF", struct.pack("<I", len(entries)) + entries
                                 + struct.pack("<I", len(LONG)) + LONG)


def archive_overlap():
    """Each member reaches to the end of the file."""
    one = elf([])
    size = 100 * len(member(b"a.o/", one))
    offsets = range(0, size, size // 100)
    return archive([(b"x", offset) for offset in offsets],
                   b"".join(member_header(b"a.o/", size - offset - 60) + member(b"", one)[60:]
                            for offset in offsets))


def archive_repeats():
    """A thin archive whose index leads to the file `small` again and again."""
    return archive([(b"_x", 60 * (i % 2)) for i in range(MANY)],
                   member_header(b"small/", 0) * 2, b"!<thin>\n")


def small():
    return elf([], bytes(60000))


def commons():
    return elf([], **numbered(4 * MANY, DATA, COMMON, value=1, size=1))


def archive_commons():
    return archive([(b"s%06d" % i, 0) for i in range(4 * MANY)], member(b"a.o/", commons()))


for argument in sys.argv[1:]:
    with open(argument, "wb") as file:
        file.write(globals()[argument]())
