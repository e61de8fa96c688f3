"""What the seal has refused, and how that comes to the program's process, which knows the user's frames."""

import os
import select
import sys
import threading
from _thread import start_new_thread
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

import msgspec

from retape.base import frames, permits

REMEDY = "Move it into a function marked @retape.tool, or name the host or the program with --pass-through."


class Refusal(msgspec.Struct, frozen=True):
    # Such as "curl tried to connect to 127.0.0.1:8000".
    what: str
    pid: int = 0
    thread: int = 0

    @property
    def detail(self) -> str:
        return f"{self.what}, and a replay is offline\n{REMEDY}"

    @property
    def notice(self) -> str:
        return f"{self.what}. That was let through, since the session is of format 1. A newer one would be refused it."


class Inbox:
    """In the program's process. `report` gets each refusal and its frames, while `lock` is held."""

    def __init__(
        self, pipe: str, lock: AbstractContextManager[object], report: Callable[[Refusal, list[str]], object]
    ) -> None:
        self._pipe = open(os.open(pipe, os.O_RDWR | os.O_NONBLOCK), "rb", buffering=0)  # noqa: SIM115 (kept for good)
        self._lock, self._report = lock, report

    def watch(self, prepare: Callable[[], object]) -> None:
        """From a thread of its own, which first calls `prepare`. The thread that is refused waits in the kernel."""

        def loop() -> None:
            prepare()
            waiting = select.poll()
            waiting.register(self._pipe, select.POLLIN)
            while waiting.poll()[0][1] == select.POLLIN:
                self.take()

        start_new_thread(loop, ())

    def take(self) -> None:
        with self._lock, suppress(OSError, msgspec.DecodeError):
            for line in (self._pipe.readall() or b"").splitlines():
                refusal = msgspec.json.decode(line, type=Refusal)
                self._report(refusal, _frames_of(refusal))
                permits.tell("heard")


def _frames_of(refusal: Refusal) -> list[str]:
    ident = next((thread.ident for thread in threading.enumerate() if thread.native_id == refusal.thread), None)
    top = sys._current_frames().get(ident or 0) if refusal.pid == os.getpid() else None
    return frames.user_frames(top) if top else []
