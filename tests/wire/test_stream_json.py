"""A Claude Code that the program runs reads as a conversation."""

import json
import subprocess

import retape
from retape.wire.rendering import lines_of
from retape.wire.transcript import entries
from retape.wire.turns import turns


def said(type, *blocks, **fields):
    return {"type": type, "message": {"role": type, "model": "claude-x", "content": [*blocks]}, **fields}


def test_prompts_replies_calls_and_usage_are_read_whatever_the_chunks(tmp_path):
    output = [
        {"type": "control_request", "request": {"subtype": "mcp_message"}},
        said("assistant", {"type": "tool_use", "id": "t1", "name": "fare", "input": {"city": "Porto"}}),
        said("assistant", {"type": "text", "text": "A subagent's."}, parent_tool_use_id="t1"),
        said("user", {"type": "tool_result", "tool_use_id": "t1", "content": "80 €"}),
        said("assistant", {"type": "text", "text": "It is 80."}),
        [1],
        {"type": "result", "usage": {"input_tokens": 7, "cache_read_input_tokens": 3, "output_tokens": 2}},
    ]
    text = "".join(json.dumps(line) + "\n" for line in output).encode()
    prompt = json.dumps({"type": "user", "message": {"role": "user", "content": "The fare?"}}).encode() + b"\n"
    command = ["sh", "-c", 'read x; for part in "$1" "$2"; do printf %s "$part"; read x; done', "sh"]
    command += [text[:150], text[150:], "--output-format", "stream-json"]
    store = tmp_path / "store.db"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with retape.record("t", store=store), subprocess.Popen(command, **pipes) as child:
        child.stdin.write(prompt)
        assert child.stdout.read(4096) == text[:150]
        child.communicate(b"\n\n")
    with retape.open_store(store) as opened:
        events = list(opened.events("t"))
    assert [line for entry in entries(events) for line in lines_of(entry)][1:] == [
        ("user", "The fare?"),
        ("assistant", '→ fare(city="Porto")'),
        ("tool", "fare ← 80 €"),
        ("assistant", "It is 80."),
        ("output", "[1]\n(exit 0)"),
    ]
    [turn] = turns(events)
    assert (turn.final_text, turn.usage.total_tokens, turn.tools[0].result.content) == ("It is 80.", 12, "80 €")
    retape.assert_trajectory("t", [("fare", {"city": "Porto"})], store=store)
