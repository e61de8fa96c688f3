"""Says how paired steps differ.

A model call repeats all that came before it. So a message or a setting that differs is reported where it is first
sent, and a message that only follows from a difference, as a reply that is sent back does, is not reported at all.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, zip_longest
from typing import Any

from retape.analysis.diff import steps
from retape.analysis.diff.masks import Masks
from retape.analysis.diff.pairing import pair
from retape.analysis.diff.result import Change, Diff, Difference, Side
from retape.analysis.diff.steps import Step
from retape.model import compare, effects
from retape.model.alignment import align, gaps
from retape.model.compare import ABSENT, Comparer
from retape.model.errors import Damaged
from retape.model.excerpt import excerpts, one_line, spell
from retape.model.frozen import digest, sorted_json, step
from retape.model.manifest import Session
from retape.wire.prices import Prices

_MOST_CHANGES = 20


def diff(a: Session, b: Session, ignore: Iterable[str] = ()) -> Diff:
    """`ignore` names paths that do not count, as it does for a replay."""
    return aligned(a, b, ignore)[0]


def aligned(a: Session, b: Session, ignore: Iterable[str] = ()) -> tuple[Diff, list[tuple[Step | None, Step | None]]]:
    """The diff, and every step beside its partner, in the order of the differences."""
    # A recording and a transcript have only their messages in common.
    mixed = any(steps.calls_models(x.events) and steps.is_transcript(y.events) for x, y in ((a, b), (b, a)))
    steps_of = steps.message_steps if mixed else steps.steps
    old, new = steps_of(a.events), steps_of(b.events)
    try:
        comparison = _Comparison((a, b), [*old, *new], ignore)
        pairs = pair(old, new, by_lane=not mixed)
        found = list(comparison.differences(old, new, pairs))
    except RecursionError:
        raise Damaged("a recorded answer is nested too deeply to compare") from None
    found += comparison.endings(a, b)
    result = Diff(same=not found, differences=tuple(found), a=_side(a, old), b=_side(b, new))
    return result, list(_in_order(old, new, pairs))


def _side(session: Session, found: list[Step]) -> Side:
    manifest, events = session
    ended = manifest.ended or (events[-1].timestamp if events else manifest.started)
    return Side(
        id=manifest.id,
        name=manifest.name,
        steps=len(found),
        input_tokens=manifest.input_tokens,
        output_tokens=manifest.output_tokens,
        seconds=round(max(ended - manifest.started, 0.0), 6),
        cost_usd=Prices().of_session(events),
    )


class _Comparison:
    def __init__(self, sessions: Sequence[Session], every: list[Step], ignore: Iterable[str]) -> None:
        self._comparer = Comparer(ignore=ignore)
        self._masks = masks = Masks(sessions, Comparer(manifest.environment.paths for manifest, _ in sessions))
        # Each distinct masked message or setting has a number.
        self._numbers: dict[bytes, int] = {}
        self._by_digest: dict[bytes, int] = {}
        self._by_id: dict[int, int] = {}
        self._parts: list[Any] = []
        self._reported: set[int] = set()
        self._reported_pairs: set[tuple[Any, ...]] = set()
        # The texts and ids of replies that differ, and the last messages of calls that one session lacks.
        self._causes: set[str] = set()
        self._lone: set[int] = set()
        for each in every:
            masks.learn_ids(each.ids)
            if "reply" not in each.answer:
                masks.learn(each.answer)
        for each in every:
            self._give_keys(each)

    def _give_keys(self, each: Step) -> None:
        asked, field = each.asked, steps.conversation_of(each)
        if field is not None:
            each.asked_key = b"%d" % self._number(asked["body"][field][-1]) if asked["body"][field] else b""
        elif asked:
            each.asked_key = sorted_json(self._asked(each))
        each.answer_key = sorted_json(self._answer(each))
        if asked and effects.is_effect(each.event):
            title = effects.title(asked)
            each.target = f"{each.type} {self._masks.text(title.partition(' ')[0] if 'command' in asked else title)}"

    def _asked(self, each: Step) -> Any:
        if each.is_model_call:
            return self._masks.sent_to_model(each.asked)
        return self._masks.data(each.asked) if effects.is_effect(each.event) else self._masks.answer(each.asked)

    def _answer(self, each: Step) -> Any:
        # What a model says is its behaviour, whatever the names of its arguments.
        is_said = "reply" in each.answer or not each.asked
        return self._masks.data(each.answer) if is_said else self._masks.answer(each.answer)

    def _number(self, part: Any) -> int:
        number = self._by_id.get(id(part))
        if number is None:
            exact = digest(part)
            if exact not in self._by_digest:
                masked = self._masks.sent_to_model(part)
                self._by_digest[exact] = self._numbers.setdefault(sorted_json(masked), len(self._parts))
                if self._by_digest[exact] == len(self._parts):
                    self._parts.append(masked)
            # The sessions keep every part alive, so no id is used twice.
            number = self._by_id[id(part)] = self._by_digest[exact]
        return number

    def _all_numbers(self, parts: list[Any]) -> list[int]:
        # Nearly all of a request's messages have been seen, and those are looked up at C's speed.
        numbers: list[Any] = list(map(self._by_id.get, map(id, parts)))
        at = 0
        for _ in range(numbers.count(None)):
            at = numbers.index(None, at)
            numbers[at] = self._number(parts[at])
        return numbers

    def differences(self, old: list[Step], new: list[Step], pairs: dict[Step, Step]) -> Iterator[Difference]:
        paired = set(pairs.values())
        for each in (*(s for s in old if s not in pairs), *(s for s in new if s not in paired)):
            self._note_lone(each)
        for both in pairs.items():
            if both[0].is_model_call and both[0].answer_key != both[1].answer_key:
                calls = [self._answer(each).get("reply", {}).get("tool_calls") for each in both]
                for each in both:
                    self._note_reply(each, with_calls=calls[0] != calls[1])
        for a, b in _in_order(old, new, pairs):
            if a is None or b is None:
                yield self._difference("missing" if a else "added", a, b)
            elif changes := [*self._asked_changes(a, b), *self._answer_changes(a, b)][:_MOST_CHANGES]:
                yield self._difference("changed", a, b, tuple(map(_change, changes)))

    def _note_reply(self, each: Step, *, with_calls: bool) -> None:
        reply = each.answer.get("reply", {})
        self._causes.update(filter(None, (reply.get("text"), reply.get("reasoning"))))
        if with_calls:
            # Where calls have no ids, as Gemini's may not, their results carry their names.
            self._causes.update(each.ids or (call["name"] for call in reply.get("tool_calls", ())))

    def _note_lone(self, each: Step) -> None:
        if each.is_model_call:
            self._note_reply(each, with_calls=True)
            if (field := steps.conversation_of(each)) is not None:
                self._lone.update(self._all_numbers(each.asked["body"][field]))

    def _answer_changes(self, a: Step, b: Step) -> Iterator[compare.Difference]:
        return self._between(self._answer(a), self._answer(b)) if a.answer_key != b.answer_key else iter(())

    def _between(self, old: Any, new: Any, path: str = "") -> Iterator[compare.Difference]:
        return islice(self._comparer.differences(old, new, path), _MOST_CHANGES)

    def _asked_changes(self, a: Step, b: Step) -> Iterator[compare.Difference]:
        field = steps.conversation_of(a)
        if field is None or field != steps.conversation_of(b):
            if a.asked_key != b.asked_key:
                yield from self._once(self._between(self._asked(a), self._asked(b)), repeats=a.is_model_call)
            return
        old, new = a.asked["body"], b.asked["body"]
        yield from self._message_changes(old[field], new[field], step("body", field))
        settings: list[dict[str, Any]] = [{**each.asked, "body": {}} for each in (a, b)]
        for key in {**old, **new}:
            if key != field and (key not in old or key not in new or self._number(old[key]) != self._number(new[key])):
                for side, body in zip(settings, (old, new), strict=True):
                    side["body"] |= {key: body[key]} if key in body else {}
        if settings[0] != settings[1]:
            yield from self._once(self._between(*map(self._masks.sent_to_model, settings)), repeats=True)

    def _once(self, changes: Iterator[compare.Difference], *, repeats: bool) -> Iterator[compare.Difference]:
        for change in changes:
            key = (change.path, spell(change.expected), spell(change.observed))
            if not repeats or key not in self._reported_pairs:
                self._reported_pairs.add(key)
                yield change

    def _message_changes(self, old: list[Any], new: list[Any], path: str) -> Iterator[compare.Difference]:
        a, b = self._all_numbers(old), self._all_numbers(new)
        if a == b:
            return
        # Where, on each side, the messages are that have not been reported yet.
        xs, ys = ([at for at, number in enumerate(side) if number not in self._reported] for side in (a, b))
        left, right = [a[x] for x in xs], [b[y] for y in ys]
        # Pairs of places. One is None for a message that only the other side has.
        found: list[tuple[Any, Any]] = []
        for only_a, only_b in gaps(align(left, right), len(left), len(right)) if left != right else ():
            found += zip_longest(
                [xs[at] for at in only_a if not self._follows(old[xs[at]])],
                [ys[at] for at in only_b if not self._follows(new[ys[at]])],
            )
        # The same two last messages again are a new turn that differs in the same way.
        if a and b and (a[-1], b[-1]) in self._reported_pairs:
            found.append((len(a) - 1, len(b) - 1))
        for x, y in found:
            numbers = (None if x is None else a[x], None if y is None else b[y])
            self._reported.update(number for number in numbers if number is not None)
            if None not in numbers or self._lone.isdisjoint(numbers):
                self._reported_pairs.add(numbers)
                was, now = (ABSENT if number is None else self._parts[number] for number in numbers)
                yield from self._between(was, now, step(path, y if x is None else x))

    def _follows(self, message: Any) -> bool:
        """Whether it is a differing reply sent back, or the result of a call in one. Then it is reported already."""
        follows = not self._causes.isdisjoint(_texts(message))
        if follows:
            self._reported.add(self._number(message))
        return follows

    def _difference(self, kind: Any, a: Step | None, b: Step | None, changes: tuple[Change, ...] = ()) -> Difference:
        shown = b or a
        assert shown is not None
        location = shown.event.payload.get("location") if effects.is_effect(shown.event) else None
        return Difference(
            kind=kind,
            type=shown.type,
            title=one_line(title_of(shown), 160),
            lane=shown.event.lane,
            seq_a=None if a is None else a.event.seq,
            seq_b=None if b is None else b.event.seq,
            location=location,
            changes=changes,
        )

    def endings(self, *sessions: Session) -> list[Difference]:
        """A block or an import has no exit code, so that counts only where both have one."""
        codes = all(manifest.exit_code is not None for manifest, _ in sessions)
        ends = [{"error": m.error, "exit_code": m.exit_code if codes else None} for m, _ in sessions]
        changes = tuple(map(_change, self._between(*map(self._masks.data, ends))))
        if not changes:
            return []
        return [Difference(kind="changed", type="ending", title="how the run ended", changes=changes)]


def _in_order(old: list[Step], new: list[Step], pairs: dict[Step, Step]) -> Iterator[tuple[Step | None, Step | None]]:
    """A's order, with each added step after the step that it follows in B."""
    added: dict[Step | None, list[Step]] = {}
    paired, last = set(pairs.values()), None
    for each in new:
        if each in paired:
            last = each
        else:
            added.setdefault(last, []).append(each)
    due = added.get(None, [])
    for each in old:
        if each in pairs:
            yield from ((None, other) for other in due)
            due = added.get(pairs[each], [])
        yield each, pairs.get(each)
    yield from ((None, other) for other in due)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _change(found: compare.Difference) -> Change:
    path, old, new = found
    return Change(path, None if old is ABSENT else old, None if new is ABSENT else new, excerpts(old, new))


def title_of(each: Step) -> str:
    said = each.answer.get("reply", each.answer)
    if each.type == "tool:call" and "name" in each.asked:
        return f"{each.asked['name']}({spell(each.asked.get('arguments', {}))})"
    if said.get("tool_calls"):
        return ", ".join(f"→ {call['name']}({spell(call['arguments'])})" for call in said["tool_calls"])
    if said.get("text"):
        return str(said["text"])
    return effects.title(each.asked) if each.asked and effects.is_effect(each.event) else spell(each.asked or said)
