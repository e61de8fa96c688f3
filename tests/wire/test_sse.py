"""The server-sent events parser gives the same events however its input is cut."""

from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from retape.wire.sse import Parser, ServerSentEvent, parse

quick = settings(derandomize=True, max_examples=60, deadline=None, database=None)

names = st.text("ab.: é", max_size=4)
events = st.lists(
    st.builds(ServerSentEvent, st.text("ab: \n\u2028\x0b\x85é☂😀", max_size=12), names, names), max_size=4
)
noise = st.lists(st.sampled_from([b"data", b"event", b":", b" ", b"\r", b"\n", b"\xe2", b"\xef\xbb\xbf", b"x"]))
cuts = st.lists(st.integers(0, 120), max_size=8)


def parse_cut(stream, positions):
    parser = Parser()
    chunks = (stream[start:end] for start, end in pairwise([0, *sorted(positions), None]))
    return [event for chunk in chunks for event in parser.feed(chunk)] + parser.close()


@pytest.mark.parametrize(
    ("stream", "expected"),
    [
        (b"", []),
        (b"event: e\r\nid: 7\r\ndata: a\r\n\r\ndata: b\r\r", [ServerSentEvent("a", "e", "7"), ServerSentEvent("b")]),
        (b": wait\n\nretry: 5\ndata: a\n: more\ndata:b\n\n", [ServerSentEvent("a\nb")]),
        (b"event: lost\n\ndata\n\n", [ServerSentEvent("")]),
        (b"data:  a: b \n\n", [ServerSentEvent(" a: b ")]),
        (b" data: indented\n\n", [ServerSentEvent("indented")]),
        (b"\xef\xbb\xbfdata: \xe2\x98\x82\n\n", [ServerSentEvent("☂")]),
        (b"data: cut \xe2\x98", [ServerSentEvent("cut \ufffd")]),
        (b"data: no blank line\r", [ServerSentEvent("no blank line")]),
    ],
)
def test_whole_and_a_byte_at_a_time(stream, expected):
    assert parse(stream) == expected
    assert parse_cut(stream, range(len(stream))) == expected


def test_an_event_comes_out_with_the_byte_that_ends_it():
    parser = Parser()
    assert parser.feed(b"data: a\r\n") == []
    assert parser.feed(b"\r") == [ServerSentEvent("a")]
    assert parser.feed(b"\n") == parser.close() == []


def test_encoding():
    assert ServerSentEvent("a\r\nb\r", "e", "1").encode() == b"event: e\nid: 1\ndata: a\ndata: b\ndata: \n\n"


@quick
@given(events, st.sampled_from([b"\n", b"\r\n", b"\r"]), cuts)
def test_encoded_events_come_back(sent, line_end, positions):
    stream = b"".join(event.encode() for event in sent).replace(b"\n", line_end)
    assert parse(stream) == sent
    assert parse_cut(stream, range(len(stream))) == sent
    assert parse_cut(stream, positions) == sent


@quick
@given(noise.map(b"".join), cuts)
def test_cuts_do_not_change_how_noise_reads(stream, positions):
    assert parse_cut(stream, positions) == parse_cut(stream, range(len(stream))) == parse(stream)
