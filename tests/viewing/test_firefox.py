"""The same page in a second browser."""

import pytest
from support.browser import add, chat
from support.firefox import FIREFOX, firefox

from retape.viewer.library import Library
from retape.viewer.report import write_report

pytestmark = pytest.mark.skipif(FIREFOX is None, reason="no Firefox on PATH")
ESCAPE = "\ue00c"


def test_the_viewer_and_a_report_work_in_firefox(store, url, tmp_path):
    add(store, "a", chat(40, failing=(2,)), tags={"release": "1.4"})
    add(store, "b", chat(40, prompt="request {}".format))
    write_report(tmp_path / "r.html", Library(store), ["a", "b"])
    report = (tmp_path / "r.html").as_uri()
    with firefox(tmp_path / "profile") as tab:
        tab.open(f"{url}/?search=question")
        tab.shows("[role=status]", "1 of 2 sessions")
        for address in (url, f"{report}#"):
            tab.open(f"{address}/session/a")
            tab.shows(".span title", "3 s · m")
            tab.press("e")
            tab.shows(".detail", "HTTP 500")
            tab.press(f"/answer 7{ESCAPE}")
            tab.shows("[aria-current=true] mark", "answer 7")
            tab.press("k")
            tab.shows(".detail h2", "Event 28 ")
            tab.open(f"{address}/analysis/a")
            tab.shows(".figures", "10 model calls")
            tab.open(f"{address}/compare/a/b")
            tab.shows("del, ins", "question|request")
        assert tab.faults == []
