"""`retape export --otlp` and `-o run.otlp.json`. tests/real_agents also sends to a real trace server."""

import gzip
import json
import socket
import ssl
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx2
import pytest
import trustme
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from support.project import Project
from support.transcripts import KEY, Result, counts, result, text, through_a_trace, use

import retape
from retape.mock import MockProvider, Reply, ToolCall, Usage
from retape.model.errors import InvalidInput, RetapeError
from retape.otlp import sending
from retape.otlp.sending import Collector
from retape.otlp.spans import spans_of
from retape.store.bundle import write_bundle
from retape.workflow import ChatAgent


@pytest.fixture(scope="module")
def session():
    def fare(to: str):
        return {"Porto": 80}[to]

    calls = [ToolCall(name="fare", arguments={"to": to}) for to in ("Porto", "Atlantis")]
    script = [Reply(tool_calls=calls, usage=Usage(100, 10, 40)), Reply("80.", usage=Usage(150, 5)), Reply(status=401)]
    with MockProvider(script) as provider, retape.open_store(":memory:") as store:
        with retape.record(store=store):
            ChatAgent("small", tools=[fare], base_url=f"{provider.url}/v1")(f"Fare? {KEY}")
            httpx2.post(
                f"{provider.url}/v1/messages", json={"model": "big", "messages": [{"role": "user", "content": "Hi"}]}
            )
            retape.tool(fare)("Porto")
            httpx2.get(provider.url)
        return store.load()


@pytest.fixture
def collector():
    """It gives its `answers` in order, and then accepts everything."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.seen.append((self.path, self.headers, self.rfile.read(int(self.headers["content-length"]))))
            status, body = server.answers.pop(0) if server.answers else (200, b"")
            self.send_response(status)
            self.send_header("Content-Type", "application/x-protobuf")
            self.send_header("Retry-After", "0")
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.answers, server.url = [], [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def tree(spans):
    names = {span["spanId"]: span["name"] for span in spans}
    return [(names.get(span.get("parentSpanId")), span["name"]) for span in spans[1:]]


def test_a_recording_becomes_spans_that_import_with_its_counts(session, tmp_path):
    spans = spans_of(*session)
    assert [(span["name"], span["status"].get("code")) for span in spans[1:]] == [
        *[("chat small", None), ("execute_tool fare", None), ("execute_tool fare", 2), ("chat small", None)],
        *[("chat big", 2), (spans[-2]["name"], None), ("GET", 2)],
    ]
    assert {"key": "gen_ai.usage.input_tokens", "value": {"intValue": "100"}} in spans[1]["attributes"]
    again = through_a_trace(session, tmp_path)
    assert counts(again) == counts(session) and counts(again)["tool_calls"] == 3
    assert sum(event.type == "tool:result" for event in again.events) == 3


def test_a_subagent_is_inside_the_call_that_started_it(imported, tmp_path):
    def record(uuid, role, *content, **more):
        return {"type": role, "uuid": uuid, "parentUuid": None, "message": {"content": [*content]}, **more}

    inside = {"isSidechain": True, "agentId": "x"}
    [session] = imported(
        [
            record("1", "user", text("Go")),
            record("2", "assistant", use("a", "Read"), use("b", "Agent", prompt="Look\nhere")),
            record("3", "user", text("Look\nhere"), **inside),
            record("4", "assistant", use("c"), **inside),
            record("5", "user", result("c", "a.py"), **inside),
            record("6", "user", result("b", "Found"), result("a", "Text")),
            record("7", "user", text("Go")),
        ]
    ).sessions
    assert {("execute_tool Agent", "main/agent-1"), ("main/agent-1", "chat"), ("main/agent-1", "execute_tool Bash")} < {
        *tree(spans_of(*session))
    }
    again = through_a_trace(session, tmp_path)
    assert counts(again) == counts(session) and (counts(again)["user_turns"], counts(again)["tool_calls"]) == (2, 2)


def test_the_command_posts_protobuf_and_writes_the_same_spans(session, collector, tmp_path):
    project = Project(tmp_path)
    write_bundle(tmp_path / "run.jsonl", *session)
    project.env |= {
        "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url + "/base/",
        "OTEL_EXPORTER_OTLP_HEADERS": "Authorization=Bearer%20fake, x-team=a",
        "OTEL_EXPORTER_OTLP_TRACES_COMPRESSION": "gzip",
        "OTEL_RESOURCE_ATTRIBUTES": "service.name=no,team=a",
        "OTEL_SERVICE_NAME": "triage",
    }
    project.retape("export", tmp_path / "run.jsonl", "-o", tmp_path / "run.otlp.json", "--otlp")
    [(path, headers, body)] = collector.seen
    assert (path, headers["authorization"], headers["x-team"]) == ("/base/v1/traces", "Bearer fake", "a")
    [posted] = ExportTraceServiceRequest.FromString(gzip.decompress(body)).resource_spans
    assert {each.key: each.value.string_value for each in posted.resource.attributes} == {
        "service.name": "triage",
        "team": "a",
    }
    written = (tmp_path / "run.otlp.json").read_text()
    assert [(span.trace_id.hex(), span.span_id.hex(), span.name) for span in posted.scope_spans[0].spans] == [
        (span["traceId"], span["spanId"], span["name"])
        for span in json.loads(written)["resourceSpans"][0]["scopeSpans"][0]["spans"]
    ]
    assert KEY not in written and counts(Result(tmp_path / "run.otlp.json").sessions[0]) == counts(session)


def test_a_long_trace_goes_in_batches_and_a_busy_collector_is_tried_again(session, collector, monkeypatch):
    monkeypatch.setattr(sending, "_BATCH_BYTES", 3000)
    collector.answers.append((503, b""))
    variables = {
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": collector.url + "/own",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "http/json",
    }
    Collector("", variables).send(spans := spans_of(*session), {})
    batches = [json.loads(body)["resourceSpans"][0]["scopeSpans"][0]["spans"] for _, _, body in collector.seen[1:]]
    assert [span for batch in batches for span in batch] == spans and len(batches) > 1
    assert {path for path, _, _ in collector.seen} == {"/own"}


def test_what_a_collector_does_not_take_is_an_error_that_hides_the_password(session, collector):
    partly = ExportTraceServiceResponse(partial_success={"rejected_spans": 2, "error_message": "too old"})
    collector.answers += [(401, b"no key"), (200, partly.SerializeToString())]
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nobody = f"http://127.0.0.1:{closed.getsockname()[1]}"
        for url, cause in ((collector.url, "401.*no key"), (collector.url, "rejected 2.*too old"), (nobody, "4318")):
            with pytest.raises(RetapeError, match=cause) as raised:
                Collector(url.replace("//", "//me:hunter2@"), {}).send(spans_of(*session), {})
            assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("name", "value"),
    [("PROTOCOL", "grpc"), ("TIMEOUT", "5s"), ("HEADERS", "a"), ("HEADERS", "a=b%0Ac"), ("ENDPOINT", "nowhere")],
)
def test_a_bad_variable_is_named(name, value, collector):
    with pytest.raises(InvalidInput, match=f"OTEL_EXPORTER_OTLP_{name}"):
        Collector("", {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, f"OTEL_EXPORTER_OTLP_{name}": value})


def test_a_private_authority_is_trusted_only_if_its_variable_names_it(session, collector, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    accept, url = collector.get_request, collector.url.replace("http", "https")
    collector.get_request = lambda: (context.wrap_socket(accept()[0], server_side=True), ("127.0.0.1", 0))
    with pytest.raises(RetapeError, match="CERTIFICATE_VERIFY_FAILED"):
        Collector(url, {}).send(spans_of(*session), {})
    Collector(url, {"OTEL_EXPORTER_OTLP_CERTIFICATE": str(tmp_path / "ca.pem")}).send(spans_of(*session), {})
    assert len(collector.seen) == 1
