"""HTTP and WebSockets over a program's own sockets."""

import hashlib
import json
import socket
import socketserver
import ssl
import threading
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace

import pytest
import trustme
from support.web import Web, closed_port
from websockets.sync.server import serve


@contextmanager
def serving(handle):
    """Yields the port of a server that calls `handle` for each connection."""
    handler = type("Handler", (socketserver.StreamRequestHandler,), {"handle": handle})
    kind = type("Server", (socketserver.ThreadingTCPServer,), {"daemon_threads": True, "request_queue_size": 64})
    with kind(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


def tunnel(handler):
    number = int(handler.rfile.readline().split()[1].rpartition(b":")[2])
    while handler.rfile.readline().strip():
        pass

    def copy(source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    with socket.create_connection(("127.0.0.1", number)) as far:
        handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        threading.Thread(target=copy, args=(handler.connection, far), daemon=True).start()
        copy(far, handler.connection)


def speak_as_model(peer):
    for message in map(json.loads, peer):
        if "setup" in message:
            replies = [{"setupComplete": {}}]
        elif "type" not in message:
            replies = [{"serverContent": {"modelTurn": {"parts": [{"text": "Olá"}]}, "turnComplete": True}}]
        else:
            replies = [{"type": "response.output_text.delta", "delta": "Olá"}, {"type": "response.done"}]
        for reply in replies:
            peer.send(json.dumps(reply))


@pytest.fixture
def servers(project):
    authority, tls, heard = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), []
    authority.issue_cert("api.invalid", "127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(path := project.folder.parent / "authority.pem")

    def talk(peer):
        heard.append("connected")
        if peer.request.path != "/talk":
            return speak_as_model(peer)
        peer.send("hello")
        for message in peer:
            heard.append(message)
            peer.close(4000, "done") if message == "bye" else peer.send(message[::-1])
        return None

    secure = Web()
    secure.socket = tls.wrap_socket(secure.socket, server_side=True, do_handshake_on_connect=False)
    with ExitStack() as stack:
        webs = [stack.enter_context(Web()), stack.enter_context(secure)]
        talkers = [stack.enter_context(serve(talk, "127.0.0.1", 0, ssl=one)) for one in (None, tls)]
        for talker in talkers:
            threading.Thread(target=talker.serve_forever, daemon=True).start()
        ports = [one.socket.getsockname()[1] for one in webs + talkers]
        ports += [closed_port(), stack.enter_context(serving(tunnel))]
        project.env |= {"PORTS": " ".join(map(str, ports)), "AUTHORITY": str(path), **webs[0].environ}
        project.copy("tests/support/socket_clients.py")
        yield SimpleNamespace(count=lambda: len(heard) + sum(len(web.seen) for web in webs), url=webs[0].url)


def test_every_client_runs_as_it_does_bare_and_replays(project, servers):
    bare = project.run("python", "agent.py")
    count = servers.count()
    recorded = project.record()
    assert recorded.stdout == bare.stdout
    assert recorded.stderr.startswith("Recorded") and servers.count() == 2 * count
    project.same_again(recorded)
    assert servers.count() == 2 * count
    events = project.events()
    first = next(event["payload"] for event in events if event["type"] == "http:request")
    assert (first["url"].rpartition(":")[0], first["body"]) == ("http://api.invalid", "first")
    sent = [event["payload"] for event in events if event["type"] == "websocket:send"]
    assert [one.get("body") for one in sent[:4:2]] == [{"say": "hi"}, "in pieces"]
    assert sent[4] == {"frame": "close", "code": 1000, "text": ""}


def test_realtime_responses_sockets_and_gemini_live(project, servers):
    project.write(
        "agent.py",
        """
        import asyncio, os, openai
        from google import genai
        url = "https://127.0.0.1:" + os.environ["PORTS"].split()[3]
        with openai.OpenAI(base_url=url).realtime.connect(model="gpt-realtime") as realtime:
            realtime.response.create()
            print(realtime.recv().delta, realtime.recv().type)
        async def main():
            client = openai.AsyncOpenAI(base_url=url)
            for connecting in (client.realtime.connect(model="gpt-realtime"), client.responses.connect()):
                async with connecting as peer:
                    await peer.response.create()
                    print((await peer.recv()).delta, (await peer.recv()).type)
            async with genai.Client(http_options={"base_url": url}).aio.live.connect(model="gemini-live") as live:
                await live.send_realtime_input(text="Hello")
                print([reply.text async for reply in live.receive()])
        asyncio.run(main())
        """,
    )
    key = "fake-0123456789abcdefghij"
    project.env["SSL_CERT_FILE"] = project.env["AUTHORITY"]
    recorded = project.record(env={"OPENAI_API_KEY": key, "GEMINI_API_KEY": key[::-1]})
    assert recorded.stdout == "Olá response.done\n" * 3 + "['Olá']\n" and recorded.stderr.startswith("Recorded")
    project.same_again(recorded)
    assert servers.count() == 4
    stored = json.dumps(project.events())
    assert key not in stored and key[::-1] not in stored
    shown = project.retape("show").stdout
    assert shown.index("response.create") < shown.index("response.output_text.delta") < shown.index("setupComplete")


def test_a_changed_message_diverges(project, servers):
    project.record(args=["websockets"])
    [found], _ = project.diverges(env={"WORD": "ho"})
    assert (found["type"], found["path"], found["observed"]) == ("websocket:send", "body.say", "ho")


@pytest.mark.parametrize("way", ["tunnel", "httpcore_on_anyio"])
def test_a_fork_connects_in_the_middle_of_a_replayed_connection(project, servers, way):
    project.record(args=[way])
    forked = project.retape("fork", env={"WORD": "ho"})
    assert hashlib.sha256(b"ho").hexdigest()[-40:] in forked.stdout and servers.count() == 3
    project.same_again(forked, env={"WORD": "ho"})


def test_other_protocols_run_unharmed_and_are_refused_by_name(project):
    def greet(handler):
        heard.append(1)
        handler.wfile.write(b"220 ready\n")
        handler.wfile.write(handler.rfile.readline().upper())

    heard = []
    with serving(greet) as number:
        project.write(
            "agent.py",
            f"""
            import asyncio, contextlib, socket
            async def talk(first):
                reader, writer = await asyncio.open_connection("127.0.0.1", {number})
                greeting = b"" if first else await reader.readline()
                writer.write(b"helo\\n")
                print(greeting + await reader.read())
                writer.close()
                await writer.wait_closed()
            def talk_on_thread():
                with socket.create_connection(("127.0.0.1", {number})) as raw, raw.makefile("rwb", 0) as file:
                    print(file.readline(), file.write(b"helo\\n"), file.read())
            for way in (lambda: asyncio.run(talk(True)), lambda: asyncio.run(talk(False)), talk_on_thread):
                with contextlib.suppress(ConnectionRefusedError):
                    way()
            """,
        )
        recorded = project.record()
        assert recorded.stdout == "b'220 ready\\nHELO\\n'\n" * 2 + "b'220 ready\\n' 5 b'HELO\\n'\n"
        assert f"agent.py:4 in talk(): opened a socket to 127.0.0.1:{number}" in recorded.stderr
        found, _ = project.diverges("--lenient")
    assert [one["location"] for one in found] == ["agent.py:4", "agent.py:4", "agent.py:11"]
    assert len(heard) == 3


@pytest.mark.parametrize("flags", [(), ("--pass-through", "127.0.0.1")])
def test_a_thread_that_waits_on_a_socket_lets_the_others_run(project, flags):
    """The server answers only when all have asked, and the gate must not have had to give up on any."""
    everybody = threading.Barrier(6, timeout=60)

    def answer(handler):
        handler.rfile.readline()
        everybody.wait()
        handler.wfile.write(b"ok")

    with serving(answer) as number:
        project.write(
            "agent.py",
            f"""
            import socket, concurrent.futures
            def query(_):
                with socket.create_connection(("127.0.0.1", {number})) as raw:
                    raw.sendall(b"query\\n")
                    return raw.recv(2)
            with concurrent.futures.ThreadPoolExecutor(6) as pool:
                print(set(pool.map(query, range(6))))
            """,
        )
        assert project.record(*flags).stdout == "{b'ok'}\n"
    turns = [event for event in project.events(type="system:turn") if "query" in event["lane"]]
    assert sum(turn["payload"]["kind"] == "resume" for turn in turns) == 12


def test_a_connection_is_shared_by_tools_and_by_blocks(project, servers):
    project.write(
        "agent.py",
        """
        import http.client, os, retape
        def ask():
            one.request("GET", "/echo")
            return one.getresponse().read()
        for replaying in (False, True):
            one = http.client.HTTPConnection(os.environ["WEB"].removeprefix("http://"))
            for name in "ab":
                with (retape.replay if replaying else retape.record)(name):
                    print(ask(), retape.tool(ask)(), ask())
        print(ask())
        """,
    )
    ran = project.run("python", "agent.py")
    lines = ran.stdout.splitlines()
    assert lines[:2] == lines[2:4] and '"n": 6' in lines[4] and "socket" not in ran.stderr


def test_respx_and_responses_still_see_their_calls(project, servers):
    project.write(
        "agent.py",
        """
        import asyncio, httpx, os, requests, responses, respx
        url = os.environ["WEB"]
        with respx.mock() as router:
            hook = router.post(url + "/hook").respond(204)
            router.route(path="/echo").pass_through()
            print(httpx.get(url + "/echo").text, httpx.post(url + "/hook"))
            print(asyncio.run(httpx.AsyncClient().get(url + "/echo")).text, hook.call_count)
        with responses.RequestsMock(passthru_prefixes=(url + "/echo",)) as router:
            hook = router.post(url + "/hook", status=204)
            print(requests.get(url + "/echo").text, requests.post(url + "/hook"), hook.call_count)
        """,
    )
    project.same_again(project.record())
    assert servers.count() == 3
