"""Chromium, driven by Playwright, and synthetic sessions for it to look at."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from retape.model.frozen import freeze
from retape.model.manifest import Manifest
from support.sessions import event

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
# With these it makes no request of its own.
_FLAGS = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
    " --disable-sync"
)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=_FLAGS.split())
        yield browser
        browser.close()


def chat(count, *, turns=20, failing=(), prompt="question {}".format):
    """`count` events of model calls, four to a call. A new conversation begins after every `turns` calls."""
    messages = []
    for number in range(count // 4):
        seq, answer = number * 4, {"role": "assistant", "content": f"answer {number}"}
        messages = [*messages[: 2 * (number % turns)], freeze({"role": "user", "content": prompt(number)})]
        link, status = {"correlation_id": f"effect-{seq}"}, 500 if number in failing else 200
        body = {"model": "m", "messages": messages}
        request = {"dialect": "openai-chat", "model": "m", "method": "POST", "url": "/chat/completions", "body": body}
        usage = f'"usage": {{"prompt_tokens": {10 * len(messages)}, "completion_tokens": 2}}'
        reply = f'{{"choices": [{{"message": {{"content": "answer {number}"}}, "finish_reason": "stop"}}], {usage}}}'
        yield event(seq, "llm:request", "llm", payload=request, **link)
        yield event(seq + 1, "llm:open", "llm", payload={"status": status}, caused_by=seq, **link)
        yield event(seq + 2, "llm:chunk", "llm", payload={"text": reply}, caused_by=seq, **link)
        yield event(seq + 3, "llm:response", "llm", caused_by=seq, duration=3.0, **link)
        messages.append(freeze(answer))


def add(store, id, events, **fields):
    return store.add(Manifest(id=id, **fields), events)
