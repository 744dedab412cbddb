"""Makes random edits to generated C and C++ programs while they run, against a model.

After a reload that graft accepts, the program must print what the model of the edited source does,
with the state that it had. After a refusal, it must go on as it was. At -O0 -g -fdata-sections, at
least 95% of the edits that keep types must be accepted.
"""
from __future__ import annotations

import argparse
import collections
import copy
import itertools
import random
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from parts import Setting
from program import Program

LEAST_ACCEPTED = 0.95


@dataclass
class Tally:
    offered: int = 0  # edits that keep types
    accepted: int = 0
    others: int = 0
    refusals: collections.Counter[str] = field(default_factory=collections.Counter)


class Wrong(Exception):
    pass


class Host:
    def __init__(self, path: str) -> None:
        self.process = subprocess.Popen(
            [path], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def ask(self, line: str) -> list[str]:
        assert self.process.stdin and self.process.stdout
        self.process.stdin.write(line + "\n")
        self.process.stdin.flush()
        answer: list[str] = []
        for reply in self.process.stdout:
            if reply == ".\n":
                return answer
            answer.append(reply.rstrip("\n"))
        raise Wrong(f"the program died with status {self.process.wait()}")

    def close(self) -> int:
        self.process.communicate()
        return self.process.returncode


def build(program: Program, command: list[str], stem: Path) -> str:
    source = stem.with_suffix(".cpp" if program.setting.is_cxx else ".c")
    source.write_text(program.source())
    output = str(stem.with_suffix(".o"))
    subprocess.run([*command, "-w", "-c", str(source), "-o", output], check=True)
    return output


def check_ticks(host: Host, program: Program) -> None:
    for _ in range(2):
        printed, expected = host.ask(""), program.run()
        if printed != expected:
            raise Wrong(f"it printed {printed}, and the model {expected}")


def edit_while_running(
    host: Host,
    rng: random.Random,
    program: Program,
    command: list[str],
    folder: Path,
    edits: int,
    tally: Tally,
) -> None:
    if answer := host.ask(build(program, command, folder / "0")):
        raise Wrong(f"it does not link: {answer}")
    check_ticks(host, program)
    for index in range(1, edits + 1):
        edited = copy.deepcopy(program)
        edit = edited.edit(rng)
        tally.offered += edit.keeps_types
        tally.others += not edit.keeps_types
        try:
            answer = host.ask(build(edited, command, folder / str(index)))
            is_refused = bool(answer) and answer[0].startswith("refused")
            if is_refused and edit.keeps_types:
                tally.refusals[f"{edit.name}: {answer[0]} ({folder}/{index})"] += 1
            if is_refused and len(answer) < 2:
                raise Wrong(f"the refusal has no remedy: {answer}")
            if not is_refused:
                if any(not line.startswith("initialiser") for line in answer):
                    raise Wrong(f"the reload failed: {answer}")
                if (
                    "-O0" in command
                    and bool(answer) != edit.changes_initialiser
                    and edit.keeps_types
                ):
                    raise Wrong(f"the changed initialisers are given as {answer}")
                tally.accepted += edit.keeps_types
                program = edited
            check_ticks(host, program)
        except Wrong as wrong:
            raise Wrong(f"after edit {index} ({edit.name}), {wrong}") from wrong


def flags_for(rng: random.Random, level: str, has_dwarf: bool) -> list[str]:
    flags = [level, rng.choice(["-fPIC", "-fPIE"])]
    if has_dwarf:
        flags += ["-g", rng.choice(["-gdwarf-4", "-gdwarf-5"])] + ["-gz"] * (rng.random() < 0.2)
    if (level == "-O0" and has_dwarf) or rng.random() < 0.7:
        flags.append("-fdata-sections")
    return flags + ["-ffunction-sections"] * (rng.random() < 0.2)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("host", help="host.c, built")
    parser.add_argument("work", type=Path, help="a folder for the versions of each program")
    parser.add_argument("--seed", type=int, default=1, help="of the first round")
    parser.add_argument(
        "--rounds", type=int, default=1, help="programs for each compiler, language and flags"
    )
    parser.add_argument("--edits", type=int, default=8, help="of each program")
    parser.add_argument(
        "--library", type=float, default=0.0, help="the share of C++ that uses std::function"
    )
    parser.add_argument("--compilers", nargs="+", default=["gcc", "clang-22"])
    parser.add_argument("--verbose", action="store_true", help="list the refusals")
    options = parser.parse_args()

    tallies: dict[str, Tally] = collections.defaultdict(Tally)
    wrong_count = 0
    for seed, compiler, is_cxx, level, has_dwarf in itertools.product(
        range(options.seed, options.seed + options.rounds),
        options.compilers,
        (False, True),
        ("-O0", "-O2"),
        (True, False),
    ):
        name = f"{seed}-{Path(compiler).name}-{'cxx' if is_cxx else 'c'}{level}{'-g' * has_dwarf}"
        rng = random.Random(name)
        command = [compiler, *flags_for(rng, level, has_dwarf), *["-std=c++17"] * is_cxx]
        program = Program(
            rng, Setting(is_cxx, has_dwarf, is_cxx and rng.random() < options.library)
        )
        folder = options.work / name
        folder.mkdir(parents=True, exist_ok=True)
        host = Host(options.host)
        try:
            edit_while_running(
                host,
                rng,
                program,
                command,
                folder,
                options.edits,
                tallies[level + " -g" * has_dwarf],
            )
            if status := host.close():
                raise Wrong(f"it ended with status {status}")
        except Wrong as wrong:
            host.process.kill()
            wrong_count += 1
            print(f"WRONG: {folder}, by {' '.join(command)}: {wrong}", flush=True)

    for flags, tally in tallies.items():
        print(
            f"{flags:7} accepted {tally.accepted} of {tally.offered} edits that keep types "
            f"({tally.accepted / max(tally.offered, 1):.1%}), and met {tally.others} that do not"
        )
        for refusal in tally.refusals if options.verbose else ():
            print(f"  {refusal}")
    print(f"{wrong_count} wrong")
    best = tallies["-O0 -g"]
    return int(wrong_count > 0 or best.accepted < LEAST_ACCEPTED * best.offered)


sys.exit(main())
