"""Where a socket is sent, and whether that is among the hosts that the user has named.

`socket` is imported late, since importing it loads a seam that needs this module.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import NamedTuple

_HOST_AND_PORT = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+))(?::(\d+))?", re.IGNORECASE)
_ANY = ("", "0.0.0.0", "::")


class Address(NamedTuple):
    """A host and a port. With no port, `host` is a Unix socket's path, or says what other kind of address it is."""

    host: str
    port: int | None = None

    def __str__(self) -> str:
        if self.port is None:
            return self.host
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        return self.host in (*_ANY, "::1", "localhost") or (is_number(self.host) and self.host.startswith("127."))

    @property
    def is_local(self) -> bool:
        """Whether it is this machine's. Only such an address can be bound, and binding sends nothing."""
        if self.port is None or self.is_loopback:
            return True
        import socket

        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        with suppress(OSError), socket.socket(family, socket.SOCK_STREAM) as probe:
            if is_number(self.host) and not _is_multicast(self.host):
                probe.bind((self.host, 0))
                return True
        return False

    def reaches(self, bound: "Address") -> bool:
        """Whether what is sent here comes to a socket that is bound to that address."""
        if self.port != bound.port or self.port is None:
            return self == bound
        if self.host in (*_ANY, "localhost"):
            return bound.host in (*_ANY, "127.0.0.1", "::1")
        return self.host == bound.host or (bound.host in _ANY and self.is_local)


def is_number(host: str) -> bool:
    return ":" in host or not host.strip("0123456789.")


def _is_multicast(host: str) -> bool:
    """These, and the broadcast address, can be bound too."""
    return host.lower().startswith("ff") if ":" in host else int(host.partition(".")[0]) >= 224 or host.endswith(".255")


def host_names(patterns: Iterable[str]) -> list[Address]:
    """The patterns that could be looked up, as `db` and `example.com:443` could."""
    found = filter(None, map(_HOST_AND_PORT.fullmatch, patterns))
    return [Address(one[2], int(one[3]) if one[3] else None) for one in found if one[2] and not is_number(one[2])]


def is_named(address: Address, patterns: Iterable[str], known: dict[str, set[str]]) -> bool:
    """Whether a pattern names this address, or a host that has it. `known` keeps what has been looked up."""
    import socket

    patterns = list(patterns)
    if any(str(address) == one or fnmatchcase(address.host, one) or fnmatchcase(str(address), one) for one in patterns):
        return True
    if address.port is None:
        return False
    hosts = [host for host, port in host_names(patterns) if port in (None, address.port)]
    if any(address.host in known.get(host, ()) for host in hosts):
        return True
    for host in hosts:
        # A bare word may be a tool or a program. It is worth asking the network about only for another machine.
        if "." in host or host == "localhost" or not address.is_loopback:
            with suppress(OSError, UnicodeError):
                known.setdefault(host, set()).update(str(found[4][0]) for found in socket.getaddrinfo(host, None))
    return any(address.host in known.get(host, ()) for host in hosts)
