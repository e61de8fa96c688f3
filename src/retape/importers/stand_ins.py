"""Puts stand-ins in the place of keys and personal details. The same value always gets the same stand-in.

Stand-ins come from the ranges that are set aside for examples, and are numbered, so they say nothing of the original.
"""

import re
from collections import Counter
from collections.abc import Iterable
from ipaddress import ip_address

from retape.model.manifest import Redaction
from retape.model.redaction import Redactor, placeholder

# Much of a transcript is JSON inside a string, where a word can begin straight after an escape.
_ESCAPE = r"(?<=\\[nrt])"
_BYTE = r"(?:25[0-5]|2[0-4]\d|1?\d?\d)"
_PATTERNS = {
    "url": r"(?P<url>(?i:https?|wss?|ftp|ssh|git|s3|postgres(?:ql)?|mysql|redis|mongodb(?:\+srv)?|amqps?)://"
    r"""[^\s"'`<>\\]*[^\s"'`<>\\.,;:!?)\]}*]|\bwww\.[\w-]+\.[\w./-]*\w)""",
    "email": rf"(?:(?<![\w.+%\\-])|{_ESCAPE})"
    rf"(?P<email>[\w.+%-]{{1,64}}+@(?:[^\W_][\w-]{{0,62}}+\.){{1,8}}[^\W\d_]{{2,}})",
    "home": r"(?:(?:(?<![\w.])|" + _ESCAPE + r"|(?<=/mnt/[a-z])|(?<=/[a-z]))/(?:home|Users)/|[A-Za-z]:\\+[Uu]sers\\+)"
    r"(?P<home>[\w.-]*\w(?:(?: [A-Z]\w*){1,2}(?=[/\\]))?)",
    # Claude Code and Pi name a project's folder after its path.
    "flattened": r"(?<![A-Za-z0-9])-(?:home|Users)-(?P<flattened>\w+)(?=-)",
    "ip": rf"(?:(?<![\w.])|{_ESCAPE})(?P<ip>(?:{_BYTE}\.){{3}}{_BYTE}(?!\w|\.\d)"
    r"|(?<!:)(?=[\da-fA-F]{4}:)(?:[\da-fA-F]{0,4}:){2,7}[\da-fA-F]{1,4}(?![\w:]))",
    "phone": rf"(?:(?<![\w.+-])|{_ESCAPE})(?P<phone>\+[1-9](?:[ .()-]{{0,2}}\d){{7,14}}"
    r"|(?:1[ .-])?(?:\(\d{3}\) ?|\d{3}[.-])\d{3}[ .-]\d{4}|0\d{2,4} \d{3,4} \d{3,4})(?![\w-]|\.\d)",
}
# Home folders with these names give nobody away, and the names are everyday words.
_ANYONE = {"admin", "agent", "build", "data", "home", "node", "public", "root", "runner", "shared", "test", "user"}
_SHORTEST_NAME = 4


class StandIns:
    def __init__(self, redaction: Redaction, words: Iterable[str] = ()) -> None:
        self.redactor = Redactor(Redaction(fields=redaction.fields, patterns=redaction.patterns))
        # For each kind, each value's stand-in and how often it was replaced.
        self.chosen: dict[str, dict[str, str]] = {}
        self.counts: Counter[tuple[str, str]] = Counter()
        self._words = {word.strip().lower() for word in words} - {""}
        self._names: set[str] = set()
        self._details = re.compile("|".join(_PATTERNS.values()))
        self._named: re.Pattern[str] | None = None

    def start_again(self) -> None:
        """Prepare for a second pass, which replaces the keys and user names that the first found, everywhere."""
        self.counts.clear()
        names = (name for name in self.chosen.get("home folder", ()) if len(name) >= _SHORTEST_NAME)
        self._names = set(names) - _ANYONE - self._words
        # A word that was asked for goes wherever it is, unless it is so short that other words hold it by chance.
        anywhere = {word for word in self._words if len(word) >= _SHORTEST_NAME or not word.isascii()}
        patterns = [
            re.escape(word) if word in anywhere else rf"(?:(?<![^\W_])|{_ESCAPE}){re.escape(word)}(?![^\W_])"
            for word in sorted(self._words | self._names, key=lambda word: (-len(word), word))
        ]
        self._named = re.compile("|".join(patterns), re.IGNORECASE) if patterns else None

    def text(self, text: str) -> str:
        keys = [(span.start, span.end, "key") for span in self.redactor.spans(text)]
        details = list(filter(None, map(_span, self._details.finditer(text))))
        named = (
            [(*match.span(), self._kind_of(match[0])) for match in self._named.finditer(text)] if self._named else []
        )
        parts, at = [], 0
        for start, end, kind in sorted([*keys, *details, *named], key=lambda span: (span[0], -span[1])):
            if start >= at:
                parts += [text[at:start], self.stand_in(kind, text[start:end])]
            # What overlaps the last match goes with it.
            at = max(at, end)
        return "".join(parts) + text[at:]

    def _kind_of(self, word: str) -> str:
        return "home folder" if word.lower() in self._names else "word"

    def stand_in(self, kind: str, value: str) -> str:
        if kind == "phone number":
            value = re.sub(r"\D", "", value)
        elif kind not in ("key", "URL"):
            value = value.lower()
        chosen = self.chosen.setdefault(kind, {})
        self.counts[kind, value] += 1
        if value not in chosen:
            chosen[value] = _made_up(kind, len(chosen) + 1, value)
        return chosen[value]


def _span(match: re.Match[str]) -> tuple[int, int, str] | None:
    group = match.lastgroup or ""
    if group == "ip":
        try:
            address = ip_address(match[group])
        except ValueError:
            return None
        if address.is_loopback or address.is_unspecified:
            return None
    kind = {"url": "URL", "email": "e-mail address", "ip": "IP address", "phone": "phone number"}.get(group)
    return *match.span(group), kind or "home folder"


def _made_up(kind: str, number: int, value: str) -> str:
    if kind == "IP address":
        start = "2001:db8::" if ":" in value else "192.0.2.0" if number < 255 else "198.18.0.0"
        return str(ip_address(start) + number)
    return {
        "key": placeholder(f"key_{number}"),
        "URL": f"https://example.com/{number}",
        "e-mail address": f"person{number}@example.com",
        "phone number": f"+1-{200 + number // 100}-555-01{number % 100:02}",
        "home folder": f"user{number}",
        "word": f"word{number}",
    }[kind]
