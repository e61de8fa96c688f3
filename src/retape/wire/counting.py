"""Counts copied history once, in totals over several sessions.

A fork, a resumed session and a transcript that has grown all repeat earlier messages, and each is stored whole. An
imported prompt or reply has marks that its copies share. What follows it in its lane is known by its place after it.
"""

from collections import Counter

from retape.model import conversation
from retape.model.conversation import Usage, beyond
from retape.wire.transcript import Entry


class Counted:
    """Give `new` every entry of each session in order, one session after another. Their order changes no total."""

    def __init__(self) -> None:
        # By the hash of a reply's mark: its tokens and its number of tool calls so far. A later copy may have grown.
        self._replies: dict[int, tuple[Usage, int]] = {}
        self._seen: set[int] = set()
        # For each lane, its latest mark and how many events of each type have followed.
        self._places: dict[str, tuple[str, Counter[str]]] = {}
        self._seq = -1

    def new(self, entry: Entry) -> Entry | None:
        """The entry less the turns, calls and tokens that have been counted. None if it adds nothing."""
        event = entry.event
        if event.seq <= self._seq:
            self._places.clear()
        self._seq = event.seq
        if marks := conversation.marks_of(event):
            self._places[event.lane] = marks[0], Counter()
            if entry.reply is not None:
                return self._new_reply(entry, [*map(hash, marks)])
            # A subagent's prompt is a turn only where its file was imported alone.
            key = hash((marks[0], entry.aside))
        elif place := self._places.get(event.lane):
            place[1][event.type] += 1
            key = hash((place[0], event.type, place[1][event.type]))
        else:
            return entry
        if key in self._seen:
            return None
        self._seen.add(key)
        return entry

    def _new_reply(self, entry: Entry, keys: list[int]) -> Entry | None:
        earlier = next((self._replies[key] for key in keys if key in self._replies), None)
        usage, calls = earlier or (Usage(), 0)
        if earlier is not None:
            entry = entry._replace(usage=beyond(entry.usage, usage), calls=entry.calls[calls:], model_calls=0)
        self._replies.update(dict.fromkeys(keys, (usage + entry.usage, calls + len(entry.calls))))
        return entry if earlier is None or entry.calls or entry.usage.total_tokens else None
