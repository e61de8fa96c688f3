"""Environment variables, and the time zone.

A variable that the program read, and that is unset on replay, gets its recorded value, or a placeholder if it is a
secret. One that is set keeps its value, unless it names the user or the host.
Going through all of `os.environ` is not reading it.
"""

import os
import re
import time
from _thread import _local
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from retape.base import machine
from retape.engine import port
from retape.engine.port import Local, Port
from retape.model import effects
from retape.model.frozen import is_unicode
from retape.seams.patching import patch

# These describe a machine or a terminal. Another one's values would do harm.
_MACHINE = re.compile(
    r"(?:PATH|HOME|PWD|OLDPWD|SHLVL|TZ|TMP|TEMP|TMPDIR|SHELL|TERM|COLORTERM|COLUMNS|LINES|NETRC|VIRTUAL_ENV|NO_COLOR"
    r"|FORCE_COLOR|SSLKEYLOGFILE|(?:PYTHON|PYTEST_|RETAPE_|SSL_CERT_|XDG_|UV_|COV_|COVERAGE_|LD_|CONDA_).*"
    r"|.*_(?:CA_BUNDLE|PROXY|proxy))"
)
_IDENTITY = ("USER", "LOGNAME", "HOSTNAME")


def is_machine_variable(name: str) -> bool:
    return _MACHINE.fullmatch(name) is not None


def _may_supply(main: Port, name: str) -> bool:
    return main.trusted or (main.trust.allows_variable(name) and not is_machine_variable(name))


class _Listing(_local):
    # The very key objects that the last pass over the environment gave out.
    keys: dict[str, str] | None = None


_listing = _Listing()


def _is_listed(name: str) -> bool:
    return _listing.keys is not None and _listing.keys.get(name) is name


class _Variables(Local):
    def __init__(self, main: Port) -> None:
        # How often each was found unset before it was set, as a `.env` loader finds it.
        self.misses: Counter[str] = Counter()
        held = (event.payload for event in main.recorded(effects.ENVIRONMENT))
        self.recorded = {one["name"]: main.in_todays_folders(one) for one in held if _may_supply(main, one["name"])}
        self.trusted = main.trusted
        # Those that the program set for itself.
        self.own: set[str] = set()
        self.supplied: dict[str, str] = {}

    def supply(self, name: str) -> None:
        recorded = self.recorded.get(name)
        if recorded is not None and name not in self.supplied and self.misses[name] >= recorded.get("misses", 0):
            self.supplied[name] = recorded["value"]
            with port.unrecorded():
                if name not in os.environ:
                    os.environ[name] = recorded["value"]
                    if not self.trusted:
                        # Python still finds it, but native code and the children that inherit the environment do not.
                        os.unsetenv(name)


def _get(real: Callable[[Any, str], str], environ: Any, name: str) -> str:
    lane = port.here() if environ is os.environ else None
    if lane is not None and name in _IDENTITY and lane.manifest.format_version > 1:
        variables = lane.local(_Variables)
        if name in variables.recorded and name not in variables.own:
            return lane.variables.setdefault(name, variables.recorded[name]["value"])
    if lane is None or name in lane.variables or _is_listed(name):
        return real(environ, name)
    variables = lane.local(_Variables)
    variables.supply(name)
    try:
        value = real(environ, name)
    except KeyError:
        variables.misses[name] += 1
        raise
    if not is_machine_variable(name) and is_unicode(name + value):
        shown = lane.redactor.variable(name, value)
        lane.variables[name] = shown
        misses = {"misses": variables.misses[name]} if variables.misses[name] else {}
        own = {"own": True} if name in variables.own else {}
        lane.note(effects.ENVIRONMENT, "system", {"name": name, "value": shown, **misses, **own})
    return value


def _set(real: Callable[[Any, str, str], None], environ: Any, name: str, value: str) -> None:
    real(environ, name, value)
    lane = port.owner()
    if lane is not None and environ is os.environ:
        lane.redactor.learn_environment({name: value})
        lane.local(_Variables).own.add(name)


def _iterate(real: Callable[[Any], Iterator[str]], environ: Any) -> Iterator[str]:
    # Python keeps one object for each text of one letter. Joining makes another, which a literal cannot be.
    names = [name if len(name) > 1 or type(name) is not str else "".join((name, "")) for name in real(environ)]
    if environ is os.environ:
        _listing.keys = {name: name for name in names}
    return iter(names)


@contextmanager
def watching(names: set[str]) -> Iterator[None]:
    """Gather the names of the variables that are read. It needs no run, and leaves nothing patched."""
    real = type(os.environ)

    def get(environ: Any, name: str) -> str:
        # `subprocess` tries b"PATH" too.
        if isinstance(name, str) and not _is_listed(name):
            names.add(name)
        return real.__getitem__(environ, name)

    methods = {"__getitem__": get, "__iter__": lambda environ: _iterate(real.__iter__, environ)}
    os.environ.__class__ = type(real.__name__, (real,), methods)
    try:
        yield
    finally:
        os.environ.__class__ = real


def attach(main: Port) -> Callable[[], None]:
    variables = main.local(_Variables)
    before = set(os.environ if variables.recorded else ())
    for name, recorded in variables.recorded.items():
        # What the program set, as from a `.env` file, is supplied only if it is missing when it is read.
        if "own" not in recorded:
            variables.supply(name)
    zone = main.manifest.environment.timezone if main.replaying else None
    moved = zone is not None and zone != machine.timezone()
    if moved:
        # Not through os.environ, since the program did not find it there when it was recorded.
        os.putenv("TZ", zone or "")
        time.tzset()

    def undo() -> None:
        for name, value in variables.supplied.items():
            if name not in before and os.environ.get(name) == value:
                del os.environ[name]
        if moved:
            os.putenv("TZ", os.environ["TZ"]) if "TZ" in os.environ else os.unsetenv("TZ")
            time.tzset()

    return undo


def install() -> None:
    patch(os._Environ, "__getitem__", in_lanes=True)(_get)
    patch(os._Environ, "__setitem__")(_set)
    patch(os._Environ, "__iter__")(_iterate)
