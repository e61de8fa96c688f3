"""kill -9 at random moments. RETAPE_LONG=1 makes it 200 times for each kind of store."""

import os
import random
import signal
import time

from retape import open_store

KILLS = 200 if os.environ.get("RETAPE_LONG") else 4
AGENT = """
import os, random, retape

@retape.tool
def draw(size):
    return os.urandom(size).hex()

print("began", flush=True)
for _ in range(60):
    print(draw(random.choice([8, 8, 500, 40_000]))[:16], flush=True)
"""


def test_every_effect_that_the_program_saw_is_stored(project, location):
    project.write("agent.py", AGENT)
    chance, seen = random.Random(0), {}
    for number in range(KILLS):
        command = ("retape", "record", "--name", f"run {number}", "--", "python", "agent.py")
        with project.start(*command, start_new_session=True) as process:
            # Some as it starts, some as it ends, and most in between.
            lines = [process.stdout.readline() for _ in range(min(max(chance.randint(-10, 70), 0), 61))]
            time.sleep(chance.random() * (0.004 if lines else 0.5))
            os.killpg(process.pid, signal.SIGKILL)
            seen[f"run {number}"] = ("".join(lines) + process.stdout.read()).split("\n")[:-1]
    with open_store(location) as store:
        for name, lines in seen.items():
            if lines:
                store.amend(name, exit_code=137)
                results = [each.payload["value"][:16] for each in store.load(name).events if each.type == "tool:result"]
                assert results[: len(lines) - 1] == lines[1:]
        assert store.verify_all() >= sum(map(bool, seen.values())) > 0
        print(
            f"{KILLS} kills, {sum(len(lines[1:]) for lines in seen.values())} effects seen", store.statistics().states
        )
