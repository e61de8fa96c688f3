"""The parent of a runtime. It runs as a script, inside the jail if there is one, and needs only the standard library.

It holds one end of a socket. When the runtime ends, or the other end is closed because retape is done or dead, it kills
all that the runtime started. In a jail it first opens the provider's port, and sends that listener over the socket.
"""

import ctypes
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

_PR_SET_CHILD_SUBREAPER = 36


def supervise(control: socket.socket, run: Callable[[], object]) -> NoReturn:
    if sys.platform == "linux":
        # Orphans come to this process, even those that left their session.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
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
    with suppress(ChildProcessError):
        while orphans := _children():
            for orphan in orphans:
                _kill(orphan)
            os.wait()
    code = os.waitstatus_to_exitcode(ended[1])
    os._exit(code if code >= 0 else 128 - code)


def _kill(process: int) -> None:
    with suppress(OSError):
        os.kill(process, signal.SIGKILL)


def _children() -> list[int]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else ()):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            if int(file.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(name))
    return found


def _main(descriptor: str, port: str, *command: str) -> None:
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


if __name__ == "__main__":
    _main(*sys.argv[1:])
