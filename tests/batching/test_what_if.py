"""`fork --all` and `--set`, from the installed command, against the mock provider."""

import json
import socket

import pytest
from support.batches import Dask, multiply, replay_all

from retape.mock import MockProvider, Reply, ToolCall, Usage

AGENT = """
    import json, os, sys, urllib.request, retape

    @retape.tool
    def refund(order):
        with open("refunds.log", "a") as log:
            print(order, file=log)
        return f"refunded {order}"

    def ask(messages):
        body = json.dumps({"model": "big", "messages": messages}).encode()
        with urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body) as response:
            return json.load(response)["choices"][0]["message"]

    def handle(order):
        messages = [{"role": "system", "content": "You handle refunds."}, {"role": "user", "content": order}]
        while (reply := ask(messages)).get("tool_calls"):
            [call] = reply["tool_calls"]
            result = refund(**json.loads(call["function"]["arguments"]))
            messages += [reply, {"role": "tool", "tool_call_id": call["id"], "content": result}]
        with open("answer.txt", "w") as file:
            file.write(reply["content"])
        return reply["content"]

    if __name__ == "__main__":
        print(handle(sys.argv[1]))
"""
CHECKS = """
    def better(before, after):
        return "refunded" in after.answer and "big" in before.answer

    async def length(before, after):
        return len(after.answer)

    def words(before, after):
        return "yes"

    def alone(session): ...
"""
PRICES = "[tool.retape.prices]\nbig = { input = 10, output = 30 }\nsmall = { input = 1, output = 3 }"
SMALL = ("--set", "body.model=small")


def model(request):
    """Each call costs $0.013 of big, and a tenth of that of small, which skips order 2 and misreads order 3."""
    order, usage = request.messages[1].text, Usage(1000, 100)
    results = [result.content for message in request.messages for result in message.tool_results]
    if request.model == "absent":
        return Reply("no such model", status=404)
    if results or (request.model, order) == ("small", "2"):
        return Reply(f"{request.model}: {''.join(results)}", usage=usage)
    order = "#3" if (request.model, order) == ("small", "3") else order
    return Reply(tool_calls=[ToolCall(name="refund", arguments={"order": order})], usage=usage)


@pytest.fixture
def provider(project):
    for name, text in {"agent.py": AGENT, "checks.py": CHECKS, "pyproject.toml": PRICES}.items():
        project.write(name, text)
    with MockProvider(model) as provider:
        project.env |= provider.environ
        yield provider


def record(project, provider, *orders, flags=()):
    for order in orders:
        project.record("--name", f"order-{order}", *flags, args=[order])
    (project.folder / "refunds.log").unlink()
    project.write("answer.txt", "untouched")
    provider.requests.clear()


def fork_all(project, *flags, code=0):
    ran = project.retape("fork", "--all", "--report", "../r.json", *flags, code=code)
    assert (ran.stdout, "Traceback" in ran.stderr) == ("", False)
    return json.loads((project.folder.parent / "r.json").read_text()), ran.stderr


def column(report, key):
    return [row[key] for row in report["sessions"]]


def test_a_second_model_is_tried_judged_and_resumed(project, provider):
    record(project, provider, *"123")
    flags = (*SMALL, "--control", "--jobs", 2)
    report, said = fork_all(project, *flags, "--judge", "checks:better", code=1)
    assert column(report, "status") == ["finished", "finished", "stopped"]
    assert column(report, "same_tools") == [True, False, False]
    assert column(report, "judge") == [True, False, None]
    causes = ["it answers in other words", "it does not call refund", "it calls refund with another order"]
    assert column(report, "difference") == causes
    assert [(found["count"], found["control"]) for found in report["differences"]] == [(1, 0)] * 3
    assert [report[side]["cost_usd"] for side in ("before", "after")] == [0.052, 0.0039]
    assert [report["control"][key] for key in ("sessions", "cost_usd", "judged")] == [2, 0.052, 2]
    assert (report["control"]["same_tools"], report["after"]["judge"], report["spent_usd"]) == (3, 0.5, 0.0832)
    assert sorted(seen.request.model for seen in provider.requests) == ["big"] * 6 + ["small"] * 4
    assert "$0.0039" in said and "1 of 3" in said and "code has changed" not in said
    assert not (project.folder / "refunds.log").exists()
    assert (project.folder / "answer.txt").read_text() == "untouched"

    again, _ = fork_all(project, *flags, "--judge", "checks:length", code=1)
    assert (len(provider.requests), again["spent_usd"]) == (10, 0)
    for key in ("fork", "status", "reason", "difference"):
        assert column(again, key) == column(report, key)
    assert column(again, "judge") == [17, 7, None]
    assert len(project.sessions()) == 9
    assert column(replay_all(project, "--limit", 1)[0], "name") == ["order-3"]


def test_an_edit_is_forked_anew_and_sealed(project, provider):
    record(project, provider, "1")
    assert "no request to a model changed" in fork_all(project)[1]
    for prompt in ("You hate", "You love"):
        project.write("agent.py", AGENT.replace("You handle", prompt))
        report, said = fork_all(project, "--control", "--judge", "checks:words", code=2)
        assert [seen.request.messages[0].text for seen in provider.requests[-4:]] == [f"{prompt} refunds."] * 4
        assert "The code has changed too" in said and "the judge returned 'yes'" in said
    with socket.create_server(("127.0.0.1", 0)) as server:
        # Native code, which only the kernel's seal can see.
        address = b"\2\0" + server.getsockname()[1].to_bytes(2) + bytes([127, 0, 0, 1, *[0] * 8])
        reach = f"import ctypes; libc = ctypes.CDLL(None); libc.connect(libc.socket(2, 1, 0), {address!r}, 16)"
        project.write("agent.py", f"{AGENT}\n    {reach}")
        report, _ = fork_all(project, *SMALL, code=1)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert "reach only the model's host" in report["sessions"][0]["reason"]


@pytest.mark.parametrize(("on_miss", "result", "ran"), [("nearest", "refunded 3", []), ("live", "refunded #3", ["#3"])])
def test_a_call_that_the_session_lacks(project, provider, on_miss, result, ran):
    record(project, provider, "3")
    project.edit("agent.py", 'with open("refunds.log", "a") as log:', "for log in [sys.stderr]:")
    report, said = fork_all(project, *SMALL, "--on-miss", on_miss)
    assert provider.requests[-1].body["messages"][-1]["content"] == result
    assert (report["sessions"][0]["after"]["missed"], "--on-miss answered 1 call" in said) == (1, True)
    one = project.retape("fork", "order-3", *SMALL, "--on-miss", on_miss)
    assert [line for line in one.stderr.splitlines() if line.startswith("#")] == ran


def test_no_call_starts_once_the_budget_is_spent(project, provider):
    record(project, provider, "1")
    multiply(project.store, 2)
    report, said = fork_all(project, *SMALL, "--budget", 0.003, code=1)
    assert column(report, "status") == ["finished", "unfinished", "unfinished"]
    assert (len(provider.requests), report["spent_usd"], "the budget is spent" in said) == (3, 0.0039, True)
    report, _ = fork_all(project, *SMALL)
    assert (column(report, "status"), len(provider.requests)) == (["finished"] * 3, 7)
    project.edit("agent.py", '"big"', '"unlisted"')
    _, said = fork_all(project, "--budget", 1, "--limit", 1, code=1)
    assert ("needs the price of unlisted" in said, len(provider.requests)) == (True, 7)


def test_an_entry_is_forked_and_a_providers_error_is_no_result(project, provider):
    project.write("serve.py", "import agent; agent.handle('1')")
    project.record("--entry", "agent:handle", script="serve.py")
    report, _ = fork_all(project, *SMALL, "--judge", "checks:better")
    assert (column(report, "judge"), report["after"]["cost_usd"]) == ([True], 0.0026)
    report, said = fork_all(project, "--set", "body.model=absent", code=2)
    assert (report["after"]["sessions"], "failed with HTTP 404" in said) == (0, True)


def test_one_fork_goes_live_at_the_first_request_that_is_altered(project, provider):
    record(project, provider, "1")
    project.write("pyproject.toml", '[tool.retape]\nignore = ["body.messages[3]"]')
    forked = project.retape("fork", "--set", "body.messages[3].content=lost", "--name", "new")
    assert (forked.stdout, len(provider.requests)) == ("big: lost\n", 1)
    assert not (project.folder / "refunds.log").exists()
    project.write("pyproject.toml", "")
    assert "forked with --set body.messages[3].content" in project.same_again(forked).stderr
    project.retape("export", "-o", "new.jsonl")
    assert "--trust" in project.retape("fork", "new.jsonl", "--", "python", "agent.py", "1", code=2).stderr


def test_what_cannot_work_is_refused_before_any_live_call(project, provider):
    record(project, provider, "1")
    refused = {
        "--all --set body.modle=small": "Did you mean body.model?",
        "--set body.messages[9].content=x": "no recorded model request has",
        "--all --set body.model=unlisted --budget 1": "needs the price of unlisted",
        "--all --set body.model=small --budget nan": "above 0",
        "--all --set body.model=small --judge checks:absent": "cannot load the judge",
        "--all --set body.model=small --judge checks:alone": "two sessions",
        "--all --set body.model=small -o no/../agent.py/r.html": "cannot write",
        "--set body.model=small --tag a=b": "need --all",
        "--all --at 1": "--at",
    }
    for flags, why in refused.items():
        assert why in project.retape("fork", *flags.split(), code=2).stderr
    assert (provider.requests, len(project.sessions())) == ([], 1)


CLIENTS = """
    import asyncio, http.client, os, aiohttp, httpx2, requests

    base, path, body = os.environ["ANTHROPIC_BASE_URL"], "/v1beta/models/big:generateContent", {"contents": []}

    async def main():
        async with aiohttp.ClientSession() as session, session.post(base + path, json=body) as response:
            await response.read()
        async with httpx2.AsyncClient() as client:
            await client.post(base + path, json=body)

    asyncio.run(main())
    requests.post(base + path, json=body)
    raw = http.client.HTTPConnection(base.removeprefix("http://"))
    raw.request("POST", path, '{"contents": []}')
    raw.getresponse().read()
"""


def test_every_client_sends_the_changed_address_and_body_through_the_seal(project):
    project.write("agent.py", CLIENTS)
    with MockProvider(lambda _: Reply("Yes.")) as provider:
        project.env |= provider.environ
        project.record()
        fork_all(project, *SMALL, "--set", "body.generationConfig.temperature=0")
    sent = [(seen.request.model, seen.body) for seen in provider.requests[4:]]
    assert sent == [("small", {"contents": [], "generationConfig": {"temperature": 0}})] * 4


def test_a_cluster_shares_out_the_budget_and_the_page_opens_a_diff(project, provider, postgres_url):
    from support.browser import CHROMIUM, chromium

    if CHROMIUM is None:
        pytest.skip("Chromium is not installed")
    project.env["RETAPE_STORE"] = postgres_url
    record(project, provider, "1")
    multiply(postgres_url, 1, name="<b>bold</b>")
    with Dask(project) as dask:
        dask.add_workers(1)
        flags = (*SMALL, "--cluster", dask.address, "--judge", "checks:better", "-o", "r.html")
        report, _ = fork_all(project, *flags, "--budget", 0.002, code=1)
        assert (column(report, "status"), len(provider.requests)) == (["unfinished"] * 2, 2)
        assert column(fork_all(project, *flags, "--budget", 1)[0], "judge") == [True, True]
    with chromium() as browser:
        page = browser.new_page()
        page.goto((project.folder / "r.html").as_uri())
        page.get_by_text("<b>bold</b>").first.wait_for()
        page.locator("a[href^='#/compare/']").first.click()
        page.get_by_text("small: refunded 1").first.wait_for()
