"""Compresses a body again, for a client that hands the program what the server sent.

A session holds a body decompressed, so that it can be redacted and read, and notes the encoding that it came in.
"""

import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import NamedTuple

_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_GZIP_HEADER_SIZE = 10
# A gzip header's ninth byte says whether it was compressed hardest or fastest.
_LEVELS = {2: 9, 4: 1}


class Encoder(NamedTuple):
    """`part` gives all that is needed to decompress the bytes so far, and `end` gives what closes the body."""

    part: Callable[[bytes], bytes]
    end: Callable[[], bytes]


def encoder(encoding: str) -> Encoder | None:
    """None if this encoding cannot be written here."""
    if encoding in ("gzip", "x-gzip", "deflate"):
        deflate = zlib.compressobj(1, wbits=15 if encoding == "deflate" else 31)
        return Encoder(lambda data: deflate.compress(data) + deflate.flush(zlib.Z_SYNC_FLUSH), deflate.flush)
    if encoding == "zstd":
        zstd = import_module(_ZSTD).ZstdCompressor()
        return Encoder(lambda data: bytes(zstd.compress(data, zstd.FLUSH_BLOCK)), zstd.flush)
    if encoding == "br":
        with suppress(ImportError):
            brotli = import_module("brotli").Compressor(quality=1)
            return Encoder(lambda data: bytes(brotli.process(data) + brotli.flush()), brotli.finish)
    return None


def gzip_header(body: bytes) -> str:
    """The start of a gzip body in hexadecimal, if it holds no more than a time and a level."""
    return body[:_GZIP_HEADER_SIZE].hex() if body.startswith(b"\x1f\x8b\x08\x00") else ""


def encoded(body: bytes, encoding: str, header: str = "") -> bytes | None:
    """A whole body. Given its `gzip_header`, one that zlib wrote comes back as the very same bytes."""
    if len(start := bytes.fromhex(header)) == _GZIP_HEADER_SIZE:
        return start + zlib.compress(body, _LEVELS.get(start[8], 6), wbits=31)[_GZIP_HEADER_SIZE:]
    found = encoder(encoding)
    return None if found is None else found.part(body) + found.end()
