"""Bytes in gzip, zlib or zstd, which have to be opened before a secret can be seen in them."""

import sys
import zlib
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

# A body that would come to more than this is left closed.
MOST_INFLATED = 256 * 2**20
_GZIP, _ZSTD = b"\x1f\x8b\x08", b"\x28\xb5\x2f\xfd"
MAGIC = (_GZIP, _ZSTD, b"\x78\x01", b"\x78\x9c", b"\x78\xda")


class Opened(NamedTuple):
    content: bytes
    compress: Callable[[bytes], bytes]


def opened(data: bytes) -> Opened | None:
    """None unless the bytes are one whole compressed stream."""
    if not data.startswith(MAGIC):
        return None
    stream: Any
    if data.startswith(_ZSTD):
        zstd = import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
        stream, compress, damaged = zstd.ZstdDecompressor(), zstd.compress, zstd.ZstdError
    else:
        bits = 31 if data.startswith(_GZIP) else 15
        stream, compress, damaged = zlib.decompressobj(bits), lambda plain: zlib.compress(plain, wbits=bits), zlib.error
    try:
        content = stream.decompress(data, MOST_INFLATED)
    except damaged:
        return None
    return Opened(content, compress) if stream.eof and not stream.unused_data else None
