"""A limit on how many values JSON may hold, checked before it is parsed.

A limit on bytes is not enough: `[],` is three bytes of text and seventy of memory, and compresses to next to nothing.
An item here is an opening bracket or a comma outside a string, which is about one for each value.
"""

from retape.model.errors import InvalidInput

# In one line or document.
MOST_ITEMS = 10_000_000

_IN_ANY_FILE = 4_000_000
_FOR_EACH_BYTE = 20
_PIECE_BYTES = 2**20


def _at_most(text: bytes) -> int:
    return text.count(b",") + text.count(b"[") + text.count(b"{")


def count_items(text: bytes, most: int) -> int:
    """Stops counting once it is past `most`."""
    text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    count = in_string = 0
    for start in range(0, len(text), _PIECE_BYTES):
        pieces = text[start : start + _PIECE_BYTES].split(b'"')
        count += _at_most(b"".join(pieces[in_string::2]))
        if count > most:
            break
        in_string = (in_string + len(pieces) - 1) % 2
    return count


def has_too_many(text: bytes) -> bool:
    return len(text) > MOST_ITEMS and _at_most(text) > MOST_ITEMS and count_items(text, MOST_ITEMS) > MOST_ITEMS


class ItemLimit:
    """For the lines or bodies of one file, which together may hold more items the larger it is on disk."""

    def __init__(self, name: str, size: int) -> None:
        self.most = max(_IN_ANY_FILE, _FOR_EACH_BYTE * size)
        self._name = name
        self._left = self.most

    def spend(self, text: bytes) -> None:
        most, count = min(self._left, MOST_ITEMS), _at_most(text)
        # Counting exactly is slower, and is needed only near the limit.
        if count > min(most, self._left - self.most // 2):
            count = count_items(text, most)
        if count > most:
            limit = f"{MOST_ITEMS:,} items in one line or document" if count > MOST_ITEMS else f"{self.most:,} items"
            raise InvalidInput(f"{self._name}: it is past the limit of {limit}")
        self._left -= count
