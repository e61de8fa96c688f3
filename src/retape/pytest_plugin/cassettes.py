"""Takes a test that is marked `vcr` over from vcrpy.

pytest-recording or pytest-vcr still finds and loads the test's cassettes, with whatever settings the suite has. They
are only kept from answering calls, and from being written.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import pytest


@contextmanager
def switched_off(item: pytest.Item, opened: Callable[[Any], None]) -> Iterator[None]:
    """`opened` is given each `vcr.cassette.Cassette` that the test would have used."""
    mark = item.get_closest_marker("vcr")
    if mark is None or find_spec("vcr") is None:
        yield
        return

    def build(builder: Any) -> tuple[()]:
        builder._cassette.drop_unused_requests = False
        opened(builder._cassette)
        return ()

    # pytest-recording's mode `rewrite` begins by deleting the cassette.
    item.add_marker(pytest.mark.vcr(**{**mark.kwargs, "record_mode": "none"}), append=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(import_module("vcr.patch").CassettePatcherBuilder, "build", build)
        yield
