import pytest
from support.transcripts import Result, write


@pytest.fixture
def imported(tmp_path):
    return lambda records, **options: Result(write(tmp_path / "session.jsonl", records), **options)
