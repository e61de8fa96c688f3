"""One contract for every HTTP client. Each case runs bare, recorded and replayed, and must print the same."""

import pytest
from support.web import CHUNKS, Web, closed_port

CLIENTS = ["httpx2", "httpx2-async", "httpx", "httpx-async", "requests", "urllib", "aiohttp"]


@pytest.fixture(params=CLIENTS)
def agent(request, project):
    project.copy("tests/support/http_clients.py", "clients.py")
    project.env["CLIENT"] = request.param

    def write(body):
        project.write("agent.py", "from clients import *\nasync def main():\n" + body + "\nrun(main)\n")
        return project

    return write


def three_ways(project):
    """Returns what was printed, and what the server saw while recording."""
    with Web() as web:
        bare = project.run("python", "agent.py", env=web.environ)
    with Web() as web:
        recorded = project.record(env=web.environ)
    assert recorded.stdout == bare.stdout
    assert "cannot answer" not in recorded.stderr
    project.same_again(recorded)
    return recorded.stdout.splitlines(), web.seen


def test_bodies(agent):
    lines, seen = three_ways(
        agent("""
        print(await call("POST", "/echo", b'{"a": 1}'))
        print(await call("POST", "/echo", b'{"a": 1}'))
        print(digest(await call("GET", "/binary")))
        print(await call("GET", "/redirect"))
        print(await call("GET", "/flaky"))
        print(await call("HEAD", "/packed?as=gzip"))
        print(digest(await call("GET", "/packed?as=gzip")))
        print(await call("PUT", "/digest", generated([b"in ", b"pieces"])))
        """)
    )
    assert lines[:2] == ['(200, b\'{"n": 0, "size": 8}\')', '(200, b\'{"n": 1, "size": 8}\')']
    assert lines[4:6] == ["(503, b'busy')", "(200, b'')"]
    assert seen[-1][:3] == ("PUT", "/digest", b"in pieces")


def test_streams(agent):
    lines, _ = three_ways(
        agent("""
        print(await collect("/stream"))
        print(await collect("/stream", most=2))
        async for chunk in stream("/lockstep"):
            print(chunk)
            if chunk == b"one\\n":
                await call("POST", "/post")
        print(await collect("/cut"))
        print(await collect("/short"))
        """)
    )
    assert lines[:4] == [str(CHUNKS), str(CHUNKS[:2]), r"b'one\n'", r"b'two\n'"]
    assert lines[4].startswith(str(CHUNKS[:3])[:-1] + ", 'failed: ")
    assert "'failed: " in lines[5] or "urllib" in agent("").env["CLIENT"]


def test_errors_come_back_with_their_types(agent):
    lines, _ = three_ways(
        agent(f"""
        for url, timeout in [("http://127.0.0.1:{closed_port()}/", 30), ("/hang", 0.3)]:
            try:
                await call("GET", url, timeout=timeout)
            except Exception as error:
                print([cls.__name__ for cls in type(error).__mro__], without_addresses(str(error)))
        """)
    )
    assert "refused" in lines[0] or "Connect" in lines[0]
    assert "Timeout" in lines[1]


def test_a_changed_request_or_an_unread_answer_diverges(agent):
    project = agent("""
        try:
            await call("POST", "/echo?page=1", b'{"q": ["cheap"]}')
        except Exception:
            print("swallowed")
        print(len(await collect("/stream", most=5)))
        """)
    with Web() as web:
        project.record(env=web.environ)
    project.edit("agent.py", "cheap", "fast")
    [found], _ = project.diverges()
    assert (found["code"], found["path"], found["expected"], found["observed"]) == (
        *("event_payload_mismatch", "body.q[0]", "cheap", "fast"),
    )
    assert "agent.py:5 in main()" in found["frames"]
    project.edit("agent.py", "fast", "cheap")
    for before, after, code in [("most=5", "most=2", "event_missing"), ("most=2", "most=9", "event_unexpected")]:
        project.edit("agent.py", before, after)
        assert project.diverges()[0][0]["code"] == code


def test_a_pass_through_host_is_live_in_both_modes(agent):
    project = agent("""
        print(await call("GET", "/echo"), len(await collect("/stream")) > 0)
        """)
    with Web() as web:
        assert '"n": 0' in project.record("--pass-through", "127.0.0.1", env=web.environ).stdout
        assert '"n": 1' in project.replay().stdout
    assert not project.events(type="http:request")
