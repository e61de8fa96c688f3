"""AWS's binary event stream, in which Bedrock streams its replies.

A frame is its length, its headers' length, a checksum of those two, the headers, the payload and a checksum of it all.
Reading checks only the first checksum, which tells a frame from other bytes; the SDK checks the second.
"""

import struct
from binascii import crc32
from collections.abc import Iterator, Mapping

_PRELUDE = struct.Struct(">III")
_CHECKSUM_SIZE = 4
_STRING = 7
# The size of a header's value, by its type. The other types are preceded by their size.
_FIXED_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}


def encode_frame(headers: Mapping[str, str], payload: bytes) -> bytes:
    head = b""
    for name, value in headers.items():
        key, text = name.encode(), value.encode()
        head += bytes([len(key)]) + key + struct.pack(">BH", _STRING, len(text)) + text
    lengths = struct.pack(">II", _PRELUDE.size + len(head) + len(payload) + _CHECKSUM_SIZE, len(head))
    return _with_checksum(_with_checksum(lengths) + head + payload)


def read_frames(stream: bytes) -> Iterator[tuple[dict[str, str], bytes]]:
    """The string headers and the payload of each frame, up to the first that is cut short or is no frame."""
    start = 0
    while start + _PRELUDE.size <= len(stream):
        size, head_size, checksum = _PRELUDE.unpack_from(stream, start)
        head_start, end = start + _PRELUDE.size, start + size
        payload_start, payload_end = head_start + head_size, end - _CHECKSUM_SIZE
        if checksum != crc32(stream[start : head_start - _CHECKSUM_SIZE]):
            return
        if payload_start > payload_end or end > len(stream):
            return
        yield _read_headers(stream[head_start:payload_start]), stream[payload_start:payload_end]
        start = end


def _read_headers(head: bytes) -> dict[str, str]:
    headers = {}
    at = 0
    while at < len(head) and (name_end := at + 1 + head[at]) < len(head):
        name, kind, start = head[at + 1 : name_end], head[name_end], name_end + 1
        size = _FIXED_SIZES.get(kind)
        if size is None:
            size, start = int.from_bytes(head[start : start + 2]), start + 2
        at = start + size
        if kind == _STRING:
            headers[name.decode("utf-8", "replace")] = head[start:at].decode("utf-8", "replace")
    return headers


def _with_checksum(data: bytes) -> bytes:
    return data + crc32(data).to_bytes(_CHECKSUM_SIZE)
