"""Runs inside the program's own process: opens the run before its first line, and closes it after its last."""

import atexit
import os
import re
import signal
import sys
from _thread import start_new_thread
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

import msgspec

from retape.base import boot, frames, machine, permits
from retape.engine import opening
from retape.engine.port import Port, is_unwinding
from retape.engine.run import Recording, Run
from retape.engine.runtime import lanes
from retape.engine.runtime.outcome import Mode
from retape.launch import job as jobs
from retape.launch.folder import Folder
from retape.launch.job import Job, Result
from retape.launch.seal.refusals import Inbox
from retape.model.errors import RetapeError
from retape.model.excerpt import inert
from retape.model.manifest import Session
from retape.seams import patching
from retape.seams.files import watch
from retape.seams.install import attach, install
from retape.seams.process import children
from retape.store.store import Store

# How long a stopped program has to unwind, if it catches everything and carries on.
_SECONDS_TO_UNWIND = 3
_RUNNERS = ("retape", "pytest", "_pytest", "uvicorn", "gunicorn", "streamlit", "flask", "pdb", "coverage", "unittest")

# The one program of this process, once its run is open.
running: list["_Program"] = []


def _warn(message: str) -> None:
    with lanes.unrecorded():
        print(f"retape: {inert(message)}", file=sys.stderr)


def start() -> None:
    path, guard = os.environ.pop(boot.JOB_VARIABLE, None), os.environ.pop(boot.GUARD_VARIABLE, None)
    boot.leave_python_path()
    if path is not None:
        folder = Folder(path)
        try:
            job = jobs.read_job(folder)
            os.close(os.open(folder.claim, os.O_CREAT | os.O_EXCL))
            jobs.blank_out_store(folder, job)
            if job.preload is not None:
                from retape.launch import preloading

                install()
                os.environ[boot.JOB_VARIABLE] = preloading.serve(*job.preload)
                start()
                return
        except FileExistsError:
            guard = f"{'record' if job.action == 'record' else 'replay'}:{folder.notes}"
        except (OSError, msgspec.MsgspecError) as error:
            _refuse(folder, f"the retape in {sys.executable} cannot read this one's orders ({error}). Use one version.")
        else:
            running.append(_Program(folder, job))
    if guard is not None:
        install()
        children.guard(guard)
        if scratch := os.environ.pop(boot.SCRATCH_VARIABLE, None):
            watch.attach_child(scratch)


def _refuse(folder: Folder, why: str) -> NoReturn:
    jobs.write_result(folder, Result(error=why))
    os._exit(2)


def _lift_seal() -> None:
    with lanes.unrecorded():
        permits.allow_everything()


def _write_error(main: Port, ignoring: list[bool], real: Callable[[str], int], text: str) -> int:
    """No hook is told of `sys.exit("why")`. But Python prints the message after the program's last frame has gone.

    Later it prints the errors of exit handlers and finalizers in the same way, in pieces that have addresses in them.
    """
    if sys._getframe().f_back is None and text.strip():
        if text.startswith("Exception ignored"):
            ignoring[:] = [True]
            if "atexit" in text:
                main.ended_with("an exit handler crashed")
        elif not ignoring:
            main.ended_with(f"it exited with: {text}")
    return real(text)


def _own_package() -> str | None:
    """The installed package that `python -m` or a console script starts."""
    arguments = sys.orig_argv[1:]
    script = next((word for word in arguments if not word.startswith("-")), "")
    if "-m" in arguments[: arguments.index(script) if script else 0]:
        return script.partition(".")[0]
    if os.path.basename(os.path.dirname(script)) == "bin":
        with suppress(OSError), open(script, errors="replace") as file:
            if found := re.search(r"^\s*from (?!__future__)(\w+)", file.read(4096), re.MULTILINE):
                return found[1]
    return None


def _replay(job: Job, session: Session, mode: Mode) -> Run:
    from retape.engine.replay import breakpoints
    from retape.engine.replay.run import Replay
    from retape.seams import debugger

    if job.variation is None:
        run = Replay(session, job.settings, _warn, mode, bundle=job.bundle is not None)
    else:
        from retape.engine.trial.run import Trial

        run = Trial(session, job.settings, _warn, job.variation, job.baseline, bundle=job.bundle is not None)
    stop = partial(debugger.stop, Port.main(run))
    if job.break_at is not None:
        breakpoints.break_at(run, job.break_at, stop)
    if job.break_on_divergence:
        breakpoints.break_on_divergence(run, stop)
    return run


class _Program:
    def __init__(self, folder: Folder, job: Job) -> None:
        self._folder = folder
        self._job = job
        self._store: Store | None = None
        if (package := _own_package()) and package not in _RUNNERS:
            frames.own_packages.add(package)
        self._inbox = Inbox(folder.refusals) if os.path.exists(folder.refusals) else None
        if self._inbox is not None:
            permits.write_to(folder.permits)
            # A fork cannot go live at a call that has failed already.
            for refusal in self._inbox.take() if job.action == "fork" else ():
                _refuse(folder, f"the fork did not begin: {refusal.detail}")
        try:
            self.run = run = self._open(job)
            attach(main := Port.main(run), folder.scratch)
            run.begin(main)
        except RetapeError as error:
            _refuse(folder, str(error))
        lanes.everywhere.append(main)
        lanes.this_thread.lane = main
        lanes.current.set(main)
        run.on_stop.append(lambda: start_new_thread(self._exit_soon, ()))
        if self._inbox is not None:
            if not run.sealed:
                run.on_live.append(lambda _: _lift_seal())
            with lanes.unrecorded():
                self._inbox.report_to(run)
                self._inbox.watch(run)
        atexit.register(self._finish)
        patching.patch(os, "_exit")(self._exit)
        patching.patch(sys, "excepthook")(self._report)
        with suppress(AttributeError):
            sys.stderr.write = partial(_write_error, main, [], sys.stderr.write)  # type: ignore[method-assign]

    def _open(self, job: Job) -> Run:
        if job.bundle is None or job.action == "fork":
            self._store = opening.open_store(job.store, job.settings)
        manifest = job.manifest and job.manifest.with_(environment=machine.environment())
        if job.action == "record":
            assert self._store is not None and manifest is not None
            return Recording(manifest, job.settings, _warn, self._store.create(manifest))
        if job.bundle is not None:
            from retape.store.bundle import read_bundle

            session = read_bundle(job.bundle)
        else:
            assert self._store is not None
            session = self._store.load(job.session)
        if job.action != "fork":
            return _replay(job, session, job.action)
        from retape.engine.replay.budget import Budget
        from retape.engine.replay.fork import Fork
        from retape.engine.replay.plan import Plan

        assert self._store is not None and manifest is not None
        result = ... if job.result is None else msgspec.json.decode(job.result)
        budget = job.budget and Budget(*job.budget)
        plan = Plan(job.at, result, job.keep_tools, job.on_miss, job.changes, job.sealed, budget)
        plan = plan._replace(variation=job.variation or plan.variation)
        return Fork(session, job.settings, _warn, plan, self._store, manifest, bundle=job.bundle is not None)

    def _report(self, real: Callable[..., None], kind: type, error: BaseException, traceback: Any) -> None:
        if is_unwinding(error) or (self.run.stopped and kind.__name__ == "CancelledError"):
            return
        # The frames that ran a script with tools in it are not the program's.
        while (
            traceback is not None and frames.module_of(traceback.tb_frame).startswith("retape.") and traceback.tb_next
        ):
            traceback = traceback.tb_next
        with lanes.unrecorded():
            real(kind, error.with_traceback(traceback), traceback)

    def refuse(self, why: str) -> NoReturn:
        self.run.closed = True
        _refuse(self._folder, why)

    def _finish(self) -> None:
        self.end(getattr(sys, "last_value", None) if self._crashed() else None)

    def end(self, ending: BaseException | None) -> None:
        run = self.run
        with run.gate.lock, lanes.unrecorded():
            if run.closed:
                return
            with suppress(ValueError):
                signal.signal(signal.SIGINT, signal.SIG_IGN)
            if self._inbox is not None:
                self._inbox.report_to(run)
            outcome = run.finish(ending)
            error = None
            if run.accepts:
                from retape.engine.replay.accepting import save_accepted

                try:
                    save_accepted(run, outcome, self._job.bundle or self._store)
                except RetapeError as refusal:
                    error = str(refusal)
            if self._store is not None:
                with suppress(RetapeError):
                    self._store.close()
            result = Result(outcome=outcome, error=error)
            if self._job.lists_imports:
                from retape.launch import preloading

                result.imports = preloading.imports_so_far(run.variables)
            jobs.write_result(self._folder, result)

    @staticmethod
    def _crashed() -> bool:
        # pytest and consoles set `last_value` too, for errors that did not end the program.
        traceback = getattr(sys, "last_traceback", None)
        return traceback is not None and traceback.tb_frame.f_back is None

    def _exit(self, real: Callable[[int], NoReturn], status: int) -> NoReturn:
        self._finish()
        real(status)

    def _exit_soon(self) -> None:
        lanes.this_thread.lane = lanes.UNRECORDED
        machine.sleep(_SECONDS_TO_UNWIND)
        while frames.in_debugger():
            machine.sleep(_SECONDS_TO_UNWIND)
        self._finish()
        with suppress(Exception):
            sys.stdout.flush()
        os._exit(1)
