"""Entropy: `os.urandom`, which `uuid4` and `secrets` use, every `random.Random`, and ids made by native code.

Each random number is recorded. Restoring the seed would not be enough, because tools draw from the same generator and
do not run on replay.
"""

import os
from collections.abc import Callable
from functools import partial, wraps
from types import ModuleType
from typing import Any
from zlib import crc32

from retape.engine import port
from retape.model import masks
from retape.seams.callers import Site, kept_quickly, site
from retape.seams.patching import patch, replace, when_imported

# Functions that make ids from the time, the machine or their own entropy.
ID_MAKERS = {
    "uuid": ("uuid1", "uuid6", "uuid7"),
    "uuid_utils": ("uuid1", "uuid4", "uuid6", "uuid7"),
    "uuid_utils.compat": ("uuid1", "uuid4", "uuid6", "uuid7"),
    "fastuuid": ("uuid1", "uuid4", "uuid7"),
}

_SEED = "_retape_seed"


def _urandom(real: Callable[..., bytes], size: int, *flags: int) -> bytes:
    at = site()
    if at is None or type(size) is not int or size <= 0:
        return real(size, *flags)
    drawn = at.read(f"entropy:{size}", lambda: real(size, *flags).hex(), lambda: at.lane.made_up_bytes(size).hex())
    return bytes.fromhex(drawn)


def _drawing(real: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a generator's method to record its draws. `patch` is not used: its extra call would cost a third."""

    @wraps(real)
    def draw(generator: Any, *bits: int) -> Any:
        # Draw on replay too. If the recorded numbers run out, a seeded generator then continues from the right state.
        drawn = real(generator, *bits)
        source = "random" + generator.__dict__.get(_SEED, "")
        if bits:
            source = f"{source}:{bits[0]}"
        if kept_quickly(source, hex(drawn) if bits else drawn) or (at := site()) is None:
            return drawn
        return _drawn(at, source, drawn, bits)

    return draw


def _drawn(at: Site, source: str, drawn: Any, bits: tuple[int, ...]) -> Any:
    size = bits[0] if bits else 53

    def make_up() -> Any:
        number = int.from_bytes(at.lane.made_up_bytes(size // 8 + 1)) % (1 << size)
        return hex(number) if bits else number / (1 << 53)

    value = at.read(source, lambda: hex(drawn) if bits else drawn, None if "@" in source else make_up)
    at.allow_shortcut(source)
    return int(value, 16) if bits else value


def _seed(real: Callable[..., None], generator: Any, a: Any = None, *args: Any, **kwargs: Any) -> None:
    """Draws are stored under their seed, so that a program with a new seed does not get the old numbers."""
    real(generator, a, *args, **kwargs)
    try:
        text = ascii(a)
    except ValueError:
        # Python refuses to write a huge integer in decimal.
        text = hex(a)
    vars(generator)[_SEED] = "" if a is None else f"@{crc32(text.encode()):08x}"


def _install_random(random: ModuleType) -> None:
    for name in ("random", "getrandbits"):
        setattr(random.Random, name, _drawing(getattr(random.Random, name)))
        replace(random, name, getattr(random._inst, name))
    patch(random.Random, "seed")(_seed)
    replace(random, "seed", random._inst.seed)


def _make_id(name: str, real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    at = site()
    if at is None:
        return real(*args, **kwargs)
    with port.unrecorded():
        made = real(*args, **kwargs)

    def make_up() -> str:
        digits = at.lane.made_up_bytes(16).hex()
        return f"{digits[:12]}{name[-1]}{digits[13:16]}8{digits[17:]}"

    return type(made)(at.read(name, lambda: made.hex, make_up))


def _install_ids(names: tuple[str, ...], module: ModuleType) -> None:
    for name in names:
        patch(module, name, optional=True)(partial(_make_id, name))


def _cpu_count(real: Callable[[], int | None]) -> Any:
    """Record the CPU count that sets a thread pool's default size. A smaller pool could not keep the recorded order."""
    at = site()
    if at is None or not at.caller.startswith("concurrent.futures.thread"):
        return real()
    return at.read("cpus", real)


def _temporary_name(real: Callable[[Any], str], names: Any) -> str:
    """These stay random, or a replay could find its name taken. The comparison is told to overlook them."""
    name = real(names)
    if (lane := port.owner()) is not None and lane.replaying:
        masks.random_names.add(name)
    return name


def install() -> None:
    when_imported("tempfile", lambda module: patch(module._RandomNameSequence, "__next__")(_temporary_name))
    patch(os, "urandom", in_lanes=True)(_urandom)
    patch(os, "getrandom", optional=True)(_urandom)
    patch(os, "cpu_count")(_cpu_count)
    patch(os, "process_cpu_count", optional=True)(_cpu_count)
    when_imported("random", _install_random)
    for library, names in ID_MAKERS.items():
        when_imported(library, partial(_install_ids, names))
