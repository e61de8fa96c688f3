import os

import pytest
from support.postgres import Cluster, programs
from support.project import QUIET, Project

os.environ.update(QUIET)
os.environ.pop("RETAPE_STORE", None)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


@pytest.fixture(scope="session")
def postgres():
    """This test process's own server. A test that stops it starts it again."""
    pytest.importorskip("psycopg")
    if programs() is None:
        pytest.skip("PostgreSQL is not installed")
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def postgres_url(postgres):
    """An empty database, with the password in its URL."""
    return postgres.new_database()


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
