"""One marked test's session. It is recorded in memory, and replaces the bundle only once the whole test has passed."""

import asyncio
import inspect
import os
import shlex
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import wraps
from pathlib import Path
from typing import Any, NoReturn

import pytest

from retape.api import blocks
from retape.base import frames, machine
from retape.base.settings import Settings
from retape.batch import causes
from retape.engine.core.session_index import RecordedEffect
from retape.engine.port import Port
from retape.engine.record.late_secrets import for_sharing
from retape.engine.replay.fork import Fork
from retape.engine.replay.plan import Plan
from retape.engine.replay.run import Replay
from retape.engine.run import Run, Warn, run_of
from retape.engine.runtime import lanes
from retape.engine.runtime.lanes import Lane
from retape.engine.runtime.outcome import Divergence, Outcome, ReplayDiverged
from retape.engine.trial.run import Trial
from retape.model import effects
from retape.model.compare import Comparer
from retape.model.errors import RetapeError
from retape.model.event import Event
from retape.model.excerpt import inert, one_line
from retape.model.hashes import Totals
from retape.model.manifest import Manifest
from retape.model.trials import Tried, Variation
from retape.pytest_plugin.migration import Migration
from retape.pytest_plugin.places import bundle_of, leaves_vcr
from retape.pytest_plugin.session import SessionSoFar
from retape.seams import stdio
from retape.seams.concurrency import tasks
from retape.seams.concurrency.older_threads import OlderThreads
from retape.store.bundle import read_bundle, write_bundle
from retape.store.location import MEMORY
from retape.store.store import Store

MARKER_KEYWORDS = ("ignore", "pass_through", "trust", "exact", "tools", "files", "redact", "explore")
_TEARDOWN = "pytest:teardown"


def _fail(message: str) -> NoReturn:
    raise pytest.fail.Exception(inert(message), pytrace=False) from None


def _can_accept(found: Divergence) -> bool:
    """Accepting takes another request to the same endpoint, tool or program, and nothing else."""
    is_elsewhere = found.path in ("name", "url", "method", "command[0]")
    return found.code == "event_payload_mismatch" and found.type is not None and not is_elsewhere


def _how_it_ended(events: Iterable[Event]) -> dict[str, Any]:
    return {event.type: event.payload for event in events if event.type in (effects.LEFT, effects.ENDINGS)}


class Stopped(Exception):
    """Ends a test whose trial cannot go on. The trial has its outcome already."""


class Case:
    def __init__(self, item: pytest.Item, mode: str, trial: tuple[Variation, list[Tried]] | None = None) -> None:
        """The list of a `trial` gets what comes of it, once it has departed from the recording."""
        self.passed = True
        self.diverged = False
        # For the next report to carry to the summary.
        self.told: dict[str, Any] = {}
        self._item = item
        self._task: asyncio.Task[Any] | None = None
        self._path = bundle_of(item)
        self._mode = mode = self._mode_for(mode)
        self._saves = mode in ("record", "fork", "migrate")
        self._store = Store(MEMORY) if self._saves or mode == "off" else None
        self._open = ExitStack()
        outer = lanes.current.get()
        try:
            self._block = self._open.enter_context(self._make_block(mode, trial[0] if trial else None))
        except RetapeError as error:
            _fail(f"{error}\nTo record it again: {self._command('record')}")
        lane = lanes.here()
        assert lane is not None
        self._run = run_of(lane)
        self._main = Port.main(self._run)
        self.session = SessionSoFar(self._block, self._run, self._store, item)
        # pytest's own work stays outside.
        lanes.current.set(outer)
        self._run.on_stop.append(self._spare_anyio)
        if trial is not None and isinstance(run := self._run, Trial):
            run.on_departure = lambda: trial[1].append(run.tried)

    def _mode_for(self, asked: str) -> str:
        if self._path.exists():
            return "replay" if asked in ("new", "migrate") else asked
        if asked == "migrate":
            return asked if leaves_vcr(self._item, asked) else "replay"
        return "record" if asked in ("new", "fork") else asked

    @property
    def _has_departed(self) -> bool:
        """Such a run stays open to the end of teardown, whatever the test leaves out or cannot do."""
        return isinstance(self._run, Trial) and self._run.departed

    def _make_block(self, mode: str, variation: Variation | None) -> blocks.Block:
        options: dict[str, Any] = {}
        for mark in reversed(list(self._item.iter_markers("retape"))):
            if mark.args or not set(mark.kwargs) <= set(MARKER_KEYWORDS):
                _fail(f"@pytest.mark.retape takes only the keywords {', '.join(MARKER_KEYWORDS)}")
            options |= mark.kwargs
        ignore, pass_through = options.pop("ignore", ()), options.pop("pass_through", ())
        trust, exact = options.pop("trust", False), options.pop("exact", False)
        options.pop("explore", None)
        if variation is not None:
            return blocks.trial(self._path, variation, ignore=ignore, pass_through=pass_through, trust=trust or None)
        # Without its parameters, which may hold a secret.
        name, store = self._item.name.partition("[")[0], self._store
        if store is not None and mode not in ("fork", "migrate"):
            return blocks.record(name, store=store, pass_through=pass_through, **options)
        if store is not None:

            def make(manifest: Manifest, settings: Settings, warn: Warn) -> Run:
                if mode == "migrate":
                    return Migration(manifest, settings, warn, store.create(manifest))
                return Fork(read_bundle(self._path), settings, warn, Plan(), store, manifest, bundle=True)

            # A fork is captured and redacted as its bundle was.
            given = options if mode == "migrate" else {"trust": trust or None}
            return blocks.written_by(make, name, ignore=ignore, pass_through=pass_through, **given)
        if not self._path.exists():
            _fail(f"There is no bundle at {self._shown(self._path)}. To record it: {self._command('record')}")
        return blocks.replay(
            self._path, accept=mode == "accept", ignore=ignore, pass_through=pass_through, trust=trust, exact=exact
        )

    def use_cassette(self, cassette: Any) -> None:
        if isinstance(self._run, Migration):
            try:
                self._run.use(cassette)
            except RetapeError as error:
                _fail(f"The cassette cannot be migrated: {error}")

    def _command(self, mode: str) -> str:
        test = f"{self._shown(self._item.path)}::{self._item.nodeid.partition('::')[2]}"
        return f"pytest --retape={mode} {shlex.quote(test)}"

    def _shown(self, path: Path) -> str:
        return os.path.relpath(path, self._item.config.invocation_params.dir)

    # Where code runs

    def covers(self, fixture: Callable[..., Any]) -> bool:
        """The user's fixtures run inside, and so does the event loop's, which ends the tasks that the test began."""
        fixture = inspect.unwrap(fixture)
        return frames.is_user_code(fixture) or str(fixture.__module__).startswith("pytest_asyncio")

    @contextmanager
    def _on_this_thread(self, lane: Lane | None) -> Iterator[None]:
        # By thread and not by context: an async plugin may have copied its context before the test, or keep it after.
        outer, lanes.this_thread.lane = lanes.this_thread.lane, lane
        try:
            yield
        finally:
            lanes.this_thread.lane = outer

    @contextmanager
    def outside(self) -> Iterator[None]:
        with self._on_this_thread(None):
            yield

    @contextmanager
    def in_wide_fixture(self) -> Iterator[None]:
        """Neither a wide fixture's own calls nor those of its threads meanwhile are part of the session."""
        with self.outside(), self._main.local(OlderThreads).paused():
            yield

    @contextmanager
    def inside(self) -> Iterator[None]:
        __tracebackhide__ = True
        try:
            with self._on_this_thread(self._main):
                yield
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt) or self._run.closed or not self._run.stopped:
                raise
        if self._run.stopped and self._has_departed:
            raise Stopped
        if self._run.stopped and not self._run.closed:
            self._close()

    def in_any_task(self, test: Callable[..., Any]) -> Callable[..., Any]:
        """anyio runs a test in a task that it may have made earlier, and whose context is then another test's."""

        @wraps(test)
        async def run(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            self._task = task = asyncio.current_task() if asyncio._get_running_loop() else None
            try:
                with lanes.within(self._main):
                    return await test(*args, **kwargs)
            except BaseException as error:
                if isinstance(error, KeyboardInterrupt) or not self._run.stopped:
                    raise
            finally:
                self._task = None
                if task is not None and self._run.stopped and task.cancelling():
                    task.uncancel()

        return run

    def _spare_anyio(self) -> None:
        """A divergence cancels the run's tasks. anyio's own serve later tests too, so only the test is cancelled."""
        watched = self._main.local(tasks.Tasks).watched
        for task in list(watched):
            if getattr(task.get_coro(), "__qualname__", "").startswith("TestRunner."):
                watched.discard(task)
        if self._task is not None:
            self._main.waits.loop(self._task.get_loop()).call(lambda: self._task and self._task.cancel())

    # Phases

    def begin_call(self, variables: Iterable[str]) -> None:
        # capsys has put its own stream in place by now.
        stdio.attach(self._main)
        for name in sorted(variables):
            os.environ.get(name)

    def end_call(self) -> None:
        """Fail now, and not in teardown, if the test has left out a call."""
        __tracebackhide__ = True
        run = self._run
        if isinstance(run, Replay) and run.replaying and not self._has_departed:
            index = run.index
            end = next((event.seq for event in reversed(index.events) if event.type == _TEARDOWN), len(index.events))
            left_out = [
                recorded
                for seq, recorded in index.by_start.items()
                if recorded.taken_by is None and not recorded.background and seq < end
            ]
            if self._mode == "fork":
                self._fork_at(run, left_out)
            elif run.replayer.divergences or left_out:
                self._close()
        if not run.replaying and not run.closed:
            self._main.note(_TEARDOWN, "system", {})

    def _fork_at(self, run: Replay, calls: Iterable[RecordedEffect]) -> None:
        """Go live at the first of these that the test has not used up."""
        with run.gate.lock, lanes.unrecorded():
            for recorded in calls:
                if run.replaying:
                    run.replayer.give_up(recorded, [])

    @contextmanager
    def ending(self) -> Iterator[None]:
        __tracebackhide__ = True
        try:
            yield
        except BaseException as error:
            # Once a replayed test has failed, the calls of its teardown find no answers, which is no second failure.
            if self.passed or not self.diverged or isinstance(error, KeyboardInterrupt):
                self.abandon()
                raise
        if not self.passed:
            self.abandon()
            return
        run = self._run
        if isinstance(run, Fork):
            self._fork_at(run, run.index.by_start.values())
        matched = run.replaying
        self._close()
        if self._store is not None:
            with self._store:
                if self._saves:
                    self._save(self._store, matched=matched)

    def _save(self, store: Store, *, matched: bool) -> None:
        manifest, run, why, is_edited = self._block.manifest, self._run, "", False
        try:
            if manifest.state != "complete":
                raise RetapeError(f"the recording is {manifest.state}")
            manifest, events = for_sharing(store.load(manifest.id), os.environ)[0]
            if isinstance(run, Fork):
                if matched and _how_it_ended(events) == _how_it_ended(run.index.events):
                    return
                why = f"live from event {manifest.forked_at}"
                is_edited = run.manifest.edited and any(map(effects.is_start, events[: manifest.forked_at]))
            elif isinstance(run, Migration) and run.stale:
                why = f"marked as edited, since its cassette is stale at {one_line(', '.join(run.stale), 300)}"
                is_edited = True
            if is_edited:
                totals = Totals()
                for event in events:
                    totals.add(event)
                manifest = totals.seal(manifest.with_(edited=True))
            write_bundle(self._path, manifest, events)
        except RetapeError as error:
            _fail(f"The bundle was not saved: {error}")
        if self._item.config.getoption("retape") in ("fork", "migrate"):
            self.told |= {"saved": str(self._path), "why": why}

    def _reenter(self) -> None:
        """A block has to be left from inside it. Leaving also clears any lane that an async fixture let out."""
        if not self._run.closed:
            lanes.current.set(self._main)

    def _close(self) -> None:
        __tracebackhide__ = True
        try:
            self._reenter()
            self._open.close()
        except ReplayDiverged as error:
            self.diverged = True
            # For a unittest case, pytest would report what unwound the test instead.
            (getattr(self._item, "_excinfo", None) or []).clear()
            found, report = error.divergences[0], str(error).partition(" To go live from here:")[0]
            remedies = dict(self._remedies(found))
            cause = causes.of_divergence(
                found, Comparer([self._run.manifest.environment.paths, machine.paths()]).neutral
            )
            for_all = [f"{words}: pytest --lf --retape={mode}" for mode, words in remedies.items()]
            self.told |= {
                "cause": [part.hex() for part in cause],
                "report": "\n".join([Outcome(divergences=[found]).report(), *for_all[:2]]),
            }
            _fail("\n".join([report, *(f"{words}: {self._command(mode)}" for mode, words in remedies.items())]))

    def _remedies(self, found: Divergence) -> Iterator[tuple[str, str]]:
        """The modes that could mend a divergence. The one that has just failed to is never among them."""
        if self._mode == "migrate":
            return  # The test still has its cassette.
        if self._mode == "replay" and _can_accept(found):
            yield "accept", "To keep the recorded answers, if the change is harmless"
        if self._mode != "fork":
            yield "fork", "To go live from here, and save that"
        yield "record", "To record it again"

    def abandon(self) -> None:
        """End the session of a test that has failed for a reason of its own, and save nothing."""
        self._reenter()
        with suppress(ReplayDiverged, Warning):
            self._open.__exit__(RetapeError, RetapeError("the test did not pass"), None)
        if self._store is not None:
            self._store.close()
