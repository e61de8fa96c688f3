"""What a replay does when nothing is running: it relaxes the recorded order, and then reports who waits for what."""

from typing import cast

from retape.base import frames, machine, system
from retape.engine.replay.replayer import Replayer, named
from retape.engine.runtime.gate import Wait
from retape.engine.runtime.outcome import divergence
from retape.engine.timing import GRACE, PATIENCE
from retape.model import effects
from retape.model.event import Event


class StuckCheck:
    def __init__(self, replayer: Replayer) -> None:
        self._replayer = replayer
        self._relaxed = False
        self._has_older_threads = any(effects.OLDER_THREAD in step.lane for step in replayer.index.steps)
        # The replay's progress when it was last seen, and since when it has stood there.
        self._since: tuple[int, float] | None = None

    def check(self, seconds: float) -> None:
        """Nothing has run for this long, and the next step cannot happen."""
        replayer, run = self._replayer, self._replayer.run
        scheduler, head, by_content = run.gate.scheduler, replayer.order.head, replayer.by_content
        # What the gate cannot see, such as a child process, may take as long as it did in the recording.
        unseen = scheduler.stalled or run.has_children or head is None or head.caused_by is None
        slack = 2 * replayer.order.gap() if unseen and not by_content else 0.0
        # The gate sees only the calls of such a thread, and cannot tell whether it is still working on the next.
        if self._has_older_threads:
            slack = 2 * replayer.order.gap() + PATIENCE
        if run.has_children or self._has_older_threads:
            grace = GRACE + slack
        else:
            grace = 0.0 if self._relaxed else GRACE * (3 if scheduler.stalled or by_content else 1)
        if seconds < grace:
            return
        if replayer.cut_short and (head is None or effects.step_of(head) == "cancel"):
            replayer.reach_end()
            return
        now = machine.monotonic()
        if self._since is None or self._since[0] != replayer.progress:
            self._since = (replayer.progress, now)
        wants_answer = any(turn.kind == "effect" for turn in scheduler.waiting)
        # A program that only sleeps is getting somewhere, unless it goes on doing that.
        sleeping = now - self._since[1] < (PATIENCE if wants_answer else 10 * PATIENCE) + slack
        found = sleeping and replayer.order.relax(any_order=by_content or replayer.index.overlapped)
        if found:
            self._relaxed = True
            replayer.progress += found is True or found.kind == "effect"
            run.gate.dispatch() if found is True else run.gate.carry_out(scheduler.grant(found))
        elif not by_content and (not sleeping or seconds >= PATIENCE + slack or replayer.goes_live):
            self._report(head, cast("list[Wait]", list(scheduler.waiting)))

    def _report(self, head: Event | None, waiting: list[Wait]) -> None:
        replayer, run = self._replayer, self._replayer.run
        tops = system.top_frames()
        lines = []
        at: list[str] = []
        for turn in sorted(waiting, key=lambda turn: turn.kind != "effect")[:8]:
            top = tops.get(turn.thread.ident or 0) if turn.thread else None
            found = frames.user_frames(top) if top else []
            what = "a thread or a timer" if turn.kind != "effect" else "an answer that the recording lacks"
            if turn.key is not None:
                start = replayer.index.by_start[turn.key[0]].start
                what = f"the answer to event {start.seq} ({named(start.type, start.payload)})"
                found = found or [start.payload.get("location") or ""]
            place = next(iter(found), turn.lane.origin)
            at = at or ([place] if place else [])
            lines.append(f"\nLane {turn.lane.name} waits{f' at {place}' if place else ''} for {what}.")
        why = "".join(lines) or "\nThe program is waiting for something that is not coming."
        recorded = replayer.index.effect_of(head) if head else None
        if recorded is not None:
            replayer.give_up(recorded, [], why)
            run.gate.dispatch()
        elif replayer.cut_short:
            replayer.reach_end()
        else:
            detail = "the recording has ended, and the program has not" + why
            replayer.diverge(divergence("event_unexpected", at, seq=replayer.manifest.event_count, detail=detail))
            if run.replaying:
                run.stop()
