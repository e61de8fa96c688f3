"""A trace's id is a tag, and a replay's spans go nowhere."""

TRACED = """
import retape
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
provider.force_flush()
print(f"{span.get_span_context().trace_id:032x}", *sorted(span.name for span in exporter.get_finished_spans()), sep=",")
"""


def test_spans_are_exported_except_from_a_replay(project):
    project.write("app.py", TRACED)
    trace, *names = project.run("python", "app.py", env={"RETAPE_RECORD": "1"}).stdout.strip().split(",")
    assert names == sorted(["afterwards", "in an entry", "passed through", "recorded", "request"] * 2)
    assert [session["tags"] for session in project.sessions()] == [{"trace_id": trace}] * 2
