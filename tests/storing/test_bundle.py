"""Bundles, and the commands that list, show, check, move and delete sessions."""

import json
import os
import random
import uuid
from difflib import ndiff
from hashlib import sha256

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.sessions import conversation, event, exactly, json_data, quick, sealed

from retape.model.errors import Damaged, InvalidInput
from retape.model.frozen import digests, encode, freeze
from retape.server.mock import MockProvider, Reply
from retape.store import bundle, pieces
from retape.store.bundle import read_bundle, write_bundle
from retape.store.compression import zstd

SESSION = sealed([*conversation(2, size=0), event(4, "future:kind", payload={"text": "é\u2028"})], name="triage")


@pytest.fixture
def path(tmp_path):
    write_bundle(tmp_path / "run.jsonl", *SESSION)
    return tmp_path / "run.jsonl"


@pytest.fixture
def plain(path):
    """Format 1 has nothing taken out of its lines, so a test can write them."""
    write_bundle(path, *sealed(SESSION.events, format_version=1))


@quick
@given(st.lists(st.dictionaries(st.sampled_from(["body", "arguments", "headers", "a"]), json_data), max_size=4))
def test_any_payload_comes_back_exactly(path, payloads):
    session = sealed([event(seq, payload=payload) for seq, payload in enumerate(payloads)])
    path.write_bytes(b"".join(bundle._lines(*session)))
    assert exactly(read_bundle(path).events) == exactly(session.events)


LONG = "naïve " * 20
repetitive = st.recursive(
    st.sampled_from([1, 1.0, True, None, "a", LONG, json.dumps({"a": [LONG]}), "{" + LONG]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["0", "a", "$quote", "$$quote", "$piece", "like"]), inner, max_size=2)
    ),
    max_leaves=4,
)


@settings(quick, max_examples=300)
@given(st.lists(st.fixed_dictionaries({"url": st.just("u" * 40), "a": repetitive, "body": repetitive}), max_size=6))
def test_payloads_that_repeat_each_other_come_back_exactly(path, payloads):
    session = sealed([event(seq, payload=payload) for seq, payload in enumerate(payloads)])
    path.write_bytes(b"".join(bundle._lines(*session)))
    assert exactly(read_bundle(path).events) == exactly(session.events)


UUID = "b2345678-9abc-4def-8123-456789abcdef"
fragments = st.sampled_from(
    ["¤", '"', "\\", "\b", "\x01", '"id":"', '"created":', "abcdefg1", "1.5", UUID, UUID[1:], "localhost:", "a.py:"]
)
varied = st.recursive(
    st.sampled_from([1, 1.5e300, -1, None, [[1, 2], 3], [[1], 2.5]]) | st.lists(fragments, max_size=4).map("".join),
    lambda inner: (
        st.lists(inner, max_size=2)
        | inner.map(json.dumps)
        | st.dictionaries(
            st.sampled_from(["id", 'a"id', "id\\", "created", "$piece", "$pieces", "¤"]), inner, max_size=2
        )
    ),
    max_leaves=4,
)
times = st.sampled_from([0.0, 1000.000001, 1 / 3, -5.0, 1e14])


@settings(quick, max_examples=200)
@given(
    st.lists(
        st.tuples(st.sampled_from(["a:open", "a:b"]), times, st.sampled_from(["headers", "a"]), varied), max_size=5
    )
)
def test_what_varies_comes_back_exactly_from_any_batch(path, monkeypatch, given):
    monkeypatch.setattr(bundle, "_BATCH_LINES", 3)
    session = sealed([event(seq, type, timestamp=at, payload={k: v}) for seq, (type, at, k, v) in enumerate(given)])
    path.write_bytes(b"".join(bundle._lines(*session)))
    assert exactly(read_bundle(path).events) == exactly(session.events)


def as_a_provider_answers(seed, opening):
    """Ten streamed calls, with all that a provider and the clock change from one recording to the next."""
    chance, events, messages = random.Random(seed), [], list(opening)

    def add(type, payload, cause=None):
        link = {"caused_by": cause, "correlation_id": f"effect-{cause or len(events)}"} if "llm" in type else {}
        when = round(1.7e9 + len(events) + chance.random(), 6)
        events.append(event(len(events), type, type.partition(":")[0], timestamp=when, payload=payload, **link))

    for number in range(10):
        add("system:readings", {"values": {"clock a:f": [chance.getrandbits(50)]}, "after": len(events)})
        call, start = f"call_{chance.getrandbits(90):x}", len(events)
        messages.append(
            {"role": "tool", "tool_call_id": call, "content": f"{number} {uuid.UUID(int=chance.getrandbits(128))}"}
        )
        where = {"url": f"http://127.0.0.1:{4000 + seed}/v1", "location": f"agent.py:{seed + number % 2} in ask()"}
        add("llm:request", {**where, "body": {"messages": list(messages)}})
        add("llm:open", {"status": 200, "headers": [["date", str(chance.randrange(2))]]}, start)
        for word in ("yes", "no"):
            noise = {"id": f"chatcmpl-{call}", "created": 17 + seed, "obfuscation": "x" * chance.randrange(12)}
            add("llm:chunk", {"text": "data: " + json.dumps({**noise, "content": word})}, start)
        add("llm:response", {"usage": {"input_tokens": len(str(messages))}}, start)
    return [line.decode() for line in bundle._lines(*sealed(events))]


@pytest.mark.parametrize(
    "edited",
    [
        [{"role": "system", "content": "Be kind."}],
        [{"role": "system", "content": "Be brief."}, {"content": "Be kind."}],
    ],
    ids=["changed", "added"],
)
def test_a_new_recording_changes_the_edited_message_and_the_two_ends(edited):
    old, new = as_a_provider_answers(1, [{"role": "system", "content": "Be brief."}]), as_a_provider_answers(2, edited)
    assert len(new) > 70
    assert (new[0], new[-1]) != (old[0], old[-1])
    [added] = [line for line in ndiff(old[1:-1], new[1:-1]) if line.startswith("+")]
    assert "Be kind." in added


def interleaved(calls, seed=0):
    """Requests of three conversations, which mostly grow and sometimes lose or change a message."""
    chance, threads = random.Random(seed), [[], [], []]
    for seq in range(calls):
        messages = chance.choice(threads)
        if seed and messages and chance.random() < 0.1:
            messages[chance.randrange(len(messages))] = chance.choice([freeze({"n": 1.0}), freeze({"n": 1})])
            del messages[: chance.randrange(2)]
        messages.append(freeze({"n": seq}))
        yield event(seq, payload={"body": {"messages": list(messages)}})


@pytest.mark.parametrize("seed", range(4))
def test_scattered_messages_come_back_exactly(path, seed):
    session = sealed(list(interleaved(500, seed)))
    write_bundle(path, *session)
    assert exactly(read_bundle(path).events) == exactly(session.events)


def test_packing_costs_what_is_new_however_scattered_the_messages(monkeypatch):
    looked_up = []
    monkeypatch.setattr(pieces, "digests", lambda items: looked_up.extend(items) or digests(items))
    packer = pieces.Packer()
    packed = [packer.pack(each.payload)[0] for each in interleaved(3000)]
    assert len(looked_up) < 3200
    assert max(len(payload["body"]["messages"]["$pieces"]) for payload in packed) < 30


@pytest.mark.parametrize(
    "ask",
    [
        "openai.OpenAI(); ask = lambda m: client.chat.completions.create(**m).choices[0].message.content",
        "anthropic.Anthropic(); ask = lambda m: client.messages.create(max_tokens=9, **m).content[0].text",
    ],
    ids=["openai", "anthropic"],
)
def test_a_bundle_is_under_twice_its_conversation(project, ask):
    project.write(
        "agent.py",
        f"import json, {ask.partition('.')[0]}\nmessages, client = [], {ask}\n"
        "for n in range(40):\n"
        "    messages.append({'role': 'user', 'content': f'question {n:4} ' * 70})\n"
        "    messages.append({'role': 'assistant', 'content': ask({'model': 'm', 'messages': messages})})\n"
        "print(len(json.dumps(messages)))",
    )
    with MockProvider([Reply(f"an answer {n:3} " * 70) for n in range(40)]) as provider:
        size = int(project.record(env=provider.environ).stdout)
    project.retape("export", "-o", "run.jsonl")
    text = (project.folder / "run.jsonl").read_text()
    assert len(text) < 2 * size
    assert text.count("an answer  30 " * 70) == text.count("question   30 " * 70) == 1


def test_each_message_is_there_once_as_plain_text(path):
    write_bundle(path, *sealed(conversation(30, word="naïve")))
    assert [path.read_text().count(f'"naïve {number} ') for number in range(30)] == [1] * 30


@pytest.mark.parametrize(
    "save",
    [
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\n" + data.replace(b"\n", b" \n\n"),
        bytes.rstrip,
    ],
)
def test_an_editors_habits_do_no_harm(path, save):
    path.write_bytes(save(path.read_bytes()))
    assert read_bundle(path) == SESSION


def test_every_altered_byte_and_every_lost_line_is_damage(path):
    content = path.read_bytes()
    lines = content.splitlines(keepends=True)
    altered = [content[:at] + bytes([content[at] ^ 1 << at % 3]) + content[at + 1 :] for at in range(len(content))]
    for data in [*altered, *(b"".join(lines[:at] + lines[at + 1 :]) for at in range(1, len(lines))), content * 2]:
        path.write_bytes(data)
        with pytest.raises(Damaged):
            read_bundle(path)


def test_a_compressed_bundle_is_read_and_its_damage_found(tmp_path):
    path = tmp_path / "run.jsonl.zst"
    write_bundle(path, *SESSION)
    assert read_bundle(path) == SESSION
    content = path.read_bytes()
    # Every bit of the frame's header and of the seal, and one of each other byte.
    flips = (
        (at, 1 << bit)
        for at in range(len(content))
        for bit in range(8)
        if bit == at % 8 or not 16 < at < len(content) - 56
    )
    for data in (content[:-1], *(content[:at] + bytes([content[at] ^ bit]) + content[at + 1 :] for at, bit in flips)):
        path.write_bytes(data)
        with pytest.raises(Damaged):
            read_bundle(path)


def test_other_programs_can_compress_and_decompress_a_bundle(path):
    compressed = path.with_suffix(".jsonl.zst")
    write_bundle(compressed, *SESSION)
    assert zstd.decompress(compressed.read_bytes()) == path.read_bytes()
    compressed.write_bytes(zstd.compress(path.read_bytes()))
    assert read_bundle(compressed) == SESSION


@pytest.mark.parametrize("name", ["run.jsonl", "run.jsonl.zst"])
def test_a_flipped_byte_fails_verify_and_is_not_replayed(project, name):
    project.write("agent.py", "import retape\nprint(retape.tool(lambda: 'Porto', name='find')())")
    project.record()
    project.retape("export", "-o", name)
    content = bytearray((project.folder / name).read_bytes())
    content[len(content) // 2] ^= 1
    (project.folder / name).write_bytes(content)
    project.retape("verify", name, code=1)
    assert project.retape("replay", name, "--", "python", "agent.py", code=2).stdout == ""


@pytest.mark.parametrize("umask", [0, 0o277])
def test_what_is_written_is_for_its_owner_alone(project, path, umask):
    project.write("chat.json", '[{"role": "user", "content": "Hello"}]')
    commands = [("export", path, "-o", f"out.{kind}") for kind in ("jsonl", "jsonl.zst", "html")]
    for command in [*commands, ("scrub", "chat.json", "-o", "out.json")]:
        project.write(command[-1], "readable by all")
        before = os.umask(umask)
        try:
            project.retape(*command)
        finally:
            os.umask(before)
        assert (project.folder / command[-1]).stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "payload",
    [
        {"a": [{"$quote": ["piece", 0, "a"]}] * 300},
        {"headers": {"$pieces": [[0, 0]] * 300}},
        {"body": {"messages": {"$pieces": [[0, 0]] * 300}}},
        {"body": {str(key): {"$piece": 0} for key in range(300)}},
        {"body": {"messages": {"$pieces": [1]}}},
    ],
    ids=range(5),
)
def test_a_few_bytes_that_stand_for_a_great_many_are_refused(plain, path, payload):
    lines = [{"piece": 0, "value": {"a": "x" * 2**20}}, {"piece": 1, "value": [1, 1]}, event(0, payload=payload)]
    path.write_bytes(b"\n".join([path.read_bytes().splitlines()[0], *map(encode, lines)]))
    with pytest.raises(Damaged, match=r"line 4: .*(past the limit|nested more than)"):
        read_bundle(path)


@pytest.mark.parametrize(
    ("old", "new", "error", "words"),
    [
        ('"seq":1,', '"seq":"1",', Damaged, "line 5: .*`seq`"),
        ('"category":"state"', '"category":"x"', Damaged, "line 9: .*`category`"),
        ('"paths":{}', '"paths":3', Damaged, r"line 1: .*`manifest\.environment\.paths`"),
        ("[[1,2]]", "[[1,99]]", Damaged, "line 7: pieces 1 to 99"),
        ('"text":', '"text":' + "[" * 100_000, Damaged, "line 9"),
        ('1,"manifest":{"format_version":1', '3,"manifest":{"format_version":3', InvalidInput, "format 3.*Upgrade"),
        ('"format_version":1', '"format_version":3', Damaged, "format 3.*Upgrade"),
    ],
    ids=range(7),
)
def test_an_error_names_its_line_and_field(plain, path, old, new, error, words):
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(error, match=words):
        read_bundle(path)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"category":"state"', '"category":"x"', "line 9: .*`category`"),
        ("[[1,2]]", "[[1,99]]", "line 7: pieces 1 to 99"),
        ('"text":"', '"text":"¤¤¤¤¤¤¤¤¤', "line 9: its row"),
        ('"varying":[', '"varying":[[],', "line 10: `varying` has 9 rows for 8 lines"),
        ('{"type":"future', '<<<<<<< HEAD\n{"type":"future', "line 9: JSON is malformed"),
    ],
    ids=range(5),
)
def test_a_good_hash_does_not_excuse_a_line_or_its_row(path, old, new, words):
    above, _, last = path.read_text().replace(old, new).rpartition('{"sha256":"')
    rows = last.partition('"varying":')[2].removesuffix("}\n")
    path.write_text(f'{above}{{"sha256":"{sha256((above + rows).encode()).hexdigest()}{last[64:]}')
    with pytest.raises(Damaged, match=words):
        read_bundle(path)


@pytest.mark.parametrize(("limit", "size"), [("MAX_LINE_BYTES", 100), ("MAX_BYTES", 1000), ("MAX_USES", 3)])
def test_input_past_a_limit_is_refused(path, monkeypatch, limit, size):
    monkeypatch.setattr(bundle, limit, size)
    with pytest.raises((InvalidInput, Damaged), match="limit"):
        read_bundle(path)


def test_a_write_that_fails_keeps_the_old_file(path):
    def failing():
        yield event(0)
        raise OSError(28, "No space left on device")

    with pytest.raises(InvalidInput, match="No space left"):
        write_bundle(path, SESSION.manifest, failing())
    assert (os.listdir(path.parent), read_bundle(path)) == (["run.jsonl"], SESSION)


def test_a_session_moves_between_stores_through_the_commands(project):
    project.write("agent.py", "import retape\nprint(retape.tool(lambda city: city + '\\x1b[2J', name='find')('Porto'))")
    assert "No sessions" in project.retape("ls").stderr
    assert not project.store.parent.exists()
    recorded = project.record("--name", "trip")
    shown = project.retape("show").stdout
    assert 'find(city="Porto")' in shown
    assert "\x1b" not in shown
    project.retape("export", "trip", "-o", "out/trip.jsonl")
    [manifest] = project.sessions()
    assert json.loads(project.retape("verify", "out/trip.jsonl", "--json").stdout)["integrity"] == manifest["integrity"]
    assert "trip" in project.retape("rm", "trip", "other", code=2).stderr
    project.retape("rm", "trip")
    assert project.sessions() == []
    project.retape("import", "out/trip.jsonl", "out/trip.jsonl", "--name", "back")
    assert project.retape("ls").stdout.splitlines()[1].split()[:2] == [manifest["id"], "back"]
    assert "is intact" in project.retape("verify", "back").stdout
    project.same_again(recorded, "back", "--", "python", "agent.py")


def test_verify_is_1_for_damage_and_2_for_bad_input(project, path):
    path.write_text(path.read_text().replace("turn 1", "turn 2"))
    assert "altered" in project.retape("verify", path, code=1).stdout
    project.write("empty.jsonl", "")
    for name, words in [("empty.jsonl", "is empty"), ("gone.jsonl", "No such file"), ("triage", "no store")]:
        assert words in project.retape("verify", name, code=2).stderr
    assert ".jsonl" in project.retape("export", path, "-o", "run.txt", code=2).stderr


@pytest.mark.parametrize(
    ("type", "payload", "words"),
    [
        ("llm:chunk", {"text": True}, r"payload\.text"),
        ("llm:chunk", {"base64": "A"}, "base64"),
        ("llm:open", {"headers": [["a"]]}, r"payload\.headers\[0\]"),
        ("llm:response", {"tool_calls": [{"id": "c"}]}, r"`name`.*payload\.tool_calls"),
        ("system:readings", {}, "`values`"),
        ("system:readings", {"values": {}, "after": []}, r"payload\.after"),
        ("system:output", {"text": True}, r"payload\.text"),
        ("system:turn", {"kind": {}}, r"payload\.kind"),
    ],
    ids=range(8),
)
def test_good_hashes_do_not_excuse_a_payload_of_the_wrong_shape(path, type, payload, words):
    write_bundle(path, *sealed([event(0, type, correlation_id="effect-0" if "llm" in type else None, payload=payload)]))
    with pytest.raises(Damaged, match=words):
        read_bundle(path)


def test_a_quote_cannot_be_a_whole_line(plain, path):
    path.write_text(path.read_text().replace('{"sha256"', '{"$quote":["piece",1,"role"]}\n{"sha256"'))
    with pytest.raises(Damaged, match="line 10"):
        read_bundle(path)


def test_effects_that_lack_their_fields_can_still_be_shown(project, path):
    link = {"correlation_id": "effect-0"}
    events = [event(0, "tool:call", "tool", **link), event(1, "tool:error", "tool", caused_by=0, **link)]
    write_bundle(path, *sealed(events))
    assert "call" in project.retape("show", path).stdout
    assert "no user turns" in project.retape("show", path, "--outline").stdout


def test_an_imported_bundle_is_the_same_session_and_its_command_is_not_run(project, path):
    session = sealed(conversation(2), name="triage", command=("python", "agent.py"))
    write_bundle(path, *session)
    for _ in range(2):
        project.retape("import", path)
        assert "unless you type it" in project.retape("replay", "triage", code=2).stderr
        path = path.with_name("again.jsonl")
        project.retape("export", "triage", "-o", path)
        project.retape("rm", "triage")
        assert read_bundle(path) == (session.manifest.with_(source="run.jsonl"), session.events)


def test_a_bundle_that_a_formatter_has_been_at_is_refused_with_the_cause(project, path):
    lines = path.read_text().split("\n")[:-1]
    path.write_text("\n".join(json.dumps(json.loads(line), sort_keys=True) for line in lines))
    assert "has been altered" in project.retape("import", path, code=2).stderr
    path.write_text("\r".join(lines), newline="")
    assert "CR alone" in project.retape("verify", path, code=1).stdout
