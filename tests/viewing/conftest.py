import pytest

from retape.server.loopback import LoopbackServer
from retape.store.store import Store
from retape.viewer.app import Viewer
from retape.viewer.library import Library


@pytest.fixture
def store():
    with Store(":memory:") as opened:
        yield opened


@pytest.fixture
def url(store):
    with LoopbackServer(Viewer(Library(store))) as server:
        yield f"{server.url}/#"
