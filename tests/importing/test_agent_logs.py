"""Gemini CLI, OpenCode, SWE-agent, mini-swe-agent and Inspect, and the cassettes of cassetter and LangChain."""

import gzip
import json

import httpx2
import pytest
import yaml
from support.transcripts import Result, text, write

import retape
from retape.importers.archives import zipfile
from retape.mock import MockProvider
from retape.model.conversation import Usage
from retape.model.errors import InvalidInput


def figures(found):
    usage = sum((entry.usage for entry in found.entries), Usage())
    return sum(entry.model_calls for entry in found.entries), usage.input_tokens, usage.output_tokens


def test_gemini_cli_replaces_rewinds_and_keeps_what_a_rewrite_drops(imported):
    tokens = {"input": 100, "output": 5, "cached": 40, "thoughts": 3, "tool": 2}
    answer = {"functionResponse": {"id": "c", "name": "ls", "response": {"output": "a.py"}}}
    reply = {"id": "2", "type": "gemini", "content": "", "tokens": tokens}
    found = imported(
        [
            {"sessionId": "s", "projectHash": "p"},
            {"$set": {"messages": [{"id": "0", "type": "user", "content": [{"text": "<session_context>"}]}]}},
            {"id": "1", "type": "user", "content": [{"text": "List"}]},
            reply,
            {**reply, "toolCalls": [{"id": "c", "name": "ls", "args": {}, "result": [answer], "status": "success"}]},
            {"id": "3", "type": "user", "content": [answer]},
            {"id": "4", "type": "user", "content": "Never mind"},
            {**reply, "id": "5", "content": "Fine"},
            {"$rewindTo": "4"},
            {"$set": {"messages": [{"id": "6", "type": "user", "content": "A summary"}]}},
            {"id": "7", "type": "user", "content": "/quit"},
        ]
    )
    assert (found.prompts, found.tools, figures(found)) == (["List"], [("ls", "a.py")], (2, 204, 16))
    assert (found.texts("abandoned"), len(found.of("tool:result"))) == (["Never mind", "Fine"], 1)
    assert found.tally.mapped + found.tally.skipped.total() == 11


def test_opencode_counts_each_step_and_a_fork_once(tmp_path):
    def export(prefix):
        tokens = {"input": 10, "output": 4, "reasoning": 3, "cache": {"read": 100, "write": 20}}
        tool = {"type": "tool", "callID": "c", "tool": "bash", "state": {"status": "error", "input": {}, "error": "no"}}
        start, end = {"type": "step-start"}, {"type": "step-finish", "tokens": tokens}
        steps = [start, tool, end, start, text("Done"), {**end, "tokens": {**tokens, "total": 137}}]
        said = [
            ("user", [text("Go"), {**text("A file"), "synthetic": True}]),
            ("assistant", steps),
            ("assistant", [tool]),
        ]
        messages = [
            {"info": {"id": f"{prefix}{at}", "role": role, "time": {"created": 1.9e12 + at}}, "parts": parts}
            for at, (role, parts) in enumerate(said)
        ]
        messages[1]["info"]["tokens"] = tokens
        return Result(write(tmp_path / f"{prefix}.json", [{"info": {"id": prefix}, "messages": messages}]))

    found = export("a")
    assert (found.prompts, found.tools, figures(found)) == (["Go"], [("bash", "no")] * 2, (2, 260, 11))
    with retape.open_store(":memory:") as store:
        for each in (found, export("b")):
            store.add(*each.sessions[0])
        said = retape.analyze(store).conversation
    assert (said.user_turns, said.model_calls, said.tool_calls, said.token_usage.input_tokens) == (1, 2, 2, 260)


def test_swe_agent_skips_demonstrations_and_counts_the_calls_that_it_threw_away(imported):
    call = {"id": "c", "function": {"name": "bash", "arguments": "{}"}}
    history = [
        {"role": "assistant", "content": "Like this", "action": "ls", "is_demo": True},
        {"role": "user", "content": "Fix it"},
        {"role": "assistant", "content": "Looking", "action": "ls", "tool_calls": [call]},
        {"role": "tool", "content": [text("a.py")], "tool_call_ids": ["c"]},
        {"role": "assistant", "content": "Done", "action": "submit now\n"},
    ]
    stats = {"tokens_sent": 900, "tokens_received": 30, "api_calls": 3}
    found = imported([{"history": history, "trajectory": [{"observation": "diff"}], "info": {"model_stats": stats}}])
    assert (found.prompts, found.tools) == (["Fix it"], [("bash", "a.py"), ("submit", "diff")])
    assert figures(found) == (3, 900, 30) and "1 of the run's model calls" in found.tally.warnings[0]


def test_mini_swe_agent_in_each_of_its_shapes(imported):
    extra = {"response": {"usage": {"prompt_tokens": 100, "cache_read_input_tokens": 60, "completion_tokens": 5}}}
    output = [{"type": "function_call", "call_id": "c", "name": "bash", "arguments": "{}"}]
    messages = [
        {"role": "user", "content": "Fix it with\n```bash\nexample\n```"},
        {"role": "assistant", "content": "```bash\nls\n```", "extra": extra},
        {"role": "user", "content": "<returncode>2</returncode>"},
        {"role": "user", "content": "Give one action", "extra": {**extra, "interrupt_type": "FormatError"}},
        {"object": "response", "output": output, "usage": {"input_tokens": 100, "output_tokens": 5}},
        {"type": "function_call_output", "call_id": "c", "output": "a.py"},
        {"role": "exit", "content": ""},
    ]
    found = imported([{"trajectory_format": "mini-swe-agent-1.1", "messages": messages}])
    assert (len(found.prompts), figures(found), found.tally.unknown) == (1, (3, 300, 15), 0)
    assert [(use.call.arguments, use.result.is_error) for use in found.turns[0].tools] == [
        ({"command": "ls"}, True),
        ({}, False),
    ]


def inspect_sample():
    ask = {"role": "user", "content": "attachment://a"}
    calling = {"role": "assistant", "content": "", "tool_calls": [{"id": "c", "function": "ls", "arguments": {}}]}
    answer, done = {"role": "tool", "tool_call_id": "c", "content": "a.py"}, {"role": "assistant", "content": "Done"}

    def model(message, total=115, **more):
        usage = {"input_tokens": 60, "output_tokens": 5, "input_tokens_cache_read": 50, "total_tokens": total}
        return {"event": "model", "output": {"choices": [{"message": message}], "usage": usage}, **more}

    events = [
        model(calling, input=[ask]),
        {"event": "tool", "id": "c", "function": "ls", "arguments": {}, "result": "a.py"},
        model(done, 65, input_refs=[[0, 3]]),
        {"event": "span_begin", "id": "s", "type": "scorer"},
        model(done, span_id="s", input=[{"role": "user", "content": "Grade it"}]),
        model(done, span_id="s", cache="read"),
    ]
    return {
        "id": 1,
        "epoch": 1,
        "target": "",
        "messages": [ask, calling, answer, done],
        "attachments": {"a": "List"},
        "events": [{**each, "timestamp": f"2030-01-01T00:00:0{at}Z"} for at, each in enumerate(events)],
        "events_data": {"messages": [ask, calling, answer]},
        "model_usage": {"m": {"input_tokens": 280, "output_tokens": 15}},
    }


@pytest.mark.parametrize("form", ["json", "eval", "no events"])
def test_inspect_reads_each_sample_once(tmp_path, form):
    header, sample = {"version": 2, "eval": {"task": "t", "model": "m"}}, inspect_sample()
    samples = [{**sample, "epoch": epoch} | ({"events": []} if form == "no events" else {}) for epoch in (1, 2)]
    path = write(tmp_path / "log", [{**header, "samples": samples}])
    if form == "eval":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_ZSTANDARD) as archive:
            members = {"samples/1.json": samples[0], "samples/2.json": samples[1], "summaries.json": samples}
            for name, member in (members | {"header.json": header}).items():
                archive.writestr(name, json.dumps(member, indent=1))
    found = Result(path)
    assert (found.prompts, found.tools) == (["List"] * 2, [("ls", "a.py")] * 2)
    assert (figures(found), found.tally.warnings) == ((4 if form == "no events" else 8, 560, 30), [])


def test_another_zip_archive_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "logs.zip", "w") as archive:
        archive.writestr("chat.json", '{"role": "user", "content": "Hi"}')
    with pytest.raises(InvalidInput, match="Unpack it first"):
        Result(tmp_path / "logs.zip")


URL = "URL-OF-THE-TEST"
ASK = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "user": None}
ANSWER = {"object": "chat.completion", "choices": [{"message": {"content": "Hello"}}], "usage": {"prompt_tokens": 16}}
JSON = {"content-type": ["application/json"]}
MASKED = dict.fromkeys(["Content-Type", "Content-Encoding", "Content-Length", "Date"], "**REDACTED**")
CASSETTES = {
    "cassetter": yaml.safe_dump(
        {
            "interactions": [
                {
                    "request": {
                        "method": "POST",
                        "uri": URL,
                        "headers": JSON,
                        "body": {"type": "json", "content": ASK},
                    },
                    "response": {
                        "status": 200,
                        "body": {"type": "binary", "content": json.dumps(ANSWER).encode().hex()},
                    },
                }
            ]
        }
    ).encode(),
    "cassetter's TOML": f"""version = 1
        [[interactions]]
        request = {{ method = "POST", uri = "{URL}", body_type = "json", body_content = '{json.dumps(ASK)}' }}
        response = {{ status = 200, body_type = "json", body_content = '{json.dumps(ANSWER)}' }}""".encode(),
    "LangChain": (
        yaml.safe_dump(
            {
                "requests": [{"method": "POST", "uri": URL, "headers": MASKED, "body": json.dumps(ASK).encode()}],
                "responses": [
                    {
                        "status": {"code": 200},
                        "headers": MASKED,
                        "body": {"string": gzip.compress(json.dumps(ANSWER).encode())},
                    }
                ],
            }
        ).encode()
    ),
}


@pytest.mark.filterwarnings("ignore:The session holds no lanes")
@pytest.mark.parametrize("name", CASSETTES)
def test_a_cassette_counts_and_replays(imported, name):
    with MockProvider([]) as provider, retape.open_store(":memory:") as store:
        url = f"{provider.url}/v1/chat/completions"
        found = imported([gzip.compress(CASSETTES[name].replace(URL.encode(), url.encode()))])
        with retape.replay(store.add(*found.sessions[0]).id, store=store):
            assert httpx2.post(url, json=ASK).json() == ANSWER
    assert (found.prompts, figures(found), provider.requests) == (["Hi"], (1, 16, 0), [])


def test_a_masked_url_is_told_from_the_reply(imported):
    found = imported([CASSETTES["LangChain"].replace(URL.encode(), b"'**REDACTED**'")])
    assert figures(found) == (1, 16, 0) and "its URL is masked" in found.tally.warnings[0]
