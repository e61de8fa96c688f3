"""Tells which of a request's messages are new, at a cost that follows them and not the whole request.

A thread is a conversation as its latest request and reply left it. Only the items in which a request differs from a
thread's are read. What came before is compared and copied as lists of shared objects, never message by message.
"""

from bisect import bisect_left
from collections.abc import Iterable
from hashlib import sha256
from itertools import compress, count
from operator import ne
from typing import Any

import msgspec

from retape.model.conversation import Message
from retape.wire.dialects import Dialect
from retape.wire.dialects.loose import Object
from retape.wire.dialects.messages import normalise

_MOST_THREADS = 256


class Thread:
    def __init__(self, dialect: Dialect, body: Object) -> None:
        self.dialect = dialect
        history = body.get(dialect.history)
        self.items: list[Any] = history if isinstance(history, list) else []
        # What the request says apart from its items, such as a system prompt.
        self.opening = list(dialect.messages({**body, dialect.history: []} if self.items else body))
        # For each message, a hash of it and of all before it.
        self.hashes: list[bytes] = []
        # Where reading can be taken up again: how many items gave how many messages.
        self.stops: list[tuple[int, int]] = []
        self.call_names: dict[str, str] = {}
        # The hash of the request's last message, and whether the request is waiting for its reply or has failed.
        self.asked = b""
        self.is_open = True
        self.has_failed = False

    def add(self, messages: Iterable[Message]) -> None:
        for message in messages:
            # What stays the same when a reply is sent back: frameworks drop its reasoning, and give calls new ids.
            calls = [(call.name, call.arguments) for call in message.tool_calls]
            key = message.role, message.text, calls, [result.content for result in message.tool_results]
            before = self.hashes[-1] if self.hashes else b""
            self.hashes.append(sha256(before + msgspec.json.encode(key, order="sorted")).digest())

    def take_up(self, other: "Thread", items: int) -> None:
        """Start from what another thread made of the first items, which the two share."""
        self.stops = other.stops[: bisect_left(other.stops, (items + 1, 0))]
        if self.stops:
            self.hashes, self.call_names = other.hashes[: self.stops[-1][1]], other.call_names

    def read(self) -> list[Message]:
        """The messages after the last stop."""
        done, pending = (self.stops[-1][0], []) if self.stops else (0, [*self.opening])
        messages: list[Message] = []
        for number, item in enumerate(self.items[done:], done + 1):
            pending += (each for each in self.dialect.messages({self.dialect.history: [item]}) if each.parts)
            # An assistant's message may go on in the next item.
            if pending and pending[-1].role != "assistant":
                messages += normalise(pending, self.call_names)
                pending = []
                self.stops.append((number, len(self.hashes) + len(messages)))
        messages += normalise(pending, self.call_names)
        self.add(messages)
        self.asked = self.hashes[-1] if self.hashes else b""
        return messages

    def last_said(self) -> tuple[Message, ...]:
        """What the request says after the model's last words in it, instructions aside."""
        said: list[Message] = []
        has_asked = False
        for item in reversed(self.items):
            messages = [each for each in self.dialect.messages({self.dialect.history: [item]}) if each.parts]
            if has_asked and any(each.role == "assistant" for each in messages):
                break
            said += reversed(messages)
            has_asked |= any(each.role != "assistant" for each in messages)
        return normalise((each for each in said[::-1] or self.opening if each.role != "system"), self.call_names)

    def shared_items(self, other: "Thread") -> int:
        if self.dialect is not other.dialect or self.opening != other.opening:
            return 0
        return next(compress(count(), map(ne, self.items, other.items)), min(len(self.items), len(other.items)))

    def shared_messages(self, other: "Thread") -> int:
        mine, theirs = self.hashes, other.hashes
        return bisect_left(range(min(len(mine), len(theirs))), True, key=lambda index: mine[index] != theirs[index])


def _agree_at(index: int, one: list[Any], other: list[Any]) -> bool:
    """Whether both lists have the same item at `index`. This one comparison rules out most threads."""
    return index < len(one) and index < len(other) and one[index] == other[index]


class Threads:
    def __init__(self) -> None:
        self._newest_first: list[Thread] = []

    def follow(self, thread: Thread) -> tuple[Message, ...]:
        """Read a request's thread, and return the messages with which no earlier one began.

        A request that says nothing new asks its question again, unless it is the retry of one that failed.
        """
        base, items = None, 0
        for other in self._newest_first:
            if _agree_at(items, thread.items, other.items) and (found := thread.shared_items(other)) > items:
                base, items = other, found
        if base is not None:
            thread.take_up(base, items)
        skipped = len(thread.hashes)
        messages = thread.read()

        continued, shared = None, 0
        for other in self._newest_first:
            if _agree_at(shared, thread.hashes, other.hashes):
                continued, shared = other, thread.shared_messages(other)
        new = tuple(messages[shared - skipped :])
        # An equal request that is still waiting will have a reply of its own.
        is_twin = continued is not None and continued.is_open and not new
        new = new or self._asked_again(thread)
        if continued is not None and shared == len(continued.hashes) and not is_twin:
            self._newest_first.remove(continued)
        self._newest_first = [thread, *self._newest_first[:_MOST_THREADS]]
        return new

    def _asked_again(self, thread: Thread) -> tuple[Message, ...]:
        equal = [other for other in self._newest_first if other.asked == thread.asked]
        if failed := next((other for other in equal if other.has_failed), None):
            failed.has_failed = False
            return ()
        said = thread.last_said()
        # A request that ends with the model's reply only asks it to go on.
        return said if equal or (said and said[-1].role != "assistant") else ()
