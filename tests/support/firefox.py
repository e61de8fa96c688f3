"""Debian's Firefox, driven by WebDriver BiDi. Playwright needs a build of its own."""

import json
import os
import re
import shutil
import subprocess
from contextlib import contextmanager
from itertools import count

from websockets.sync.client import connect

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
# With no names resolved, it reaches only 127.0.0.1.
_PREFERENCES = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "fission.autostart": False,
}
_SHOWS = """(selector, words) => new Promise((resolve) => {
  const deadline = Date.now() + 60000;
  const timer = setInterval(() => {
    const text = [...document.querySelectorAll(selector)].map((each) => each.textContent).join("|");
    if (text.includes(words) || Date.now() > deadline) (clearInterval(timer), resolve(text));
  }, 30);
})"""


class Tab:
    def __init__(self, socket):
        self._socket, self._ids = socket, count(1)
        # What the page has logged or raised.
        self.faults = []
        self._ask("session.new", capabilities={})
        self._ask("session.subscribe", events=["log.entryAdded"])
        self._context = self._ask("browsingContext.create", type="tab")["context"]

    def _ask(self, method, **params):
        id = next(self._ids)
        self._socket.send(json.dumps({"id": id, "method": method, "params": params}))
        while (message := json.loads(self._socket.recv(90))).get("id") != id:
            self.faults.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def open(self, url):
        self._ask("browsingContext.navigate", context=self._context, url=url, wait="complete")

    def press(self, keys):
        actions = [{"type": type, "value": key} for key in keys for type in ("keyDown", "keyUp")]
        self._ask(
            "input.performActions", context=self._context, actions=[{"type": "key", "id": "k", "actions": actions}]
        )

    def shows(self, selector, words):
        """Wait until the elements' text holds these words."""
        expression = f"({_SHOWS})(...{json.dumps([selector, words])})"
        found = self._ask(
            "script.evaluate", expression=expression, target={"context": self._context}, awaitPromise=True
        )
        assert words in found["result"]["value"], self.faults


@contextmanager
def firefox(profile):
    profile.mkdir()
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in _PREFERENCES.items())
    (profile / "user.js").write_text("".join(lines))
    command = [FIREFOX, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port=0"]
    quiet = {"HOME": str(profile), "MOZ_CRASHREPORTER_DISABLE": "1"}
    with subprocess.Popen(command, env=os.environ | quiet, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = next(found[0] for line in process.stderr if (found := re.search(r"ws://\S+", line)))
            with connect(f"{address}/session", proxy=None, open_timeout=60) as socket:
                yield Tab(socket)
        finally:
            process.kill()
