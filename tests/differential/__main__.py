"""Builds programs with random compilers and flags, and compares `graft run` with a native link.

    python3 -m tests.differential build/bin/graft --seed 7 --count 500

Case N of a seed is always the same. Even cases take the written programs in turn, and odd ones are
generated. A case that fails keeps its folder, with a script of the commands that it ran.
"""
import argparse
import difflib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

from .generator import Generator
from .program import IS_AARCH64, Program, written_programs
from .recipe import Recipe, elf_recipe, macho_recipe

# On AArch64, GNU ld refuses some valid references to a library's data, and lld lacks some
# relocations of the tiny model. The oracle is the first that links the case.
LLD = ["-B/usr/lib/llvm-22/bin", "-fuse-ld=lld", "-Wl,-z,nostart-stop-gc"]
NATIVE_LINKERS = [[], LLD] if IS_AARCH64 else [[]]
TIME_LIMIT = 100
ARGUMENTS = ["first", "and second"]


class Failure(Exception):
    pass


class NoOracle(Exception):
    """The native toolchain cannot link or run the case, so there is nothing to match."""


def execute(command: list[str], folder: Path) -> subprocess.CompletedProcess[str]:
    with open(folder / "commands.sh", "a") as script:
        print(shlex.join(command), file=script)
    try:
        return subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True,
                              errors="backslashreplace", timeout=TIME_LIMIT)
    except subprocess.TimeoutExpired as timeout:
        raise Failure(str(timeout)) from timeout


def build(command: list[str], folder: Path) -> str:
    result = execute(command, folder)
    if result.returncode:
        raise Failure(f"the case cannot be built: {shlex.join(command)}\n{result.stderr}")
    return result.stdout


def observe(command: list[str], folder: Path) -> list[str]:
    """All that a run leaves behind: its output, its status and its coverage files."""
    result = execute(command + ARGUMENTS, folder)
    lines = result.stdout.splitlines() + [f"stderr: {line}" for line in result.stderr.splitlines()]
    for counts in sorted(folder.glob("*.gcda")):
        lines.append(f"{counts.name}: {counts.stat().st_size} bytes")
        counts.unlink()
    return lines + [f"status {result.returncode}"]


def runtime_of(program: Program, folder: Path) -> list[str]:
    if "rust" not in program.sources.values():
        return []
    libraries = Path(build(["rustc", "--print", "target-libdir"], folder).strip())
    return [str(path) for path in libraries.glob("libstd-*.so")]


def compare(graft: str, program: Program, recipe: Recipe, folder: Path) -> None:
    for name, text in program.files.items():
        (folder / name).write_text(text)
    graft_only = [step for step in recipe.graft.commands if step not in recipe.native.commands]
    for command in recipe.native.commands + graft_only:
        build(command, folder)
    runtime = runtime_of(program, folder)
    for linker in NATIVE_LINKERS:
        # An executable that is not position-independent accepts objects of every code model.
        link = execute(["g++", *linker, "-no-pie", "-rdynamic", "-o", "native",
                        *recipe.native.inputs, *runtime,
                        *(f"-Wl,-rpath,{Path(library).parent}" for library in runtime)], folder)
        if not link.returncode:
            break
    else:
        raise NoOracle(link.stderr.splitlines()[0])
    expected = observe(["./native"], folder)
    if expected[-1].startswith("status -") or len(expected) == 1:
        raise NoOracle(f"the native program crashes or prints nothing: {expected[-3:]}")
    actual = observe([graft, "run", *recipe.graft.inputs, *runtime, "--"], folder)
    if actual != expected:
        difference = difflib.unified_diff(actual, expected, "graft", "native", lineterm="", n=0)
        raise Failure("\n".join(list(difference)[:12]))


def run_case(options: argparse.Namespace, index: int) -> tuple[str, str]:
    """Returns the verdict, and what to say about it."""
    rng = Random(f"{options.seed}/{index}")
    written = written_programs(options.macho)
    program = (Generator(rng, options.macho).generate() if index % 2
               else written[index // 2 % len(written)])
    recipe = (macho_recipe if options.macho else elf_recipe)(rng, program)
    title = f"--seed {options.seed} --first {index} --count 1{' --macho' * options.macho}"
    title += f" ({program.name})"
    for command in recipe.native.commands:
        if not shutil.which(command[0]):
            return "failed" if options.need_tools else "skipped", f"{title}: no {command[0]}"
    folder = Path(tempfile.mkdtemp(prefix=f"graft-case-{index}-", dir=options.folder))
    verdict = "passed"
    try:
        compare(str(options.graft.resolve()), program, recipe, folder)
    except NoOracle as reason:
        verdict, title = "without an oracle", f"{title}: {reason}"
    except Failure as failure:
        return "failed", f"{title} in {folder}\n{failure}"
    shutil.rmtree(folder)
    return verdict, title


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python3 -m tests.differential", description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("graft", type=Path, help="the command under test")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--first", type=int, default=0, help="the first case")
    parser.add_argument("--count", type=int, default=100, help="how many cases")
    parser.add_argument("--macho", action="store_true", help="give graft Mach-O objects")
    parser.add_argument("--need-tools", action="store_true", default=bool(os.environ.get("CI")),
                        help="fail a case whose compiler is missing (the default if CI is set)")
    parser.add_argument("--no-oracle-percent", type=int, default=10,
                        help="fail if the native toolchain cannot run more of the cases than this")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--folder", help="where to build (default: the temporary folder)")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    counts = {"passed": 0, "failed": 0, "skipped": 0, "without an oracle": 0}
    cases = range(options.first, options.first + options.count)
    with ThreadPoolExecutor(options.jobs) as pool:
        for verdict, text in pool.map(lambda index: run_case(options, index), cases):
            counts[verdict] += 1
            if verdict != "passed":
                print(f"{verdict}: {text}", flush=True)
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.items()))
    too_few_compared = counts["without an oracle"] > options.count * options.no_oracle_percent / 100
    return int(counts["failed"] > 0 or counts["passed"] == 0 or too_few_compared)


if __name__ == "__main__":
    sys.exit(main())
