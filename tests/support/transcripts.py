"""Small synthetic transcripts, and what importing them gives."""

import json
from itertools import count

from retape.analysis.analyzer import analyze
from retape.importers.source import Source
from retape.importers.storing import import_file
from retape.model.manifest import Redaction
from retape.otlp.spans import envelope, spans_of
from retape.store.store import Store
from retape.wire.transcript import entries
from retape.wire.turns import turns

KEY = "sk-proj-Fake0123456789abcdefFake"


def write(path, records):
    """Bytes are written as they are, as a broken line is."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(
        b"".join(each if isinstance(each, bytes) else json.dumps(each).encode() + b"\n" for each in records)
    )
    return path


class Result:
    def __init__(self, path, strict=False):
        with Store(":memory:") as store:
            self.report = import_file(Source(str(path), strict=strict), lambda: store, Redaction())
            self.sessions = [store.load(manifest.id) for manifest in self.report.added]
        self.tally = self.report.tally
        self.events = [event for session in self.sessions for event in session.events]
        self.entries = [entry for session in self.sessions for entry in entries(session.events)]
        self.turns = [turn for session in self.sessions for turn in turns(session.events)]
        self.prompts = [turn.prompt.text for turn in self.turns]
        self.tools = [(use.call.name, use.result and use.result.content) for turn in self.turns for use in turn.tools]

    def of(self, type):
        return [event for event in self.events if event.type == type]

    def texts(self, lane):
        return [message.text for entry in self.entries if entry.event.lane == lane for message in entry.messages]


def counts(session):
    with Store(":memory:") as store:
        store.add(*session)
        found = json.loads(analyze(store).to_json())["conversation"]
    return {key: found[key] for key in ("user_turns", "model_calls", "tool_calls", "tool_names", "tokens_by_model")}


def through_a_trace(session, folder):
    [again] = Result(write(folder / "run.otlp.json", [envelope(spans_of(*session), {})])).sessions
    return again


def text(words):
    return {"type": "text", "text": words}


def use(id, name="Bash", **arguments):
    return {"type": "tool_use", "id": id, "name": name, "input": arguments}


def result(id, content, **more):
    return {"type": "tool_result", "tool_use_id": id, "content": content, **more}


class Claude:
    """Each record is the child of the one before, unless it names its parent."""

    def __init__(self):
        self.records = []
        self._numbers = count(1)

    def add(self, type, parent=..., **fields):
        number = next(self._numbers)
        above = parent if parent is not ... else self.records[-1]["uuid"] if self.records else None
        time = f"2030-01-01T00:{number // 60 % 60:02}:{number % 60:02}.000Z"
        head = {"type": type, "uuid": f"u{number}", "parentUuid": above, "sessionId": "s", "timestamp": time}
        self.records.append({**head, "isSidechain": False, **fields})
        return self.records[-1]["uuid"]

    def user(self, content, parent=..., **fields):
        return self.add("user", parent, message={"role": "user", "content": content}, **fields)

    def assistant(self, *blocks, parent=..., id=None, usage=None, model="claude-x", **fields):
        message = {"id": id or f"m{len(self.records)}", "role": "assistant", "model": model, "content": blocks}
        return self.add("assistant", parent, message={**message, "usage": usage}, **fields)
