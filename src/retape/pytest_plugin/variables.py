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
def supplied(folder: Path) -> Iterator[bool]:
    """Set what a module's bundles recorded and the environment lacks. Gives whether there is any."""
    from retape.base.trust import loads_code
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
    missing = {name: value for name, value in missing.items() if name not in os.environ and not loads_code(name)}
    os.environ.update(missing)
    try:
        yield bool(missing)
    finally:
        for name in missing:
            os.environ.pop(name, None)
