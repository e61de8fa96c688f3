"""What Linux does better than `portable`, which says what each function is for."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from os import readlink
from time import clock_gettime_ns, sleep

from retape.base.system import portable

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_SIGKILL = 9
_CLOCK_REALTIME_COARSE = 5


def _status(task: str) -> list[bytes]:
    """The state of a process or thread, then its parent's id. Its name comes before them, and may hold anything."""
    with open(f"/proc/{task}/stat", "rb") as file:
        return file.read().rpartition(b")")[2].split()


def _processes() -> list[int]:
    return sorted((int(name) for name in os.listdir("/proc") if name.isdigit()), reverse=True)


def _prctl(option: int, value: int) -> Callable[[], object]:
    import ctypes

    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(option, value, 0, 0, 0)


def is_thread_runnable(ident: int) -> bool:
    with suppress(OSError, IndexError):
        if (clock := portable.thread_clock(ident)) is not None:
            # Linux derives a thread's clock id from its own id.
            return _status(f"self/task/{~(clock >> 3)}")[0] in (b"R", b"D")
    return False


def children() -> list[int]:
    found = []
    for process in _processes():
        with suppress(OSError, IndexError):
            if int(_status(str(process))[1]) == os.getpid():
                found.append(process)
    return found


def adopt_orphans() -> None:
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)()


def die_with_parent() -> Callable[[], object] | None:
    return _prctl(_PR_SET_PDEATHSIG, _SIGKILL)


def without_network() -> list[str] | None:
    import subprocess

    for words in (["unshare", "--net"], ["unshare", "--net", "--user", "--map-current-user"]):
        with suppress(OSError):
            if subprocess.run([*words, "true"], capture_output=True).returncode == 0:
                return [*words, "--"]
    return None


def connection_owner(ports: tuple[int, int], likely: Sequence[int]) -> int | None:
    ends = [f":{port:04X}" for port in ports]
    for table in ("tcp", "tcp6"):
        with suppress(OSError), open(f"/proc/net/{table}") as rows:
            for row in map(str.split, rows):
                local, remote, inode = row[1], row[2], row[9]
                if [local[-5:], remote[-5:]] == ends and inode != "0":
                    return next((pid for pid in (*likely, *_processes()) if _holds(pid, f"socket:[{inode}]")), None)
    return None


def _holds(process: int, socket: str) -> bool:
    with suppress(OSError), os.scandir(f"/proc/{process}/fd") as descriptors:
        for descriptor in descriptors:
            with suppress(OSError):
                if os.readlink(descriptor) == socket:
                    return True
    return False


def is_alive(process: int) -> bool:
    # Unlike a signal, this tells a process that has ended from a live one even before its parent has waited for it.
    return os.path.exists(f"/proc/{process}/exe")


def path_of_descriptor(descriptor: int) -> str:
    return readlink(f"/proc/self/fd/{descriptor}")


def wait_for_file_time(then: int) -> None:
    # A step is at most 10 ms. A time further ahead is another machine's, or was set.
    while 0 <= then - clock_gettime_ns(_CLOCK_REALTIME_COARSE) < 20_000_000:
        sleep(0.0005)
