from fnmatch import fnmatchcase

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.flows import EPOCH, add_session

import retape
from retape.model.errors import InvalidInput
from retape.store.rows import RowReader

TYPES = ["tool:call", "tool:error", "llm:error", "user:input", "tool_call"]


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def store(request):
    location = ":memory:" if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()
    with retape.open_store(location) as opened:
        for name, count in (("a", 7), ("empty", 0), ("b", 11), ("c", 3)):
            add_session(opened, name, [(n % 6, TYPES[n % 5]) for n in range(count)])
        yield opened


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.none() | st.lists(st.sampled_from(["a", "b", "c", "empty"]), unique=True),
    st.lists(st.sampled_from(["tool:*", "*:error", "tool?call", "user:input", "[!t]*", "%", "\udcff"]), max_size=2),
    st.lists(st.sampled_from(["tool", "llm"]), max_size=1),
    st.tuples(st.integers(0, 2), st.integers(2, 6)),
    st.none() | st.integers(0, 12),
    st.integers(0, 12),
)
def test_a_query_gives_what_filtering_everything_would(store, sessions, types, categories, times, limit, offset):
    since, until = (EPOCH + seconds for seconds in times)
    expected = [
        (session, event)
        for session in (["a", "b", "c"] if sessions is None else sessions)
        for event in store.events(session)
        if any(fnmatchcase(event.type, pattern) for pattern in types or ["*"])
        and event.category in (categories or [event.category])
        and since <= event.timestamp <= until
    ][offset:][:limit]
    filters = {"types": types, "categories": categories, "since": since, "until": until}
    assert list(store.query(sessions, limit=limit, offset=offset, **filters)) == expected


def test_only_the_events_that_are_wanted_are_read(store, monkeypatch):
    read, real = [], RowReader.event
    monkeypatch.setattr(RowReader, "event", lambda self, row: read.append(row) or real(self, row))
    found = store.query(types="*:error", offset=5, limit=3)
    assert read == []
    assert [(session, event.seq) for session, event in found] == [("b", 6), ("b", 7), ("c", 1)]
    assert len(read) == 3


def test_statistics_count_what_the_store_holds(store):
    found = store.statistics()
    assert (found.sessions, found.events, found.states) == (4, 21, {"complete": 4})
    assert (found.event_types["tool:call"], found.first_event, found.last_event) == (6, EPOCH, EPOCH + 5)
    with retape.open_store(":memory:") as empty:
        assert (empty.statistics().events, empty.statistics().first_event) == (0, None)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"sessions": "nope"}, "no session 'nope'"),
        ({"categories": "tools"}, "a category is one of"),
        ({"since": "2030-01-01T00:00"}, "no time zone"),
        ({"since": 5, "until": 4}, "later than"),
        ({"offset": -1}, "not be negative"),
    ],
)
def test_a_bad_query_is_refused_before_it_is_read(store, options, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        store.query(**options)
