"""Runs every transcript on both sides, and judges each turn. Nothing starts until all the options are known good."""

import os
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Protocol

import msgspec

from retape.base.settings import Settings, read_settings
from retape.drift import report
from retape.drift.classify import CLASSES, NONE, STRUCTURAL, judge
from retape.drift.providers import Endpoint
from retape.drift.runtimes import Definition
from retape.drift.sessions import store_side
from retape.drift.summary import NEVER, Summary, TranscriptDrift, plain
from retape.drift.transcripts import read_transcripts
from retape.drift.trial import Runs, Side, Trial
from retape.engine import opening
from retape.model.errors import InvalidInput, RetapeError
from retape.model.frozen import printable
from retape.model.manifest import Manifest
from retape.model.redaction import Redactor
from retape.store.store import Store, new_id

_MODES = {"mock": "mock", "mock-openai": "mock", "live": "live", "live-frontier": "live"}
_THRESHOLDS = (*CLASSES[:-1], NEVER)

_Path = str | os.PathLike[str]


class _Cluster(Protocol):
    def check(self, job: Callable[[], object], /) -> None: ...

    def submit(self, job: Callable[[], Runs], /) -> Future[Runs]: ...


def compare_runtimes(
    a: Side,
    b: Side,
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
    _cluster: _Cluster | None = None,
) -> Summary:
    """Send each transcript's user turns through both runtimes, and compare them turn by turn.

    A runtime is a name, or a function from a turn's text to the answer. `runtimes` gives more names, each for a
    command, a function or a variant's settings. `progress` is told how many turns have run, and of how many.
    """
    if fail_on not in _THRESHOLDS:
        raise InvalidInput(f"--fail-on is one of {', '.join(_THRESHOLDS)}, not {fail_on!r}")
    if repeat < 1 or jobs < 1 or not timeout > 0:
        raise InvalidInput("--repeat and --jobs must be at least 1, and --timeout more than 0")
    settings = read_settings()
    trial = Trial(
        a=a,
        b=b,
        defined=settings.runtimes | dict(runtimes or {}),
        mounts=tuple(os.fspath(path) for path in mounts),
        workspace=None if workspace is None else os.fspath(workspace),
        jailed=sandbox,
        endpoint=_endpoint(provider_mode, provider_url, provider_key_env),
        timeout=timeout,
        repeat=repeat,
    )
    if _cluster is None:
        pair = trial.prepare()
    else:
        _cluster.check(trial.check_on_worker)
    own_folders = [os.fspath(folder) for folder in (workspace, output_dir) if folder is not None]
    found = read_transcripts(os.fspath(transcripts), settings.redaction, leave_out=own_folders)
    if output_dir is not None:
        report.make_folder(os.fspath(output_dir))

    count = _counter(progress, 2 * repeat * sum(len(each.turns) for each in found))
    summary, stop = Summary(trial.names, _MODES[provider_mode], repeat, fail_on), threading.Event()
    with ExitStack() as stack:
        if not isinstance(store, Store):
            store = stack.enter_context(opening.open_store(settings.store_path(store), settings))
        judging = _Judging(store, settings, provider_key_env)
        pool = stack.enter_context(ThreadPoolExecutor(jobs))
        stack.callback(pool.shutdown, wait=False, cancel_futures=True)
        stack.callback(stop.set)
        running = {
            index: _cluster.submit(partial(trial.play_on_worker, each))
            if _cluster
            else pool.submit(trial.play, pair, each, count, stop)
            for index, each in enumerate(found)
            if each.turns
        }
        for index, each in enumerate(found):
            result = TranscriptDrift(each.path, each.name, len(each.turns), warnings=each.warnings, error=each.error)
            try:
                if each.turns:
                    judging.fill(result, running.pop(index).result())
            except (RetapeError, OSError) as error:
                result.error = printable(str(error))
            if _cluster and each.turns:
                count(2 * repeat * len(each.turns))
            summary.transcripts.append(judging.redacted(result))
    summary.ok = not any(each.error or any(map(summary.fails, each.drift)) for each in summary.transcripts)
    if output_dir is not None:
        report.write_reports(summary, os.fspath(output_dir))
    return summary


def _endpoint(mode: str, url: str | None, key_variable: str | None) -> Endpoint | None:
    if mode not in _MODES:
        raise InvalidInput(f"--provider-mode is one of {', '.join(_MODES)}, not {mode!r}")
    if _MODES[mode] == "mock":
        if url or key_variable:
            raise InvalidInput("--provider-url and --provider-key-env need --provider-mode live")
        return None
    if not url:
        raise InvalidInput("--provider-mode live needs the endpoint's base URL in --provider-url")
    return Endpoint(url, key_variable)


def _counter(progress: Callable[[int, int], None] | None, total: int) -> Callable[..., None]:
    lock, done = threading.Lock(), 0

    def count(turns: int = 1) -> None:
        nonlocal done
        with lock:
            done += turns
            if progress is not None:
                progress(done, total)

    return count


class _Judging:
    def __init__(self, store: Store, settings: Settings, key_variable: str | None) -> None:
        self._store = store
        self._redaction = settings.redaction
        self._redactor = Redactor(settings.redaction)
        self._redactor.learn_environment(os.environ)
        if key_variable:
            self._redactor.learn(key_variable, os.environ.get(key_variable, ""))

    def fill(self, result: TranscriptDrift, runs: Runs) -> None:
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
