"""Gives each of the program's calls its recorded effect, and says how and where the run differs.

A strict replay stops at the first divergence. A lenient one lists it, finds its place again and goes on. One that
accepts takes a changed request for the recorded one. Every method is called with the gate's lock held.
"""

import os
import shlex
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from retape.base import frames, machine
from retape.engine import timing
from retape.engine.core.matching import Call, Matcher, compared
from retape.engine.core.recorded_order import RecordedOrder, is_answer
from retape.engine.core.session_index import RecordedEffect, SessionIndex
from retape.engine.replay.proxied import ProxiedComparer, left_out
from retape.engine.run import Run
from retape.engine.runtime.lanes import Lane, unrecorded
from retape.engine.runtime.outcome import Code, Divergence, Mode, divergence
from retape.model import effects, headers
from retape.model.compare import Comparer, Difference
from retape.model.event import Event
from retape.model.excerpt import excerpts, one_line, spell
from retape.model.frozen import Payload
from retape.model.redaction.comparing import SecretComparer


class Binding(NamedTuple):
    """The recorded effect that answers a call, if any does, and whether it is answered in the recorded order."""

    recorded: RecordedEffect | None
    ordered: bool = False


def where(lane: Lane) -> list[str]:
    return lane.waiting_at or frames.user_frames() or ([lane.origin] if lane.origin else [])


def named(type: str, payload: Payload) -> str:
    return one_line(f"{type} {effects.title(payload)}".strip(), 160)


@cache
def _is_temporary(name: str) -> bool:
    with unrecorded():
        return machine.is_temporary(name)


def _matters(recorded: RecordedEffect, left: list[Event]) -> bool:
    """A program that has had every byte of a response need not ask for its end."""
    return bool(left) and not recorded.background and left[0].type not in ("http:response", "llm:response")


class Replayer:
    def __init__(
        self,
        run: Run,
        index: SessionIndex,
        order: RecordedOrder,
        mode: Mode,
        reach_end: Callable[[], None],
        *,
        goes_live: bool,
    ) -> None:
        """`reach_end` is called when a session that was cut short is used up. A fork is a replay that `goes_live`."""
        self.run, self.index, self.order, self.mode = run, index, order, mode
        self.reach_end, self.goes_live = reach_end, goes_live
        self.manifest = run.manifest
        paths = [self.manifest.environment.paths, machine.paths()]
        kind = ProxiedComparer if self.manifest.capture.proxy and self.manifest.format_version > 1 else Comparer
        self.comparer = kind(paths, run.settings.ignore, _is_temporary)
        self._strict = Comparer(paths, run.settings.ignore, _is_temporary) if kind is ProxiedComparer else None
        self.by_content = self.manifest.capture.by_content
        if self.manifest.format_version > 1:
            in_order = not (self.by_content or index.overlapped)
            self.comparer.secrets = SecretComparer(run.redactor.secrets, index.events, os.environ, in_order=in_order)
        self.matcher = Matcher(index, self.comparer, self.manifest)
        self.comparer.counts = lambda found: (
            not self.excuses(
                "{} was {} and is now {}".format(found.path or "a text", *excerpts(found.expected, found.observed))
            )
        )
        self.matcher.may_go_back = lambda recorded: self.excuses(f"lane {recorded.start.lane}'s calls changed order")
        self.divergences: list[Divergence] = []
        # The readings that had been made up by the time of the last divergence.
        self.made_up: dict[str, str | None] = {}
        # New payloads by seq, when accepting.
        self.accepted: dict[int, Payload] = {}
        self.unmatched_background = 0
        # The paths at which a program behind the proxy sent other ids or times of its own.
        self.left_out: dict[str, None] = {}
        self.cut_short = self.manifest.state != "complete"
        # Called at each divergence, in the frame that caused it. It returns whether it has dealt with it.
        self.on_divergence: Callable[[Divergence], bool] = lambda _: False
        self._last_mismatch: dict[str, tuple[RecordedEffect, int, Call]] = {}
        # Rises with every step.
        self.progress = 0
        self._last_effect = max((step.seq for step in self.index.steps if step.type != effects.TURN), default=-1)

    def excuses(self, what: str) -> bool:
        """For something that format 1 did not compare. Such a session gets a notice in place of a divergence."""
        if self.manifest.format_version == 1:
            self.run.notices[f"This session's format does not count it as a divergence, but {what}."] = None
        return self.manifest.format_version == 1

    # Calls

    def bind(self, lane: Lane, call: Call) -> Binding | None:
        """None means that the replay is over: it has failed, reached its end, or gone live."""
        if call.payload.get("background"):
            return self._bind_background(lane, call)
        head = self.order.head
        recorded = self.matcher.find(call, self.index.by_start.get(head.seq) if head else None)
        if recorded is not None:
            self._last_mismatch.pop(lane.name, None)
            if self.manifest.format_version == 1 and "headers" in call.payload and not self.by_content:
                self._notice_headers(recorded.start.payload, call.payload)
            if self._strict:
                for path in left_out(self._strict, compared(recorded.start.payload, self.manifest), call.compared):
                    self.left_out[path] = None
            return self.give(recorded, lane)
        expected = self.matcher.expected(lane.name)
        if self.by_content:
            expected = self.matcher.closest(call, self.matcher.unused(lane.name)) or expected
        if expected is None and self.cut_short and not self.goes_live:
            # The recording was cut before this lane got so far. Others may still have steps to take.
            if head is None:
                self.reach_end()
                return None
            return Binding(None, ordered=True)
        if self.mode == "accept" and expected is not None and self.matcher.alike(expected, call):
            self.accepted[expected.start.seq] = call.payload
            return self.give(expected, lane)
        if self.mode == "lenient":
            return self._realign(lane, call, expected)
        self.diverge(self._explain(lane, call, expected))
        return None

    def _notice_headers(self, recorded: Payload, request: Payload) -> None:
        old, new = ({"headers": headers.compared(one)} for one in (recorded, request))
        for found in self.comparer.differences(old, new):
            self.run.notices[f"A request differs at {found.path}, which a session of format 1 does not compare."] = None

    def give(self, recorded: RecordedEffect, lane: Lane) -> Binding:
        self.matcher.take(recorded, lane.name)
        ordered = recorded.start.seq not in self.order.done
        self.order.finish([recorded.start])
        self.advanced()
        if not recorded.background:
            lane.last_effect = recorded.start.seq
        return Binding(recorded, ordered)

    def _bind_background(self, lane: Lane, call: Call) -> Binding:
        """An exporter's batches depend on when it wakes, so any answer from the same endpoint will do."""
        recorded = self.matcher.closest(call, self.matcher.unused(lane.name, background=True))
        if call.payload["background"] == "unknown" and recorded and not self.matcher.same(recorded, call):
            self.excuses(f"a library's thread sent something else in {named(call.type, call.payload)}")
        if recorded is not None and recorded.start.lane == lane.name:
            return self.give(recorded, lane)
        self.unmatched_background += 1
        return Binding(recorded or self.matcher.closest(call, self.index.by_start.values()))

    def _realign(self, lane: Lane, call: Call, expected: RecordedEffect | None) -> Binding:
        recorded, index, earlier = self._last_mismatch.pop(lane.name, (None, 0, call))
        if recorded is not None and self.matcher.same(recorded, call):
            # The last call was not a changed one after all, but one inserted before this.
            was = self.divergences[index]
            self.divergences[index] = self._unexpected(earlier, list(was.frames), recorded.start.seq)
            return Binding(recorded)
        unused = list(self.matcher.unused(lane.name))
        later = next((recorded for recorded in self.matcher.identical(call) if recorded in unused), None)
        if later is not None:
            for skipped in unused[: unused.index(later)]:
                self.give_up(skipped, where(lane))
            return self.give(later, lane)
        if expected is not None and self.matcher.alike(expected, call):
            self._last_mismatch[lane.name] = (expected, len(self.divergences), call)
            self.diverge(self._explain(lane, call, expected))
            return self.give(expected, lane)
        self.diverge(self._unexpected(call, where(lane), expected.start.seq if expected else None))
        return Binding(self.matcher.closest(call, self.index.by_start.values()))

    def _explain(self, lane: Lane, call: Call, expected: RecordedEffect | None) -> Divergence:
        at = where(lane)
        if expected is None:
            head = self.order.head
            due = self.index.by_start.get(head.seq) if head else None
            # A lane that was renamed or added is best explained by the call that is due.
            if due is None or not self.matcher.alike(due, call) or self.matcher.identical(call):
                return self._unexpected(call, at, head.seq if head else None)
            expected = due
        start = expected.start
        fields: Payload = {"seq": start.seq, "type": start.type, "lane": lane.name}
        advice = "" if self.matcher.alike(expected, call) else self._advice(call)
        old, new = (payload.get("name") for payload in (start.payload, call.payload))
        if start.type == call.type == "tool:call" and old != new:
            advice = f"\nIf the tool was renamed, give it its recorded name: @retape.tool(name={spell(old)})"
        if start.type != call.type:
            detail = f"the recording has {named(start.type, start.payload)}, and the program made "
            detail += named(call.type, call.payload) + advice
            difference = Difference("type", start.type, call.type)
            return divergence("event_type_mismatch", at, difference, detail=detail, **fields)
        found = [found for found, _ in zip(self.matcher.differences(expected, call), range(6), strict=False)]
        detail = named(call.type, call.payload)
        if found[1:]:
            detail += f" also differs at {', '.join(other.path for other in found[1:])}"
        if not found:
            detail += " was recorded before a call that this lane has made already"
        elif found[0].path.startswith("bound"):
            detail += f"\nThe tool is bound to other data. If that is harmless: --ignore {shlex.quote(found[0].path)}"
        return divergence(
            "event_payload_mismatch",
            at,
            next(iter(found), None),
            detail=detail + advice + self._used_up(call),
            **fields,
        )

    def _unexpected(self, call: Call, at: list[str], seq: int | None) -> Divergence:
        detail = f"the recording has no {named(call.type, call.payload)} here"
        detail += self._used_up(call) or self._advice(call)
        seq = self.manifest.event_count if seq is None else seq
        fields: Payload = {
            "seq": seq,
            "type": call.type,
            "lane": call.lane,
            "observed": named(call.type, call.payload),
        }
        return divergence("event_unexpected", at, detail=detail, **fields)

    def _used_up(self, call: Call) -> str:
        candidates = self.matcher.identical(call)
        if not candidates:
            return ""
        if unused := [recorded for recorded in candidates if recorded.taken_by is None]:
            return f"\nThis call is recorded at event {unused[0].start.seq}, in lane {unused[0].start.lane}."
        last = candidates[-1]
        times = "once" if len(candidates) == 1 else f"{len(candidates)} times"
        by = f"lane {last.taken_by}, at {last.start.payload.get('location') or 'an unknown line'}"
        return f"\nThis call was recorded {times}, and the recording was used up by {by} (event {last.start.seq})."

    def _advice(self, call: Call) -> str:
        if not call.type.startswith("http:"):
            return ""
        host = str(call.payload.get("url")).partition("://")[2].partition("/")[0].rsplit(":", 1)[0]
        return (
            "\nIf a library makes this call only now and then, such as to fill a cache, let it through: "
            f'--pass-through {host}, or pass-through = ["{host}"] under [tool.retape].'
        )

    def check_outgoing(
        self, lane: Lane, recorded: RecordedEffect, expected: Event | None, type: str, payload: Payload
    ) -> bool:
        """Compare what the program sends with what it sent next when recorded. Returns whether that is used up."""
        if expected is None or expected.type != type:
            if self.cut_short and expected is None and not recorded.finished:
                return False
            seq = (expected or recorded.start).seq
            detail = f"the recording has no such {type} for {named(recorded.start.type, recorded.start.payload)}"
            fields: Payload = {"seq": seq, "type": type, "lane": lane.name, "observed": payload}
            self.diverge(divergence("event_unexpected", where(lane), detail=detail, **fields))
            return False
        difference = next(self.comparer.differences(expected.payload, payload), None)
        if difference is not None and self.mode == "accept":
            self.accepted[expected.seq] = payload
        elif difference is not None:
            fields = {"seq": expected.seq, "type": type, "lane": lane.name}
            detail = f"sent to {named(recorded.start.type, recorded.start.payload)}"
            self.diverge(divergence("event_payload_mismatch", where(lane), difference, detail=detail, **fields))
        return True

    def other_reading(self, lane: Lane, name: str, difference: Difference) -> None:
        seq = self.order.head.seq if self.order.head else self.manifest.event_count
        detail = f"the reading {name!r} is taken with other arguments"
        self.diverge(
            divergence("event_payload_mismatch", where(lane), difference, seq=seq, lane=lane.name, detail=detail)
        )

    def give_up(self, recorded: RecordedEffect, at: list[str], why: str = "") -> None:
        """Report what is left of a recorded effect as missing, and stop waiting for it."""
        left = [event for event in (recorded.start, *recorded.events) if event.seq not in self.order.done]
        if _matters(recorded, left):
            self.diverge(self._missing(recorded, left[0], at, why))
        recorded.taken_by = recorded.taken_by or "nobody"
        if self.run.replaying:
            self.order.finish(left)

    def _missing(self, recorded: RecordedEffect, event: Event, at: list[str], why: str = "") -> Divergence:
        name = named(recorded.start.type, recorded.start.payload)
        if event is recorded.start:
            detail = f"the recording has {name} in lane {event.lane}, and the program did not make it"
        elif is_answer(event):
            detail = f"the program did not take the rest of the answer to {name} (event {recorded.start.seq})"
        else:
            detail = (
                f"the recording has {event.type} for {name} (event {recorded.start.seq}), and the program made none"
            )
        location = recorded.start.payload.get("location")
        fields: Payload = {"seq": event.seq, "type": event.type, "lane": event.lane, "expected": name}
        return divergence("event_missing", at or ([location] if location else []), detail=detail + why, **fields)

    def refuse(self, lane: Lane, code: Code, detail: str) -> None:
        """Report something that a replay cannot do at all, such as opening a socket."""
        head = self.order.head
        if code == "nondeterministic_underflow" and self.cut_short and head is None:
            return self.reach_end()
        seq = head.seq if head else self.manifest.event_count
        return self.diverge(divergence(code, where(lane), seq=seq, lane=lane.name, detail=detail))

    def diverge(self, found: Divergence) -> None:
        if self.run.stopped or self.on_divergence(found):
            return
        self.divergences.append(found)
        self.made_up = dict(self.run.readings.made_up)
        if self.mode != "lenient":
            self.run.stop()

    def advanced(self) -> None:
        self.progress += 1
        self.watch_for_end()

    def watch_for_end(self) -> None:
        """If the recording was killed in an endless loop, the replay has to be stopped there too."""
        if self.cut_short and not self.by_content and not self.goes_live:
            head = self.order.head
            if head is None or head.seq > self._last_effect:
                self.run.watchdog.set_alarm(timing.PATIENCE, self.reach_end)

    def check_unused(self) -> None:
        """Effects that were not used fail a replay too."""
        for recorded in self.index.by_start.values():
            left = [event for event in (recorded.start, *recorded.events) if event.seq not in self.order.done]
            if _matters(recorded, left):
                self.divergences.append(self._missing(recorded, left[0], []))
                if self.mode != "lenient":
                    return
