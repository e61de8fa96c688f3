"""pydantic's ValidationError, which can be neither subclassed nor made empty, only built from its list of errors."""

from typing import Any

import msgspec

from retape.model.values.classes import Classes

NAME = "pydantic_core._pydantic_core:ValidationError"


def details(error: Any) -> dict[str, Any]:
    hidden = "input_value=" not in str(error)
    return {"title": error.title, "hidden": hidden, "lines": error.errors()}


def rebuild(cls: Any, title: str, hidden: bool, lines: list[dict[str, Any]]) -> BaseException:
    custom: Any = Classes().resolve("pydantic_core._pydantic_core:PydanticCustomError")
    # pydantic takes any title, and panics when it comes to show it.
    msgspec.convert((title, lines), tuple[str, list[dict[str, Any]]])
    specs = []
    for line in lines:
        spec = {key: line[key] for key in ("type", "loc", "input", "ctx") if key in line}
        # Only pydantic's own kinds of error have a page, and a message that it can work out again.
        specs.append(spec if "url" in line else {**spec, "type": custom(line["type"], line["msg"], line.get("ctx"))})
    # Some messages are worded for JSON, such as "a valid array" for "a valid list".
    made = [cls.from_exception_data(title, specs, source, hidden) for source in ("python", "json")]
    messages = [line["msg"] for line in lines]
    error: BaseException = next((e for e in made if [line["msg"] for line in e.errors()] == messages), made[0])
    return error
