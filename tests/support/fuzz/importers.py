"""A small file of each format, changed, then imported, read as a conversation, and scrubbed."""

import gzip
import json
from base64 import b64encode
from pathlib import Path

import yaml

from retape.importers import FORMATS
from retape.importers.scrubbing import Scrubber
from retape.importers.source import Source
from retape.importers.stand_ins import StandIns
from retape.model.manifest import Redaction
from retape.wire.rendering import lines_of
from support.fuzz.mutation import damaged, mutated
from support.transcripts import KEY, Claude, Result, result, text, use

TIME = "2030-01-01T00:00:00Z"
USAGE = {"input_tokens": 3, "output_tokens": 2, "cache_read_input_tokens": 1}
PICTURE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
CHAT = [
    {"role": "system", "content": f"Use {KEY} at https://example.com as ann@example.com."},
    {"role": "user", "content": [text("Hi"), {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}}]},
    {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "ls", "arguments": '{"a": 1}'}}]},
    {"role": "tool", "tool_call_id": "c", "content": "done", "timestamp": TIME},
]
URL, ASKED = "https://example.com/v1/chat/completions?key=a", json.dumps({"model": "m", "messages": CHAT})
ANSWER = json.dumps({"choices": [{"message": CHAT[2], "finish_reason": "stop"}], "usage": {"prompt_tokens": 1}})
PACKED = gzip.compress(ANSWER.encode(), mtime=0)


def _claude_code():
    file = Claude()
    first = file.user([text("<system-reminder>a</system-reminder>Hi"), PICTURE])
    file.assistant({"type": "thinking", "thinking": "Hm"}, use("c", command="ls"), usage=USAGE, id="m")
    file.add("progress", data={"agentId": "a", "message": {"type": "user", "message": {"content": "Look"}}})
    file.user([result("c", [text("done")], is_error=True)], toolUseResult={"agentId": "a"})
    file.user("<command-name>/cost</command-name>", parent=first)
    file.add("system", subtype="local_command", content="<local-command-stdout>")
    file.add("system", subtype="compact_boundary", error={"message": "busy"})
    file.add("attachment", attachment={"type": "queued_command", "prompt": "More"})
    file.user("Aside", isSidechain=True, agentId="b")
    return [*file.records, {"type": "summary", "summary": "Title", "leafUuid": first}]


def _codex():
    payloads = [
        ("session_meta", {"id": "t", "base_instructions": {"text": "Be brief."}}),
        ("turn_context", {"model": "m"}),
        ("response_item", {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Hi"}]}),
        ("event_msg", {"type": "user_message", "message": "Hi", "images": ["data:image/png;base64,AA"]}),
        ("response_item", {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}]}),
        ("response_item", {"type": "function_call", "name": "shell", "call_id": "c", "arguments": '{"cmd": "ls"}'}),
        ("response_item", {"type": "function_call_output", "call_id": "c", "output": "Exit code: 1\nOutput:"}),
        ("event_msg", {"type": "token_count", "info": {"total_token_usage": USAGE, "last_token_usage": USAGE}}),
        ("event_msg", {"type": "item_completed", "item": {"type": "UserMessage", "content": [text("Again")]}}),
        ("event_msg", {"type": "thread_rolled_back", "num_turns": 1}),
        ("compacted", {"message": "So far"}),
    ]
    return [{"timestamp": TIME, "type": kind, "payload": payload} for kind, payload in payloads]


def _pi():
    call = {"type": "toolCall", "id": "c", "name": "ls", "arguments": {"a": 1}}
    messages = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": [call], "usage": {"input": 1}, "stopReason": "aborted", "model": "m"},
        {"role": "toolResult", "toolCallId": "c", "toolName": "ls", "content": [text("done")]},
        {"role": "bashExecution", "command": "ls", "output": "a"},
    ]
    entries = [*({"type": "message", "message": each} for each in messages), {"type": "compaction", "summary": "a"}]
    linked = [{"id": f"{n}", "parentId": f"{n - 1}", "timestamp": TIME, **each} for n, each in enumerate(entries)]
    return [{"type": "session", "id": "s"}, *linked]


def _atif():
    asked = {"source": "user", "message": "Hi", "timestamp": TIME}
    results = [{"source_call_id": "c", "content": "done", "subagent_trajectory_ref": [{"trajectory_id": "t"}]}]
    calls = [{"tool_call_id": "c", "function_name": "ls", "arguments": {"a": 1}}]
    step = {"source": "agent", "tool_calls": calls, "observation": {"results": results}, "metrics": USAGE}
    head = {"schema_version": "ATIF-v1.7", "agent": {"name": "a", "model_name": "m"}, "notes": "n"}
    return [{**head, "steps": [asked, step], "subagent_trajectories": [{"trajectory_id": "t", "steps": [asked]}]}]


def _cassette():
    headers = {"Authorization": ["Basic YTpi"], "Content-Type": ["application/json"], "Cookie": "a=b"}
    request = {"method": "POST", "uri": URL, "body": ASKED, "headers": headers}
    form = {"body": "--b\r\nContent-Disposition: form-data; name=a\r\n\r\nb\r\n--b--"}
    form["headers"] = {"Content-Type": ["multipart/form-data; boundary=b"]}
    packed = {"headers": {"Content-Encoding": ["gzip"], "Date": ["Tue, 01 Jan 2030 00:00:00 GMT"]}}
    responses = [
        {"status": {"code": 200, "message": "OK"}, "body": {"string": PACKED}, **packed},
        {"status_code": 200, "parsed_body": json.loads(ANSWER), "headers": {"Content-Encoding": ["deflate"]}},
    ]
    pairs = zip([request, request | form], responses, strict=True)
    return [{"interactions": [{"request": asked, "response": answer} for asked, answer in pairs]}]


def _har():
    request = {"method": "POST", "url": URL, "postData": {"mimeType": "application/json", "text": ASKED}}
    request |= {"cookies": [{"name": "a", "value": "b"}], "queryString": [{"name": "key", "value": "a"}]}
    content = {"text": b64encode(PACKED).decode(), "encoding": "base64", "size": 9}
    response = {"status": 200, "headers": [{"name": "content-encoding", "value": "gzip"}], "content": content}
    entry = {"startedDateTime": TIME, "time": 9, "timings": {"receive": 1}, "request": request, "response": response}
    return [{"log": {"entries": [entry]}}]


def _gemini_cli():
    answer = {"functionResponse": {"id": "c", "name": "ls", "response": {"output": "a.py"}}}
    reply = {"id": "2", "type": "gemini", "content": "Hi", "timestamp": TIME, "tokens": {"input": 9, "output": 5}}
    reply["toolCalls"] = [{"id": "c", "name": "ls", "args": {}, "result": [answer], "status": "success"}]
    asked = {"id": "1", "type": "user", "content": [{"text": "List"}]}
    return [{"sessionId": "s", "projectHash": "p"}, asked, reply, {"$rewindTo": "2"}, {"$set": {"messages": [asked]}}]


def _opencode():
    tokens = {"input": 10, "output": 4, "cache": {"read": 100, "write": 20}}
    tool = {"type": "tool", "callID": "c", "tool": "bash", "state": {"status": "error", "input": {}, "error": "no"}}
    steps = [{"type": "step-start"}, tool, text("Done"), {"type": "step-finish", "tokens": tokens}]
    said = {"user": [text("Go")], "assistant": steps}
    messages = [{"info": {"id": role, "role": role, "time": {"created": 1.9e12}}, "parts": said[role]} for role in said]
    return [{"info": {"id": "s"}, "messages": messages}]


def _swe_agent():
    history = [{"role": "user", "content": "Fix it"}, {"role": "assistant", "content": "Done", "action": "submit"}]
    stats = {"tokens_sent": 900, "tokens_received": 30, "api_calls": 3}
    return [{"history": history, "trajectory": [{"observation": "diff"}], "info": {"model_stats": stats}}]


def _inspect():
    ask, done = {"role": "user", "content": "attachment://a"}, {"role": "assistant", "content": "Done"}
    output = {"choices": [{"message": done}], "usage": {"input_tokens": 60, "output_tokens": 5}}
    events = [{"event": "model", "timestamp": TIME, "input": [ask], "output": output}]
    sample = {"id": 1, "epoch": 1, "messages": [ask, done], "attachments": {"a": "List"}, "events": events}
    return [{"version": 2, "eval": {"task": "t", "model": "m"}, "samples": [sample]}]


def _cassetter():
    request = {"method": "POST", "uri": URL, "body": {"type": "json", "content": json.loads(ASKED)}}
    response = {"status": 200, "body": {"type": "binary", "content": PACKED.hex()}}
    return [{"interactions": [{"request": request, "response": response}]}]


def _langchain():
    exchanges = _cassette()[0]["interactions"]
    return [{f"{side}s": [exchange[side] for exchange in exchanges] for side in ("request", "response")}]


def _trace():
    messages = json.dumps([{"role": "user", "parts": [{"type": "text", "content": "Hi"}]}])
    said = {
        "operation.name": "chat",
        "input.messages": messages,
        "output.messages": messages,
        "usage.input_tokens": "9",
    }
    attributes = [{"key": f"gen_ai.{key}", "value": {"stringValue": value}} for key, value in said.items()]
    span = {"traceId": "a" * 32, "name": "chat m", "startTimeUnixNano": "1", "endTimeUnixNano": "2"}
    spans = [
        span | {"spanId": "b" * 16},
        span | {"spanId": "c" * 16, "parentSpanId": "b" * 16, "attributes": attributes},
    ]
    return [{"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}]


SAMPLES = {
    "Claude Code": _claude_code(),
    "Codex": _codex(),
    "Pi and OpenClaw": _pi(),
    "ATIF": _atif(),
    "Gemini CLI": _gemini_cli(),
    "OpenCode": _opencode(),
    "SWE-agent": _swe_agent(),
    "mini-swe-agent": [{"trajectory_format": "mini-swe-agent-1.1", "messages": CHAT}],
    "Inspect": _inspect(),
    "cassetter cassettes": _cassetter(),
    "LangChain cassettes": _langchain(),
    "vcrpy cassettes": _cassette(),
    "HAR": _har(),
    "event logs": [
        {"id": "e", "type": "user:input", "data": {"text": "Hi"}, "metadata": {"timestamp": 1.9e12, "sessionId": "s"}},
        {"seq": 1, "ts": TIME, "category": "tool", "type": "tool:call", "data": {"name": "ls"}, "durationMs": 5},
        {"seq": 2, "ts": TIME, "type": "message:user", "data": {"message": {"role": "user"}}, "correlationId": "c"},
    ],
    "OpenTelemetry": _trace(),
    "OpenAI chat": [{"messages": CHAT, "model": "m", "system": "Be brief."}] * 2,
    "chat messages": CHAT,
}
assert list(SAMPLES) == [format.name for format in FORMATS]


def _saved(chance, name, records):
    if name.endswith("cassettes"):
        return yaml.dump(records[0], Dumper=yaml.CSafeDumper).encode()
    if chance.random() < 0.2:
        return json.dumps(records[0] if len(records) == 1 else records, indent=1).encode()
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def attempt(chance):
    name = chance.choice(list(SAMPLES))
    records = list(SAMPLES[name])
    for _ in range(chance.choice([0, 1, 1, 1, 3])):
        at = chance.randrange(len(records))
        records[at] = mutated(chance, records[at], SAMPLES[name])
    if chance.random() < 0.2:
        records = chance.choices(records, k=len(records))
    content = _saved(chance, name, records)
    if chance.random() < 0.3:
        content = damaged(chance, gzip.compress(content, mtime=0) if chance.random() < 0.1 else content)
    path = Path("input")
    path.write_bytes(content)
    for entry in Result(path).entries:
        list(lines_of(entry))
    if chance.random() < 0.5:
        Scrubber(Source(str(path)), StandIns(Redaction())).write("scrubbed")
