"""An agent for any endpoint that speaks OpenAI's Chat Completions.

It makes plain HTTP calls and calls its tools through `retape.tool`, so the seams record it as they do any program.
"""

import inspect
import os
import re
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import closing
from typing import Any, get_type_hints

import msgspec

import retape
from retape.model.conversation import ToolCall
from retape.model.errors import InvalidInput, RetapeError
from retape.timeline import typed
from retape.timeline.handlers import describe
from retape.wire.dialects.openai_chat import OpenAIChat
from retape.workflow.agents import json_schema
from retape.workflow.waiting import Blocking, Waiter, finish

_DEFAULT_URL = "https://api.openai.com/v1"
_FENCED = re.compile(r"\s*```\w*\n(.*)```\s*", re.DOTALL)
_WORTH_RETRYING = (408, 429, 500, 502, 503, 504)
_BACK_OFF = 0.5


class _Tool:
    def __init__(self, function: Callable[..., Any]) -> None:
        if not hasattr(function, "__name__"):
            raise InvalidInput(f"a tool is a named function, not {function!r}")
        self.name = function.__name__
        try:
            hints = get_type_hints(function, include_extras=True)
        except NameError as error:
            raise InvalidInput(f"the annotations of the tool {self.name} cannot be read: {error}") from None
        fields = [
            (p.name, hints.get(p.name, Any), msgspec.NODEFAULT if p.default is p.empty else p.default)
            for p in inspect.signature(function).parameters.values()
            if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        ]
        arguments = msgspec.defstruct(self.name, fields, kw_only=True, forbid_unknown_fields=True)
        self._read = typed.reader(arguments)
        # One that is a tool already keeps its own name, and may be passed through.
        self._function = function if hasattr(function, "_retape_tool") else retape.tool(function)
        described = {"description": inspect.getdoc(function) or "", "parameters": json_schema(arguments)}
        self.offer = {"type": "function", "function": {"name": self.name, **described}}

    async def answer(self, call: ToolCall, waiter: Waiter) -> str:
        arguments = msgspec.structs.asdict(self._read(typed.to_json(call.arguments)))
        result = await waiter.value(self._function(**arguments))
        return result if isinstance(result, str) else typed.to_json(result).decode()


class ChatAgent:
    """Call it with a prompt, or a list of messages, and it returns the model's last text.

    It runs the `tools` that the model asks for, and tells the model of any that fail. `base_url` and `api_key` default
    to OPENAI_BASE_URL and OPENAI_API_KEY. Other `options`, such as `temperature`, go into each request.
    """

    def __init__(
        self,
        model: str,
        *,
        system: str | None = None,
        tools: Iterable[Callable[..., Any]] = (),
        base_url: str | None = None,
        api_key: str | None = None,
        max_turns: int = 20,
        retries: int = 2,
        timeout: float = 600.0,
        **options: Any,
    ) -> None:
        if max_turns < 1 or retries < 0:
            raise InvalidInput(f"max_turns must be 1 or more and retries 0 or more, not {max_turns} and {retries}")
        self._system = [] if system is None else [{"role": "system", "content": system}]
        self._tools = {tool.name: tool for tool in map(_Tool, tools)}
        offers = {"tools": [tool.offer for tool in self._tools.values()]} if self._tools else {}
        self._fields = {"model": model, **offers, **options}
        self._base_url = base_url
        self._api_key = api_key
        self._max_turns = max_turns
        self._retries = retries
        self._timeout = timeout

    def __call__(self, prompt: str | list[dict[str, Any]], schema: dict[str, Any] | None = None) -> str:
        import httpx2

        with httpx2.Client(timeout=self._timeout) as client, closing(Blocking()) as waiter:
            return finish(self._converse(prompt, schema, client, time.sleep, waiter))

    async def acall(self, prompt: str | list[dict[str, Any]], schema: dict[str, Any] | None = None) -> str:
        import asyncio

        import httpx2

        async with httpx2.AsyncClient(timeout=self._timeout) as client:
            return await self._converse(prompt, schema, client, asyncio.sleep, Waiter())

    async def _converse(
        self,
        prompt: str | list[dict[str, Any]],
        schema: dict[str, Any] | None,
        client: Any,
        sleep: Callable[[float], Awaitable[None] | None],
        waiter: Waiter,
    ) -> str:
        if not isinstance(prompt, str | list):
            raise InvalidInput(
                f"a ChatAgent takes text or messages, not a {type(prompt).__name__}. Give it a `prompt`."
            )
        messages = [*self._system, *([{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt)]
        body = {**self._fields, "messages": messages}
        if schema is not None:
            form = {"type": "json_schema", "json_schema": {"name": "output", "schema": schema}}
            body.setdefault("response_format", form)
        url = f"{(self._base_url or os.environ.get('OPENAI_BASE_URL') or _DEFAULT_URL).rstrip('/')}/chat/completions"
        key = self._api_key or os.environ.get("OPENAI_API_KEY")
        headers = {"authorization": f"Bearer {key}"} if key else {}
        for _ in range(self._max_turns):
            for attempt in range(self._retries + 1):
                if attempt:
                    await waiter.value(sleep(_BACK_OFF * 2 ** (attempt - 1)))
                response = await waiter.value(client.post(url, json=body, headers=headers))
                if response.status_code not in _WORTH_RETRYING:
                    break
            reply = OpenAIChat().read_reply(response.content)
            if reply.error or not response.is_success:
                raise RetapeError(f"{url} answered {response.status_code}: {reply.error or response.reason_phrase}")
            text, calls = reply.message.text, reply.message.tool_calls
            if not calls:
                return fenced[1] if schema is not None and (fenced := _FENCED.fullmatch(text)) else text
            messages.append({"role": "assistant", "content": text or None, "tool_calls": list(map(_sent_back, calls))})
            for call in calls:
                messages.append({"role": "tool", "tool_call_id": call.id, "content": await self._use(call, waiter)})
        raise RetapeError(f"the model still asked for tools after {self._max_turns} turns. Raise max_turns to go on.")

    async def _use(self, call: ToolCall, waiter: Waiter) -> str:
        if call.name not in self._tools:
            return f"There is no tool {call.name}. The tools are: {', '.join(self._tools) or 'none'}"
        try:
            return await self._tools[call.name].answer(call, waiter)
        except Exception as error:
            return describe(error)


def _sent_back(call: ToolCall) -> dict[str, Any]:
    arguments = call.arguments if isinstance(call.arguments, str) else typed.to_json(call.arguments).decode()
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}
