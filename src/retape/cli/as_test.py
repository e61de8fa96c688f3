"""Writes a call of an entry as a pytest file, with its bundle where the plugin looks for it."""

import os
import re
from pathlib import Path

from retape.entries.again import how_called
from retape.model.errors import InvalidInput
from retape.model.manifest import Session
from retape.store.bundle import replacing, write_bundle

_TEST = '''"""Replays one recorded call of {entry}, offline. It fails if a request or the result is another.

If a change is meant, run `pytest --retape=accept` to keep the recorded answers, or `--retape=record` to ask again.
"""

import pytest


@pytest.mark.retape
def {name}(retape_session):
{body}
'''


def write_test(path: str, entry: str, session: Session) -> Path:
    """Returns the bundle's path."""
    test, (manifest, events) = Path(path), session
    if test.suffix != ".py" or not (test.stem.startswith("test_") or test.stem.endswith("_test")):
        raise InvalidInput(f"pytest finds a file by a name such as tests/test_teapot.py, and {path!r} is not one")
    if test.exists():
        raise InvalidInput(f"{path} exists already. Name another file, or delete that one.")
    if manifest.state != "complete":
        raise InvalidInput(f"session {manifest.id} is {manifest.state}, so it has no result for a test to compare")
    name = "test_" + re.sub(r"[^A-Za-z0-9_]", "_", test.stem.removeprefix("test_"))[:100]
    folder = os.path.normpath(str(how_called(events).get("folder", ".")))
    is_inside = folder != "." and re.fullmatch(r"\w[\w./-]*", folder) and os.path.isdir(folder)
    where = f', folder="{folder}"' if is_inside else ""
    body = f'    retape_session.call_entry("{entry}"{where})'
    if manifest.error is not None:
        kind = re.sub(r"\W", "", manifest.error.partition(":")[0].rpartition(".")[2])
        body = (
            "    # The recorded call raised. Once that is fixed, expect no error here, and accept the new result.\n"
            f"    with pytest.raises(BaseException) as raised:\n    {body}\n"
            f'    assert raised.typename == "{kind}"'
        )
    bundle = test.parent / "recordings" / test.stem / f"{name}.jsonl"
    write_bundle(bundle, manifest, events)
    with replacing(path) as file:
        file.write(_TEST.format(entry=entry, name=name, body=body).encode())
    return bundle
