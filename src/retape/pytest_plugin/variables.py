"""Environment variables that are read before a test begins, as a client made by a module or a wide fixture does.

They are watched for while recording, and read again inside each test's session. A replay then supplies them.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# Imports read all manner of variables, and only those that a client needs belong in a bundle.
FOR_A_CLIENT = re.compile(r"(?:KEY|TOKEN|SECRET|PASSWORD|URL|BASE|ENDPOINT|API_VERSION|MODEL|REGION)$")


@contextmanager
def watching(names: set[str]) -> Iterator[None]:
    real = type(os.environ)
    listed: dict[str, str] = {}

    def get(environ: object, name: str) -> str:
        # Going through all of the environment is not reading it.
        if listed.get(name) is not name:
            names.add(name)
        return real.__getitem__(os.environ, name)

    def iterate(environ: object) -> Iterator[str]:
        listed.update({name: name for name in real.__iter__(os.environ)})
        return iter([listed[name] for name in real.__iter__(os.environ)])

    os.environ.__class__ = type(real.__name__, (real,), {"__getitem__": get, "__iter__": iterate})
    try:
        yield
    finally:
        os.environ.__class__ = real


@contextmanager
def supplied(folder: Path) -> Iterator[bool]:
    """Set what a module's bundles recorded and the environment lacks. Gives whether there is any."""
    from retape.model import effects
    from retape.model.errors import RetapeError
    from retape.store.bundle import read_bundle

    missing: dict[str, str] = {}
    for path in sorted(folder.glob("*.jsonl")):
        try:
            read = [event.payload for event in read_bundle(path).events if event.type == effects.ENVIRONMENT]
        except RetapeError:
            continue  # Its own test will say what is wrong with it.
        missing |= {each["name"]: each["value"] for each in read if FOR_A_CLIENT.search(each["name"])}
    missing = {name: value for name, value in missing.items() if name not in os.environ}
    os.environ.update(missing)
    try:
        yield bool(missing)
    finally:
        for name in missing:
            os.environ.pop(name, None)
