"""Runs pytest with the plugin in a user's project."""

from contextlib import contextmanager

from retape.server.mock import MockProvider, Reply

# A client as strict about its key as an SDK's, and much quicker to import.
APP = """
    import json, os, urllib.request
    import retape

    class Client:
        def __init__(self):
            self.url, self.key = os.environ["OPENAI_BASE_URL"], os.environ["OPENAI_API_KEY"]

        def ask(self, text):
            body = json.dumps({"model": "m", "messages": [{"role": "user", "content": text}]}).encode()
            request = urllib.request.Request(self.url + "/chat/completions", body, {"Authorization": self.key})
            with urllib.request.urlopen(request) as response:
                return json.load(response)["choices"][0]["message"]["content"]

    @retape.tool
    def send(to):
        print("sending")
        with open("sent.log", "a") as log:
            log.write(to + "\\n")
"""


@contextmanager
def provider():
    with MockProvider(lambda request: Reply("re: " + request.messages[-1].text)) as running:
        yield running


def run(project, *arguments, summary, env=None, plugins=()):
    loaded = [f"-p{name}" for name in ("retape.pytest_plugin", *plugins)]
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", **(env or {})}
    output = project.run("python", "-m", "pytest", "-q", *loaded, *arguments, env=env, code=None).stdout
    assert output.splitlines()[-1].rpartition(" in ")[0] == summary, output
    return output
