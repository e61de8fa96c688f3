"""What any POSIX system can do, such as macOS. Each function's docstring holds for `linux` too."""

import gc
import os
import sys
import time
from collections.abc import Callable, Sequence
from types import FrameType


def top_frames() -> dict[int, FrameType]:
    """Each thread's innermost frame. Python 3.11 can deadlock if it collects garbage while it lists them."""
    if sys.version_info >= (3, 12) or not gc.isenabled():
        return sys._current_frames()
    gc.disable()
    try:
        return sys._current_frames()
    finally:
        gc.enable()


def thread_clock(ident: int) -> int | None:
    # Asking after a thread that has ended is undefined, and can crash.
    if not hasattr(time, "pthread_getcpuclockid") or ident not in top_frames():
        return None
    return time.pthread_getcpuclockid(ident)


def thread_cpu_seconds(ident: int) -> float | None:
    """The CPU time that a thread has used. None if it has ended, or if the system has no clock for each thread."""
    try:
        clock = thread_clock(ident)
        return None if clock is None else time.clock_gettime(clock)
    except OSError:
        return None


def is_thread_runnable(ident: int) -> bool:
    """Whether the system says that a thread is running, or waits only for a CPU or the disk."""
    return False


def children() -> list[int]:
    """The ids of this process's children."""
    with os.popen(f"exec pgrep -P {os.getpid()}") as listed:
        return [*map(int, listed)]


def adopt_orphans() -> None:
    """Where the system can, make this process the parent of any descendant whose own parent ends."""


def die_with_parent() -> Callable[[], object] | None:
    """A function for a child to call before it execs, so that it is killed when the thread that started it ends."""
    return None


def without_network() -> list[str] | None:
    """The words to put before a command to cut it off from the network, if the system can."""
    return None


def connection_owner(ports: tuple[int, int], likely: Sequence[int]) -> int | None:
    """The process that has connected from one loopback port to the other, if the system says."""
    return None


def is_alive(process: int) -> bool:
    """Whether a process of this user's is still there."""
    try:
        os.kill(process, 0)
    except OSError:
        return False
    return True


def path_of_descriptor(descriptor: int) -> str:
    """The path of an open file or folder."""
    import fcntl

    return os.fsdecode(fcntl.fcntl(descriptor, vars(fcntl)["F_GETPATH"], bytes(1024)).rstrip(b"\0"))


def wait_for_file_time(then: int) -> None:
    """Return once any change to a file will be stamped later than this. The clock for that may move in steps."""


def remove_tree(path: str) -> None:
    """As `shutil.rmtree`, whose import would be a twentieth of the wait for a program. It takes a file too."""
    if os.path.isdir(path) and not os.path.islink(path):
        os.chmod(path, 0o700)
        for name in os.listdir(path):
            remove_tree(os.path.join(path, name))
        os.rmdir(path)
    elif os.path.lexists(path):
        os.unlink(path)
