"""Building messages, so that one conversation reads the same in every dialect.

Each tool result has a `tool` message of its own and carries its call's name. An assistant's consecutive messages are
one message. No text or reasoning part is empty.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from msgspec.structs import replace

from retape.model.conversation import Image, Message, Part, Reasoning, Role, Text, ToolCall, ToolResult
from retape.wire.dialects.loose import decode, string

_ROLES: dict[str, Role] = {"system": "system", "developer": "system", "assistant": "assistant", "model": "assistant"}


def message(role: object, parts: Iterable[Part]) -> Message:
    """A message in a provider's role, without its empty parts. Unknown roles are the user's."""
    kept = (part for part in parts if not isinstance(part, Text | Reasoning) or part.text)
    return Message(_ROLES.get(string(role), "user"), tuple(kept))


def tool_call(call_id: object, name: object, arguments: Any) -> ToolCall:
    """A call whose arguments came as JSON, as JSON in a string, or not at all."""
    if isinstance(arguments, str):
        arguments = decode(arguments, fallback=arguments) if arguments.strip() else None
    return ToolCall(string(call_id), string(name), {} if arguments is None else arguments)


def tool_result(call_id: object, content: Sequence[Part], *, name: object = "", is_error: bool = False) -> list[Part]:
    """A result made of the text in `content`, followed by the pictures in it."""
    text = "\n".join(part.text for part in content if isinstance(part, Text))
    pictures = (part for part in content if isinstance(part, Image))
    return [ToolResult(string(call_id), string(name), text, is_error), *pictures]


def image_at(url: object) -> Image:
    address = string(url)
    if address.startswith("data:"):
        header, _, data = address.removeprefix("data:").partition(",")
        if header.endswith(";base64"):
            return Image(header.partition(";")[0], data)
    return Image(url=address)


def split_results(role: object, groups: Iterable[Sequence[Part]]) -> list[Message]:
    """The messages in one of a provider's, given the parts of each of its blocks: results go in their own."""
    runs: list[list[Part]] = [[]]
    for group in groups:
        if group and isinstance(group[0], ToolResult):
            runs += [list(group), []]
        else:
            runs[-1] += group
    return [
        Message("tool", tuple(run)) if isinstance(run[0], ToolResult) else message(role, run) for run in runs if run
    ]


def normalise(messages: Iterable[Message], names: dict[str, str]) -> tuple[Message, ...]:
    """`names` holds the name of each earlier call by its id, and gains those of these messages."""
    merged: list[tuple[Role, list[Part]]] = []
    for each in messages:
        if not each.parts:
            continue
        if not (merged and each.role == merged[-1][0] == "assistant"):
            merged.append((each.role, []))
        for part in each.parts:
            if isinstance(part, ToolCall):
                # Calls with no id can be told apart only while they all name the same tool.
                ambiguous = not part.id and names.get("", part.name) != part.name
                names[part.id] = "" if ambiguous else part.name
            elif isinstance(part, ToolResult) and not part.name:
                part = replace(part, name=names.get(part.call_id, ""))
            merged[-1][1].append(part)
    return tuple(Message(role, tuple(parts)) for role, parts in merged)
