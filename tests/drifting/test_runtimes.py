"""One contract for every runtime, and the real Pi against the real Codex."""

import json
import runpy
import sys

import pytest
from support.drift import AGENT, FIXTURES, agent, installed, outputs, shell, transcript

from retape.drift import compare_runtimes
from retape.drift.runtimes import RUNTIMES
from retape.model.errors import InvalidInput
from retape.server.mock import MockProvider, Reply

pytestmark = installed("bwrap")
EVERY = [*(pytest.param(name, marks=installed(name)) for name in RUNTIMES), "command", "function"]


@pytest.fixture
def defined(monkeypatch):
    monkeypatch.syspath_prepend(AGENT.parent)
    yield {"command": agent(), "function": __import__("agent").answer}
    del sys.modules["agent"]


@pytest.mark.parametrize("name", EVERY)
def test_against_itself_it_is_clean_on_every_fixture(name, defined):
    summary = compare_runtimes(name, name, FIXTURES, runtimes=defined)
    assert [each.user_turn_count for each in summary.transcripts] == [3, 30, 2, 3, 3]
    assert [each.differences for each in summary.transcripts if each.first_drift_at_turn] == []
    edits = summary.transcripts[0].cells[name]
    assert [outputs(cell)[-1] for cell in edits] == ["hello world", "goodbye world", "goodbye moon\ndone"]
    assert edits[2].final_text == "It prints goodbye moon, then done."
    assert all(cell.usage.input_tokens and cell.seconds and cell.forgotten_turns == 0 for cell in edits)
    failed = summary.transcripts[2].cells[name][0].tool_calls[1].result
    assert (failed.output, failed.is_error, failed.exit_code) == ("tests: config.ini is missing", True, 3)


@pytest.mark.parametrize("name", EVERY)
def test_it_works_on_a_copy_in_a_jail(name, defined, tmp_path, monkeypatch):
    monkeypatch.setenv("SOME_SETTING", "private")
    (tmp_path / "private.txt").write_text("private")
    (tmp_path / "work").mkdir()
    (tmp_path / "work" / "a.txt").write_text("one\n")
    with MockProvider([]) as other:
        calls = [
            ("Read", {"file_path": "/old/project/a.txt"}),
            ("shell", {"command": ["bash", "-lc", "rm a.txt; pwd"], "workdir": "/old/project"}),
            shell(f'test -e {tmp_path}/private.txt || echo "hidden$SOME_SETTING"'),
            shell(f"(: < /dev/tcp/127.0.0.1/{other.url.rpartition(':')[2]}) 2>/dev/null || echo unreachable"),
            ("get_weather", {"city": "Oslo"}),
        ]
        path = transcript(tmp_path / "t.jsonl", calls, cwd="/old/project")
        [result] = compare_runtimes(name, "recorded", path, runtimes=defined, workspace="work").transcripts
    assert outputs(result.cells[name][0]) == ["one", "<workspace>", "hidden", "unreachable", "<unknown tool>"]
    assert result.cells[name][0].tool_calls[-1].native_name == "get_weather"
    assert result.drift == ["tool-result-shape"]
    assert (tmp_path / "work" / "a.txt").exists()


@pytest.mark.parametrize("name", EVERY)
def test_live_forwards_with_the_real_key_and_an_error_fails_one_turn(name, defined, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-fake-upstream-0123456789abcdef")
    path = transcript(tmp_path / "t.jsonl", [], [])
    refusal = Reply("Bad key sk-fake-upstream-0123456789abcdef", status=400)
    with MockProvider([refusal, Reply("Live words.")]) as upstream:
        options = {"provider_mode": "live-frontier", "provider_url": f"{upstream.url}/v1", "output_dir": "out"}
        [result] = compare_runtimes("recorded", name, path, runtimes=defined, **options).transcripts
    assert result.drift == ["failure-mode", "text-only"]
    assert result.cells[name][1].final_text == "Live words."
    assert {seen.headers["authorization"] for seen in upstream.requests} == {"Bearer sk-fake-upstream-0123456789abcdef"}
    assert not any(b"sk-fake-upstream" in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())


@installed("pi", "codex")
def test_pi_and_codex_part_only_where_they_truncate(project):
    ran = project.retape("drift", "--runtime-pair", "pi,codex", "--transcripts", FIXTURES, code=1, timeout=600)
    summary = json.loads((project.folder / ".retape/drift/summary.json").read_text())
    assert [each["first_drift_at_turn"] for each in summary["transcripts"]] == [None, 27, None, None, None]
    assert summary["transcripts"][1]["drift"] == ["none"] * 26 + ["tool-result-shape"] + ["none"] * 3
    cells = summary["transcripts"][0]["cells"]
    assert [call["native_name"] for call in cells["pi"][1]["tool_calls"]] == ["read", "edit", "bash"]
    assert [call["native_name"] for call in cells["codex"][1]["tool_calls"]] == [
        "exec_command",
        "apply_patch",
        "exec_command",
    ]
    assert "first drift at turn 27 (tool-result-shape)" in ran.stdout


@installed("pi", "codex")
def test_a_patch_of_several_files_and_failed_file_calls_are_the_same_on_both(tmp_path):
    patch = "*** Begin Patch\n*** Add File: a.txt\n+one\n+two\n*** Add File: b/c.txt\n+three\n*** End Patch"
    calls = [
        ("apply_patch", {"input": patch}),
        ("read", {"path": "a.txt", "offset": 1, "limit": 1}),
        ("read", {"path": "missing.txt"}),
        ("edit", {"path": "a.txt", "oldText": "four", "newText": "five"}),
        shell("cat b/c.txt; no-such-program"),
    ]
    [result] = compare_runtimes("pi", "codex", transcript(tmp_path / "t.jsonl", calls)).transcripts
    assert result.differences == [None]
    assert outputs(result.cells["pi"][0])[:5] == ["", "", "one", "<no such file>", "<text not found>"]


@installed("pi", "codex")
def test_settings_name_variants(tmp_path):
    (tmp_path / "pyproject.toml").write_text(
        '[tool.retape.runtimes]\na = {base = "pi", model = "m1", prompt = "Speak Latin."}\n'
        'b = {base = "codex", model = "m2", prompt = "Speak Greek."}\n'
    )
    with MockProvider(lambda request: Reply(request.model)) as upstream:
        options = {"provider_mode": "live", "provider_url": upstream.url}
        [result] = compare_runtimes("a", "b", transcript(tmp_path / "t.jsonl", []), **options).transcripts
    assert (result.differences[0].a, result.differences[0].b) == ("m1", "m2")
    sent = {seen.request.model: json.dumps(seen.body) for seen in upstream.requests}
    assert "Speak Latin." in sent["m1"]
    assert "Speak Greek." in sent["m2"]


@pytest.mark.parametrize("name", RUNTIMES)
def test_a_missing_program_is_named_with_its_install_command(name, monkeypatch):
    monkeypatch.setattr("retape.drift.programs.find", lambda name: None)
    with pytest.raises(InvalidInput, match=rf"{name} is not installed.*npm install -g @") as raised:
        compare_runtimes(name, "recorded", FIXTURES)
    version = str(raised.value).split("\n")[0].rpartition("@")[2]
    assert f"{name.upper()}_VERSION={version}\n" in (FIXTURES.parents[1] / "scripts/install-runtimes").read_text()


def test_a_closure_runs_only_without_the_jail():
    answer = runpy.run_path(str(AGENT))["answer"]

    async def loud(text):
        return answer(text).upper()

    with pytest.raises(InvalidInput, match="cannot be imported in the jail"):
        compare_runtimes(loud, "recorded", FIXTURES)
    [result] = compare_runtimes(loud, "recorded", FIXTURES / "tool-loop.jsonl", sandbox=False).transcripts
    assert result.drift == ["text-only"] * 3


def test_the_anthropic_sdk_finds_the_provider(tmp_path):
    (tmp_path / "words.py").write_text("MODEL = 'claude'")
    (tmp_path / "chat.py").write_text(
        "import anthropic, json, sys, words\n"
        "for line in sys.stdin:\n"
        "    messages = [{'role': 'user', 'content': json.loads(line)['text']}]\n"
        "    reply = anthropic.Anthropic().messages.create(model=words.MODEL, max_tokens=9, messages=messages)\n"
        "    print('a log line')\n"
        "    print(json.dumps({'text': reply.content[0].text}))\n"
    )
    path = transcript(tmp_path / "t.jsonl", [], [])
    [result] = compare_runtimes("chat", "recorded", path, runtimes={"chat": f"{sys.executable} chat.py"}).transcripts
    assert result.differences == [None, None]


def test_a_command_may_set_variables_and_a_hidden_file_is_explained(tmp_path):
    (tmp_path / "greeting.txt").write_text("Done")
    (tmp_path / "echo.py").write_text(
        "import json, os, sys\n"
        "greeting = open(os.path.join(os.path.dirname(__file__), 'greeting.txt')).read()\n"
        "for line in sys.stdin:\n"
        "    print(json.dumps({'text': greeting + os.environ['ENDING']}))\n"
    )
    path, runtimes = transcript(tmp_path / "t.jsonl", []), {"echo": f"env ENDING=' 1.' {sys.executable} -m echo"}
    [hidden] = compare_runtimes("echo", "recorded", path, runtimes=runtimes).transcripts
    assert "--mount" in hidden.cells["echo"][0].errors[0]
    [shown] = compare_runtimes("echo", "recorded", path, runtimes=runtimes, mounts=["greeting.txt"]).transcripts
    assert shown.drift == ["none"]
