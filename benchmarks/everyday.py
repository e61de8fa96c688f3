"""The works of `table.py` that are ordinary programs, each against itself with no recorder."""

import os
import shutil
import subprocess
import threading
from contextlib import contextmanager, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from comparing import FLOOR, cpu, new_folder, provider, ratios, recording, turn_about
from measure import RETAPE, run
from recorders import COMMAND, OWN

import retape

PROGRAM = "ordinary.py"


def _recorded(folder, rounds, recorders, work, **variables):
    """Another recorder that fails on a work is left out."""
    costs, _ = recording(folder, rounds, OWN, PROGRAM, WORK=work, **variables)
    for other in recorders[len(OWN) :]:
        with suppress(subprocess.CalledProcessError):
            costs[other.label] = run(new_folder(folder), other.command("record", PROGRAM), WORK=work, **variables)
    return costs


def concurrent(folder, rounds, recorders):
    with provider(folder) as variables:
        yield "500 calls, 20 at once, CPU", "1.3x", cpu(_recorded(folder, rounds, recorders, "calls", **variables))
        yield "200 streams at once, CPU", "1.3x", cpu(_recorded(folder, rounds, recorders, "streams", **variables))
    yield "1,000 tasks that sleep, CPU", "2x", cpu(_recorded(folder, rounds, OWN, "tasks"))


def hot(folder, rounds, _):
    yield "a loop on the clock and random, CPU", "10x", cpu(_recorded(folder, rounds, OWN, "readings"))
    yield "the same large argument, CPU", "5x", cpu(_recorded(folder, rounds, OWN, "argument"))
    record = partial(run, folder, COMMAND.command("record", PROGRAM))
    measures = {FLOOR: partial(record, WORK="row_as_dict"), COMMAND.label: partial(record, WORK="row")}
    yield "an ORM's row; floor a dict, CPU", "1x", cpu(turn_about(rounds, measures))


@contextmanager
def _blob_server(blob):
    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_GET(self):
            self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n" % blob.stat().st_size)
            with blob.open("rb") as file:
                shutil.copyfileobj(file, self.wfile)

        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.wfile.write(b"HTTP/1.1 204 No Content\r\n\r\n")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield {"BLOB": str(blob), "BLOBS": f"http://127.0.0.1:{server.server_port}/"}
        server.shutdown()


def large(folder, rounds, recorders):
    (blob := folder / "blob").write_bytes(os.urandom(100_000_000))
    with _blob_server(blob) as variables:
        for work in ("down", "up"):
            # The two that do not match bodies. The others need gigabytes of memory for this.
            costs = _recorded(folder, min(rounds, 3), [*OWN, *recorders[3:6:2]], work, **variables)
            yield f"100 MB {work}, CPU", "5x", cpu(costs)
            extra = {label: f"{cost.memory - costs[FLOOR].memory:+.0f} MB" for label, cost in costs.items()}
            yield "  extra memory", "bounded", extra | {FLOOR: f"{costs[FLOOR].memory:.0f} MB"}


def warm(folder, rounds, _):
    """What each further session adds to a batch, against one replay by itself."""
    with provider(folder) as variables:
        run(folder, COMMAND.command("record", PROGRAM), WORK="one_call", **variables)
    with retape.open_store(folder / ".retape" / "store.db") as store:
        manifest, events = store.load()
        for number in range(22):
            store.add(manifest.with_(id=f"{number:012x}"), events)
    commands = {FLOOR: ["replay"], 3: ["replay", "--all", "--limit", "3"], 23: ["replay", "--all"]}
    measures = {label: partial(run, folder, [RETAPE, *words]) for label, words in commands.items()}
    costs = turn_about(min(rounds, 3), measures)
    further = (costs[23].cpu - costs[3].cpu) / 20
    yield "replay --all, a session, CPU", "0.2x", ratios({FLOOR: costs[FLOOR].cpu, COMMAND.label: further})


WORKS = (concurrent, hot, large, warm)
