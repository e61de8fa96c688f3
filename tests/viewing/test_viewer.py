"""The viewer and the one-file report, in Chromium. Every wait is for a condition."""

import json
import random
import re
import shlex
from contextlib import contextmanager
from itertools import pairwise
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect
from support.browser import CHROMIUM, add, chat, chromium
from support.drift import agent, installed, transcript
from support.project import ROOT, Project
from support.sessions import anthropic_calls, conversation, event

import retape
from retape.model.conversation import Usage
from retape.server.loopback import LoopbackServer
from retape.server.mock import MockProvider, Reply, ToolCall
from retape.viewer.app import Viewer
from retape.viewer.edits import edits
from retape.viewer.library import Library
from retape.viewer.page import render
from retape.viewer.report import write_drift_report, write_report

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="no Chromium on PATH")
expect.set_options(timeout=60_000)

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
AGENT = """
    import json, os, time
    from concurrent.futures import ThreadPoolExecutor
    from urllib.request import Request, urlopen
    import retape

    @retape.tool
    def hold(city):
        # Neither returns until both have begun, so the two always overlap.
        open(f"{city}.{os.getpid()}", "w").close()
        while not all(os.path.exists(f"{each}.{os.getpid()}") for each in ("Lisbon", "Porto")):
            time.sleep(0.01)
        time.sleep(0.05)
        return f"{city} is held"

    def ask(messages):
        body = json.dumps({"model": "small", "messages": messages}).encode()
        url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
        request = Request(url, body, {"Content-Type": "application/json"})
        return json.load(urlopen(request))["choices"][0]["message"]

    messages = [{"role": "user", "content": "Hold the cheapest rooms, please."}]
    messages.append(ask(messages))
    calls = messages[-1]["tool_calls"]
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda call: hold(**json.loads(call["function"]["arguments"])), calls))
    messages += [{"role": "tool", "tool_call_id": c["id"], "content": r} for c, r in zip(calls, results)]
    print(ask(messages)["content"])
"""
FLOW = """
    from dataclasses import dataclass
    from retape.workflow import UserInput, Workflow, event

    @event("cart:added")
    @dataclass(frozen=True)
    class Added:
        item: str

    @dataclass(frozen=True)
    class Cart:
        owner: str = ""
        items: tuple = ()

    flow = Workflow("cart", initial_state=Cart(), store="carts.db")
    flow.on(UserInput)(lambda event, state: (Cart(event.payload.text), [Added("tea"), Added("jam")]))
    flow.on(Added)(lambda event, state: (Cart(state.owner, (*state.items, event.payload.item)), []))
    if __name__ == "__main__":
        flow.run("Ada", record=True, session_id="s1")
"""


def model(request):
    if any(message.tool_results for message in request.messages):
        return Reply("Both are held.")
    return Reply(tool_calls=[ToolCall(name="hold", arguments={"city": city}) for city in ("Lisbon", "Porto")])


@contextmanager
def viewing(project, *arguments):
    with project.start("retape", "view", "--no-browser", *arguments) as process:
        try:
            yield process.stdout.readline().strip() or pytest.fail(process.stderr.read())
        finally:
            process.terminate()
        assert (process.wait(60), "Traceback" in process.stderr.read()) == (0, False)


@pytest.fixture(scope="module")
def browser():
    # Not for the whole run: while Playwright is open, its loop is this thread's running loop.
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    """Whatever a test does, the page must raise nothing, break no policy and ask for nothing from elsewhere."""
    clipboard = ["clipboard-read", "clipboard-write"]
    context = browser.new_context(viewport={"width": 1400, "height": 900}, permissions=clipboard)
    context.set_default_timeout(60_000)
    page, faults = context.new_page(), []
    own = re.compile(r"data:|file:.*\.html(#|$)|http://127\.0\.0\.1:\d+/(api/|#|$)")
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("console", lambda message: "status of 400" in message.text or faults.append(message.text))
    page.on("request", lambda request: own.match(request.url) or faults.append(request.url))
    yield page
    context.close()
    assert faults == []


@pytest.fixture(scope="module")
def hotels(tmp_path_factory):
    """A concurrent run, a replay of it that diverged, and a fork from there."""
    project = Project(tmp_path_factory.mktemp("viewer") / "project")
    project.write("agent.py", AGENT)
    with MockProvider(model) as provider:
        project.record("--name", "trip", env=provider.environ)
        project.edit("agent.py", "cheapest", "largest")
        project.replay("trip", code=1)
        project.retape("fork", "trip", "--name", "large", env=provider.environ)
    with viewing(project) as project.url:
        yield project


def pane(page, name):
    return page.get_by_role("region", name=name, exact=True)


def is_at(page, words):
    expect(page.locator(".detail .caption")).to_contain_text(words)


def go_to(page, address):
    page.goto(address)
    expect(pane(page, "Timeline")).to_have_attribute("aria-busy", "false")


def test_sessions_are_listed_searched_and_filtered(page, hotels):
    page.goto(hotels.url)
    names = page.locator("tbody .name a")
    expect(names).to_have_text(["trip", "large"])
    expect(page.locator("tr[data-depth='1']")).to_contain_text(re.compile("↳ large.*complete.*small"))
    page.keyboard.press("/")
    page.keyboard.type("LARGE agent")
    expect(names).to_have_text(["large"])
    page.get_by_label("Search").fill("")
    page.get_by_label("Status").select_option("diverged")
    expect(names).to_have_text(["trip"])
    page.get_by_label("Search").fill("nothing")
    expect(page.get_by_text("No session fits.")).to_be_visible()


def test_many_sessions_come_a_page_at_a_time(page, store, url):
    for number in range(60):
        add(store, f"s{number}", [])
    page.goto(url)
    expect(page.locator("tbody tr")).to_have_count(50)
    page.get_by_role("button", name="Older").click()
    expect(page.locator("tbody tr")).to_have_count(10)
    page.get_by_role("link", name="s0").click()
    expect(page.get_by_text("This session has no events.")).to_be_visible()


def test_a_damaged_manifest_is_named_and_hides_no_other_session(page, store, url):
    for id in ("good", "bad"):
        add(store, id, [])
    store._database.rows("UPDATE sessions SET manifest = '{' WHERE id = 'bad'")
    page.goto(url)
    expect(page.get_by_role("alert")).to_contain_text("retape rm bad")
    expect(page.get_by_role("link", name="good")).to_be_visible()


def test_an_empty_store_and_an_unknown_session_are_explained(page, store, url):
    page.goto(url)
    expect(page.get_by_text("retape record -- python agent.py")).to_be_visible()
    add(store, "known", [])
    page.goto(f"{url}/session/other")
    expect(page.get_by_role("alert")).to_contain_text("The latest are: known")
    page.goto(f"{url}/%E0/")
    expect(page.get_by_role("alert")).to_contain_text("nothing at this address")


def test_a_concurrent_run_is_drawn_and_each_call_explained(page, hotels):
    go_to(page, f"{hotels.url}session/large")
    bars = page.locator(".span[data-category=tool] rect")
    expect(bars).to_have_count(2)
    one, other = (bar.bounding_box() for bar in bars.all())
    assert one["y"] != other["y"]
    assert max(one["x"], other["x"]) < min(one["x"] + one["width"], other["x"] + other["width"])
    expect(pane(page, "State").locator(".message").last).to_contain_text("Both are held.")
    results = [re.compile(f'hold\\(city="{city}"\\).*{city} is held', re.DOTALL) for city in ("Lisbon", "Porto")]
    expect(pane(page, "State").locator("[data-role=tool]")).to_have_text(results)
    expect(pane(page, "Response")).to_contain_text("200")
    expect(pane(page, "Event")).to_contain_text("2 messages")
    expect(pane(page, "Event")).not_to_contain_text("held")
    expect(pane(page, "Event")).to_contain_text(re.compile(r"agent\.py:\d+ in ask"))
    page.locator(".span[data-category=tool]").first.click()
    is_at(page, "tool:result")
    expect(pane(page, "State")).not_to_contain_text("Both are held.")
    page.keyboard.press("c")
    is_at(page, "tool:call")
    expect(pane(page, "Response")).to_contain_text("is held")


def test_a_failed_replay_opens_at_its_divergence(page, hotels):
    go_to(page, f"{hotels.url}session/trip")
    is_at(page, "llm:request")
    expect(page.get_by_role("alert").locator("del, ins")).to_have_text(["cheapest", "largest"])


def test_the_commands_for_a_position_can_be_copied_and_run(page, hotels):
    seq = hotels.events("large", type="llm:request")[-1]["seq"]
    go_to(page, f"{hotels.url}session/large/{seq}")
    for what, command in [("fork", "retape fork \\w+ --at"), ("breakpoint", "retape replay \\w+ --break-at")]:
        button = page.get_by_label(f"Copy the {what} command")
        button.click()
        expect(button).to_have_text("Copied")
        copied = page.evaluate("navigator.clipboard.readText()")
        assert re.fullmatch(f"{command} {seq}", copied)
    assert f"Stopped at event {seq} " in hotels.run(*shlex.split(copied), input="continue\n").stderr


def test_keys_and_the_scrubber_travel_in_time(page, store, url):
    add(store, "s", chat(40, failing=(2, 6)))
    go_to(page, f"{url}/session/s")
    for key, seq in [("Home", 0), ("ArrowRight", 3), ("j", 4), ("k", 3), ("e", 11), ("e", 27), ("E", 11), ("End", 39)]:
        page.keyboard.press(key)
        is_at(page, f"Event {seq} ")
    page.get_by_label("Position").fill("3")
    expect(page).to_have_url(f"{url}/session/s/7")
    page.reload()
    expect(pane(page, "State").locator(".text")).to_have_text(["question 0", "answer 0", "question 1", "answer 1"])
    expect(pane(page, "State").locator("[aria-current=true]")).to_contain_text("answer 1")
    page.get_by_label("Chunks and bookkeeping").check()
    page.keyboard.press("ArrowLeft")
    is_at(page, "Event 6 · llm:chunk")
    expect(page.locator(".span")).to_have_count(10)
    page.get_by_label("Zoom in").click()
    expect(page.locator(".span")).to_have_count(3)


def test_it_plays_to_the_end_and_pauses(page, store, url):
    add(store, "s", chat(400))
    go_to(page, f"{url}/session/s/0")
    page.keyboard.press("-")
    expect(page.get_by_label("Speed")).to_have_value("0.5")
    for shown in ("Pause", "Play"):
        page.keyboard.press("Space")
        expect(page.locator(".play")).to_have_text(shown)
    page.get_by_label("Position").fill("190")
    page.get_by_label("Speed").select_option("64")
    page.locator(".play").click()
    is_at(page, "Event 399 ")
    expect(page.locator(".play")).to_have_text("Play")


def test_a_long_session_draws_only_what_is_in_sight(page, store, url):
    add(store, "s", chat(4000, failing=(900,)))
    go_to(page, f"{url}/session/s/2000")
    expect(page.locator("article[aria-current=true]")).to_contain_text("question 500")
    expect(page.get_by_title("e", exact=True)).to_have_text("Next of 1 error")
    assert page.locator("*").count() < 2500
    expect(page.locator("article")).to_have_count(20)
    page.get_by_role("button", name="Show earlier").click()
    expect(page.locator("article")).to_have_count(40)
    page.keyboard.press("e")
    expect(page.get_by_role("listbox").get_by_role("option", selected=True)).to_contain_text("HTTP 500")
    page.locator(".events .body").evaluate("list => list.scrollTop = 0")
    expect(page.get_by_role("listbox").get_by_role("option").first).to_contain_text("question 0")


def test_a_fork_is_compared_with_its_parent(page, hotels):
    page.goto(hotels.url)
    page.get_by_label("Compare trip").check()
    page.get_by_label("Compare large").check()
    page.get_by_role("button", name="Compare").click()
    expect(page.locator(".line[aria-current=true]").locator("del, ins")).to_have_text(["cheapest", "largest"])
    page.locator(".line[aria-current=true] a").last.click()
    is_at(page, "llm:request")
    page.get_by_role("link", name="Compare with parent").click()
    expect(page.locator("del")).to_have_text("cheapest")


def test_a_comparison_opens_at_the_first_difference_and_steps_through_them(page, store, url):
    def steps(words):
        return [event(seq, payload={"text": word}) for seq, word in enumerate(words)]

    words = [f"step {number} is fine" for number in range(300)]
    add(store, "a", steps(words), exit_code=0)
    add(store, "b", steps([*words[:120], "step 120 is wrong", *words[121:200], *words[201:]]), exit_code=1)
    page.goto(f"{url}/compare/a/b")
    current = page.locator(".line[aria-current=true]")
    expect(current.locator("del, ins")).to_have_text(["fine", "wrong"])
    expect(current).to_be_in_viewport()
    for key, words in [("n", "step 200"), ("n", "exit_code"), ("p", "step 200")]:
        page.keyboard.press(key)
        expect(current).to_contain_text(words)
        expect(current).to_be_in_viewport()
    expect(current).to_have_attribute("data-kind", "missing")
    page.goto(f"{url}/compare/a/a")
    expect(page.locator("header")).to_contain_text("The same: 300 steps")


def test_the_analysis_is_charted_and_leads_to_its_events(page, store, url):
    add(store, "s", chat(20))
    page.goto(f"{url}/analysis/s")
    columns = pane(page, "Context growth, in input tokens").locator("rect")
    expect(columns).to_have_count(5)
    heights = [column.bounding_box()["height"] for column in columns.all()]
    assert [round(9 * height / heights[-1]) for height in heights] == [1, 3, 5, 7, 9]
    expect(pane(page, "Model latency, median · p95")).to_contain_text("3 s · 3 s")
    columns.nth(2).click()
    is_at(page, "Event 11 ")


def test_a_workflows_state_is_shown_with_what_changed(page, project):
    project.write("shop.py", FLOW)
    project.run("python", "shop.py")
    project.retape("export", "s1", "--workflow", "shop.py:flow", "-o", "cart.html")
    with viewing(project, "s1", "--workflow", "shop:flow") as served:
        for address in (served, (project.folder / "cart.html").as_uri()):
            go_to(page, address)
            page.get_by_role("option").filter(has_text="jam").click()
            expect(page.locator(".changes")).to_have_text('items[1] "jam"')
            page.keyboard.press("ArrowLeft")
            expect(page.locator(".value")).to_contain_text(re.compile("Ada.*tea$"))


def test_a_report_rebuilds_a_request_whose_messages_are_scattered(page, store, tmp_path):
    """Two conversations take turns, so neither's messages have consecutive numbers."""
    sides = [list(chat(80, prompt=f"{side} {{}}".format))[::4] for side in ("left", "right")]
    requests = [request for pair in zip(*sides, strict=True) for request in pair]
    add(
        store,
        "s",
        [
            event(seq, e.type, "llm", payload=e.payload, correlation_id=f"effect-{seq}")
            for seq, e in enumerate(requests)
        ],
    )
    write_report(tmp_path / "r.html", Library(store), ["s"])
    page.goto((tmp_path / "r.html").as_uri())
    expect(pane(page, "Request")).to_be_visible()
    rebuilt = page.evaluate("import('viewer/data.js').then((data) => data.load('call', 's', 39))")
    assert rebuilt == requests[39].payload


def test_a_report_works_offline_even_from_bundles(page, hotels, tmp_path):
    bundle, report = tmp_path / "trip.jsonl", tmp_path / "run.html"
    hotels.retape("export", "trip", "-o", bundle)
    hotels.retape("export", bundle, "--compare", "large", "-o", report)
    page.context.set_offline(True)
    page.goto(report.as_uri())
    expect(page.locator("del, ins")).to_have_text(["cheapest", "largest"])
    page.get_by_role("link", name="trip").click()
    request = pane(page, "Request")
    for name in ("body", "messages"):
        request.locator(".key").get_by_text(name, exact=True).click()
    request.locator("summary").filter(has_text=re.compile("^0")).click()
    expect(request).to_contain_text("Hold the cheapest rooms")
    expect(pane(page, "Event")).to_contain_text(f"retape fork {bundle} --at")
    copied = shlex.split(page.locator(".copy code").last.inner_text())
    assert copied[-3:] == ["--", "python", "agent.py"]
    assert "Replay diverged" in hotels.run(*copied, input="continue\n", code=1).stderr
    page.get_by_role("link", name="Analysis").click()
    expect(pane(page, "Tool calls")).to_contain_text("hold")


def test_recorded_content_stays_text(page, store, url, tmp_path):
    bait = f"{url[:-1]}bait"
    attack = f'</script><!--<script>document.title="owned"</script><img src="{bait}"> ![]({bait}) {{nonce}}'
    parts = [
        {"type": "text", "text": attack},
        {"type": "reasoning", "text": "thinking it over"},
        {"type": "image", "url": bait},
        {"type": "image", "media_type": "image/svg+xml", "data": PIXEL},
        {"type": "image", "media_type": "image/png", "data": PIXEL},
        {"type": "tool_call", "name": attack, "arguments": {attack: attack, "__proto__": 1, "id": 2**62 + 1}},
    ]
    said = event(0, "llm:response", "llm", lane=attack, payload={"message": {"role": "assistant", "parts": parts}})
    add(store, "s", [said], name=attack, error=attack)
    write_report(tmp_path / "r.html", Library(store), ["s"])
    for address in (f"{url}/session/s", (tmp_path / "r.html").as_uri()):
        go_to(page, address)
        expect(page.get_by_role("heading", level=1)).to_have_text(attack)
        for words in (attack, "thinking it over", str(2**62 + 1)):
            expect(pane(page, "State")).to_contain_text(words)
        expect(pane(page, "State").locator("img")).to_have_js_property("naturalWidth", 1)
        assert page.title() == f"{attack} · retape"


def test_the_policy_holds_even_if_content_became_an_element(browser, store, url, tmp_path):
    add(store, "s", [])
    write_report(tmp_path / "r.html", Library(store), ["s"])
    broken = """address => new Promise((resolve) => {
        addEventListener("securitypolicyviolation", (event) => resolve(event.effectiveDirective));
        new Image().src = address;
    })"""
    with browser.new_page() as page:
        for address in (url, (tmp_path / "r.html").as_uri()):
            page.goto(address)
            assert page.evaluate(broken, url) == "img-src"
            with pytest.raises(Exception, match="TrustedHTML"):
                page.evaluate("document.body.innerHTML = '<b>markup</b>'")


def test_a_drift_report_leads_from_its_grid_to_a_turn_and_a_session(page, store, tmp_path):
    def cell(seq, output, *extra):
        call = {"name": "shell", "arguments": {"command": "ls"}, "result": {"output": output, "is_error": False}}
        rest = {"final_text": "Done.", "usage": {"input_tokens": 5, "output_tokens": 1}, "seconds": 0.2}
        return {"seq": seq, "prompt": f"prompt at {seq}", "tool_calls": [call], "errors": list(extra), **rest}

    add(store, "left", chat(8))
    add(store, "right", chat(8))
    read = {
        "name": "listing",
        "drift": ["none", "tool-result-shape"],
        "differences": [None, {"path": "forgotten_turns", "a": 0, "b": 1}],
        "first_drift_at_turn": 2,
        "unstable": [[], ["pi"]],
        "sessions": {"pi": "left", "codex": "right"},
        "token_change": 12,
        "error": None,
        "cells": {
            "pi": [cell(0, "a"), cell(4, "two files")],
            "codex": [cell(0, "a"), cell(4, "no files", "timed out")],
        },
    }
    unread = read | {"name": "torn", "drift": [], "sessions": None, "cells": {}, "error": "not a transcript"}
    write_drift_report(tmp_path / "r.html", {"runtimes": ["pi", "codex"], "transcripts": [read, unread]}, store)
    page.goto((tmp_path / "r.html").as_uri())
    expect(page.locator("tbody tr").last).to_contain_text("not a transcript")
    page.get_by_role("link", name="none").click()
    expect(pane(page, "Turn")).to_contain_text("prompt at 0")
    page.keyboard.press("n")
    expect(page.locator("del, ins")).to_have_text(["0", "1", "two", "no"])
    expect(page.locator(".line[data-kind=added]")).to_contain_text("timed out")
    page.get_by_role("link", name="codex").click()
    is_at(page, "Event 4 ")


def test_light_and_dark_and_the_list_of_keys(page, url):
    page.emulate_media(color_scheme="dark")
    page.goto(url)
    expect(page.get_by_text("No sessions yet")).to_be_visible()
    expect(page.locator("body")).not_to_have_css("background-color", "rgb(255, 255, 255)")
    page.keyboard.press("t")
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    page.keyboard.press("?")
    expect(page.get_by_role("dialog")).to_contain_text("Step back")


def fits(page):
    """Nothing on the page scrolls sideways."""
    boxes = page.locator("html, main, header, .grid")
    assert boxes.evaluate_all("boxes => boxes.filter((box) => box.scrollWidth > box.clientWidth).length") == 0


def said(seq, text, role="user", type="message:user", **fields):
    return event(
        seq, type, "message", payload={"message": {"role": role, "parts": [{"type": "text", "text": text}]}}, **fields
    )


def test_the_list_finds_content_and_tags_and_back_keeps_its_filters(page, store, url):
    add(store, "tea", [said(0, "Hello"), said(1, "A blue teapot"), said(2, "Bye")], tags={"release": "1.4"})
    add(store, "pot", [said(0, "The teapot is blue")], tags={"release": "1.5"}, exit_code=1)
    add(store, "other", [said(0, "Coffee")], tags={"release": "1.4"})
    page.goto(url)
    names = page.locator("tbody .name a:not(.tag)")
    for search, found in [("release=1.5", ["pot"]), ('"blue teapot"', ["tea"]), ("TEAPOT blue", ["pot", "tea"])]:
        page.get_by_label("Search").fill(search)
        expect(names).to_have_text(found)
    page.get_by_label("Status").select_option("complete")
    expect(names).to_have_text(["tea"])
    names.click()
    expect(page.locator("mark")).to_have_text("teapot")
    is_at(page, "Event 1 ")
    page.go_back()
    expect(page.get_by_label("Search")).to_have_value("TEAPOT blue")
    expect(page.get_by_label("Status")).to_have_value("complete")
    page.get_by_role("link", name="release=1.4").click()
    expect(names).to_have_text(["other", "tea"])


def test_a_run_is_searched_and_its_events_are_filtered(page, store, url, tmp_path):
    link = {"correlation_id": "effect-1200"}
    arguments = {"path": "x" * 300, "deep": {"er": {"still": ["a (Needle)"]}}}
    rest = [
        event(1200, "tool:call", "tool", payload={"name": "grep", "arguments": arguments}, **link),
        event(1201, "tool:result", "tool", payload={"value": json.dumps({"é": "é (needle)"})}, caused_by=1200, **link),
    ]
    prompts = {5: "filler\n" * 200 + "the  (needle)", 290: "(NEEDLE)"}
    add(store, "s", [*chat(1200, failing=(7,), prompt=lambda number: prompts.get(number, f"question {number}")), *rest])
    write_report(tmp_path / "r.html", Library(store), ["s"])
    status, listed = page.get_by_role("search").get_by_role("status"), page.locator("[role=listbox] .seq")
    for address in (f"{url}/session/s", (tmp_path / "r.html").as_uri()):
        go_to(page, address)
        page.keyboard.press("/")
        page.keyboard.type("(needle")
        expect(status).to_have_text("1 of 4")
        for key, seq in [("Enter", 1160), ("Enter", 1200), ("Escape", 1200), ("n", 1201), ("n", 20), ("p", 1201)]:
            page.keyboard.press(key)
            is_at(page, f"Event {seq} ")
            expect(page.locator("mark").first).to_be_in_viewport()
        for only, seqs in [("matches", "20 1160 1200 1201"), ("errors", "31"), ("tool:*", "1200 1201")]:
            page.get_by_label("Filter").select_option(only)
            expect(listed).to_have_text(seqs.split())
        page.keyboard.press("Home")
        expect(page).to_have_url(re.compile(r"/1200\?find=%28needle&only=tool"))
    page.reload()
    expect(listed).to_have_text(["1200", "1201"])
    expect(status).to_have_text("3 of 4")
    for text, found in [("é (NEEDLE", "1 of 1"), ("the (needle", "1 of 1"), ("haystack", "No match")]:
        page.get_by_label("Search this run").fill(text)
        expect(status).to_have_text(found)


def test_errors_are_reached_in_the_order_of_their_times(page, store, url):
    ask = {"role": "user", "content": "Go"}
    uses = {"role": "assistant", "content": [{"type": "tool_use", "id": id, "name": "hold"} for id in "ab"]}
    results = [{"type": "tool_result", "tool_use_id": id, "content": "full", "is_error": True} for id in "ab"]
    calls = anthropic_calls(([ask], uses), ([ask, uses, {"role": "user", "content": results}], uses))
    early = event(9, "task:failed", timestamp=1001.0, lane="main/agent-2")
    add(store, "s", [*calls, event(8, "task:failed", lane="main/agent-1"), early])
    go_to(page, f"{url}/session/s/0")
    expect(page.get_by_title("e", exact=True)).to_have_text("Next of 4 errors")
    for key, seq in [("e", 9), ("e", 4), ("e", 8), ("e", 9), ("E", 8)]:
        page.keyboard.press(key)
        is_at(page, f"Event {seq} ")


def test_a_cut_reply_websocket_messages_and_held_files_are_shown(page, store, url):
    socket, call = {"correlation_id": "effect-1", "caused_by": 1}, {"correlation_id": "effect-4"}
    held = {"path": "notes.md", "kind": "file", "size": 10, "body": {"blocks": [{"text": "first note"}]}}
    chunk = 'data: {"choices": [{"delta": {"content": "The refund is approved"}}]}\n\n'
    events = [
        event(0, "system:held", "file", payload=held),
        event(1, "websocket:connect", payload={"url": "ws://example.com/"}, correlation_id="effect-1"),
        event(2, "websocket:send", payload={"body": {"say": "ping"}}, **socket),
        event(3, "websocket:chunk", payload={"text": json.dumps({"rows": [{"n": n} for n in range(99)]})}, **socket),
        event(4, "llm:request", "llm", payload={"dialect": "openai-chat", "body": {}}, **call),
        event(5, "llm:chunk", "llm", payload={"text": chunk}, caused_by=4, **call),
        event(6, "system:output", payload={"text": "The refund"}),
        event(7, "system:left", "file", payload={"files": {"notes.md": {"digest": "1", "by": "others"}}}),
    ]
    add(store, "s", events, state="interrupted")
    go_to(page, f"{url}/session/s/1")
    page.keyboard.press("End")
    is_at(page, "Event 5 · llm:chunk")
    shown = ['sent.*"ping"', r"received.*rows 99 items\s*$", "approved.*The reply is cut short here"]
    expect(page.locator(".message")).to_have_text([re.compile(each, re.DOTALL) for each in shown])
    page.get_by_role("link", name="Files").click()
    page.get_by_text("notes.md").click()
    expect(page.locator(".file")).to_contain_text(re.compile("written by tools or children.*first note", re.DOTALL))


def test_values_that_differ_look_different(page, store, url):
    def asks(text, **more):
        return [event(0, payload={"text": text, **more})]

    add(store, "a", asks("Hi", seed=1, user=None, name="a b", long="word " * 300 + "middle " + "word " * 300 + "x"))
    add(store, "b", asks("Hi\n", seed="1", name="a\u00a0b", long="word " * 300 + "middle " + "word " * 300 + "y"))
    page.goto(f"{url}/compare/a/b")
    expect(page.locator("del")).to_have_text(["1", "null", "·", "x"])
    expect(page.locator("ins")).to_have_text(["↵", '"1"', "(absent)", "\\u{a0}", "y"])
    folded = page.locator(".part").last
    expect(folded).not_to_contain_text("middle")
    folded.get_by_role("button").click()
    expect(folded).to_contain_text("middle")


def test_money_is_shown_for_a_session_and_for_a_call(page, store, project, monkeypatch):
    monkeypatch.chdir(project.write("pyproject.toml", "[tool.retape.prices]\nm = { input = 1e5, output = 0 }").parent)
    priced = {"model": "m", "usage": {"input_tokens": 10}, "message": {"role": "assistant"}}
    add(store, "s", [said(0, "Go"), *(event(seq, "llm:response", "llm", payload=priced) for seq in (1, 2))])
    with LoopbackServer(Viewer(Library(store))) as server:
        page.goto(server.url)
        expect(page.locator("tbody")).to_contain_text("$2.00")
        page.get_by_role("link", name="s", exact=True).click()
        expect(page.locator("header")).to_contain_text("$2.00")
        expect(pane(page, "Event")).to_contain_text("$1.00")
        page.get_by_role("link", name="Analysis").click()
        expect(pane(page, "Cost by model")).to_contain_text("$2.00")
        expect(page.locator("main")).to_contain_text(
            re.compile("2 model calls.*2 s model time.*does not time", re.DOTALL)
        )
        expect(pane(page, "Latency of each model call").locator("rect")).to_have_count(2)


def test_a_report_rebuilds_each_state_from_its_edits(page, store, tmp_path):
    chance = random.Random(0)

    def changed(value, depth=0):
        if chance.random() < 0.1 * depth:
            return chance.choice([1, True, None, "😀é" * 60, [], {}, [[1], [2]]])
        if isinstance(value, dict):
            kept = {key: changed(item, depth + 1) for key, item in value.items() if chance.random() < 0.9}
            return kept | {chance.choice(["a", "b", "__proto__"]): [1, 2, 3]} if chance.random() < 0.4 else kept
        if not isinstance(value, list | str):
            return value
        at, new = chance.randrange(len(value) + 1), "x😀" if isinstance(value, str) else [chance.randrange(3)]
        rest = value[:at] + new * chance.randrange(3) + value[at + chance.randrange(2) :]
        return rest if isinstance(value, str) else [changed(item, depth + 1) for item in rest]

    states = [None, {"a": "😀" * 200, "b": [{"a": 1}] * 5}]
    for _ in range(200):
        states.append(changed(states[-1]))
    resources = {f'["state","s",{seq}]': {"edits": list(edits(*pair))} for seq, pair in enumerate(pairwise(states))}
    resources['["states","s"]'] = list(range(len(resources)))
    (tmp_path / "r.html").write_bytes(render({"resources": resources}, served=False))
    page.goto((tmp_path / "r.html").as_uri())
    rebuild = """async (seqs) => {
        const { load } = await import("viewer/data.js");
        return JSON.stringify(await Promise.all(seqs.map(async (seq) => (await load("state", "s", seq)).state)));
    }"""
    rebuilt = json.loads(page.evaluate(rebuild, resources['["states","s"]']))
    assert json.dumps(rebuilt, sort_keys=True) == json.dumps(states[1:], sort_keys=True)


def test_every_screen_fits_a_phone(page, hotels):
    page.set_viewport_size({"width": 390, "height": 800})
    for address, words in [("", "large"), ("compare/trip/large", "largest"), ("analysis/large", "Tool calls")]:
        page.goto(hotels.url + address)
        expect(page.locator("main")).to_contain_text(words)
        fits(page)
    go_to(page, f"{hotels.url}session/large")
    fits(page)
    for part in ("h1", "nav a >> nth=0", "nav a >> nth=1", "[type=range]", "[type=search]"):
        expect(page.locator(part)).to_be_in_viewport(ratio=1)
    assert page.get_by_label("Position").bounding_box()["width"] > 300
    ticks = [tick.bounding_box() for tick in page.locator(".axis span").all()]
    assert len(ticks) > 1
    assert all(one["x"] + one["width"] <= other["x"] for one, other in pairwise(ticks))


def test_a_postgresql_store_is_listed_searched_and_read(page, project, postgres_url):
    with retape.open_store(postgres_url) as store:
        add(store, "a", chat(40, failing=(2,)), command=("python", "agent.py"))
        add(store, "b", conversation(3))
    with viewing(project, "--store", postgres_url) as served:
        page.goto(f"{served}?search=%22answer+7%22")
        expect(page.get_by_role("status")).to_have_text("1 of 2 sessions")
        page.get_by_role("link", name="a", exact=True).click()
        is_at(page, "Event 31 ")
        expect(page.locator(".span[data-category=error]")).to_have_count(1)
        expect(page.locator(".copy").first).to_contain_text("--store postgres")
        assert urlsplit(postgres_url).password not in page.content()
        page.goto(f"{served}compare/a/b")
        expect(page.locator("header")).to_contain_text("Difference 1 of")


@installed("bwrap")
def test_drift_with_a_live_provider_shows_what_a_runtime_forgot(page, project):
    transcript(project.folder / "t.jsonl", [], [])
    runtimes = ("--runtime-pair", "a,b", "--runtime", f"a={agent()}", "--runtime", f"b={agent('forget', 2)}")
    with MockProvider(lambda request: Reply("Live words.", usage=Usage(7, 0))) as upstream:
        live = ("--provider-mode", "live", "--provider-url", f"{upstream.url}/v1", "--transcripts", "t.jsonl")
        project.retape("drift", *runtimes, *live, env={"OPENAI_API_KEY": "sk-fake-upstream-0123456789"}, code=1)
    assert len(upstream.requests) == 4
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto((project.folder / ".retape/drift/report.html").as_uri())
    expect(page.get_by_role("link", name="turn 2, structural")).to_be_visible()
    expect(page.locator("del, ins")).to_have_text(["0", "1"])
    expect(page.locator(".sides .dim")).to_have_text([re.compile(r"^\s*7 tokens in, 0 out")] * 2)
    expect(pane(page, "Turn")).to_contain_text("Live words.")
    fits(page)


def test_the_findings_of_explore_lead_to_their_calls(page, hotels):
    hotels.retape("explore", "large", "--faults", "500", "-o", "found.html", code=1)
    page.goto((hotels.folder / "found.html").as_uri())
    trials = page.get_by_role("table", name="Trials").locator("tbody tr")
    expect(trials).to_have_count(2)
    page.get_by_role("button", name="2 crashed").click()
    expect(page).to_have_url(re.compile("outcome=crashed"))
    expect(page.locator(".card .copy").first).to_contain_text("--fault 500@")
    page.locator(".card a").first.click()
    is_at(page, "llm:request")


def test_the_comparison_of_fork_all_leads_to_each_diff(page, project):
    project.write("agent.py", AGENT)
    with MockProvider(
        lambda request: Reply("Full.") if request.model == "tiny" and request.messages[1:] else model(request)
    ) as provider:
        project.record("--name", "trip", env=provider.environ)
        project.retape("fork", "--all", "--set", "body.model=tiny", "-o", "if.html", env=provider.environ)
    page.goto((project.folder / "if.html").as_uri())
    expect(page.get_by_role("table", name="Figures")).to_contain_text("Same tools1 of 1")
    page.get_by_role("button", name="it answers in other words").click()
    page.get_by_role("link", name="Diff").click()
    expect(page.locator("ins").last).to_have_text("Full")
    page.go_back()
    expect(page.get_by_role("button", pressed=True)).to_be_visible()


TRANSCRIPT = ROOT.parent / "shared/corpus/claude-code/v1.0-parallel-subagents.jsonl"


@pytest.mark.skipif(not TRANSCRIPT.exists(), reason="no corpus")
def test_a_transcript_of_the_corpus_with_subagents(page, project):
    project.retape("import", TRANSCRIPT)
    project.retape("export", "-o", "run.html")
    go_to(page, (project.folder / "run.html").as_uri())
    expect(page.locator(".lane")).to_have_count(6)
    page.keyboard.press("Home")
    page.keyboard.press("e")
    is_at(page, "Event 170 · tool:result")
    expect(pane(page, "Request")).to_be_visible()
    expect(page.get_by_label("Copy the fork command")).to_have_count(0)
