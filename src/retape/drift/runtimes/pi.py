"""Pi, in its RPC mode, with nothing discovered from the machine and nothing sent to its makers."""

import json
from typing import Any

from retape.drift.process import Process, TurnFailed
from retape.drift.runtimes.base import Packaged
from retape.launch.jail import Scratch
from retape.wire.dialects.loose import blocks, mapping, string

_SETTINGS = {
    "retry": {"enabled": False},
    "compaction": {"enabled": False},
    "cacheWarming": "off",
    "enableAnalytics": False,
    "enableInstallTelemetry": False,
}
_QUIET = {"PI_OFFLINE": "1", "PI_SKIP_VERSION_CHECK": "1", "PI_TELEMETRY": "0"}
# The short flags turn off extensions, skills, prompt templates, context files and the project's settings.
_FLAGS = "--mode rpc --provider retape --offline -ne -ns -np -nc -na --no-themes"


class Pi(Packaged):
    executable = "pi"
    package = "@earendil-works/pi-coding-agent@1.10.0"

    def prepare(self, scratch: Scratch, provider: dict[str, str]) -> None:
        entry = {
            "baseUrl": provider["OPENAI_BASE_URL"],
            "api": "openai-responses",
            "apiKey": provider["OPENAI_API_KEY"],
            "models": [{"id": self.model}],
        }
        scratch.write_home(".pi/agent/models.json", json.dumps({"providers": {"retape": entry}}))
        scratch.write_home(".pi/agent/settings.json", json.dumps(_SETTINGS | self.variant.config))

    def start(self, process: Process, scratch: Scratch, provider: dict[str, str]) -> None:
        prompt = ["--append-system-prompt", self.variant.prompt] if self.variant.prompt else []
        self.spawn(process, [*_FLAGS.split(), "--model", self.model, *prompt], _QUIET | self.environ(scratch, provider))

    def turn(self, process: Process, text: str, state: dict[str, Any]) -> str:
        process.send({"type": "prompt", "message": text})
        last: dict[str, Any] = {}
        while (event := process.receive()).get("type") != "agent_settled":
            if event.get("type") == "response" and event.get("success") is False:
                raise TurnFailed(f"refused the prompt: {event.get('error')}")
            if event.get("type") == "message_end" and mapping(event.get("message")).get("role") == "assistant":
                last = event["message"]
        if last.get("stopReason") in ("error", "aborted"):
            raise TurnFailed(f"reported an error: {last.get('errorMessage') or last['stopReason']}")
        return "".join(string(block.get("text")) for block in blocks(last.get("content")))
