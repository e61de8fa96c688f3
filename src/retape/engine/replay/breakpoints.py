"""Stops a replay at a recorded event, or where it diverges."""

from collections.abc import Callable

from retape.base import frames
from retape.engine.replay.run import Replay
from retape.engine.runtime import lanes
from retape.engine.runtime.outcome import Divergence, Outcome
from retape.model import effects
from retape.model.event import Event


def break_at(run: Replay, seq: int, stop: Callable[[str], None]) -> None:
    # Readings and the like happen between calls, so the stop is at the call that comes next.
    targets = [next((step for step in run.index.steps if step.seq >= seq and effects.is_effect(step)), None)]

    def reached(event: Event) -> None:
        if targets and event is targets[0]:
            targets.clear()
            stop(f"Stopped at event {event.seq} ({event.type}).")

    run.on_event = reached
    missed = f"The replay came to no call at or after event {seq}, so it did not stop."
    run.on_finish.append(lambda: run.warn(missed) if targets else None)


def break_on_divergence(run: Replay, stop: Callable[[str], None]) -> None:
    def troubled(words: str) -> None:
        if frames.user_frame() is not None or lanes.here() is not None:
            stop(words)

    def diverged(found: Divergence) -> bool:
        troubled(Outcome(divergences=[found]).report())
        return False

    if run.is_trial:
        run.on_trouble = troubled
    else:
        run.replayer.on_divergence = diverged
