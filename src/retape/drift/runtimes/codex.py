"""Codex, as one app server for the whole session, with nothing sent to its makers."""

import json
from typing import Any

from retape.drift.process import Lost, Process, TurnFailed
from retape.drift.runtimes.base import Packaged
from retape.launch.jail import Scratch
from retape.wire.dialects.loose import Object, mapping, string

_OFF = ("apps", "plugins", "remote_plugin", "daemon_auto_start", "daemon_updates", "unbounded_connection_retries")
_CONFIG: Object = {
    "model_provider": "retape",
    "approval_policy": "never",
    "web_search": "disabled",
    "check_for_update_on_startup": False,
    "cli_auth_credentials_store": "file",
    "analytics": {"enabled": False},
    "feedback": {"enabled": False},
    "otel": dict.fromkeys(("exporter", "trace_exporter", "metrics_exporter"), "none"),
    "features": dict.fromkeys(_OFF, False),
}


class Codex(Packaged):
    executable = "codex"
    package = "@openai/codex@0.177.3"

    def prepare(self, scratch: Scratch, provider: dict[str, str]) -> None:
        entry = {"name": "retape", "base_url": provider["OPENAI_BASE_URL"], "env_key": "OPENAI_API_KEY"}
        entry_options = {"wire_api": "responses", "request_max_retries": 0, "stream_max_retries": 0}
        config = _CONFIG | {
            "model": self.model,
            # In the jail both sides get the same freedom. Outside it, Codex's own sandbox is better than none.
            "sandbox_mode": "danger-full-access" if scratch.jailed else "workspace-write",
            "model_providers": {"retape": entry | entry_options},
        }
        if self.variant.prompt:
            config["developer_instructions"] = self.variant.prompt
        for key, value in self.variant.config.items():
            config[key] = mapping(config.get(key)) | value if isinstance(value, dict) else value
        scratch.write_home(".codex/config.toml", "\n".join(_pairs(config)) + "\n")

    def start(self, process: Process, scratch: Scratch, provider: dict[str, str]) -> None:
        self.spawn(process, ["app-server"], self.environ(scratch, provider))

    def turn(self, process: Process, text: str, state: dict[str, Any]) -> str:
        if not state:
            _call(process, "initialize", {"clientInfo": {"name": "retape", "version": "0"}})
            process.send({"method": "initialized"})
            state["thread"] = mapping(_call(process, "thread/start", {}).get("thread")).get("id")
        asked = {"threadId": state["thread"], "input": [{"type": "text", "text": text}]}
        process.send({"id": "turn/start", "method": "turn/start", "params": asked})
        answer = ""
        while True:
            event = process.receive()
            method, params = event.get("method"), mapping(event.get("params"))
            if method is None and "error" in event:
                raise TurnFailed(f"refused the prompt: {mapping(event['error']).get('message')}")
            if method is not None and "id" in event:
                process.send({"id": event["id"], "error": {"code": -32601, "message": "Nobody is here to ask."}})
            elif params.get("threadId") != state["thread"]:
                continue
            elif method == "item/completed" and mapping(params.get("item")).get("type") == "agentMessage":
                answer = string(params["item"].get("text"))
            elif method == "turn/completed":
                turn = mapping(params.get("turn"))
                if turn.get("status") != "completed":
                    raise TurnFailed(
                        f"reported an error: {mapping(turn.get('error')).get('message') or turn.get('status')}"
                    )
                return answer


def _call(process: Process, method: str, params: Object) -> Object:
    process.send({"id": method, "method": method, "params": params})
    while (answer := process.receive()).get("id") != method:
        pass
    if "error" in answer:
        raise Lost(f"refused {method}: {mapping(answer['error']).get('message')}")
    return mapping(answer.get("result"))


def _pairs(table: Object) -> list[str]:
    return [f"{_toml(key)} = {_toml(value)}" for key, value in table.items()]


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(_pairs(value)) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=str)
