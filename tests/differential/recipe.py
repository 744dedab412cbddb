"""Chooses how to build a program: a compiler and flags for each source, and how to pack and link.

The choices depend on the random numbers alone, not on what is installed, so that a seed means the
same on every machine.
"""
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

from .program import IS_AARCH64, Program

CC_MACHO = str(Path(__file__).resolve().parent.parent / "lit/tools/cc-macho")
# Debian 13 has no clang 14.
OLD_CLANG = "clang-14" if shutil.which("clang-14") else "clang-17"
CXX_OF = {"gcc": "g++", OLD_CLANG: OLD_CLANG.replace("-", "++-"), "clang-22": "clang++-22"}
OPTIMISATIONS = ["-O0", "-O1", "-O2", "-O3", "-Os"]
CREL = "-Wa,--crel,--allow-experimental-crel"

# Each has this chance of being used for an object.
OPTIONAL_CHANCE = 0.15
OPTIONAL_FLAGS = ["-fno-plt", "-g", "-g -gz", "-fcommon", "-fcf-protection", "-fPIC -fno-plt",
                  "-fstack-protector-all", "-fno-omit-frame-pointer", "-fexceptions",
                  "-Wa,-mrelax-relocations=no"]
OPTIONAL_FLAGS_OF = {
    "gcc": ["-mtls-dialect=gnu2", "-fno-gnu-unique", "-fno-dwarf2-cfi-asm", "-g3",
            "-mindirect-branch=thunk -fcf-protection=none -mcmodel=small",
            "-fno-semantic-interposition"],
    OLD_CLANG: ["-fno-unique-section-names", "-fno-direct-access-external-data"],
    "clang-22": ["-mtls-dialect=gnu2", "-fno-unique-section-names", "-fbasic-block-sections=all",
                 "-mlarge-data-threshold=16", "-fpatchable-function-entry=2"],
}
if IS_AARCH64:
    OPTIONAL_FLAGS = ["-fno-plt", "-g", "-g -gz", "-fcommon", "-mbranch-protection=standard",
                      "-mbranch-protection=pac-ret+b-key", "-fstack-protector-all", "-fexceptions",
                      "-fomit-frame-pointer", "-mno-outline-atomics", "-ftls-model=initial-exec"]
    OPTIONAL_FLAGS_OF = {
        "gcc": ["-mtls-dialect=trad", "-fno-gnu-unique", "-g3", "-fno-section-anchors",
                "-mtls-size=32", "-mpc-relative-literal-loads"],
        "clang-22": ["-fno-unique-section-names", "-fpatchable-function-entry=2",
                     "-fno-direct-access-external-data"],
    }
    OPTIONAL_FLAGS_OF.update({family: [] for family in CXX_OF if family not in OPTIONAL_FLAGS_OF})
MACHO_FLAGS = ["-g", "-fcommon", "-fomit-frame-pointer", "-fno-omit-frame-pointer",
               "-fstack-protector-all", "-femit-dwarf-unwind=no-compact-unwind"]
ARCHIVERS = ["ar rcs", "ar rcsT", "llvm-ar-22 rcs", "llvm-ar-22 rcs --format=bsd"]


@dataclass
class Build:
    """Commands that make a link's inputs, and its command line."""
    commands: list[list[str]] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)


@dataclass
class Recipe:
    """Both sides run in one folder. A command that they share runs once."""
    native: Build = field(default_factory=Build)
    graft: Build = field(default_factory=Build)

    def add_object(self, source: str, native: list[str], graft: list[str] | None = None) -> None:
        """graft links the same object as the native linker, unless that cannot read its kind."""
        stem = Path(source).stem
        for build, command, output in [(self.native, native, f"{stem}.o"),
                                       (self.graft, graft or native,
                                        f"{stem}{'.graft' if graft else ''}.o")]:
            build.commands.append([*command, source, "-o", output])
            build.inputs.append(output)

    def pack(self, native: str, graft: str, suffix: str, first: int) -> None:
        """Replaces the objects from `first` on with one file."""
        for build, command, output in [(self.native, native, f"native{suffix}"),
                                       (self.graft, graft, f"graft{suffix}")]:
            build.commands.append([*command.split(), output, *build.inputs[first:]])
            build.inputs[first:] = [output]


def some_of(rng: Random, flags: list[str]) -> list[str]:
    return [word for flag in flags if rng.random() < OPTIONAL_CHANCE for word in flag.split()]


def aarch64_code_flags(rng: Random, family: str) -> list[str]:
    models = ["-fPIC", "-fpic", "-fPIE", "-fno-pic", "-fPIC -mcmodel=tiny",
              "-fno-pic -mcmodel=tiny"]
    models += ["-fno-pic -mcmodel=large"] * (family == "gcc")  # clang has no large TLS model
    return [rng.choice(OPTIMISATIONS), *rng.choice(models).split(),
            *some_of(rng, OPTIONAL_FLAGS + OPTIONAL_FLAGS_OF[family])]


def code_flags(rng: Random, family: str, program: Program) -> list[str]:
    if IS_AARCH64:
        return aarch64_code_flags(rng, family)
    models = ["small"] * 3 + ["medium"] + ["large"] * ("ifunc" not in program.traits)
    flags = [rng.choice(OPTIMISATIONS), rng.choice(["-fPIC", "-fPIE", "-fno-pic"]),
             f"-mcmodel={rng.choice(models)}",
             *some_of(rng, OPTIONAL_FLAGS + OPTIONAL_FLAGS_OF[family])]
    # GNU ld cannot relax a call to __tls_get_addr that has both.
    if family == OLD_CLANG or "-fno-plt" in flags:
        return [flag for flag in flags if not flag.startswith("-Wa,")]
    return flags


def driver(family: str, language: str) -> list[str]:
    if language == "c++":
        return [CXX_OF[family], "-std=c++17", "-w", "-c"]
    return ["gfortran" if language == "fortran" else family, "-w", "-c"]


def rust_command(rng: Random) -> list[str]:
    # For AArch64, LLVM has no medium model, and no thread-locals in the large one.
    models = ["small", "tiny"] if IS_AARCH64 else ["small", "small", "medium", "large"]
    return ["rustc", "--edition=2021", "--emit=obj", "-Ccodegen-units=1",
            f"-Copt-level={rng.choice('0123s')}", f"-Cdebuginfo={rng.choice('02')}",
            f"-Crelocation-model={rng.choice(['pic', 'pie', 'static'])}",
            f"-Ccode-model={rng.choice(models)}"]


def choose_variant(rng: Random, program: Program) -> tuple[str, list[str]]:
    """A flag that all objects must share, and the compilers that can be mixed with it."""
    variants = [("", list(CXX_OF))] * 6 + [("-fsanitize=undefined", ["gcc"]),
                                           ("--coverage", ["gcc"])]
    if "host-tls" not in program.traits:
        variants.append(("-femulated-tls", [OLD_CLANG, "clang-22"]))
    return rng.choice(variants) if program.is_c_family else variants[0]


def elf_recipe(rng: Random, program: Program) -> Recipe:
    recipe = Recipe()
    variant, families = choose_variant(rng, program)
    prunes = rng.random() < 0.3
    shared_flags = program.flags + variant.split()
    shared_flags += ["-ffunction-sections", "-fdata-sections"] if prunes else []
    for source, language in program.sources.items():
        if language == "rust":
            recipe.add_object(source, rust_command(rng))
            continue
        family = "gcc" if language == "fortran" else rng.choice(families)
        command = driver(family, language) + code_flags(rng, family, program) + shared_flags
        uses_crel = family == "clang-22" and rng.random() < 0.4
        recipe.add_object(source, command, command + [CREL] if uses_crel else None)

    packing = rng.random()
    if packing < 0.35:
        # With main among them, every object comes out of the archive.
        first = rng.randrange(min(2, len(recipe.graft.inputs)))
        recipe.pack("ar rcs", rng.choice(ARCHIVERS), ".a", first)
    elif packing < 0.5 and recipe.graft.inputs == recipe.native.inputs:
        recipe.pack("ld -r -o", "ld -r -o", ".o", 0)

    for build in recipe.native, recipe.graft:
        build.inputs += program.libraries + ["-Wl,--gc-sections"] * prunes
    recipe.native.inputs += variant.split() if variant != "-femulated-tls" else []
    return recipe


def macho_recipe(rng: Random, program: Program) -> Recipe:
    """The native side is the same sources as ELF."""
    recipe = Recipe()
    for source, language in program.sources.items():
        compiler, *flags = driver("clang-22", language)
        flags += [rng.choice(OPTIMISATIONS), *some_of(rng, MACHO_FLAGS), *program.flags]
        recipe.add_object(source, [compiler, *flags], [CC_MACHO, *flags])
    if rng.random() < 0.3 and len(recipe.graft.inputs) > 1:
        recipe.pack("ar rcs", "llvm-ar-22 rcs --format=darwin", ".a", 1)
    recipe.native.inputs += program.libraries
    recipe.graft.inputs = ["--abi=host", *recipe.graft.inputs, *program.libraries]
    recipe.graft.inputs += ["--gc-sections"] * (rng.random() < 0.3)
    return recipe
