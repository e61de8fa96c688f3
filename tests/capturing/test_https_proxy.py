"""`retape record --proxy` for a program whose addresses are fixed: it reaches the proxy through HTTPS_PROXY."""

import os
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4

import pytest
import trustme

from retape.server import proxy_routes


class Answers(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
        self.server.seen.append((self.headers["host"], self.path, body))
        self.send_response(302 if self.path == "/moved" else 200)
        self.send_header("location", "/here")
        self.end_headers()
        self.wfile.write(f"{self.path} {uuid4()}\n".encode())

    do_GET = do_POST

    def log_message(self, *_):
        pass


@pytest.fixture
def site(project, tmp_path):
    """A server behind TLS, whose authority the user has named for Node alone."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("localhost", "127.0.0.1").configure_cert(context)
    (tmp_path / "site.pem").write_bytes(b"# Saved on Windows\r\n" + authority.cert_pem.bytes().replace(b"\n", b"\r\n"))
    project.env |= {"NODE_EXTRA_CA_CERTS": str(tmp_path / "site.pem"), "NO_PROXY": "localhost,127.0.0.1"}
    with ThreadingHTTPServer(("127.0.0.1", 0), Answers) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.seen, server.host = [], f"localhost:{server.server_port}"
        project.env["SITE"] = f"https://{server.host}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def record(project, script, *flags, **options):
    project.write("agent.sh", script)
    return project.retape("record", "--proxy", *flags, "--", "sh", "-e", "agent.sh", **options)


def test_calls_to_a_fixed_address_replay_and_the_authority_is_the_runs_alone(project, site):
    script = """
        curl -sS -d question=first -H "authorization: Bearer $SITE_TOKEN" "$SITE/ask?page=1"
        curl -sSL "$SITE/moved"
        python -c 'import os, urllib.request as r; print(r.urlopen(os.environ["SITE"] + "/python").read())'
        echo "$SSL_CERT_FILE" >>files; head -n 4 "$SSL_CERT_FILE" | tr -d '\\n' >>authorities; echo >>authorities
        grep -c PRIVATE "$SSL_CERT_FILE" || true
    """
    token = "token-that-is-made-up-4711"
    recorded = record(project, script, env={"SITE_TOKEN": token})
    paths = [("/ask?page=1", "question=first"), ("/moved", ""), ("/here", ""), ("/python", "")]
    assert site.seen == [(site.host, *one) for one in paths]
    assert recorded.stdout.endswith("\n0\n")
    events = project.events()
    assert [event["payload"]["url"] for event in events if event["type"] == "http:request"] == [
        f"https://{site.host}/{path}" for path in ("ask", "moved", "here", "python")
    ]
    assert token not in str(events)

    project.same_again(recorded)
    assert len(site.seen) == 4
    assert len(set((project.folder / "authorities").read_text().split("\n")[:2])) == 2
    assert [os.path.exists(path) for path in (project.folder / "files").read_text().split()] == [False, False]

    project.edit("agent.sh", "first", "second")
    assert project.diverges()[0][0]["path"] == "body.question"
    assert len(site.seen) == 4


def test_clients_that_use_the_port_in_other_ways_are_served_or_told_why_not(project, site):
    project.write(
        "client.py",
        """
        import os, socket
        from urllib.parse import urlsplit

        def send(*heads):
            with socket.create_connection(("127.0.0.1", urlsplit(os.environ["HTTPS_PROXY"]).port)) as connection:
                for head in heads:
                    connection.sendall(f"{head}\\r\\nhost: localhost\\r\\nconnection: close\\r\\n\\r\\n".encode())
                    answer = connection.recv(999) if head != heads[-1] else connection.makefile("rb").read()
            print(answer.split()[1].decode())

        site, base = os.environ["SITE"], urlsplit(os.environ["OPENAI_BASE_URL"])
        send(f"GET {site}/whole HTTP/1.1")
        send(f"GET {base.geturl()}/absolute HTTP/1.1")
        send(f"CONNECT {base.netloc} HTTP/1.1", f"GET {base.path}/tunnelled HTTP/1.1")
        send(f"GET {site}/socket HTTP/1.1\\r\\nupgrade: websocket\\r\\nconnection: upgrade")
        for bad in ("GET /openai/v1/models", "CONNECT localhost", "CONNECT a..b:443", "GET ftp://localhost/"):
            send(f"{bad} HTTP/1.1")
        """,
    )
    recorded = record(project, "python client.py", env={"OPENAI_BASE_URL": f"https://{site.host}/v1"})
    assert recorded.stdout.split() == ["200", "200", "200", "426", "400", "400", "400", "400"]
    assert [path for _, path, _ in site.seen] == ["/whole", "/v1/absolute", "/v1/tunnelled"]
    warning, _ = recorded.stderr.splitlines()
    assert "does not carry WebSockets" in warning
    project.same_again(recorded)
    assert len(site.seen) == 3


@pytest.mark.parametrize("pattern", ["localhost", "local*"])
def test_a_host_that_is_passed_through_stays_live(project, site, pattern):
    # By its name it is reached directly, and shows its own certificate. A pattern leaves it to the proxy to pass on.
    recorded = record(project, 'curl -sS -d a=1 "$SITE/live"', "--pass-through", pattern)
    assert recorded.stdout != project.replay().stdout
    assert site.seen == [(site.host, "/live", "a=1")] * 2
    assert project.events(type="http:request") == []


def test_a_certificate_that_either_side_refuses_is_named(project, site):
    script = 'curl -s --cacert "$OWN" "$SITE/pinned" || echo refused; curl -sS "$SITE/unknown"'
    recorded = record(project, script, env={"OWN": project.env.pop("NODE_EXTRA_CA_CERTS")})
    assert "did not accept the proxy's TLS" in recorded.stderr
    assert "--pass-through localhost" in recorded.stderr
    assert recorded.stdout.startswith("refused\n") and "CERTIFICATE_VERIFY_FAILED" in recorded.stdout
    assert site.seen == []


def test_without_the_extra_it_says_so_and_serves_base_urls(project, site):
    project.write("hidden/trustme.py", "raise ImportError")
    script = 'curl -sS "$OPENAI_BASE_URL/models"; echo "[$HTTPS_PROXY]"'
    recorded = record(project, script, env={"PYTHONPATH": "hidden", "OPENAI_BASE_URL": f"https://{site.host}/v1"})
    assert "pip install '.[https]'" in recorded.stderr
    assert recorded.stdout.startswith("/v1/models ") and recorded.stdout.endswith("[]\n")


@pytest.mark.parametrize(
    ("base", "path", "real"),
    [
        ("https://api.anthropic.com", "/anthropic/messages", "/v1/messages"),
        ("https://api.anthropic.com", "/anthropic/v1/messages", "/v1/messages"),
        ("https://api.anthropic.com", "/anthropic/api/hello", "/api/hello"),
        ("https://example.test/v1", "/anthropic/v1/messages", "/messages"),
        ("https://example.test/gateway", "/anthropic/gateway/messages", "/messages"),
    ],
)
def test_an_anthropic_base_url_with_no_path_gets_its_version(base, path, real):
    assert proxy_routes.Upstream("ANTHROPIC_BASE_URL", base).resolve(path) == base + real
