"""A conversation's lines on a terminal. When it is played, a streamed answer types itself out, chunk by chunk."""

import re
import sys
from collections import defaultdict
from time import monotonic

from retape.base.terminal import paint
from retape.model import effects
from retape.model.event import Event
from retape.model.excerpt import inert, one_line, spell
from retape.model.frozen import to_bytes
from retape.wire.dialects import Dialect
from retape.wire.rendering import lines_of
from retape.wire.transcript import Entry, Reader, dialect_of

# The lines and characters that a text may take. What nobody typed or answered gets fewer.
_ROOM = (12, 1200)
_ROOMS = dict.fromkeys(("context", "command", "summary", "note", "unknown"), (2, 200)) | {"system": (4, 400)}
_COLOURS = {"system": "magenta", "user": "cyan", "assistant": "green", "tool": "yellow", "error": "red"}
# A stream is read from its start each time, so a long one is read less often: never more than a share of the time.
_REST = 5


def format_line(seq: int, label: str, text: str, *, full: bool) -> str:
    text, (lines, characters) = text.replace("\r\n", "\n").rstrip("\n"), _ROOMS.get(label, _ROOM)
    shown = text if full else "\n".join(text[:characters].split("\n")[:lines])
    if len(shown) < len(text):
        shown += f"… ({len(text) - len(shown):,} more characters; see --full)"
    indented = re.sub("\n(?!\n)", "\n" + " " * 17, inert(shown))
    return f"{seq:5}  {paint(f'{one_line(label, 40):9}', _COLOURS.get(label, 'dim'))} {indented}".rstrip()


class _Stream:
    def __init__(self, dialect: Dialect) -> None:
        self.typed = ""
        self._dialect = dialect
        self._body = bytearray()
        self._due = 0.0

    def text_after(self, chunk: Event) -> str:
        self._body += to_bytes(chunk.payload)
        began = monotonic()
        if began < self._due:
            return self.typed
        text = self._dialect.read_reply(bytes(self._body)).message.text
        if (took := monotonic() - began) > 0.002:
            self._due = monotonic() + _REST * took
        return text


class Screen:
    """With `every_event`, one that adds nothing to the conversation is still printed, since it was asked for."""

    def __init__(self, *, every_event: bool, name_sessions: bool, full: bool) -> None:
        self._every_event = every_event
        self._name_sessions = name_sessions
        self._full = full
        self._is_terminal = sys.stdout.isatty()
        self._readers: defaultdict[str, Reader] = defaultdict(Reader)
        self._streams: dict[tuple[str, int | None], _Stream] = {}
        # The stream whose line is open, and the session that the last line was of.
        self._typing: _Stream | None = None
        self._session = ""

    def show(self, event: Event, session: str) -> None:
        entry = self._readers[session].feed(event)
        stream = self._streams.get((session, event.caused_by)) if effects.is_effect(event) else None
        if stream is not None and event.type == "llm:chunk":
            text = stream.text_after(event)
            # One answer at a time, or concurrent ones would take a line for every word.
            if self._typing in (None, stream):
                self._type(session, event.seq, stream, text)
            return
        if self._is_terminal and effects.is_start(event) and (dialect := dialect_of(event)):
            self._streams[session, event.seq] = _Stream(dialect)
        printed = entry is not None and self._print_entry(session, entry)
        if self._every_event and not printed:
            self._print(session, event.seq, event.category, f"{event.type} {spell(event.payload)}")

    def finish(self) -> None:
        for session, reader in self._readers.items():
            for entry in reader.unfinished():
                self._print_entry(session, entry)
        self._end_line()

    def _print_entry(self, session: str, entry: Entry) -> bool:
        lines = list(lines_of(entry))
        stream = self._streams.pop((session, entry.start.seq), None) if entry.start and entry.reply else None
        if stream is not None and stream.typed and entry.reply is not None:
            self._type(session, entry.event.seq, stream, entry.reply.message.text)
            self._end_line()
            lines = [(label, text) for label, text in lines if label != "assistant" or text not in stream.typed]
        for label, text in lines:
            self._print(session, entry.event.seq, label, text)
        return bool(lines or (stream and stream.typed))

    def _type(self, session: str, seq: int, stream: _Stream, text: str) -> None:
        if len(text) > len(stream.typed):
            opening = format_line(seq, "assistant", "", full=True) + " "
            if self._typing is not stream:
                self._begin_line(session)
                print(opening, end="")
            print(inert(text[len(stream.typed) :]).replace("\n", "\n" + " " * 17), end="")
            self._typing, stream.typed = stream, text

    def _print(self, session: str, seq: int, label: str, text: str) -> None:
        self._begin_line(session)
        print(format_line(seq, label, text, full=self._full))

    def _begin_line(self, session: str) -> None:
        self._end_line()
        if self._name_sessions and session != self._session:
            self._session = session
            print(paint(f"      ── session {one_line(session)}", "dim"))

    def _end_line(self) -> None:
        if self._typing is not None:
            self._typing = None
            print()
