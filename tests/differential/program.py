"""A program's sources, and the written programs in programs/.

A written program is one file: a description, optional `KEY: words` lines, and its sources, each
after a `//--- NAME` line. The first source has the entry point. The keys are

    FLAGS   for every compiler
    LIBS    for both links
    TRAITS  elf: uses what Mach-O lacks
            ifunc: GNU ld cannot link it in the large code model
            host-tls: uses a library's thread-locals, which emulated ones cannot reach
            x86-64: uses its builtins or its symbol versions
"""
import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

LANGUAGES = {".c": "c", ".cpp": "c++", ".f90": "fortran", ".rs": "rust"}

IS_AARCH64 = subprocess.getoutput("gcc -dumpmachine").startswith("aarch64")


@dataclass
class Program:
    name: str
    files: dict[str, str]
    flags: list[str] = field(default_factory=list)
    libraries: list[str] = field(default_factory=list)
    traits: list[str] = field(default_factory=list)

    @property
    def sources(self) -> dict[str, str]:
        """The language of each file that is compiled."""
        return {name: LANGUAGES[Path(name).suffix] for name in self.files
                if Path(name).suffix in LANGUAGES}

    @property
    def is_c_family(self) -> bool:
        return set(self.sources.values()) <= {"c", "c++"}


def read_program(path: Path) -> Program:
    head, *parts = re.split(r"^//--- (\S+)\n", path.read_text(), flags=re.MULTILINE)
    keys = {key: words.split() for key, words in re.findall(r"^([A-Z]+): (.*)", head, re.MULTILINE)}
    return Program(path.stem, dict(zip(parts[::2], parts[1::2])), keys.get("FLAGS", []),
                   keys.get("LIBS", []), keys.get("TRAITS", []))


def written_programs(macho: bool) -> list[Program]:
    paths = sorted((Path(__file__).parent / "programs").glob("*.txt"))
    return [program for program in map(read_program, paths)
            if (not macho or (program.is_c_family and "elf" not in program.traits))
            and not (IS_AARCH64 and "x86-64" in program.traits)]
