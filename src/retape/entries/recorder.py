"""Records the calls of entries in one process: picks which, gives each a run, and hands those to keep to the buffer.

Nothing that goes wrong here may fail a call. It is logged once, to the logger `retape`, and the call runs unrecorded.
"""

import logging
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple

import msgspec

from retape.base import boot, machine
from retape.base.settings import Settings, read_settings
from retape.base.system import UNSUPPORTED
from retape.engine import opening, port
from retape.engine.port import Local, Port
from retape.engine.run import Recording, run_of
from retape.engine.runtime.outcome import describe_hazards
from retape.entries import variables
from retape.entries.buffer import Buffer, HeldSession
from retape.entries.call import Call, described_error, was_cut_off
from retape.model import amounts, effects, store_passwords
from retape.model.errors import RetapeError
from retape.model.excerpt import inert
from retape.model.frozen import Payload, freeze
from retape.model.manifest import Manifest
from retape.model.redaction import Redactor
from retape.store.location import absolute
from retape.store.store import new_id

_MOST_WARNINGS = 50
_CALLS_KEEP = re.compile(r"\bretape\.keep\b|from retape import (?:\([^)]*|.*)\bkeep\b")

_warned: set[str] = set()


def warn(message: str) -> None:
    # Messages that differ only in a session's id are the same.
    key = re.sub(r"\b[0-9a-f]{12}\b", "", message)
    if key not in _warned and len(_warned) < _MOST_WARNINGS:
        _warned.add(key)
        with port.unrecorded():
            logging.getLogger("retape").warning("retape: %s", inert(message))


class Orders(msgspec.Struct, kw_only=True):
    """What `retape record --entry` tells each Python process of its command, through a variable."""

    settings: Settings
    # What every session starts from.
    manifest: Manifest
    # A file to which each process adds what it found, stored and dropped.
    tally: str | None = None


class Kept(Local):
    """A run has this if `retape.keep` was called in it."""


class _Started(NamedTuple):
    """What is worked out once from the environment, for as long as that stays as it is."""

    environment: dict[Any, Any]
    redactor: Redactor
    variables: list[Payload]


class _EntryRecording(Recording):
    def __init__(self, session: HeldSession, settings: Settings, known: Redactor) -> None:
        self._known = known
        super().__init__(session.manifest, settings, warn, session)
        self.commits.sets_alarms = False

    def _new_redactor(self) -> Redactor:
        redactor = self._known.copy()
        redactor.secrets.salt = self.manifest.id
        return redactor


class Recorder:
    def __init__(self, orders: Orders) -> None:
        self.settings = settings = orders.settings
        # Whether calls outside the sample are recorded too, in case they turn out to be worth keeping.
        self.records_all = settings.keep == "failed"
        self._orders = orders
        self._location = absolute(settings.store_path())
        self._template: Manifest | None = None
        self._variables: list[str] = []
        self._started: _Started | None = None
        self._reset()
        if "://" in self._location:
            store_passwords.remember(self._location, os.environ.get("PGPASSWORD", ""))
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        """A forked child has none of its parent's sessions, and not its thread."""
        open_store = partial(opening.open_store, self._location, self.settings)
        bound = amounts.size(self.settings.buffer, "buffer")
        self._buffer = Buffer(open_store, bound, warn, lambda stored, dropped: self.tally(f"{stored} {dropped}"))
        self._open: dict[HeldSession, tuple[Port, bool]] = {}
        self._calls = 0

    def tally(self, line: str) -> None:
        if self._orders.tally is not None:
            with port.unrecorded(), suppress(OSError):
                descriptor = os.open(self._orders.tally, os.O_WRONLY | os.O_APPEND)
                try:
                    os.write(descriptor, f"{line}\n".encode())
                finally:
                    os.close(descriptor)

    @cache  # noqa: B019 (a process has one recorder)
    def prepare(self) -> None:
        """Install the seams, which is too slow to leave to the first call."""
        from retape.entries import exits
        from retape.seams.install import install

        with port.unrecorded():
            install()
            exits.before_exit(self.flush)

    def _first_call(self) -> Manifest:
        """By now the program has been imported."""
        source = variables.user_source()
        self._variables = variables.read_at_start(source)
        self.records_all |= _CALLS_KEEP.search(source) is not None
        environment = msgspec.structs.replace(machine.environment(), host=machine.host())
        self._template = self._orders.manifest.with_(environment=environment)
        return self._template

    def begin(self, name: str, describe: Callable[[Port], tuple[Payload, Payload]]) -> Call | None:
        """Start to record a call, unless it is not wanted. `describe` gives its two opening events."""
        self._calls += 1
        if self._template is None:
            with port.unrecorded():
                self._first_call()
        # Not by `random`, whose sequence belongs to the program.
        sampled = self.settings.sample == 1 or int.from_bytes(os.urandom(4)) < self.settings.sample * 2**32
        if not (sampled or self.records_all):
            return None
        with port.unrecorded():
            return self._record(name, describe, sampled)

    def _from_environment(self) -> _Started:
        raw = vars(os.environ)["_data"]
        if (started := self._started) is None or started.environment != raw:
            now, redactor = dict(raw), Redactor(self.settings.redaction)
            redactor.learn_environment(os.environ)
            shown = {name: redactor.variable(name, os.environ[name]) for name in self._variables if name in os.environ}
            variables = [freeze({"name": name, "value": value}) for name, value in shown.items()]
            started = self._started = _Started(now, redactor, variables)
        return started

    def _record(self, name: str, describe: Callable[[Port], tuple[Payload, Payload]], sampled: bool) -> Call:
        from retape.seams.install import attach

        self.prepare()
        template = self._template
        assert template is not None
        own = {"id": new_id(), "started": machine.wall(), "tags": template.tags | opening.trace_tag()}
        session = HeldSession(self._buffer, template.with_(entry=name, agent=template.agent or name, **own))
        started = self._from_environment()
        session.run = run = _EntryRecording(session, self.settings, started.redactor)
        main = Port.main(run)
        if "opentelemetry.trace" in sys.modules and "trace_id" not in session.manifest.tags:
            # The entry may begin a trace itself.
            main.watch_effects(
                lambda *_: session.describe(tags=opening.trace_tag() | session.manifest.tags), lambda _: None
            )
        undo = attach(main)
        try:
            run.begin(main)
            how, request = describe(main)
            main.note(effects.ENTRY, "system", {**how, "first": self._calls == 1})
            for variable in started.variables:
                run.variables[variable["name"]] = variable["value"]
                main.note(effects.ENVIRONMENT, "system", variable)
            call = Call(main, request, partial(self._end, session, undo))
        except BaseException:
            run.closed = True
            session.drop()
            undo()
            raise
        self._open[session] = main, sampled
        return call

    def _end(self, session: HeldSession, undo: Callable[[], None], error: BaseException | None) -> None:
        with port.unrecorded():
            try:
                undo()
                self._close(session, error)
            except Exception as fault:
                warn(f"A call was not recorded: {described_error(fault)}")
                session.drop()

    def _close(self, session: HeldSession, error: BaseException | None) -> None:
        if (found := self._open.pop(session, None)) is None:
            return
        main, sampled = found
        run = run_of(main)
        wanted = self._is_wanted(main, sampled, failed=error is not None)
        if not wanted:
            session.drop()
        run.finish(error)
        session.run = None
        if not wanted:
            return
        if error is not None and session.manifest.error is None:
            session.describe(error=run.redactor.text(described_error(error)))
        if error is not None and was_cut_off(error):
            # A replay has nobody to cancel the call, so the session ends just before that.
            session.events = session.events[: session.cancelled_at]
        if session.manifest.hazards:
            warn(describe_hazards(session.manifest.hazards))
        self._buffer.add(session)

    def _is_wanted(self, main: Port, sampled: bool, *, failed: bool) -> bool:
        return sampled or Kept in run_of(main).locals or (failed and self.settings.keep == "failed")

    def flush(self) -> None:
        """The process is about to end. Calls that are under way are kept as far as they have got."""
        with port.unrecorded():
            for session, (main, sampled) in list(self._open.items()):
                if self._open.pop(session, None) and self._is_wanted(main, sampled, failed=True):
                    # A copy, since the call's thread may still be running.
                    copy = HeldSession(self._buffer, session.manifest)
                    copy.events, copy.dropped = list(session.events), session.dropped
                    ending = {"error": "the process ended during the call", "hidden": main.redactor.secrets.hidden(())}
                    copy.close("interrupted", ended=machine.wall(), **ending)
                    self._buffer.add(copy)
            self._buffer.flush()


@cache
def this_process() -> Recorder | None:
    """The recorder, if the process is to have one."""
    given = os.environ.get(boot.ENTRIES_VARIABLE)
    if not given and os.environ.get("RETAPE_RECORD") != "1":
        return None
    with port.unrecorded():
        try:
            if UNSUPPORTED:
                raise RetapeError(UNSUPPORTED)
            if given:
                return Recorder(msgspec.json.decode(given, type=Orders))
            settings = read_settings()
            return Recorder(Orders(settings=settings, manifest=opening.new_manifest(settings)))
        except (RetapeError, msgspec.MsgspecError) as error:
            warn(f"Nothing is being recorded: {error}")
            return None
