"""What recording and replay cost, beside other recorders. Each figure is a ratio to the floor in the same row.

    python benchmarks/table.py [ROUNDS] [WORK...]

Whole processes are run turn about, and each cost is the mean of the rounds. CPU is user plus system time of a command
and its children, so it includes the `retape` command itself. The provider is another process, and is not counted.
What takes more than ten seconds is run only once.
"""

import compileall
import json
import os
import subprocess
import sys
import tempfile
import threading
from collections import defaultdict
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import fmean

import everyday
from comparing import (
    FLOOR,
    cpu,
    new_folder,
    provider,
    python,
    ratios,
    recording,
    size_of,
    turn_about,
    wall,
    write_script,
)
from measure import RETAPE, run
from recorders import COMMAND, OTHERS, OWN

import retape


def growing(folder, rounds, recorders):
    with provider(folder) as variables:
        recorded, homes = recording(folder, rounds, recorders, "growing.py", **variables)
    yield "record 200 growing calls, CPU", "1.1x", cpu(recorded)
    floor = recorded[FLOOR]
    conversation = {FLOOR: int(floor.output.split()[0]) / 1e6}
    sizes = {recorder.label: size_of(home) / 1e6 for recorder, home in homes.items()}
    run(homes[COMMAND], [RETAPE, "export", "-o", folder / "run.jsonl"])

    # The provider has stopped, and the program checks every answer.
    measures = {FLOOR: partial(run, folder, python("growing.py"), IN_MEMORY="1", **variables)}
    for recorder, home in homes.items():
        measures[recorder.label] = partial(run, home, recorder.command("replay", "growing.py"), **variables)
    yield "replay them, CPU; floor in memory", "1.05x", cpu(turn_about(rounds, measures))

    yield "store; floor the conversation", "1x", ratios(sizes | conversation, "MB")
    bundle = (folder / "run.jsonl").stat().st_size / 1e6
    yield "plain bundle", "2x", ratios({COMMAND.label: bundle} | conversation, "MB")
    memory = {label: f"{cost.memory - floor.memory:+.0f} MB" for label, cost in recorded.items()}
    yield "extra memory in the program", "25 MB", memory | {FLOOR: f"{floor.memory:.0f} MB"}
    waiting = int(recorded[COMMAND.label].output.split()[1]) / 1e3
    yield "  and in the waiting command", "", {COMMAND.label: f"{waiting:.0f} MB"}


@contextmanager
def plain_provider(answers):
    """Answers in turn without parsing what it is sent, which comes to gigabytes."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True
        calls = 0

        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            message, self.calls = {"role": "assistant", "content": answers[self.calls]}, self.calls + 1
            body = json.dumps({"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}).encode()
            self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body))

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1/chat/completions"
        server.shutdown()


def long(folder, rounds, _):
    stored, added = {}, {}
    for label, calls in ((FLOOR, 200), (COMMAND.label, 2000)):
        with plain_provider(write_script(folder, calls)[1]) as url:
            bare, recorded, program = [], [], python("below_sdk.py", url)
            for _ in range(rounds):
                home = new_folder(folder)
                for found, command in ((bare, program), (recorded, [RETAPE, "record", "--", *program])):
                    seconds, sent = map(float, run(home, command).output.split())
                    found.append(seconds)
        stored[label], added[label] = size_of(home) / calls / 1e3, (fmean(recorded) - fmean(bare)) / sent * 1e9
    yield "2,000 calls against 200: size a call", "1x", ratios(stored, "kB")
    yield "  added CPU a request byte", "1x", ratios(added, "ns")


def stream(folder, rounds, recorders):
    with provider(folder) as variables:
        costs, _ = recording(folder, rounds, recorders, "stream.py", **variables)
    yield "record 10,000 chunks, CPU", "1.1x", cpu(costs)


def parallel(folder, rounds, _):
    with provider(folder) as variables:
        for kind in ("tasks", "threads"):
            commands = {FLOOR: python("parallel.py", kind)}
            commands[COMMAND.label] = [RETAPE, "record", "--", *commands[FLOOR]]
            seconds = defaultdict(list)
            for label, command in [*commands.items()] * rounds:
                seconds[label].append(float(run(folder, command, **variables).output))
            yield f"64 calls of 200 ms on {kind}, wall", "1.1x", ratios({k: fmean(v) for k, v in seconds.items()})


def start(folder, rounds, recorders):
    costs, _ = recording(folder, 4 * rounds, recorders, "empty.py")
    yield "record an empty script, wall", "12x", wall(costs)
    yield "  its CPU", "", cpu(costs)


def files(folder, rounds, _):
    """The floor is a block that holds no files, since the command always does."""
    (folder / "data").mkdir()
    for number in range(10_000):
        (folder / "data" / f"{number}.txt").write_text(f"line {number}\n" * 100)
    for verb in ("record", "replay"):
        kinds = {FLOOR: "none", OWN[1].label: "changed"}
        measures = {label: partial(run, folder, python("many_files.py", verb, kind)) for label, kind in kinds.items()}
        yield f"{verb} 10,000 files read, CPU", "1.1x", cpu(turn_about(2 * rounds, measures))


def sealing(folder, rounds, _):
    run(folder, COMMAND.command("record", "empty.py"))
    commands = {FLOOR: [RETAPE, "replay", "--no-seal"], COMMAND.label: [RETAPE, "replay"]}
    if b"not sealed" in subprocess.run(commands[COMMAND.label], cwd=folder, capture_output=True, check=True).stderr:
        raise SystemExit("This kernel cannot seal, so there is nothing to measure.")
    costs = turn_about(4 * rounds, {label: partial(run, folder, command) for label, command in commands.items()})
    for what, clock in (("sealing a replay, wall", "wall"), ("  its CPU", "cpu")):
        bare, sealed = (getattr(costs[label], clock) * 1000 for label in commands)
        yield what, "20 ms", {FLOOR: f"{bare:.0f} ms", COMMAND.label: f"{sealed - bare:+.1f} ms"}


def listing(folder, rounds, _):
    run(folder, COMMAND.command("record", "empty.py"))
    with retape.open_store(folder / ".retape" / "store.db") as store:
        manifest, events = store.load()
    stores = {FLOOR: 10, COMMAND.label: 10_000}
    for count in stores.values():
        with retape.open_store(folder / f"{count}.db") as store:
            for number in range(count):
                store.add(manifest.with_(id=f"{number:012x}"), events)
    measures = {label: partial(run, folder, [RETAPE, "ls", "--store", f"{n}.db"]) for label, n in stores.items()}
    yield "ls on 10,000 sessions against 10", "2x", wall(turn_about(4 * rounds, measures))


def jobs(folder, rounds, _):
    from batch import jobs_ratio

    one, two = jobs_ratio(folder, min(rounds, 3))
    yield "replay --all: speed of 2 jobs to 1", "min 1.7x", {FLOOR: f"{one:.3g} s", COMMAND.label: f"{one / two:.2f}x"}


WORKS = {
    work.__name__: work
    for work in (growing, long, stream, parallel, files, listing, start, sealing, jobs, *everyday.WORKS)
}


def main(arguments):
    """Naming works leaves out the other recorders."""
    rounds = int(arguments.pop(0)) if arguments and arguments[0].isdigit() else 7
    recorders = OWN if arguments else OWN + OTHERS
    columns = [FLOOR, *(recorder.label for recorder in recorders)]

    def show(what, target, cells):
        print(f"{what:38}{target:>9}" + "".join(f"{cell:>11}" for cell in cells), flush=True)

    # As an installer would have.
    compileall.compile_dir(Path(retape.__file__).parent, quiet=1)
    os.environ.pop("RETAPE_STORE", None)
    show("", "", (label.partition(" ")[0] for label in columns))
    show("work", "target", (label.partition(" ")[2] for label in columns))
    for name in arguments or WORKS:
        with tempfile.TemporaryDirectory() as folder:
            for what, target, cells in WORKS[name](Path(folder), rounds, recorders):
                show(what, target, (cells.get(label, "-") for label in columns))


if __name__ == "__main__":
    main(sys.argv[1:])
