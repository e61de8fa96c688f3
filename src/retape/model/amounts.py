"""Ages and sizes, as people write them."""

import re

from retape.model.errors import InvalidInput

_AMOUNT = r"(\d{1,15}(?:\.\d+)?) ?([a-z]+)"
_SECONDS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86400, "weeks": 7 * 86400}


def seconds(age: str, name: str) -> float:
    found = re.fullmatch(_AMOUNT, age.strip())
    for unit, length in _SECONDS.items():
        if found and unit.startswith(found[2]):
            return float(found[1]) * length
    raise InvalidInput(f"{name} takes a number and s, m, h, d or w, as in 30d, not {age!r}")


def size(text: str, name: str) -> int:
    """In bytes. A `GB` or a `G` is a power of 1000, and a `GiB` one of 1024."""
    found = re.fullmatch(_AMOUNT, text.strip().lower())
    if found and (unit := re.fullmatch(r"b|([kmgt])(ib|b?)", found[2])):
        power = "kmgt".index(unit[1]) + 1 if unit[1] else 0
        return int(float(found[1]) * (1024 if unit[2] == "ib" else 1000) ** power)
    raise InvalidInput(f"{name} takes a number and KB, MB, GB or TB, as in 500MB, not {text!r}")
