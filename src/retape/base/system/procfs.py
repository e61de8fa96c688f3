"""What Linux's /proc says of another process and its sockets. A process may end at any time, and then it says less."""

import os
import socket
import stat
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from retape.base.addresses import Address

_LISTENING = "0A"
_MAPPED = bytes(10) + b"\xff\xff"
_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".pl")


class Process(NamedTuple):
    pid: int
    # The ids that the process and the thread have for themselves, which differ inside a PID namespace.
    own_pid: int
    own_thread: int
    # Its program, and the script if that is an interpreter. Other arguments may be secret.
    words: tuple[str, ...]


def ancestry(thread: int) -> Iterator[Process]:
    """A thread's process and then its parents, up to this process."""
    with suppress(OSError, KeyError):
        while thread not in (0, os.getpid()):
            with open(f"/proc/{thread}/status", errors="replace") as file:
                status = {name: value.split() for name, _, value in (line.partition(":") for line in file)}
            with open(f"/proc/{thread}/cmdline", "rb") as file:
                first, *rest = map(os.path.basename, os.fsdecode(file.read(4096)).split("\0"))
            # The kernel names a process after its script, if that began with #!.
            scripts = [word for word in rest[:2] if word.endswith(_SCRIPTS) or [word[:15]] == status["Name"]]
            ids = (status["Tgid"], status.get("NStgid", status["Tgid"]), status.get("NSpid", status["Pid"]))
            pid, own_pid, own_thread = (int(found[-1]) for found in ids)
            yield Process(pid, own_pid, own_thread, (first, *scripts[:1]))
            thread = int(status["PPid"][0])


def inode(thread: int, descriptor: int) -> int | None:
    with suppress(OSError):
        return os.stat(f"/proc/{thread}/fd/{descriptor}").st_ino
    return None


def own_inodes() -> set[int]:
    """Those of this process's sockets."""
    found = set()
    with suppress(OSError):
        for name in os.listdir("/proc/self/fd"):
            with suppress(OSError):
                if stat.S_ISSOCK((status := os.fstat(int(name))).st_mode):
                    found.add(status.st_ino)
    return found


def is_udp(thread: int, descriptor: int) -> bool:
    with suppress(OSError):
        return os.getxattr(f"/proc/{thread}/fd/{descriptor}", "system.sockprotoname").startswith(b"UDP")
    return False


def decode(thread: int, raw: bytes) -> Address | None:
    """A thread's `struct sockaddr`. None if it leads no further than the kernel."""
    family, raw = int.from_bytes(raw[:2], "little"), raw[2:]
    if family == socket.AF_UNIX:
        if raw.startswith(b"\0"):
            return Address("@" + os.fsdecode(raw[1:].rstrip(b"\0")))
        path = os.fsdecode(raw.partition(b"\0")[0])
        with suppress(OSError):
            path = os.path.join(os.readlink(f"/proc/{thread}/cwd"), path)
        return Address(os.path.realpath(path))
    raw = raw.ljust(22, b"\0")
    if family in (socket.AF_INET, socket.AF_INET6):
        return Address(_host(raw[2:6] if family == socket.AF_INET else raw[6:22]), int.from_bytes(raw[:2]))
    if family in (socket.AF_UNSPEC, socket.AF_NETLINK, socket.AF_ALG):
        return None
    return Address(f"an address of family {family}")


def _host(packed: bytes) -> str:
    packed = packed.removeprefix(_MAPPED)
    return socket.inet_ntop(socket.AF_INET if len(packed) == 4 else socket.AF_INET6, packed)


def _rows(thread: int, table: str) -> Iterator[list[str]]:
    with suppress(OSError), open(f"/proc/{thread}/net/{table}", errors="replace") as file:
        next(file, None)
        yield from map(str.split, file)


def receivers(thread: int, address: Address, *, udp: bool) -> set[int]:
    """The inodes of the sockets on this machine that would get what the thread sends to a host and port."""
    found = set()
    for table in ("udp", "udp6") if udp else ("tcp", "tcp6"):
        for row in _rows(thread, table):
            # Listeners come first, and the rest of the table is slow to read.
            if not udp and row[3] != _LISTENING:
                break
            digits, _, port = row[1].partition(":")
            if int(port, 16) == address.port:
                words = [int(digits[at : at + 8], 16) for at in range(0, len(digits), 8)]
                if address.reaches(Address(_host(struct.pack(f"={len(words)}I", *words)), address.port)):
                    found.add(int(row[9]))
    return found


def is_bound(thread: int, unix_inode: int) -> bool:
    return any(row[6] == str(unix_inode) for row in _rows(thread, "unix") if row[7:] and row[0].endswith(":"))
