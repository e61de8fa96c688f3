"""Codex rollouts of every age."""

import json

import pytest

from retape.model.conversation import Image

META = {"timestamp": "2030-01-01T00:00:00Z", "type": "session_meta", "payload": {"id": "t"}}


def item(type, **fields):
    return {"type": "response_item", "payload": {"type": type, **fields}}


def event(type, **fields):
    return {"type": "event_msg", "payload": {"type": type, **fields}}


def says(role, *parts):
    content = [{"type": "input_text", "text": part} if isinstance(part, str) else part for part in parts]
    return item("message", role=role, content=content)


def old_mark(text):
    return event("user_message", message=text)


def new_mark(text):
    return event("item_completed", item={"type": "UserMessage", "content": [{"type": "text", "text": text}]})


def tokens(total, last):
    usage = {"total_token_usage": {"input_tokens": total}, "last_token_usage": {"input_tokens": last}}
    return event("token_count", info=usage)


def call(id):
    return item("function_call", name="shell", call_id=id, arguments='{"cmd": "ls"}')


def output(id, text):
    return item("function_call_output", call_id=id, output=text)


@pytest.mark.parametrize(
    "turn",
    [
        lambda text: [says("user", text), old_mark(text)],
        lambda text: [old_mark(text), says("user", text)],
        lambda text: [says("user", text), new_mark(text)],
        lambda text: [new_mark(text), says("user", text)],
        lambda text: [says("user", text), new_mark(text), old_mark(text)],
        lambda text: [old_mark(text)],
        lambda text: [says("user", text)],
    ],
)
def test_each_prompt_is_one_turn_however_it_is_marked(imported, turn):
    context = [says("developer", "rules"), says("user", "<environment_context>x</environment_context>")]
    reply = [event("agent_message", message="ok"), says("assistant", "ok")]
    found = imported([META, *context, *turn("again"), *reply, *turn("again"), *reply, *turn("<b> unanswered")])
    assert found.prompts == ["again", "again", "<b> unanswered"]
    assert found.texts("main")[2:] == ["again", "ok", "again", "ok", "<b> unanswered"]


def test_an_injection_of_a_new_kind_is_no_turn(imported):
    found = imported([META, says("user", "House rules"), says("user", "go"), says("user", "A skill"), new_mark("go")])
    assert found.prompts == ["go"]


def test_the_editors_wrapper_and_picture_tags_are_not_the_prompt(imported):
    wrapped = "# Context from my IDE setup:\n\n## Open tabs: a.py\n\n## My request for Codex:\nfix it\n"
    picture = {"type": "input_image", "image_url": "data:image/png;base64,AAAA"}
    shown = says("user", "<image name=[Image #1]>", picture, "</image>", "what is this?")
    found = imported([META, says("user", wrapped), old_mark(wrapped), shown, old_mark("what is this?")])
    assert found.prompts == ["fix it", "what is this?"]
    assert found.turns[1].prompt.parts[0] == Image("image/png", "AAAA")


def test_the_first_rollouts_have_no_wrappers(imported):
    items = [says("user", "<user_instructions>x"), says("user", "go"), call("a"), output("a", "done")]
    header = {"id": "t", "timestamp": "2025-08-01T00:00:00Z", "instructions": None}
    found = imported([header, {"record_type": "state"}, *(each["payload"] for each in items)])
    assert (found.prompts, found.tools, found.tally.unknown) == (["go"], [("shell", "done")], 0)


def test_code_mode_and_the_providers_own_calls(imported):
    script = 'text((await tools.exec_command({cmd:"ls"})).output)'
    parts = [{"type": "input_text", "text": "Script completed"}, {"type": "input_text", "text": "a.py"}]
    found = imported(
        [
            *(META, new_mark("go"), item("web_search_call", action={"query": "x"})),
            item("custom_tool_call", name="exec", call_id="a", input=script),
            event("item_completed", item={"type": "CommandExecution", "command": ["ls"]}),
            item("custom_tool_call_output", call_id="a", output=parts),
        ]
    )
    assert found.tools == [("exec", "Script completed\na.py")]
    assert found.turns[0].tools[0].call.arguments == script


@pytest.mark.parametrize(
    ("text", "failed"),
    [
        (json.dumps({"output": "x", "metadata": {"exit_code": 1}}), True),
        (json.dumps({"output": "x", "metadata": {"exit_code": 0}}), False),
        ("Exit code: 2\nWall time: 0 seconds\nOutput:\n", True),
        ("Chunk ID: 1\nProcess exited with code 0\nOutput:\nExit code: 2\n", False),
    ],
)
def test_a_failure_is_read_from_the_envelope(imported, text, failed):
    assert imported([META, old_mark("go"), call("a"), output("a", text)]).turns[0].tools[0].result.is_error is failed


@pytest.mark.parametrize(
    "records",
    [
        [tokens(10, 10), call("a"), output("a", ""), tokens(10, 10), tokens(30, 20), call("b")],
        [call("a"), tokens(10, 10), output("a", ""), tokens(10, 10), call("b"), tokens(30, 20)],
        [event("token_count", info=None), call("a"), output("a", ""), tokens(10, 10), call("b"), tokens(30, 20)],
    ],
)
def test_usage_goes_to_its_reply_once(imported, records):
    found = imported([META, {"type": "turn_context", "payload": {"model": "gpt-x"}}, old_mark("go"), *records])
    assert [(entry.reply.model, entry.usage.input_tokens) for entry in found.entries if entry.reply] == [
        ("gpt-x", 10),
        ("gpt-x", 20),
    ]


def test_a_usage_record_adds_nothing_to_its_event(imported):
    record = {"type": "token_usage_record", "payload": {"usage": {"input_tokens": 10}}}
    with_it, without = (imported([META, old_mark("go"), call("a"), *more, tokens(10, 10)]) for more in ([record], []))
    assert [event.payload for event in with_it.sessions[0].events] == [
        event.payload for event in without.sessions[0].events
    ]


@pytest.mark.parametrize("one", [1, 1.0, "1"])
def test_compaction_interruption_and_rollback(imported, one):
    history = {"message": "so far", "replacement_history": [says("user", "one")["payload"]]}
    found = imported(
        [
            *(META, old_mark("one"), event("turn_aborted", reason="interrupted")),
            {"type": "compacted", "payload": history},
            *(says("user", "regretted"), old_mark("regretted"), call("a"), event("thread_rolled_back", num_turns=one)),
            old_mark("two"),
        ]
    )
    assert (found.prompts, found.tools, found.turns[0].interrupted) == (["one", "two"], [], True)
    assert found.texts("abandoned")[0] == "regretted"
    assert found.of("system:compaction")[0].payload == {"summary": "so far"}


def test_an_outputs_envelope_says_whether_its_call_failed_and_how_long_it_took(imported):
    cases = [
        ("failed in sandbox: Cannot find dependency", True, None),
        ("failed in sandbox LinuxSeccomp with execution error: denied", True, None),
        ("exec command rejected by user", True, None),
        ("apply_patch verification failed: no such file", True, None),
        ("aborted", True, None),
        ("aborted.log\nfailed in sandbox", False, None),
        (
            json.dumps({"output": "failed in sandbox", "metadata": {"exit_code": 0, "duration_seconds": 11.9}}),
            False,
            11.9,
        ),
        ("Exit code: 1\nWall time: 2 seconds\nOutput:\nWall time: 9 seconds", True, 2),
        ("Chunk ID: 1\nWall time: 0.5012 seconds\nProcess exited with code 0\nOutput:\n", False, 0.5012),
    ]
    records = [each for id, (text, *_) in enumerate(cases) for each in (call(f"{id}"), output(f"{id}", text))]
    results = imported([META, *records]).of("tool:result")
    assert [("is_error" in each.payload, each.duration) for each in results] == [case[1:] for case in cases]
