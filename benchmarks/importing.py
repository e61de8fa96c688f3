"""What `retape import` costs on a long transcript, beside `json.loads` on each of its lines.

    python benchmarks/importing.py [--megabytes 20 200] [--format claude-code pi] [--repeat 3]

The transcripts are synthetic: an agent reads and edits files, whose text is cut from Python's own library so that
it is as hard to redact and compress as real code. Both sides are whole processes, and the best run counts.
An import uses two processes, so it is timed by the clock as well as by CPU. Its peak is that of the larger one.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import sysconfig
import tempfile
import time
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

BASELINE = "import json, sys\nfor line in open(sys.argv[1], 'rb'): json.loads(line)"
MODEL = "claude-sonnet-4-5"

Record = dict[str, Any]


class Author:
    def __init__(self) -> None:
        self._random = random.Random(0)
        files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
        self._library = "".join(file.read_text(errors="replace") for file in files)
        self._clock = datetime(2030, 1, 1, tzinfo=UTC)

    def text(self, mean: int) -> str:
        start = self._random.randrange(len(self._library))
        return self._library[start : start + 20 + int(self._random.expovariate(1 / mean))]

    def id(self) -> str:
        return str(uuid.UUID(int=self._random.getrandbits(128)))

    def time(self) -> str:
        self._clock += timedelta(milliseconds=self._random.randrange(3000))
        return self._clock.isoformat(timespec="milliseconds").replace("+00:00", "Z")

    def steps(self) -> Iterator[tuple[str | None, str, Record, str]]:
        """A prompt now and then, what the model says, its call's arguments, and the result."""
        while True:
            prompt = self.text(200) if self._random.random() < 0.1 else None
            yield prompt, self.text(200), {"path": "/srv/app.py", "new_text": self.text(400)}, self.text(2500)


def claude_code(author: Author) -> Iterator[Record]:
    session, parent = author.id(), None

    def line(role: str, message: Record, **more: Any) -> Record:
        nonlocal parent
        above, parent = parent, author.id()
        head = {"parentUuid": above, "isSidechain": False, "userType": "external", "cwd": "/work", "sessionId": session}
        body = {"version": "2.1.0", "gitBranch": "main", "type": role, "message": {"role": role, **message}}
        return {**head, **body, "uuid": parent, "timestamp": author.time(), **more}

    for prompt, said, arguments, result in author.steps():
        if prompt:
            yield line("user", {"content": prompt})
        call = "toolu_" + author.id()
        usage = {"input_tokens": 4, "cache_creation_input_tokens": 900, "cache_read_input_tokens": 40000}
        usage |= {"cache_creation": {"ephemeral_5m_input_tokens": 900}, "output_tokens": 80, "service_tier": "standard"}
        reply = {"id": "msg_" + author.id(), "type": "message", "model": MODEL, "stop_reason": None, "usage": usage}
        for block in (
            {"type": "text", "text": said},
            {"type": "tool_use", "id": call, "name": "Edit", "input": arguments},
        ):
            yield line("assistant", {**reply, "content": [block]}, requestId="req_" + call)
        answer = {"type": "tool_result", "tool_use_id": call, "content": result}
        yield line("user", {"content": [answer]}, toolUseResult={"type": "text", "file": {"content": result}})


def pi(author: Author) -> Iterator[Record]:
    parent = None

    def line(role: str, content: list[Record], **more: Any) -> Record:
        nonlocal parent
        above, parent = parent, author.id()[:13]
        message = {"role": role, "content": content, **more}
        return {"type": "message", "id": parent, "parentId": above, "timestamp": author.time(), "message": message}

    yield {"type": "session", "version": 3, "id": author.id(), "timestamp": author.time(), "cwd": "/work"}
    for prompt, said, arguments, result in author.steps():
        if prompt:
            yield line("user", [{"type": "text", "text": prompt}])
        call = {"type": "toolCall", "id": "toolu_" + author.id(), "name": "edit", "arguments": arguments}
        usage = {"input": 4, "output": 80, "cacheRead": 40000, "cacheWrite": 900}
        cost = {"cost": {**dict.fromkeys(usage, 0.0123), "total": 0.0492}}
        yield line("assistant", [{"type": "text", "text": said}, call], model=MODEL, usage=usage | cost)
        yield line("toolResult", [{"type": "text", "text": result}], toolCallId=call["id"], toolName="edit")


FORMATS = {"claude-code": claude_code, "pi": pi}


def write(path: Path, format: str, megabytes: int) -> None:
    with path.open("wb") as file:
        for record in FORMATS[format](Author()):
            file.write(json.dumps(record, separators=(",", ":")).encode() + b"\n")
            if file.tell() >= megabytes * 10**6:
                return


def cost(*arguments: object) -> tuple[float, float, float]:
    """Seconds by the clock, CPU seconds, and peak megabytes."""
    start = time.perf_counter()
    child = subprocess.Popen([sys.executable, *map(str, arguments)], stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        sys.exit(f"{arguments} exited with {child.returncode}")
    took, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    return took, cpu, usage.ru_maxrss / (10**6 if sys.platform == "darwin" else 1000)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--megabytes", type=int, nargs="+", default=[20, 200])
    parser.add_argument("--format", choices=FORMATS, nargs="+", default=list(FORMATS))
    parser.add_argument("--repeat", type=int, default=3)
    options = parser.parse_args()
    print("format         MB  json.loads   import   ratio  by CPU  ms a MB  peak MB")
    for format in options.format:
        for megabytes in options.megabytes:
            with tempfile.TemporaryDirectory() as folder:
                path, parses, imports = Path(folder, "session.jsonl"), [], []
                write(path, format, megabytes)
                for run in range(options.repeat):
                    parses.append(cost("-c", BASELINE, path))
                    imports.append(cost("-m", "retape", "import", path, "--store", Path(folder, f"{run}.db")))
            (parsed, parsed_cpu, _), (took, cpu, peak) = min(parses), min(imports)
            figures = f"{parsed:9.2f} s {took:6.2f} s {took / parsed:6.1f}x {cpu / parsed_cpu:6.1f}x"
            print(f"{format:12} {megabytes:4} {figures} {1000 * took / megabytes:8.0f} {peak:8.0f}", flush=True)


if __name__ == "__main__":
    main()
