import os

import pytest
from support.project import QUIET, Project

os.environ.update(QUIET)
os.environ.pop("RETAPE_STORE", None)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")
