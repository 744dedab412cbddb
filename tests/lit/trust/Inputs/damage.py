"""damage.py FILE... -- COMMAND... runs the command on damaged copies of each file."""
import random
import subprocess
import sys

COPIES = 60
split = sys.argv.index("--")
chance = random.Random(1)
for path in sys.argv[1:split]:
    with open(path, "rb") as file:
        original = file.read()
    statuses = set()
    for _ in range(COPIES):
        copy = bytearray(original)
        for _ in range(chance.randint(1, 6)):
            copy[chance.randrange(len(copy))] = chance.choice([0, 1, 0x7F, 0x80, 0xFF])
        with open("damaged", "wb") as file:
            file.write(copy[:chance.randrange(len(copy))] if chance.random() < 0.1 else copy)
        run = subprocess.run([*sys.argv[split + 1:], "damaged"], capture_output=True)
        assert not run.stdout and (run.returncode == 0 or run.stderr.startswith(b"graft: ")), run
        statuses.add(run.returncode)
    assert statuses == {0, 1}, (path, statuses)
