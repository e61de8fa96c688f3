"""Linux's seccomp filter: it holds each system call that gives a socket an address, until another thread answers.

A filter belongs to the thread that installs it, and to every process that this thread starts, for good. Once its
listener is closed, the calls that it holds fail. The structures are those of <linux/seccomp.h>.
"""

import ctypes
import errno
import fcntl
import os
import select
import struct
import subprocess
import sys
from contextlib import suppress
from typing import NamedTuple


class _Machine(NamedTuple):
    """A processor's mark, and its numbers for system calls."""

    arch: int
    seccomp: int
    bind: int
    connect: int
    sendto: int
    sendmsg: int
    sendmmsg: int
    # The calls by which a 32-bit program on the same machine would make a socket.
    foreign: tuple[int, ...]


MACHINES = {
    "x86_64": _Machine(0xC000003E, 317, 49, 42, 44, 46, 307, foreign=(102, 359)),
    "aarch64": _Machine(0xC00000B7, 277, 200, 203, 206, 211, 269, foreign=(281,)),
}
_IO_URING_SETUP = 425
_X32_SOCKET = 0x40000000 | 41

_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_NUMBER_AT, _ARCH_AT, _SENDTO_ADDRESS_AT = 0, 4, 16 + 4 * 8
ALLOW, HOLD, ABSENT = 0x7FFF0000, 0x7FC00000, 0x00050000 | errno.ENOSYS

_PR_SET_NO_NEW_PRIVS = 38
_SET_MODE_FILTER = 1
# SPEC_ALLOW, without which older kernels slow the program down; NEW_LISTENER; and TSYNC_ESRCH. The last does nothing
# here, but a kernel before 5.7 refuses it, and some of those could hold a call and never let it go on.
_FLAGS = 1 << 2 | 1 << 3 | 1 << 4
_RECEIVE, _SEND = 0xC0502100, 0xC0182101
_CONTINUE = 1
_NOTIFICATION = struct.Struct("=QII iIQ6Q")
_LONGEST_ADDRESS = 128
_MESSAGE_BYTES, _MOST_MESSAGES = 64, 1024
# How long the thread that installed the filter may take to end.
_MILLISECONDS_TO_LEAVE = 50


class Unavailable(Exception):
    """This system cannot seal. The message says why."""


class Call(NamedTuple):
    """A system call that is being held. `kind` is `bind`, `connect` or `send`."""

    id: int
    thread: int
    kind: str
    descriptor: int
    # Each is a `struct sockaddr`. None if the caller's memory cannot be read.
    addresses: list[bytes] | None


def program(machine: _Machine) -> list[tuple[int, int, int, int]]:
    """The filter's instructions. io_uring would connect with no system call, so it seems to be absent."""

    def when(numbers: tuple[int, ...], action: int) -> list[tuple[int, int, int, int]]:
        return [step for number in numbers for step in ((_JUMP_IF_EQUAL, 0, 1, number), (_RETURN, 0, 0, action))]

    number, allow = (_LOAD, 0, 0, _NUMBER_AT), (_RETURN, 0, 0, ALLOW)
    foreign = [number, *when((*machine.foreign, _IO_URING_SETUP), ABSENT), allow]
    return [
        (_LOAD, 0, 0, _ARCH_AT),
        (_JUMP_IF_EQUAL, len(foreign), 0, machine.arch),
        *foreign,
        number,
        *when((_IO_URING_SETUP, _X32_SOCKET), ABSENT),
        *when((machine.bind, machine.connect, machine.sendmsg, machine.sendmmsg), HOLD),
        # Every plain `send` is a `sendto` whose address is null, in both of its halves.
        (_JUMP_IF_EQUAL, 0, 5, machine.sendto),
        (_LOAD, 0, 0, _SENDTO_ADDRESS_AT),
        (_JUMP_IF_EQUAL, 0, 2, 0),
        (_LOAD, 0, 0, _SENDTO_ADDRESS_AT + 4),
        (_JUMP_IF_EQUAL, 1, 0, 0),
        (_RETURN, 0, 0, HOLD),
        allow,
    ]


def _this_machine() -> _Machine:
    if sys.platform != "linux":
        raise Unavailable("this is not Linux")
    machine = MACHINES.get(os.uname().machine)
    if machine is None or sys.maxsize < 2**32:
        raise Unavailable("this is not 64-bit x86 or ARM")
    if os.path.realpath("/proc/self") != f"/proc/{os.getpid()}":
        raise Unavailable("/proc does not show this process")
    with suppress(OSError), open("/proc/sys/kernel/yama/ptrace_scope") as file:
        if int(file.read()) > 1:
            raise Unavailable("kernel.yama.ptrace_scope is above 1")
    return machine


class Listener:
    """Making one puts the filter on the calling thread, which must then never be the one to answer."""

    def __init__(self) -> None:
        self._machine = machine = _this_machine()
        steps = program(machine)
        code = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *step) for step in steps))
        described = struct.pack("@HP", len(steps), ctypes.addressof(code))
        libc = ctypes.CDLL(None, use_errno=True)
        # The kernel asks this of anyone who installs a filter. Programs such as sudo then gain no rights.
        libc.prctl(*map(ctypes.c_ulong, (_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)))
        arguments = map(ctypes.c_long, (machine.seccomp, _SET_MODE_FILTER, _FLAGS))
        self._descriptor: int = libc.syscall(*arguments, described)
        if self._descriptor < 0:
            if (error := ctypes.get_errno()) == errno.EBUSY:
                raise Unavailable("another program already answers for this one's system calls")
            raise Unavailable(f"the kernel refused the seccomp filter: {os.strerror(error)}")

    def fileno(self) -> int:
        return self._descriptor

    def receive(self) -> Call | None:
        """None if the caller has been interrupted or killed meanwhile."""
        if (received := _receive(self._descriptor)) is None:
            return None
        id, thread, _, number, _, _, *arguments = received
        kind = {self._machine.bind: "bind", self._machine.connect: "connect"}.get(number, "send")
        try:
            addresses = self._addresses(thread, number, arguments)
        except (OSError, OverflowError, struct.error):
            addresses = None
        return Call(id, thread, kind, arguments[0] & 0xFFFFFFFF, addresses)

    def _addresses(self, thread: int, number: int, arguments: list[int]) -> list[bytes]:
        machine, memory = self._machine, os.open(f"/proc/{thread}/mem", os.O_RDONLY)
        try:
            if number in (machine.sendmsg, machine.sendmmsg):
                count = 1 if number == machine.sendmsg else min(arguments[2] & 0xFFFFFFFF, _MOST_MESSAGES)
                headers = (os.pread(memory, 12, arguments[1] + index * _MESSAGE_BYTES) for index in range(count))
                places = [struct.unpack("=QI", header) for header in headers]
            else:
                places = [tuple(arguments[4:6] if number == machine.sendto else arguments[1:3])]
            sizes = ((at, min(size & 0xFFFFFFFF, _LONGEST_ADDRESS)) for at, size in places)
            return [os.pread(memory, size, at) for at, size in sizes if at and size]
        finally:
            os.close(memory)

    def answer(self, call: Call, error: int = 0) -> None:
        """Let the call go on, or make it fail with this errno."""
        _answer(self._descriptor, call.id, error)

    def close(self) -> None:
        os.close(self._descriptor)

    def let_the_rest_go_on(self) -> None:
        """If any process still has the filter, leave one behind that allows all their calls, and ends with them."""
        if _wait(self._descriptor, _MILLISECONDS_TO_LEAVE) & select.POLLHUP:
            return
        # This file, run as a script, forks that process and ends at once.
        command = [sys.executable, "-I", "-S", __file__, str(self._descriptor)]
        quiet = subprocess.DEVNULL
        subprocess.run(command, pass_fds=[self._descriptor], stdin=quiet, stdout=quiet, stderr=quiet, cwd="/")


def _wait(listener: int, milliseconds: int | None) -> int:
    """POLLIN means that a call is held, and POLLHUP that no process has the filter any more."""
    waiting = select.poll()
    waiting.register(listener, select.POLLIN)
    return sum(events for _, events in waiting.poll(milliseconds))


def _receive(listener: int) -> tuple[int, ...] | None:
    received = bytearray(_NOTIFICATION.size)
    try:
        fcntl.ioctl(listener, _RECEIVE, received)
    except (FileNotFoundError, InterruptedError):
        return None
    return _NOTIFICATION.unpack(received)


def _answer(listener: int, id: int, error: int) -> None:
    with suppress(FileNotFoundError):
        fcntl.ioctl(listener, _SEND, struct.pack("=QqiI", id, 0, -error, 0 if error else _CONTINUE))


def _allow_all(listener: int) -> None:
    while _wait(listener, None) == select.POLLIN:
        if received := _receive(listener):
            _answer(listener, received[0], 0)


if __name__ == "__main__" and not os.fork():
    os.setsid()
    _allow_all(int(sys.argv[1]))
