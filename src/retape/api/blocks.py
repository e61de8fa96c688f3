"""`retape.record`, `retape.replay` and `retape.fork`: a run that lasts for a `with` block."""

import os
import sys
import warnings
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from typing import Any, Literal, Self

from retape.base.settings import Settings, read_settings
from retape.base.system import UNSUPPORTED
from retape.engine import opening, port
from retape.engine.port import Port, Unwind, is_unwinding
from retape.engine.run import Recording, Run, Warn
from retape.engine.runtime.outcome import ReplayDiverged, describe_hazards, describe_notices
from retape.model.errors import InvalidInput, RetapeError, RetapeWarning
from retape.model.manifest import Manifest, Session
from retape.model.trials import Baseline, Variation
from retape.store.store import Store

StoreLike = Store | str | os.PathLike[str] | None


_MOVED = "Calls made there were live and outside the session. Do not yield from inside the block."


def _warn(message: str) -> None:
    with port.unrecorded():
        warnings.warn(message, RetapeWarning, stacklevel=3)


def open_store(path: str | os.PathLike[str] | None = None) -> Store:
    """Open a store, making it if need be. `":memory:"` is one that lasts until it is closed."""
    with port.unrecorded():
        settings = read_settings()
        return opening.open_store(settings.store_path(path), settings)


class Block:
    """Use with `with` or `async with`. Afterwards, `manifest` describes the session that was written or replayed."""

    manifest: Manifest

    def __init__(
        self, settings: Settings, store: StoreLike, make: Callable[["Block"], Run], *, is_replay: bool = False
    ) -> None:
        self._is_replay = is_replay
        self._settings = settings
        self._given = store
        self._make = make
        self._store: Store | None = None
        self._exits: ExitStack | None = None
        self._task: Any = None
        self._bundle: str | None = None

    @property
    def id(self) -> str:
        return self.manifest.id

    def _open_store(self, *, create: bool) -> Store:
        assert self._exits is not None
        if isinstance(self._given, Store):
            self._store = self._given
        elif self._store is None:
            path = self._settings.store_path(self._given)
            self._store = self._exits.enter_context(opening.open_store(path, self._settings, create=create))
        return self._store

    def _load(self, session: str | os.PathLike[str] | None) -> Session:
        name = None if session is None else os.fspath(session)
        if name is not None and (isinstance(session, os.PathLike) or opening.is_bundle_path(name)):
            from retape.store.bundle import read_bundle

            self._bundle, loaded = os.path.abspath(name), read_bundle(name)
        else:
            loaded = self._open_store(create=False).load(name)
        self.manifest = loaded.manifest
        return loaded

    def __enter__(self) -> Self:
        if self._exits is not None:
            raise InvalidInput("this block is open already. Call retape.record or retape.replay again for another.")
        if UNSUPPORTED:
            raise RetapeError(UNSUPPORTED)
        outer = port.here()
        with ExitStack() as self._exits, port.unrecorded():
            # Only now, since the seams cannot even be imported on a system that is not supported.
            from retape.seams.concurrency import older_threads
            from retape.seams.install import attach

            self._exits.callback(self._forget)
            self._run = run = self._make(self)
            self._main = main = Port.main(run)
            self._exits.callback(attach(main))
            run.begin(main)
            older_threads.attach(main)
            self._exits = self._exits.pop_all()
        if outer is not None and not self._is_replay:
            outer.hazard("process", "opened a recording of its own", "A replay refuses this. Use only one.")
            if outer.replaying:
                run.finish()
                self._exits.close()
                outer.refuse_on_replay("process", "opened a recording of its own", "Use only one of them.")
        self._outer = port.current.get()
        port.current.set(main)
        loop = sys.modules["asyncio"]._get_running_loop() if "asyncio" in sys.modules else None
        if loop is not None:
            from retape.seams.concurrency import tasks

            self._task = sys.modules["asyncio"].current_task()
            main.waits.loop(loop).mark_busy()
            if self._task is not None:
                self._tasks = main.local(tasks.Tasks)
                self._tasks.watched.add(self._task)
        return self

    def _forget(self) -> None:
        self._exits = self._store = None

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        assert self._exits is not None
        run = self._run
        moved = port.current.get() is not self._main
        port.current.set(self._outer)
        if run.closed:
            # A forked child, leaving its parent's block.
            return False
        with port.unrecorded(), self._exits:
            if moved:
                with suppress(Unwind, ConnectionError):
                    self._main.refuse_on_replay(
                        "process", "left the block in another task or thread than it entered it in", _MOVED
                    )
            failed_first = error is not None and not run.stopped
            outcome = run.finish(error, compare_ending=False)
            if self._settings.exact:
                outcome.fail_on_notices()
            if error is None and run.accepts:
                from retape.engine.replay.accepting import save_accepted

                save_accepted(run, outcome, self._bundle or self._store)
            self.manifest = outcome.recorded or self.manifest
            if self._store is not None and self._is_replay:
                opening.log_replay(self._store, outcome)
        if self._task is not None and self._task in self._tasks.cancelled:
            self._task.uncancel()
        if outcome.recorded is not None and outcome.recorded.hazards:
            _warn(describe_hazards(outcome.recorded.hazards))
        notices = describe_notices(outcome.notices, "exact=True lists them all.") if outcome.ok else []
        for notice in (*notices, *outcome.remarks):
            _warn(notice)
        if outcome.ok:
            return outcome.stopped_at_end
        if failed_first and error is not None and not is_unwinding(error):
            # The program's own failure comes first, and explains why the rest went unused.
            error.add_note(outcome.report())
            return False
        raise ReplayDiverged(outcome.report(), outcome.divergences) from None

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        return self.__exit__(kind, error, traceback)


def record(
    name: str | None = None,
    *,
    store: StoreLike = None,
    id: str | None = None,
    notes: str = "",
    agent: str | None = None,
    tools: Iterable[str] = (),
    pass_through: Iterable[str] = (),
    files: bool | Literal["changed"] = False,
    redact: Literal["none", "default", "strict"] | None = None,
) -> Block:
    """Record what the block, and the tasks and threads that it starts, get from the outside world.

    With `files="changed"` the session holds the files that the run changes, and with `True` also those that it reads in
    the working folder. A replay of it then writes to a scratch folder.
    """
    settings = read_settings().with_(tools=tools, pass_through=pass_through, redact=redact)

    def make(block: Block) -> Run:
        # Opened first, so that its password is known when the manifest is redacted.
        opened = block._open_store(create=True)
        block.manifest = opening.new_manifest(settings, id=id, name=name, notes=notes, agent=agent, files=files)
        return Recording(block.manifest, settings, _warn, opened.create(block.manifest))

    return Block(settings, store, make)


def replay(
    session: str | os.PathLike[str] | None = None,
    *,
    store: StoreLike = None,
    lenient: bool = False,
    accept: bool = False,
    ignore: Iterable[str] = (),
    pass_through: Iterable[str] = (),
    trust: bool = False,
    exact: bool = False,
) -> Block:
    """Run the block again, offline, from a session or a bundle. Raises ReplayDiverged if it differs.

    With `accept`, changed requests are taken for the recorded ones, and the session is saved again, marked as edited.
    With `trust`, a bundle or an imported session may pass calls through and have code loaded, as your own may.
    With `exact`, every notice is a failure, such as that the block printed something else.
    """
    from retape.engine.replay.run import Replay

    if lenient and accept:
        raise InvalidInput("choose lenient or accept, not both")
    settings = read_settings().with_(ignore=ignore, pass_through=pass_through, trust=trust or None, exact=exact or None)
    mode: Any = "accept" if accept else "lenient" if lenient else "strict"

    def make(block: Block) -> Run:
        loaded = block._load(session)
        return Replay(loaded, settings, _warn, mode, bundle=block._bundle is not None)

    return Block(settings, store, make, is_replay=True)


def trial(bundle: os.PathLike[str], variation: Variation, baseline: Baseline | None = None, **given: Any) -> Block:
    """A replay that is a trial. It is not public: the pytest marker's `explore=` uses it. `given` are settings."""
    from retape.engine.trial.run import Trial

    settings = read_settings().with_(**given).with_(exact=False)
    return Block(
        settings, None, lambda block: Trial(block._load(bundle), settings, _warn, variation, baseline, bundle=True)
    )


def written_by(
    make: Callable[[Manifest, Settings, Warn], Run], name: str, files: bool | Literal["changed"] = False, **given: Any
) -> Block:
    """A block whose run is given the manifest of a session to write. It is not public. `given` are settings."""
    settings = read_settings().with_(**given)

    def make_run(block: Block) -> Run:
        block.manifest = opening.new_manifest(settings, name=name, files=files)
        return make(block.manifest, settings, _warn)

    return Block(settings, None, make_run)


def fork(
    session: str | os.PathLike[str] | None = None,
    *,
    store: StoreLike = None,
    at: int | None = None,
    result: Any = ...,
    keep_tools: bool = False,
    name: str | None = None,
    id: str | None = None,
    trust: bool = False,
) -> Block:
    """Replay until the block first diverges, or until event `at`; then go live, and record a new session.

    `result`, which is JSON data, replaces the answer of the effect at `at`.
    """
    from retape.engine.replay.fork import Fork
    from retape.engine.replay.plan import Plan

    settings = read_settings().with_(trust=trust or None)

    def make(block: Block) -> Run:
        parent = block._load(session)
        block.manifest = opening.new_manifest(settings, id=id, name=name)
        plan = Plan(at, result, keep_tools)
        opened = block._open_store(create=True)
        return Fork(parent, settings, _warn, plan, opened, block.manifest, bundle=block._bundle is not None)

    return Block(settings, store, make)
