"""Links random lines of objects, archives and shared libraries with gcc and through the launcher.

Both must fail, or else both programs must print the same. A program prints which file's definition
each of its references was bound to, and which libraries were started.

    differential.py LAUNCHER SEED COUNT
"""
import random
import subprocess
import sys
import tempfile
from pathlib import Path

NAMES = ["a", "b", "c", "d"]


def run(folder: Path, *words: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(words, cwd=folder, capture_output=True, text=True, check=False)


def source(rng: random.Random, file: str, is_main: bool, is_library: bool) -> str:
    lines = ["int puts(const char *);"]
    calls = ""
    defined = []
    for name in NAMES:
        role = rng.choices(["none", "use", "define"], [2, 5, 1] if is_main else [5, 1, 3])[0]
        attribute = rng.choices(["", "weak", 'visibility("hidden")'], [8, 3, 1])[0]
        declaration = f"__attribute__(({attribute})) const char *{name}(void)"
        if role == "use":
            lines.append(f"{declaration};")
            calls += f'puts({name} ? {name}() : "no {name}");'
        elif role == "define":
            defined.append(f'{declaration} {{ return "{name} of {file}"; }}')
    lines += defined
    if is_main:
        lines.append(f"int main(void) {{ {calls} }}")
    else:
        kind = "library" if is_library else "object"
        lines.append("__attribute__((constructor)) static void start(void)")
        lines.append(f'{{ puts("{kind} {file}"); {calls} }}')
    return "\n".join(lines)


def make_files(rng: random.Random, folder: Path) -> tuple[list[str], list[str]]:
    """Returns the objects that have main, and the other inputs."""
    mains, others = [], []
    for index, kind in enumerate(["main"] * 3 + ["object"] + ["archive"] * 4 + ["library"] * 4):
        file = f"f{index}"
        (folder / f"{file}.c").write_text(source(rng, file, kind == "main", kind == "library"))
        run(folder, "gcc", "-w", "-fPIC", "-c", f"{file}.c").check_returncode()
        if kind == "archive":
            run(folder, "ar", "rc", f"{file}.a", f"{file}.o").check_returncode()
            others.append(f"{file}.a")
        elif kind == "library":
            if run(folder, "gcc", "-shared", f"{file}.o", "-o", f"{file}.so").returncode == 0:
                others.append(f"./{file}.so")
        else:
            (mains if kind == "main" else others).append(f"{file}.o")
    return mains, others


def make_line(rng: random.Random, mains: list[str], others: list[str]) -> list[str]:
    line = rng.sample(others, rng.randint(2, 6))
    line.insert(rng.choice([0, 0, 0, 1]), rng.choice(mains))
    for flag in ["-Wl,--as-needed", "-Wl,--no-as-needed", "-rdynamic"]:
        if rng.random() < 0.4:
            line.insert(rng.randrange(len(line)), flag)
    if rng.random() < 0.4:
        end = rng.randint(2, len(line))
        line = ["-Wl,--start-group", *line[:end], "-Wl,--end-group", *line[end:]]
    return line


def outcome(folder: Path, *command: str) -> str:
    if run(folder, *command, "-o", "program").returncode != 0:
        return "the link fails"
    result = run(folder, "./program")
    return f"{result.stdout}status {result.returncode}"


def main() -> int:
    launcher, seed, count = str(Path(sys.argv[1]).resolve()), int(sys.argv[2]), int(sys.argv[3])
    launched = failed = wrong = 0
    for case in range(seed, seed + count):
        rng = random.Random(case)
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            mains, others = make_files(rng, folder)
            for _ in range(12):
                line = make_line(rng, mains, others)
                expected = outcome(folder, "gcc", *line)
                actual = outcome(folder, launcher, "gcc", *line)
                if actual != expected:
                    wrong += 1
                    print(f"seed {case}: {' '.join(line)}")
                    print(f" native: {expected!r}\n graft:  {actual!r}")
                elif expected == "the link fails":
                    failed += 1
                else:
                    launched += b"libgraft-launch" in (folder / "program").read_bytes()
    print(f"{launched} ran through graft, {failed} failed both ways, {wrong} differed")
    return int(wrong > 0 or launched == 0)


if __name__ == "__main__":
    sys.exit(main())
