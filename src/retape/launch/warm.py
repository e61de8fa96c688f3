"""Replays from a warm process, which has imported a program's libraries already. Only a batch's runner does that.

Libraries that are imported ahead of a run can behave otherwise, as when one reads the clock on import. So a warm
replay's result stands only if a cold replay of that command has had the same result: a plain match, or the same
divergences and notices. Any other is replayed again cold. If the two then disagree, the command stays cold.
"""

import os
import socket
from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack, closing, suppress

import msgspec

from retape.base.trust import Trust
from retape.engine.runtime.outcome import Outcome
from retape.launch import process, supervisor
from retape.launch.folder import Folder
from retape.launch.job import Imports, Job
from retape.launch.launcher import Ended, launch, read_ending
from retape.launch.preloading import READY
from retape.launch.seal.keeper import Seal
from retape.model.errors import RetapeError
from retape.model.manifest import Manifest

_MOST_COMMANDS = 4

Judge = Callable[[Ended, Seal], Outcome]


class _Process:
    def __init__(self, job: Job, manifest: Manifest, program: Sequence[str], imports: Imports) -> None:
        self._program, self._seal = program, Seal(manifest, job.settings, bundle=job.bundle is not None)
        with ExitStack() as exits:
            self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            exits.enter_context(self._control)
            with theirs:
                theirs.set_inheritable(True)
                orders = Job(action=job.action, settings=job.settings, store="", preload=(imports, theirs.fileno()))
                waiting = process.Waiting(program, manifest.environment.hash_seed, self._seal, quiet=True)
            exits.enter_context(closing(waiting))
            pid = waiting.give(msgspec.json.encode(orders)).pid
            if self._control.recv(64) != READY or self._seal.unreported():
                raise RetapeError("its libraries cannot be imported ahead")
            self._seal.pause()
            supervisor.spared.add(pid)
            exits.callback(supervisor.spared.discard, pid)
            self.close = exits.pop_all().close

    def run(self, job: Job, seal: Seal, output: int) -> Ended:
        folder = Folder.new()
        try:
            with open(folder.job, "wb") as file:
                file.write(msgspec.json.encode(job))
            with closing(seal):
                seal.talk_through(folder)
                seal.take_over(self._seal)
                socket.send_fds(self._control, [os.fsencode(folder.path)], [output])
                if not (status := self._control.recv(64)):
                    raise RetapeError("the warm process has ended")
            return read_ending(folder, self._program, int(status), seal)
        finally:
            folder.remove()


class _Command:
    def __init__(self, program: Sequence[str]) -> None:
        self._program = program
        self._stays_cold = False
        self._imports: Imports | None = None
        self._process: _Process | None = None
        self._cold_results: set[Hashable] = set()

    def replay(self, job: Job, manifest: Manifest, judge: Judge) -> Outcome:
        import tempfile

        warm = None
        if self._imports is not None and not self._stays_cold:
            with tempfile.TemporaryFile() as output, suppress(RetapeError, OSError):
                self._stays_cold = self._process is None
                self._process = self._process or _Process(job, manifest, self._program, self._imports)
                self._stays_cold = False
                warm = self._warm(self._process, job, manifest, judge, output.fileno())
                if _result(warm) in self._cold_results:
                    output.seek(0)
                    with open(1, "wb", closefd=False) as stdout:
                        stdout.writelines(output)
                    return warm
            supervisor.kill_descendants()
        seal, asking = Seal(manifest, job.settings, bundle=job.bundle is not None), not self._stays_cold
        job = msgspec.structs.replace(job, lists_imports=asking and self._imports is None)
        ended = launch(job, self._program, hash_seed=manifest.environment.hash_seed, seal=seal)
        cold = judge(ended, seal)
        if ended.imports is not None and self._starts_python(ended.imports.arguments):
            self._imports = ended.imports
        if warm is not None and _result(warm) != _result(cold):
            self._stays_cold = True
            self.close()
        if len(self._cold_results) < 10_000:
            self._cold_results.add(_result(cold))
        return cold

    def _warm(self, warm: _Process, job: Job, manifest: Manifest, judge: Judge, output: int) -> Outcome:
        seal = Seal(manifest, job.settings, bundle=job.bundle is not None)
        try:
            return judge(warm.run(job, seal, output), seal)
        except (RetapeError, OSError):
            self.close()
            raise

    def _starts_python(self, arguments: list[str]) -> bool:
        """Whether the command is Python or a script of it. A wrapper's own steps would run only once."""
        words = [os.path.basename(self._program[0]), *self._program[1:]]
        return any([*map(os.path.basename, arguments[at : at + 1]), *arguments[at + 1 :]] == words for at in (0, 1))

    def close(self) -> None:
        if self._process is not None:
            self._process.close()
            self._process = None


def _result(outcome: Outcome) -> Hashable:
    found = [(one.code, one.type, one.location, one.excerpt or one.detail) for one in outcome.divergences]
    tried = [(outcome.trial.outcome, outcome.trial.what)] if outcome.trial else []
    return *found, *outcome.notices, *tried


# The commands that this process has replayed, the latest last.
_commands: dict[Hashable, _Command] = {}
_allowed = False


def allow() -> None:
    global _allowed
    _allowed = True


def close() -> None:
    while _commands:
        _commands.popitem()[1].close()


def may_replay(job: Job, manifest: Manifest) -> bool:
    """Whether it does no harm to replay this twice."""
    trust = Trust.of(manifest, job.settings, bundle=job.bundle is not None)
    offline = not trust.pass_through and manifest.format_version > 1 and job.settings.seal
    return _allowed and job.action in ("strict", "lenient") and offline


def replay(job: Job, manifest: Manifest, program: Sequence[str], judge: Judge) -> Outcome:
    trusted = Trust.of(manifest, job.settings, bundle=job.bundle is not None).trusted
    key: Hashable = (
        tuple(program),
        manifest.environment.hash_seed,
        manifest.environment.timezone,
        trusted,
        os.getcwd(),
    )
    command = _commands[key] = _commands.pop(key) if key in _commands else _Command(program)
    if len(_commands) > _MOST_COMMANDS:
        _commands.pop(next(iter(_commands))).close()
    return command.replay(job, manifest, judge)
