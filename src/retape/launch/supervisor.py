"""Has a process adopt all that it starts, so that nothing outlives it. It needs no other package.

`main` is the parent of a runtime, inside the jail if there is one, and holds one end of a socket. When the runtime
ends, or the other end is closed because retape is done or dead, it kills all that the runtime started. In a jail it
first opens the provider's port, and sends that listener over the socket.
"""

import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from retape.base import system

# The folder that a jail has to show.
PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
# Children that are kept from one job to the next.
spared: set[int] = set()


def program(python: str) -> list[str]:
    """The words that start `main`, whatever the runtime's variables say to Python."""
    code = f"import sys; sys.path.append(sys.argv[1]); from {__name__} import main; main(*sys.argv[2:])"
    return [python, "-I", "-S", "-c", code, os.path.dirname(PACKAGE)]


def kill_children(*, spare: bool = False) -> int:
    """Returns how many there were. Whoever waits for them still learns how they ended."""
    children = [child for child in system.children() if not (spare and child in spared)]
    for child in children:
        _kill(child)
    return len(children)


def kill_descendants() -> None:
    """Each child that dies leaves its own children to this process."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0] or (kill_children(spare=True) and os.wait()):
            pass


def supervise(control: socket.socket, run: Callable[[], object]) -> NoReturn:
    system.adopt_orphans()
    child = os.fork()
    if not child:
        control.close()
        os.setsid()
        try:
            run()
        except BaseException as error:
            sys.__excepthook__(type(error), error, error.__traceback__)
            sys.stderr.flush()
            os._exit(1)
        os._exit(0)
    os.close(0)
    os.close(1)

    def kill_when_closed() -> None:
        with suppress(OSError):
            control.recv(1)
        _kill(child)

    threading.Thread(target=kill_when_closed, daemon=True).start()
    while (ended := os.wait())[0] != child:
        pass
    _kill(-child)
    kill_descendants()
    code = os.waitstatus_to_exitcode(ended[1])
    os._exit(code if code >= 0 else 128 - code)


def _kill(process: int) -> None:
    with suppress(OSError):
        os.kill(process, signal.SIGKILL)


def main(descriptor: str, port: str, *command: str) -> None:
    control = socket.socket(fileno=int(descriptor))
    if int(port):
        with socket.create_server(("127.0.0.1", int(port))) as listener:
            socket.send_fds(control, [b"."], [listener.fileno()])

    def run() -> None:
        # Python ignores these, and its children would too.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.execvp(command[0], command)

    supervise(control, run)
