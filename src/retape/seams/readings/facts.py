"""Readings of the machine, which do not change during a run. Each is stored once, whichever code asks first."""

from collections.abc import Callable
from typing import Any

from retape.engine import port
from retape.engine.port import Local, Port
from retape.model.redaction import PLACEHOLDER, Redactor


class _Facts(Local):
    def __init__(self, main: Port) -> None:
        self.replayed: dict[str, Any] = {}
        self.stored: set[str] = set()


def recorded(lane: Port, name: str, store: Callable[[], Any]) -> Any:
    """What the replayed session holds under this name. If it has nothing, this stores `store()` and returns None."""
    facts = lane.local(_Facts)
    if name not in facts.stored:
        asked = []

        def real() -> Any:
            with port.unrecorded():
                asked.append(lane.redactor.data(store()))
            return asked[0]

        value = lane.read(f"machine {name}", real, on_import=True)
        facts.replayed[name] = None if asked else value
        facts.stored.add(name)
    return facts.replayed[name]


def given(lane: Port, name: str) -> Any:
    """What `recorded` has returned for this name, if it has been asked."""
    return lane.local(_Facts).replayed.get(name)


def masked(value: Any, is_plain: Callable[[str], object], redactor: Redactor, field: str = "") -> Any:
    """Credentials as JSON data, with a placeholder for every text whose field is not known to be plain."""
    if isinstance(value, dict):
        return {key: masked(item, is_plain, redactor, key) for key, item in value.items()}
    if isinstance(value, list):
        return [masked(item, is_plain, redactor, field) for item in value]
    return redactor.hide(field, value) if isinstance(value, str) and value and not is_plain(field) else value


def filled(stored: Any, today: Any) -> Any:
    """A copy of masked data, with today's value for each placeholder that has one. A live call needs those."""
    if isinstance(stored, dict):
        return {key: filled(item, today.get(key) if isinstance(today, dict) else None) for key, item in stored.items()}
    return today if today and isinstance(stored, str) and PLACEHOLDER.search(stored) else stored
