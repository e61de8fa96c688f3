"""Finds the transcripts under a folder, and reads each as its user turns and the replies to play in them."""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice

import msgspec

from retape.importers import files
from retape.importers.source import Source
from retape.model.errors import InvalidInput, RetapeError
from retape.model.event import Event
from retape.model.frozen import printable
from retape.model.manifest import Redaction
from retape.store.bundle import is_bundle, read_bundle
from retape.wire.dialects.loose import mapping, string
from retape.wire.turns import ToolUse, Turn, turns

_LINES = re.compile(r"\.(?:jsonl|ndjson)(?:\.(?:gz|zst))?$", re.IGNORECASE)
_RECORDS_WITH_CWD = 20


class Step(msgspec.Struct):
    """One reply of the model. Every step of a turn but the last has calls."""

    text: str = ""
    tools: list[ToolUse] = []


class ScriptedTurn(msgspec.Struct):
    prompt: str
    steps: list[Step]
    recorded: Turn
    started: float
    seconds: float


class Transcript(msgspec.Struct):
    """`folder` is where the recorded agent worked, if the file says. With an `error` there are no turns."""

    path: str
    name: str
    turns: list[ScriptedTurn] = []
    folder: str = ""
    warnings: list[str] = []
    error: str | None = None


def read_transcripts(place: str, redaction: Redaction, *, leave_out: Iterable[str] = ()) -> list[Transcript]:
    if not os.path.exists(place):
        raise InvalidInput(f"there is no folder or file at {place}")
    paths, top = [place], os.path.dirname(place)
    if os.path.isdir(place):
        inside = os.path.join(os.path.abspath(place), "")
        others = (os.path.join(os.path.abspath(folder), "") for folder in leave_out)
        skipped = tuple(folder for folder in others if folder.startswith(inside) and folder != inside)
        paths, top = [each for each in files.files_under(place) if not os.path.abspath(each).startswith(skipped)], place
    found: list[Transcript] = []
    for path in paths:
        name = printable(os.path.relpath(path, top or "."))
        try:
            found += list(_read(path, name, redaction))
        except RetapeError as error:
            # A folder may hold JSON and YAML of other kinds, but JSON Lines are meant as a transcript.
            if not isinstance(error, files.UnknownFormat) or path == place or _LINES.search(path):
                found.append(Transcript(printable(path), name, error=printable(str(error))))
    if not any(transcript.turns for transcript in found):
        causes = "".join(f"\n  {transcript.error}" for transcript in found[:5] if transcript.error)
        raise InvalidInput(
            f"there are no user turns in {place}. It needs a transcript that `retape import` reads.{causes}"
        )
    return found


def _read(path: str, name: str, redaction: Redaction) -> Iterator[Transcript]:
    source = Source(path)
    if is_bundle(path):
        manifest, events = read_bundle(path)
        yield Transcript(printable(path), name, _scripted(list(events)), manifest.environment.paths.get("cwd", ""))
        return
    format = files.recognise(source)
    records = islice(source.peek(), _RECORDS_WITH_CWD)
    folders = (string(record.get("cwd") or mapping(record.get("payload")).get("cwd")) for record in records)
    folder = next(filter(None, folders), "").rstrip("/")
    sessions = [_scripted(list(session.events())) for session in files.sessions(source, format, redaction)] or [[]]
    for number, scripted in enumerate(sessions, 1):
        warnings = [*map(printable, source.tally.warnings)] if number == 1 else []
        yield Transcript(printable(path), name + f"#{number}" * (len(sessions) > 1), scripted, folder, warnings)


def _scripted(events: list[Event]) -> list[ScriptedTurn]:
    found = []
    every = turns(events)
    for turn, end in zip(every, [*(turn.seq for turn in every[1:]), len(events)], strict=False):
        started = events[turn.seq].timestamp
        seconds = max(events[end - 1].timestamp - started, 0.0)
        prompt = turn.prompt.text if turn.prompt.text.strip() else "[image]"
        found.append(ScriptedTurn(prompt, _steps(turn), turn, started, seconds))
    return found


def _steps(turn: Turn) -> list[Step]:
    """A reply without calls would end the turn, so its text goes with the reply after it."""
    uses = {id(use.call): use for use in turn.tools}
    steps = [Step()]
    for reply in turn.replies:
        steps[-1].text = "\n\n".join(text for text in (steps[-1].text, reply.text) if text.strip())
        if reply.tool_calls:
            steps[-1].tools = [uses.get(id(call)) or ToolUse(turn.seq, call) for call in reply.tool_calls]
            steps.append(Step())
    return steps
