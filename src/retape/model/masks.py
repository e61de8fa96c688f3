"""The parts of a text that are new in every run, and so are not compared.

They are the run's folders, loopback ports that the system chose, the random part of a temporary name, and the frames
of a traceback. `Masks.neutral` hides whatever looks like one of these, and `Masks.chosen` then tells whether it has
hidden a port or a name that a person chose.
"""

import re
from collections.abc import Callable, Iterable, Mapping

from retape.model import folders
from retape.model.patterns import deferred

# Linux chooses ports from here up, and other systems from higher still.
_FIRST_SYSTEM_PORT = 32768
_RANDOM_LENGTH = 8

_PORT = deferred(r"(?:127\.0\.0\.1|localhost|\[::1\]):(\d+)")
_TEMPORARY = deferred(
    r"<temp>/(?:pytest-of-[^/\s]+/pytest-\d+(?:/popen-gw\d+)?|(tmp|[\w.-]*?[_.-])([a-z0-9_]{8})(?![a-z0-9]))"
)
# A replayed exception has only the frames above the call that raised it, and not all of its causes.
_FRAMES = deferred(r'Traceback \(most recent call last\):\n|^  File ".*\n(?:    .*\n)*', re.MULTILINE)
_CAUSES = deferred(r"^.*\n\n(?:The above exception was|During handling of the above).*\n\n", re.MULTILINE)

# The random parts that `tempfile` has made up during replays in this process.
random_names: set[str] = set()


def without_ports(text: str) -> str:
    return _PORT.sub("localhost", text) if "127.0.0.1:" in text or "localhost:" in text or "[::1]:" in text else text


class Masks:
    def __init__(self, paths: Iterable[Mapping[str, str]], is_temporary: Callable[[str], bool] | None = None) -> None:
        """`paths` maps roles to folders, once for each run. `is_temporary` says whether `tempfile` made a name."""
        # A recorded answer can carry the old run's folders into the new run's requests, so each side knows both.
        self._roles = folders.roles(*paths)
        self._roles |= {_in_url(folder): role for folder, role in self._roles.items()}
        self._folders = folders.pattern(self._roles)
        self._is_temporary = is_temporary or (lambda name: False)

    def _portable(self, text: str) -> str:
        if self._folders and "/" in text:
            text = self._folders.sub(lambda found: f"<{self._roles[found[0]]}>", text)
        if "Traceback (most recent call last):" in text:
            text = _CAUSES.sub("", _FRAMES.sub("", text))
        return text

    def neutral(self, text: str) -> str:
        text = self._portable(text)
        return without_ports(_TEMPORARY.sub(_without_random_part, text) if "<temp>/" in text else text)

    def pair(self, expected: str, observed: str) -> tuple[str, str]:
        """Both texts, neutral. Where the observed one has a new random name, it gets what the other has there."""
        expected, observed = self.neutral(expected), self.neutral(observed)
        if expected != observed:
            for name in list(random_names):
                at = observed.find(name)
                if at >= 0 and re.fullmatch(r"[a-z0-9_]{8}", old := expected[at : at + _RANDOM_LENGTH]):
                    observed = observed.replace(name, old)
        return expected, observed

    def chosen(self, expected: str, observed: str, *, is_address: bool) -> bool:
        """Whether two texts that are alike when neutral differ in a port or a name that a person chose.

        A server whose port the system chose may be anywhere on replay. So may any that a request `is_address`ed to, if
        the system chose its port now.
        """
        expected, observed = self._portable(expected), self._portable(observed)
        for old, new in zip(_PORT.findall(expected), _PORT.findall(observed), strict=False):
            if old != new and not _is_system_port(old) and not (is_address and _is_system_port(new)):
                return True
        return any(
            old != new and prefix != "tmp" and new not in random_names and not self._is_temporary(prefix + new)
            for (_, old), (prefix, new) in zip(_TEMPORARY.findall(expected), _TEMPORARY.findall(observed), strict=False)
        )


def _in_url(folder: str) -> str:
    """As a `file:` URL has it. Most folders need no escapes, and then no import."""
    if re.fullmatch(r"[\w./~-]*", folder, re.ASCII):
        return folder
    from urllib.parse import quote

    return quote(folder, errors="replace")


def _is_system_port(digits: str) -> bool:
    return len(digits) == 5 and int(digits) >= _FIRST_SYSTEM_PORT


def _without_random_part(found: re.Match[str]) -> str:
    return f"<temp>/{found[1]}*" if found[1] else "<temp>/*"
