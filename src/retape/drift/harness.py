"""Runs every transcript on both sides, and judges each turn. Nothing starts until all the options are known good."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import msgspec

from retape.drift import jail, report, sides
from retape.drift.cells import Played
from retape.drift.classify import CLASSES, NONE, STRUCTURAL, judge
from retape.drift.providers import Endpoint
from retape.drift.runtimes import Definition, resolve
from retape.drift.runtimes.base import Runtime
from retape.drift.sessions import plain, store_side
from retape.drift.summary import NEVER, Summary, TranscriptDrift
from retape.drift.transcripts import Transcript, read_transcripts
from retape.engine import opening
from retape.engine.settings import Settings, read_settings
from retape.model.errors import InvalidInput, RetapeError
from retape.model.frozen import printable
from retape.model.manifest import Manifest
from retape.model.redaction import Redactor
from retape.store.sqlite import Store, new_id

MODES = {"mock": "mock", "mock-openai": "mock", "live": "live", "live-frontier": "live"}
THRESHOLDS = (*CLASSES[:-1], NEVER)

_Path = str | os.PathLike[str]


def compare_runtimes(
    a: str | Callable[[str], object],
    b: str | Callable[[str], object],
    transcripts: _Path,
    *,
    runtimes: Mapping[str, Definition] | None = None,
    workspace: _Path | None = None,
    mounts: Iterable[_Path] = (),
    provider_mode: str = "mock",
    provider_url: str | None = None,
    provider_key_env: str | None = None,
    sandbox: bool = True,
    timeout: float = 120.0,
    repeat: int = 1,
    jobs: int = 1,
    fail_on: str = STRUCTURAL,
    output_dir: _Path | None = None,
    store: Store | _Path | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Summary:
    """Send each transcript's user turns through both runtimes, and compare them turn by turn.

    A runtime is a name, or a function from a turn's text to the answer. `runtimes` gives more names, each for a
    command, a function or a variant's settings. `progress` is told how many turns have run, and of how many.
    """
    if fail_on not in THRESHOLDS:
        raise InvalidInput(f"--fail-on is one of {', '.join(THRESHOLDS)}, not {fail_on!r}")
    if repeat < 1 or jobs < 1 or not timeout > 0:
        raise InvalidInput("--repeat and --jobs must be at least 1, and --timeout more than 0")
    if workspace is not None and not os.path.isdir(workspace):
        raise InvalidInput(f"the workspace {os.fspath(workspace)} is not a folder")
    endpoint, settings = _endpoint(provider_mode, provider_url, provider_key_env), read_settings()
    defined, shown = settings.runtimes | dict(runtimes or {}), tuple(os.fspath(path) for path in mounts)
    pair: dict[str, Runtime | None] = {}
    for side in (a, b):
        name = side if isinstance(side, str) else getattr(side, "__name__", type(side).__name__)
        runtime = resolve(name, defined if isinstance(side, str) else {name: side}, shown, jailed=sandbox)
        pair[printable(name) + "#2" * (printable(name) in pair)] = runtime
    own_folders = [os.fspath(folder) for folder in (workspace, output_dir) if folder is not None]
    found = read_transcripts(os.fspath(transcripts), settings.redaction, leave_out=own_folders)
    if sandbox and any(pair.values()):
        jail.require_jail()
    if output_dir is not None:
        report.make_folder(os.fspath(output_dir))

    on_turn = _counter(progress, 2 * repeat * sum(len(each.turns) for each in found))
    copied = None if workspace is None else os.fspath(workspace)
    conditions = sides.Conditions(copied, sandbox, endpoint, timeout, time.time(), on_turn)
    first, second = pair
    summary = Summary((first, second), MODES[provider_mode], repeat, fail_on)
    with ExitStack() as stack:
        if not isinstance(store, Store):
            store = stack.enter_context(opening.open_store(settings.store_path(store), settings))
        judging = _Judging(store, settings, provider_key_env)
        # A job is one transcript, whose two sides run at once.
        pool = stack.enter_context(ThreadPoolExecutor(2 * jobs))
        stack.callback(pool.shutdown, wait=False, cancel_futures=True)
        stack.callback(conditions.stop.set)
        running = [
            {
                name: pool.submit(_runs, runtime, each, conditions, repeat)
                for name, runtime in pair.items()
                if each.turns
            }
            for each in found
        ]
        for each, futures in zip(found, running, strict=True):
            result = TranscriptDrift(each.path, each.name, len(each.turns), warnings=each.warnings, error=each.error)
            try:
                if futures:
                    judging.fill(result, {name: future.result() for name, future in futures.items()})
            except (RetapeError, OSError) as error:
                result.error = printable(str(error))
            futures.clear()
            summary.transcripts.append(judging.redacted(result))
    summary.ok = not any(each.error or any(map(summary.fails, each.drift)) for each in summary.transcripts)
    if output_dir is not None:
        report.write_reports(summary, os.fspath(output_dir))
    return summary


def _endpoint(mode: str, url: str | None, key_variable: str | None) -> Endpoint | None:
    if mode not in MODES:
        raise InvalidInput(f"--provider-mode is one of {', '.join(MODES)}, not {mode!r}")
    if MODES[mode] == "mock":
        if url or key_variable:
            raise InvalidInput("--provider-url and --provider-key-env need --provider-mode live")
        return None
    if not url:
        raise InvalidInput("--provider-mode live needs the endpoint's base URL in --provider-url")
    return Endpoint(url, key_variable)


def _counter(progress: Callable[[int, int], None] | None, total: int) -> Callable[[], None]:
    lock, done = threading.Lock(), iter(range(1, total + 1))

    def count() -> None:
        if progress is not None:
            with lock:
                progress(next(done), total)

    return count


def _runs(
    runtime: Runtime | None, transcript: Transcript, conditions: sides.Conditions, repeat: int
) -> list[list[Played]]:
    return [sides.play(runtime, transcript, conditions) for _ in range(repeat)]


class _Judging:
    def __init__(self, store: Store, settings: Settings, key_variable: str | None) -> None:
        self._store = store
        self._redaction = settings.redaction
        self._redactor = Redactor(settings.redaction)
        self._redactor.learn_environment(os.environ)
        if key_variable:
            self._redactor.learn(key_variable, os.environ[key_variable])

    def fill(self, result: TranscriptDrift, runs: Mapping[str, Sequence[list[Played]]]) -> None:
        for turn in range(result.user_turn_count):
            verdict = judge(*([run[turn].cell for run in side] for side in runs.values()))
            result.drift.append(verdict.difference.kind if verdict.difference else NONE)
            result.differences.append(verdict.difference)
            result.unstable.append([name for name, varied in zip(runs, verdict.unstable, strict=True) if varied])
        result.first_drift_at_turn = next((turn for turn, kind in enumerate(result.drift, 1) if kind != NONE), None)
        source = os.path.basename(result.transcript_path)
        for name, side in runs.items():
            # The first run goes in last, so that the name means it.
            for run in reversed(side):
                manifest = Manifest(
                    id=new_id(), name=f"{result.name}@{name}", agent=name, source=source, redaction=self._redaction
                )
                result.sessions[name] = store_side(self._store, manifest, run, self._redactor)
            result.cells[name] = [played.cell for played in side[0]]
        before, after = (sum(cell.usage.total_tokens for cell in cells) for cells in result.cells.values())
        result.token_change = after - before

    def redacted(self, result: TranscriptDrift) -> TranscriptDrift:
        hidden = self._redactor.data(plain(result))
        return msgspec.convert(hidden | {"sessions": result.sessions}, TranscriptDrift)
