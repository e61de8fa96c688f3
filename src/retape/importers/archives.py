"""Reads Inspect's `.eval` files, which are zip archives of JSON objects, as if they had one object a line."""

import sys
from typing import IO

from retape.model.errors import InvalidInput

# Inspect compresses with zstd, which older versions of zipfile cannot read.
if sys.version_info >= (3, 14):
    import zipfile
else:
    from backports.zstd import zipfile

_HEADERS = ("header.json", "_journal/start.json")


class Archive:
    def __init__(self, file: IO[bytes], path: str) -> None:
        self._path = path
        try:
            self._archive = zipfile.ZipFile(file)
        except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
            raise InvalidInput(f"cannot read {path}: {error}") from None
        # A sample that was run again is in the archive twice, and its name then stands for the later one.
        names = dict.fromkeys(self._archive.namelist())
        headers = [name for name in _HEADERS if name in names]
        if not headers:
            raise InvalidInput(f"{path} is a zip archive, and not an Inspect log. Unpack it first.")
        self._names = iter([headers[0], *(name for name in names if name.startswith("samples/") and name[-1] != "/")])

    def readline(self, most: int) -> bytes:
        if (name := next(self._names, None)) is None:
            return b""
        try:
            with self._archive.open(name) as member:
                return bytes(member.read(most)).replace(b"\n", b" ") + b"\n"
        except (zipfile.BadZipFile, RuntimeError, ValueError) as error:
            raise InvalidInput(f"cannot read {name} in {self._path}: {error}") from None
