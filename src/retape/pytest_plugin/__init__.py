"""`@pytest.mark.retape`: a test replays from a bundle beside its file.

pytest loads this into every run, so it imports neither the engine nor the seams until a marked test needs them.
"""

from typing import Any

import pytest

MODES = ("replay", "record", "new", "accept", "fork", "migrate", "off")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("retape").addoption(
        "--retape",
        choices=MODES,
        default="replay",
        help="What tests marked retape do: replay from their bundles (the default), record them, record only the "
        "new ones, accept changed requests with no live call, go live where they diverge and save that (fork), or run "
        "live (off). migrate writes the bundles of tests marked vcr from their cassettes.",
    )


def pytest_configure(config: pytest.Config) -> None:
    from retape.pytest_plugin.hooks import Hooks
    from retape.pytest_plugin.orphans import Orphans
    from retape.pytest_plugin.summary import Summary

    config.addinivalue_line(
        "markers",
        "retape(ignore=, pass_through=, trust=, exact=, tools=, files=, redact=, explore=): "
        "replay this test from its bundle.",
    )
    config.pluginmanager.register(Hooks(config.getoption("retape")), "retape-hooks")
    config.pluginmanager.register(Orphans(config), "retape-orphans")
    config.pluginmanager.register(Summary(config), "retape-summary")


@pytest.fixture
def retape_session(request: pytest.FixtureRequest) -> Any:
    """The marked test's session, to give to `retape.assert_trajectory`, `retape.tool_calls` or `retape.diff`."""
    hooks: Any = request.config.pluginmanager.get_plugin("retape-hooks")
    if hooks.case is None:
        pytest.fail("the retape_session fixture needs @pytest.mark.retape on its test", pytrace=False)
    return hooks.case.session
