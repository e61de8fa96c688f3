"""What the seal has refused, and how that comes to the program's process, which knows the user's frames."""

import os
import signal
import threading
from _thread import start_new_thread
from contextlib import suppress
from select import POLLIN, poll

import msgspec

from retape.base import frames, permits, system
from retape.engine.port import Port
from retape.engine.run import Run
from retape.engine.runtime import lanes
from retape.model.event import MAIN_LANE

_REMEDY = "Move it into a function marked @retape.tool, or name its host or program with --pass-through."


class Refusal(msgspec.Struct, frozen=True):
    # Such as "curl tried to connect to 127.0.0.1:8000".
    what: str
    pid: int = 0
    thread: int = 0

    @property
    def detail(self) -> str:
        return f"{self.what}, and a replay is offline\n{_REMEDY}"

    @property
    def notice(self) -> str:
        return f"{self.what}. That was let through only because the session is of format 1."


def report(run: Run, refusal: Refusal) -> None:
    """Make it a divergence, at which a replay stops and a fork goes live."""
    lane = Port(run, MAIN_LANE)
    lane.waiting_at = _frames_of(refusal)
    run.refuse(lane, "event_unexpected", run.redactor.text(refusal.detail))


class Inbox:
    """The program's end of the pipe that brings refusals."""

    def __init__(self, pipe: str) -> None:
        self._pipe = open(os.open(pipe, os.O_RDWR | os.O_NONBLOCK), "rb", buffering=0)  # noqa: SIM115 (kept for good)

    def take(self) -> list[Refusal]:
        with suppress(OSError, msgspec.DecodeError):
            return [msgspec.json.decode(line, type=Refusal) for line in (self._pipe.readall() or b"").splitlines()]
        return []

    def report_to(self, run: Run) -> None:
        """Report those that have come. Once the run is closed, that is left to the command."""
        with run.gate.lock:
            for refusal in () if run.closed else self.take():
                report(run, refusal)
                permits.tell("heard")

    def watch(self, run: Run) -> None:
        """Report each as it comes, from another thread. The thread that is refused waits in the kernel meanwhile."""

        def loop() -> None:
            lanes.this_thread.lane = lanes.UNRECORDED
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            waiting = poll()
            waiting.register(self._pipe, POLLIN)
            while waiting.poll()[0][1] == POLLIN and not run.closed:
                self.report_to(run)

        start_new_thread(loop, ())


def _frames_of(refusal: Refusal) -> list[str]:
    # After a fork, Python still has the parent's id for the main thread.
    idents = {thread.native_id: thread.ident for thread in threading.enumerate()}
    ident = threading.main_thread().ident if refusal.thread == os.getpid() else idents.get(refusal.thread)
    top = system.top_frames().get(ident or 0) if refusal.pid == os.getpid() else None
    return frames.user_frames(top) if top else []
