"""prototypes.py SOURCE_ROOT MACOS_HEADERS

Compares macOS's declaration of each function that the Darwin table binds unchanged, or with only
errno translated, with this system's. Both are compiled for this processor, and must have the same
symbol and the same types in LLVM's IR.
"""
import re
import subprocess
import sys
from pathlib import Path

HEADERS = """complex.h ctype.h err.h execinfo.h fcntl.h fenv.h getopt.h inttypes.h math.h pthread.h
    sched.h setjmp.h stdio.h stdlib.h string.h strings.h sys/file.h sys/mman.h sys/random.h
    sys/stat.h sys/time.h sys/times.h sys/uio.h time.h unistd.h utime.h wchar.h wctype.h""".split()


def table_names(folder: Path) -> list[str]:
    table = (folder / "darwin.c").read_text()
    table = table[table.index("identical[]"):table.index("/* clang-format on")]
    names = re.findall(r'"(\w+)\\0"', table)
    names += [name + end for name in re.findall(r"MATH\((\w+)\)", table) for end in ("", "f", "l")]
    for file in ("errno.c", "stdio.c"):
        names += re.findall(r" X\((\w+)[,)]", (folder / file).read_text())
    return names


def compile_references(names: list[str], flags: list[str]) -> subprocess.CompletedProcess[str]:
    source = "".join(f"#include <{header}>\n" for header in HEADERS)
    source += "".join(f"void *to_{name} = (void *)&{name};\n" for name in names)
    return subprocess.run(["clang-22", "-w", "-ferror-limit=0", "-S", "-emit-llvm", "-xc", "-",
                           "-o-", *flags], input=source, text=True, capture_output=True)


def signatures(names: list[str], flags: list[str]) -> dict[str, str]:
    """Of the functions that the headers declare. The rest are what compilers call on their own."""
    missing = re.findall(r"undeclared identifier '(\w+)'", compile_references(names, flags).stderr)
    code = compile_references([name for name in names if name not in missing], flags).stdout
    found = {}
    for name, symbol in re.findall(r'@to_(\w+) = .*? ptr @("[^"]+"|\w+)', code):
        declared = re.search(rf"^de(?:clare|fine) (.*)@{re.escape(symbol)}(\(.*\))", code, re.M)
        if declared:
            # A 16-bit mode_t is extended to 32 bits, and C23's strtol has a symbol of its own.
            types = re.findall(r"\b(?:i\d+|ptr|void|float|double|\w*fp\d+)\b|\.\.\.",
                               re.sub(r"\bi16\b", "i32", declared[1] + declared[2]))
            found[name] = " ".join([re.sub(r'"|\\01_|__isoc23_', "", symbol), *types])
    return found


def main() -> None:
    names = table_names(Path(sys.argv[1], "src/feature/darwin_abi"))
    processor = subprocess.check_output(["gcc", "-dumpmachine"], text=True).split("-")[0]
    macos = signatures(names, [f"--target={processor.replace('aarch64', 'arm64')}-apple-macos11",
                               "-nostdlibinc", "-isystem", sys.argv[2]])
    ours = signatures(names, ["-D_GNU_SOURCE"])
    # What takes a 128-bit long double is not bound unchanged: see src/arch/aarch64/macho_calls.c.
    compared = [name for name in macos if name in ours and "fp128" not in ours[name]]
    assert len(compared) > 400, len(compared)
    different = [f"{macos[name]} is not {ours[name]}" for name in compared
                 if macos[name] != ours[name]]
    if different:
        sys.exit("\n".join(different))
    print(f"{len(compared)} functions are declared alike")


if __name__ == "__main__":
    main()
