"""Which descriptors are recorded connections, and which addresses get one. Importing this is cheap."""

import os
from contextlib import suppress
from typing import Any
from zlib import crc32

from retape.base.addresses import Address
from retape.engine.port import Local, Port
from retape.seams.net import guard

_FIRST_CHOSEN_PORT = 32768
_fstat = os.fstat
# A connection may outlast a run. The inode tells it from a later file with the same number.
_by_descriptor: dict[int, tuple[int, Any]] = {}


def add(descriptor: int, entry: object) -> None:
    _by_descriptor[descriptor] = (_fstat(descriptor).st_ino, entry)


def find(descriptor: int) -> Any:
    inode, entry = _by_descriptor.get(descriptor, (0, None))
    if entry is not None:
        with suppress(OSError):
            if _fstat(descriptor).st_ino == inode:
                return entry
        _by_descriptor.pop(descriptor, None)
    return None


def remove(descriptor: int) -> None:
    _by_descriptor.pop(descriptor, None)


class Names(Local):
    """The name that each of a run's look-ups was for, by the numbers that it gave."""

    def __init__(self, main: Port) -> None:
        self.of: dict[str, str] = {}


def key(word: str, address: Address) -> str:
    """For a reading. Keys are not redacted, so it does not show the address."""
    return f"{word} {crc32(os.fsencode(str(address))):08x}"


def connect_key(address: Address) -> str:
    """A port that the system chose is another in each run."""
    is_chosen = address.is_loopback and isinstance(address.port, int) and address.port >= _FIRST_CHOSEN_PORT
    return key("connect", Address(address.host) if is_chosen else address)


def address_of(lane: Port, target: Any) -> Address:
    """`target` is an address as the `socket` module takes it."""
    host, number = guard.host_and_port(target)
    return Address(lane.local(Names).of.get(host, host), number)


def is_passed_through(lane: Port, address: Address) -> bool:
    allowed = lane.local(guard.Sockets).allowed
    return address.host in allowed or lane.passes_through(address.host, f"{address.host}:{address.port}")


def is_recorded(lane: Port, address: Address) -> bool:
    """A session of format 1 holds no such connections, so there the guards refuse them all."""
    if lane.manifest.format_version == 1 or is_passed_through(lane, address) or guard.is_debugger():
        return False
    return not lane.local(guard.Sockets).is_own(*address)
