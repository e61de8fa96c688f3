"""Starts a command under the seal, and answers the kernel for as long as it runs."""

import errno
import os
import select
import socket
import stat
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from queue import SimpleQueue

import msgspec

from retape.base import system
from retape.base.addresses import Address
from retape.base.permits import Permits
from retape.base.settings import Settings
from retape.base.system import procfs, seccomp
from retape.base.trust import Trust
from retape.engine.run import Run
from retape.engine.runtime.outcome import Outcome, divergence
from retape.launch.folder import Folder
from retape.launch.seal.refusals import Refusal, report
from retape.launch.seal.rules import Allowed, Denial, Rules
from retape.model.manifest import Manifest

# A thread that holds Python's global lock keeps the program from looking at its frames, so the wait for that is short.
_SECONDS_TO_HEAR = 0.5
# A wrapper script may try again for ever. It has this long to end, or to start the server that it is waiting for.
_SECONDS_TO_END = 10.0
_SECONDS_TO_LISTEN = 30.0
_MOST_REFUSALS = 50

Child = subprocess.Popen[bytes]


class Seal:
    """The seal for one replay or fork of a session. Call `start`, then `close`, then `report`."""

    def __init__(self, manifest: Manifest, settings: Settings, *, bundle: bool) -> None:
        trust = Trust.of(manifest, settings, bundle=bundle)
        self.allowed = Allowed(trust.pass_through, trust.pass_through)
        # The user's own session of format 1 reaches what it always did. What would be refused is only listed.
        self.enforce = manifest.format_version > 1 or not trust.trusted
        # Why the command runs without the seal, if it does.
        self.unavailable = None if settings.seal else "it was turned off"
        self.permits = Permits()
        # Reports a refusal to the run, which will then stop.
        self._tell: Callable[[Refusal], object] = lambda refusal: None
        self._serving: set[int] = set()
        self._told: list[Refusal] = []
        # Refusals that will not count if the command goes on to listen there itself, and when they were made.
        self._early: dict[Address, tuple[Refusal, float]] = {}
        self._seen: set[str] = set()
        self._deadline: float | None = None
        self._watched: tuple[seccomp.Listener, Child] | None = None
        self._answering, self._exits = ExitStack(), ExitStack()

    def talk_through(self, folder: Folder) -> None:
        """For a Python program, which says what it passes through, and reports refusals with the user's frames."""
        open(folder.permits, "w").close()
        os.mkfifo(folder.refusals)
        pipe = os.open(folder.refusals, os.O_RDWR | os.O_NONBLOCK)
        self._exits.callback(os.close, pipe)
        self.permits = permits = Permits(folder.permits)

        def tell(refusal: Refusal) -> None:
            with suppress(BlockingIOError):
                os.write(pipe, msgspec.json.encode(refusal) + b"\n")
            until = time.monotonic() + _SECONDS_TO_HEAR
            while self._program_runs() and permits.heard < len(self._told) and time.monotonic() < until:
                time.sleep(0.001)

        self._tell = tell

    @contextmanager
    def around(self, run: Run) -> Iterator[None]:
        """For a run that this process serves by proxy. The command may reach the sockets that it has open now."""

        def tell(refusal: Refusal) -> None:
            report(run, refusal)
            self.permits.heard += 1

        self._tell, self._serving = tell, procfs.own_inodes()
        with closing(self):
            yield

    def start(self, start: Callable[[], Child]) -> Child:
        """Call `start` on a thread that is sealed. The thread stays until `close`, since the child dies with it."""
        if self.unavailable:
            return start()
        made: SimpleQueue[tuple[seccomp.Listener | None, Child | BaseException]] = SimpleQueue()
        closed = threading.Event()

        def sealed_thread() -> None:
            listener = None
            try:
                try:
                    listener = seccomp.Listener()
                except seccomp.Unavailable as why:
                    self.unavailable = str(why)
                if listener is not None and self.enforce:
                    self._cut_inherited_connections()
                made.put((listener, start()))
            except BaseException as error:
                made.put((listener, error))
            closed.wait()

        threading.Thread(target=sealed_thread, daemon=True).start()
        listener, child = made.get()
        if listener is not None:
            self._exits.callback(self._leave, listener)
        self._exits.callback(closed.set)
        if isinstance(child, BaseException):
            raise child
        if listener is not None:
            self._watch(listener, child)
        return child

    def _watch(self, listener: seccomp.Listener, child: Child) -> None:
        self._watched = (listener, child)
        stopping, stop = os.pipe()
        answering = threading.Thread(target=self._answer, args=(listener, stopping, child), daemon=True)
        answering.start()
        self._answering.callback(answering.join, _SECONDS_TO_END)
        self._answering.callback(os.close, stop)

    def pause(self) -> None:
        """Stop answering. The command stays sealed, and a call that it makes waits for `take_over`."""
        self._answering.close()

    def take_over(self, paused: "Seal") -> None:
        """In place of `start`: answer for the command of another seal."""
        self.unavailable = paused.unavailable
        if paused._watched is not None:
            self._watch(*paused._watched)

    def close(self) -> None:
        self.permits.read_on()
        self.pause()
        self._exits.close()

    def unreported(self) -> list[Refusal]:
        """The refusals that the run has not reported itself. A fork that went live has none."""
        left = [*self._told[self.permits.heard :], *(refusal for refusal, _ in self._early.values())]
        return [] if self.permits.everything else left

    def report(self, outcome: Outcome) -> None:
        outcome.unsealed = self.unavailable
        if self.enforce:
            outcome.divergences += [divergence("event_unexpected", [], detail=one.detail) for one in self.unreported()]
        else:
            outcome.notices += [refusal.notice for refusal in self.unreported()]

    def _leave(self, listener: seccomp.Listener) -> None:
        """A process that outlives the command can connect no more, unless it was free to."""
        with closing(listener):
            if self.permits.everything or not self.enforce:
                listener.let_the_rest_go_on()

    def _program_runs(self) -> bool:
        self.permits.read_on()
        return self.permits.program is not None and system.is_alive(self.permits.program)

    def _answer(self, listener: seccomp.Listener, stopping: int, child: Child) -> None:
        rules, waiting = Rules(self.allowed, self.permits, self._serving), select.poll()
        waiting.register(listener, select.POLLIN)
        waiting.register(stopping, select.POLLIN)
        try:
            # Anything else means that the seal is closed, or that the last process has ended.
            while (ready := waiting.poll(1000)) in ([], [(listener.fileno(), select.POLLIN)]):
                if ready and (call := listener.receive()) is not None:
                    if denial := rules.deny(call):
                        self._note(denial)
                    elif call.kind == "bind":
                        self._forgive(rules.bound)
                    # On hearing of a refusal, a fork goes live. The call that it was about may then go on.
                    listener.answer(call, errno.ECONNREFUSED if denial and self._is_on else 0)
                if self._is_on:
                    self._end_if_overdue(child)
        finally:
            os.close(stopping)

    @property
    def _is_on(self) -> bool:
        return self.enforce and not self.permits.everything

    def _note(self, denial: Denial) -> None:
        refusal = denial.refusal
        if refusal is not None and refusal.what not in self._seen and len(self._seen) < _MOST_REFUSALS:
            self._seen.add(refusal.what)
            if denial.vacant is not None and refusal.pid != self.permits.program:
                self._early.setdefault(denial.vacant, (refusal, time.monotonic()))
            else:
                self._count(refusal)

    def _count(self, refusal: Refusal) -> None:
        self._told.append(refusal)
        if self.enforce:
            self._deadline = self._deadline or time.monotonic() + _SECONDS_TO_END
            self._tell(refusal)

    def _forgive(self, bound: set[Address]) -> None:
        # By the port alone, since a client of `localhost` tries both of its addresses.
        for address in list(self._early):
            if any(address == one if one.port is None else address.port == one.port for one in bound):
                self._seen.discard(self._early.pop(address)[0].what)

    def _end_if_overdue(self, child: Child) -> None:
        now = time.monotonic()
        self.permits.read_on()
        for address, (refusal, when) in list(self._early.items()):
            if now > when + _SECONDS_TO_LISTEN and self._is_on:
                del self._early[address]
                self._count(refusal)
        if self._deadline is not None and now > self._deadline:
            # The program ends itself, unless it is lenient or in a debugger.
            if self._program_runs() or not self._is_on:
                self._deadline = now + _SECONDS_TO_END
            else:
                child.kill()

    def _cut_inherited_connections(self) -> None:
        """Writing to one names no address. So each, bar the standard streams, gives way to one that ends here."""
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            with suppress(OSError):
                if descriptor > 2 and os.get_inheritable(descriptor) and stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                    with socket.socket(fileno=os.dup(descriptor)) as inherited:
                        peer = inherited.getpeername()
                    if inherited.family in (socket.AF_INET, socket.AF_INET6):
                        self._replace(descriptor, Address(*peer[:2]))

    def _replace(self, descriptor: int, peer: Address) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            os.dup2(theirs.fileno(), descriptor)
        ours.shutdown(socket.SHUT_WR)

        def drain() -> None:
            while ours.recv(2**16):
                written.set()

        def conclude() -> None:
            with ours:
                ours.shutdown(socket.SHUT_RD)
                draining.join()
            if written.is_set():
                self._told.append(Refusal(f"the command tried to send to {peer}, on a connection that it inherited"))

        written, draining = threading.Event(), threading.Thread(target=drain, daemon=True)
        draining.start()
        self._exits.callback(conclude)
