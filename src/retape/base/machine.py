"""What a manifest says of the machine, and the real clocks, which the engine reads whatever is patched."""

import os
import sys
import time
from contextlib import suppress
from hashlib import file_digest, sha256

from retape.base import boot
from retape.model.frozen import printable
from retape.model.manifest import Environment
from retape.version import VERSION

monotonic = time.monotonic
sleep = time.sleep


def wall_ns() -> int:
    # time-machine reroutes time.time itself, whoever holds it. Its original may only be called while it does.
    names = (sys.modules.get("time_machine") or sys).__dict__
    travellers = names.get("traveller_stack") or names.get("coordinates_stack")
    now: int = names["_time_machine"].original_time_ns() if travellers else time.time_ns()
    return now


def wall() -> float:
    return wall_ns() // 1000 / 1e6


def paths() -> dict[str, str]:
    """Earlier roles win where two name one folder."""
    found = {
        "cwd": os.getcwd(),
        "temp": os.environ.get("TMPDIR", "/tmp").rstrip("/"),
        "home": os.path.expanduser("~"),
        "python": sys.executable,
        "prefix": sys.prefix if sys.prefix != "/usr" else "",
    }
    return {role: printable(path) for role, path in found.items()}


def is_temporary(name: str) -> bool:
    """Whether the temporary folder has something of this name that only its owner may read, as `tempfile` makes it."""
    with suppress(OSError), os.scandir(paths()["temp"]) as entries:
        return any(entry.name.startswith(name) and not entry.stat().st_mode & 0o077 for entry in entries)
    return False


def timezone() -> str:
    """A value for TZ that gives this process's zone."""
    if zone := os.environ.get("TZ"):
        return zone
    _, found, zone = os.path.realpath("/etc/localtime").partition("/zoneinfo/")
    if found:
        return zone
    now = time.localtime(wall())
    hours, seconds = divmod(abs(now.tm_gmtoff), 3600)
    return f"<{now.tm_zone}>{'-' if now.tm_gmtoff > 0 else '+'}{hours}:{seconds // 60:02}"


def hash_file(path: str) -> str | None:
    with suppress(OSError, ValueError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file_digest(file, "sha256").hexdigest()
    return None


def host() -> str:
    """A hash that tells this machine and user from others."""
    return sha256(os.fsencode(f"{os.uname().nodename} {os.getuid()} {os.path.expanduser('~')}")).hexdigest()[:16]


def environment() -> Environment:
    return Environment(
        retape=VERSION,
        python=sys.version.split()[0],
        platform=sys.platform,
        timezone=timezone(),
        hash_seed=boot.hash_seed(),
        paths=paths(),
    )
