import os
import signal

import pytest
from support.postgres import Cluster, programs, sql
from support.project import QUIET, Project

os.environ.update(QUIET)
os.environ.pop("RETAPE_STORE", None)
# A shell starts a background job with Ctrl-C ignored, and the programs that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than there are cores, since many tests wait for a timer or a server."""
    return len(os.sched_getaffinity(0)) + 1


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
    url = postgres.new_database()
    yield url
    # At once, while its hundreds of files have yet to reach the disk.
    sql(postgres.url(), f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, project):
    """Where an empty store of each kind can be made. The project's commands use it."""
    found = str(project.store) if request.param == "sqlite" else request.getfixturevalue("postgres_url")
    project.env["RETAPE_STORE"] = found
    return found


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
