"""OpenTelemetry: each request carries a trace header, and a thread exports the spans in batches."""

import os
import sys

from openai import OpenAI
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.instrumentation.httpx import HTTPX2ClientInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

# The mock answers 404 here, and the exporter does not try again.
collector = os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1/v1") + "/traces"
traces = TracerProvider()
traces.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(collector), schedule_delay_millis=50))
HTTPX2ClientInstrumentor().instrument(tracer_provider=traces)

client = OpenAI()
for room in ("front", "back"):
    with traces.get_tracer("stock").start_as_current_span(room) as span:
        answer = client.responses.create(model="gpt-4o", instructions=f"Look in the {room} room.", input=sys.argv[1])
    print(answer.output_text, span.context.trace_id, span.end_time - span.start_time)
traces.force_flush()
