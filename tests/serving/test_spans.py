"""A trace's id is a tag, and a replay's spans go nowhere."""

from support.web import Web

TRACED = """
import opentelemetry.trace, retape
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

provider, exporter = TracerProvider(), InMemorySpanExporter()
provider.add_span_processor(BatchSpanProcessor(exporter))
provider.add_span_processor(SimpleSpanProcessor(exporter))
tracer = provider.get_tracer("app")

def work(name):
    with tracer.start_as_current_span(name):
        provider.force_flush()

with tracer.start_as_current_span("request") as span:
    retape.entry(work)("in an entry")
    with retape.record("block"):
        work("recorded")
with retape.replay("block"):
    work("replayed")
with retape.replay("block", pass_through=["opentelemetry"]):
    work("passed through")
work("afterwards")

@retape.entry
def own_trace():
    with tracer.start_as_current_span("own", context=context):
        retape.tool(lambda: None)()

context = opentelemetry.trace.set_span_in_context(span)
own_trace()
provider.force_flush()
print(f"{span.get_span_context().trace_id:032x}", *sorted(span.name for span in exporter.get_finished_spans()), sep=",")
"""


def test_spans_are_exported_except_from_a_replay(project):
    project.write("app.py", TRACED)
    trace, *names = project.run("python", "app.py", env={"RETAPE_RECORD": "1"}).stdout.strip().split(",")
    assert names == sorted(["afterwards", "in an entry", "own", "passed through", "recorded", "request"] * 2)
    assert [session["tags"] for session in project.sessions()] == [{"trace_id": trace}] * 3


def test_a_replayed_block_sends_nothing_to_langsmith(project):
    project.write(
        "app.py",
        """
        import os, langsmith, retape
        client = langsmith.Client(api_url=os.environ["WEB"], api_key="fake", info={})

        def work(name):
            langsmith.traceable(name=name, client=client)(lambda: None)()

        with retape.record():
            work("was recorded")
        with retape.replay():
            work("was replayed")
        client.flush()
        """,
    )
    with Web() as web:
        tracing = {
            "LANGSMITH_TRACING": "true",
            "LANGSMITH_ENDPOINT": web.url,
            "LANGSMITH_DISABLE_RUN_COMPRESSION": "true",
        }
        project.run("python", "app.py", env=web.environ | tracing)
    sent = b"".join(body for _, _, body, _ in web.seen)
    assert b"was recorded" in sent and b"was replayed" not in sent
