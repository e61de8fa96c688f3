"""What is the same for every transcript of a comparison, and the job of playing one on both sides.

A trial whose runtimes are names can be pickled. It finds its programs and folders on whichever machine plays it.
"""

import os
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from retape.drift import sides
from retape.drift.cells import Played
from retape.drift.providers import Endpoint
from retape.drift.runtimes import Definition, resolve
from retape.drift.runtimes.base import Runtime
from retape.drift.transcripts import Transcript
from retape.launch import jail
from retape.model.errors import InvalidInput
from retape.model.frozen import printable

Side = str | Callable[[str], object]
# By each side's name. None is the transcript itself.
Pair = dict[str, Runtime | None]
# For each side's name, each of its runs, turn by turn.
Runs = dict[str, list[list[Played]]]


def _name(side: Side) -> str:
    return side if isinstance(side, str) else getattr(side, "__name__", type(side).__name__)


@dataclass(frozen=True, kw_only=True, repr=False)
class Trial:
    a: Side
    b: Side
    defined: Mapping[str, Definition]
    mounts: tuple[str, ...]
    workspace: str | None
    jailed: bool
    endpoint: Endpoint | None
    timeout: float
    repeat: int

    @property
    def names(self) -> tuple[str, str]:
        first, second = printable(_name(self.a)), printable(_name(self.b))
        return first, second + "#2" * (first == second)

    def prepare(self) -> Pair:
        """Refuses unless this machine has all that playing takes."""
        if self.workspace is not None and not os.path.isdir(self.workspace):
            raise InvalidInput(f"the workspace {self.workspace} is not a folder")
        if self.endpoint is not None:
            self.endpoint.require_key()
        pair = {}
        for name, side in zip(self.names, (self.a, self.b), strict=True):
            defined = self.defined if isinstance(side, str) else {_name(side): side}
            pair[name] = resolve(_name(side), defined, self.mounts, jailed=self.jailed)
        if self.jailed and any(pair.values()):
            jail.require_jail()
        return pair

    def play(self, pair: Pair, transcript: Transcript, on_turn: Callable[[], None], stop: threading.Event) -> Runs:
        """The two sides run at once."""
        conditions = sides.Conditions(
            self.workspace, self.jailed, self.endpoint, self.timeout, time.time(), on_turn, stop
        )

        def runs(runtime: Runtime | None) -> list[list[Played]]:
            return [sides.play(runtime, transcript, conditions) for _ in range(self.repeat)]

        with ThreadPoolExecutor(2) as pool:
            try:
                return dict(zip(pair, pool.map(runs, pair.values()), strict=True))
            except (KeyboardInterrupt, SystemExit):
                stop.set()
                raise

    def check_on_worker(self) -> None:
        self.prepare()

    def play_on_worker(self, transcript: Transcript) -> Runs:
        return self.play(self.prepare(), transcript, lambda: None, threading.Event())
