import os

import pytest
from support.project import QUIET, Project

os.environ.update(QUIET)
os.environ.pop("RETAPE_STORE", None)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _no_skips_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _no_skips_in_ci((yield))


def _no_skips_in_ci(report):
    """A test skips where a tool or the corpus is absent. CI has them all, so there a skip is a fault."""
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr}"
    return report
