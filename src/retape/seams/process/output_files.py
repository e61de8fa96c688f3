"""Files opened for a child's output. A replay starts no child, so it writes there what the child did."""

import os
import sys
from collections.abc import Mapping
from fcntl import F_GETFL, fcntl
from stat import S_ISREG
from tempfile import TemporaryFile
from typing import IO, Any

from retape.engine import port
from retape.model.frozen import Payload, from_bytes, to_bytes


def descriptor_of(target: Any) -> int | None:
    return target if target is None or isinstance(target, int) else int(target.fileno())


class OutputFiles:
    def __init__(self, options: Mapping[str, Any]) -> None:
        # Where to write, by channel. The program may close its own descriptor before the child ends.
        self._targets: dict[str, Any] = {}
        self._read_from: dict[str, tuple[Any, int]] = {}
        # Under format 1's --files a data file has no real descriptor to give to a child, which gets a temporary one.
        in_memory = getattr(sys.modules.get("retape.seams.files.format_1"), "descriptors", {})
        seen = set()
        for channel in ("stdout", "stderr"):
            descriptor = descriptor_of(options.get(channel))
            if descriptor in in_memory:
                self._targets[channel] = in_memory[descriptor]
            elif (
                descriptor is not None
                and descriptor > 2
                and descriptor not in seen
                and S_ISREG(os.fstat(descriptor).st_mode)
            ):
                self._targets[channel] = open(os.dup(descriptor), "wb", buffering=0)  # noqa: SIM115 (closed by `finish`)
            seen.add(descriptor)

    def for_the_child(self) -> dict[str, IO[bytes]]:
        """Note where the child will begin. Returns the streams to give it in place of the program's."""
        spills: dict[str, IO[bytes]] = {}
        for channel, target in self._targets.items():
            if type(target).__module__ == "_io":
                appends = fcntl(target, F_GETFL) & os.O_APPEND
                self._read_from[channel] = (target, os.fstat(target.fileno()).st_size if appends else target.tell())
            else:
                spills[channel] = TemporaryFile()  # noqa: SIM115 (read when the child has ended)
                self._read_from[channel] = (spills[channel], 0)
        return spills

    def written(self) -> Payload:
        found = {}
        for channel, (file, start) in self._read_from.items():
            # Opened anew, since the program's descriptor may be for writing only.
            with open(f"/dev/fd/{file.fileno()}", "rb") as readable:
                readable.seek(start)
                found[channel] = from_bytes(readable.read())
        return {"files": found} if found else {}

    def finish(self, payload: Payload, *, live: bool) -> None:
        for channel, target in self._targets.items():
            data = to_bytes(payload.get("files", {}).get(channel, {}))
            if type(target).__module__ == "_io":
                with port.unrecorded(), target:
                    target.write(b"" if live else data)
            elif data:
                target.write(data)
        self._targets, self._read_from = {}, {}
