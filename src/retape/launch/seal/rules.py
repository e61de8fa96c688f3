"""Which of a sealed command's calls may go on."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import takewhile
from typing import NamedTuple

from retape.base.addresses import Address, host_names, is_named
from retape.base.permits import Permits
from retape.base.system import procfs
from retape.base.system.procfs import Process
from retape.base.system.seccomp import Call
from retape.launch.seal.refusals import Refusal
from retape.model.frozen import printable

# Where the system's C libraries ask who a user or a host is, and for the id that `uuid.uuid1` returns.
_SYSTEM_LOOKUPS = (
    "*/run/nscd/socket",
    "/run/systemd/userdb/*",
    "/var/lib/sss/pipes/nss",
    "*/run/nslcd/socket",
    "*/uuidd/request",
)
_RESOLVER = Address("/run/systemd/resolve/io.systemd.Resolve")
_RESOLV_CONF = "/etc/resolv.conf"
_UNREADABLE = Address("an address that retape may not read")
# To sort a host's addresses, the C library connects a UDP socket to each, and sends nothing. These are its ports.
_PROBED_PORTS = (0, 65535)


class Allowed(NamedTuple):
    """What a sealed command may reach, besides its own listeners and the system's lookups. `*` matches anything.

    A host is a name, a number or a Unix socket's path, with or without a port. A program may reach anything.
    """

    hosts: tuple[str, ...] = ()
    programs: tuple[str, ...] = ()


class Denial(NamedTuple):
    # None if the call could not have reached anything, and is not worth a word.
    refusal: Refusal | None
    # The address, if it is this machine's and nothing listens there. The command may be about to.
    vacant: Address | None = None


class Rules:
    def __init__(self, allowed: Allowed, permits: Permits, serving: Iterable[int] = ()) -> None:
        """`serving` has the inodes of retape's own sockets that the command may reach."""
        self._allowed, self._permits = allowed, permits
        # The inodes of the command's sockets. Those that are Unix sockets are also kept by their path.
        self._own: set[int | None] = set(serving)
        self._own_paths: dict[Address, list[int]] = {}
        self._looked_up: dict[str, set[str]] = {}
        # Where the command has asked to listen.
        self.bound: set[Address] = set()

    def deny(self, call: Call) -> Denial | None:
        """None lets the call go on."""
        self._permits.read_on()
        if call.addresses == [] or self._permits.everything:
            return None
        self._own.add(inode := procfs.inode(call.thread, call.descriptor))
        decoded = (procfs.decode(call.thread, raw) for raw in call.addresses or ())
        for address in filter(None, dict.fromkeys(decoded) if call.addresses else [_UNREADABLE]):
            if call.kind == "bind":
                self.bound.add(address)
                if address.port is None and inode is not None:
                    self._own_paths.setdefault(address, []).append(inode)
            elif denial := self._deny(call, address):
                return denial
        return None

    def _deny(self, call: Call, address: Address) -> Denial | None:
        hosts = (*self._allowed.hosts, *self._permits.hosts)
        if any(fnmatchcase(address.host, path) for path in _SYSTEM_LOOKUPS):
            return None
        processes = list(procfs.ancestry(call.thread))
        is_lookup = address == _RESOLVER or (address.port == 53 and address.host in _name_servers())
        if self._is_live(processes) or (is_lookup and host_names(hosts)):
            return None
        udp = procfs.is_udp(call.thread, call.descriptor)
        if address.port is None:
            own = any(procfs.is_bound(call.thread, inode) for inode in self._own_paths.get(address, ()))
            vacant = not os.path.exists(address.host)
        else:
            receivers = procfs.receivers(call.thread, address, udp=udp) if (local := address.is_local) else set()
            own, vacant = bool(receivers) and receivers <= self._own, local and not receivers
        if own or is_named(address, hosts, self._looked_up):
            return None
        if udp and call.kind == "connect" and not is_lookup and (vacant or address.port in _PROBED_PORTS):
            return Denial(None)
        verb = "look up a host at" if is_lookup else "connect to" if call.kind == "connect" else "send to"
        caller = processes[0] if processes else Process(0, 0, 0, ("a process",))
        refusal = Refusal(printable(f"{' '.join(caller.words)} tried to {verb} {address}"), *caller[1:3])
        return Denial(refusal, address if vacant else None)

    def _is_live(self, processes: Sequence[Process]) -> bool:
        """Whether the first of these processes acts for something that is passed through. Its parents follow it."""
        permits = self._permits
        pids = {process.own_pid for process in processes}
        if pids & permits.processes or (permits.live_calls and permits.program in pids):
            return True
        # To pass through `python` or `sh` is not to name the program itself, or the command that started it.
        started = takewhile(lambda process: process.own_pid != permits.program, processes[:-1])
        words = [word for process in started for word in process.words]
        return any(fnmatchcase(word, pattern) for word in words for pattern in self._allowed.programs)


def _name_servers() -> list[str]:
    lines: list[list[str]] = []
    with suppress(OSError), open(_RESOLV_CONF, errors="replace") as file:
        lines = [line.split() for line in file]
    return [line[1].partition("%")[0] for line in lines if line[1:] and line[0] == "nameserver"] or ["127.0.0.1"]
