"""What retape offers today, and whether that keeps the promises in public_api.txt. Run it to add to that list.

docs/api.md says which members of each object are public. A line of the list is a name and, if it can be called, a colon
and its parameters, written as in Python. A command's arguments and flags are written in the same way.
"""

import dataclasses
import inspect
import re
import sys
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple, get_args, get_type_hints

import click

LIST = Path(__file__).parents[1] / "public_api.txt"
PAGE = Path(__file__).parents[2] / "docs" / "api.md"
MODULES = ("retape", "retape.workflow", "retape.drift", "retape.mock")
# The objects that users are given and never import. These may move.
HOMES = {
    "Analysis": "analysis.analyzer",
    "Block": "api.blocks",
    "Change": "timeline.states",
    "Determinism": "timeline.determinism",
    "Diff": "analysis.diff",
    "Divergence": "engine.runtime.outcome",
    "Found": "store.queries",
    "LogEntry": "model.manifest",
    "Message": "model.conversation",
    "PlaybackStatistics": "timeline.player",
    "SeenRequest": "server.mock",
    "Session": "model.manifest",
    "SessionSoFar": "pytest_plugin.case",
    "Statistics": "store.queries",
}
NOT_MADE_BY_USERS = ("Store", "Result")
PROTOCOLS = {"with": "__enter__", "async with": "__aenter__", "in": "__contains__"}


def exported():
    return {
        (module, name): resolve_name(f"{module}:{name}") for module in MODULES for name in import_module(module).__all__
    }


def current():
    """Each name, with its parameters or None."""
    return dict(sorted([*_names(), *_members(), *_commands(), *_options()]))


def _names():
    for (module, name), value in exported().items():
        if isinstance(value, type) and issubclass(value, BaseException):
            yield from ((f"{module}.{name} derives from {base.__name__}", None) for base in value.__mro__[1:-2])
        else:
            yield f"{module}.{name}", _spelled(value) if callable(value) and name not in NOT_MADE_BY_USERS else None


def _members():
    classes = {name: value for (_, name), value in exported().items()}
    classes |= {name: resolve_name(f"retape.{home}:{name}") for name, home in HOMES.items()}
    section = PAGE.read_text().partition("## Objects")[2].partition("\n## ")[0]
    rows = re.findall(r"^- `(\w+)`.*?: (.*)$", section, re.MULTILINE)
    listed = [classes[name] for name, _ in rows]
    for cls, (name, members) in zip(listed, rows, strict=True):
        for member in members.replace("`", "").split(", "):
            if member == "its fields":
                yield from (
                    (path, None) for path in _fields(cls, name, [other for other in listed if other is not cls])
                )
            elif member == "a call":
                yield f"{name}()", _spelled(cls.__call__, skip=1)
            elif member in PROTOCOLS:
                if hasattr(cls, PROTOCOLS[member]):
                    yield f"{name} works with '{member}'", None
            elif inspect.isfunction(method := getattr(cls, member, None)):
                kind = " (async)" if inspect.iscoroutinefunction(method) else ""
                is_static = isinstance(inspect.getattr_static(cls, member), staticmethod)
                yield f"{name}.{member}{kind}", _spelled(method, skip=0 if is_static else 1)
            elif _has_attribute(cls, member):
                yield f"{name}.{member}", None


def _has_attribute(cls, name):
    """Some are only declared, or only set on an instance."""
    is_set = re.search(rf"self\.{name}\b[^=\n(]* = ", inspect.getsource(cls))
    return hasattr(cls, name) or name in inspect.get_annotations(cls) or is_set


def _fields(annotation, path, listed_apart):
    if annotation in listed_apart:
        return
    names = getattr(annotation, "__struct_fields__", None) or getattr(annotation, "_fields", None)
    if dataclasses.is_dataclass(annotation):
        names = [field.name for field in dataclasses.fields(annotation)]
    if isinstance(annotation, type) and names:
        for name in names:
            yield f"{path}.{name}"
            yield from _fields(get_type_hints(annotation)[name], f"{path}.{name}", listed_apart)
    else:
        for argument in get_args(annotation):
            yield from _fields(argument, path, listed_apart)


def _spelled(function, skip=0):
    """As `a / b=1 * c=None`. A default that is no constant is `...`."""

    def bare(parameter):
        default = parameter.default
        if default is not parameter.empty and not (type(default) in (str, int, float, bool) or default in (None, ())):
            default = ...
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = list(map(bare, inspect.signature(function).parameters.values()))[skip:]
    parameters = [each for each in parameters if not each.name.startswith("_")]
    return str(inspect.Signature(parameters))[1:-1].replace(", ", " ").replace("Ellipsis", "...")


def _commands():
    from retape.cli.app import group

    context = click.Context(group)
    commands = {f"retape {name}": group.get_command(context, name) for name in group.list_commands(context)}
    for name, command in {"retape": group, **commands}.items():
        arguments, flags = [], []
        for each in command.params:
            if isinstance(each, click.Argument):
                arguments.append(f"*{each.name}" if each.nargs < 0 else each.name + ("" if each.required else "=None"))
            elif not each.hidden:
                takes = "flag" if each.is_flag else "values" if each.multiple else "value"
                flags += [flag if each.required else f"{flag}={takes}" for flag in each.opts + each.secondary_opts]
            for choice in getattr(each.type, "choices", ()):
                yield f"$ {name} {each.opts[0]} {choice}", None
        yield f"$ {name}", " ".join([*arguments, "/", "*", *flags])


def _options():
    from retape.base.settings import Settings
    from retape.pytest_plugin import MODES, retape_session
    from retape.pytest_plugin.case import MARKER_KEYWORDS

    yield from ((f"[tool.retape] {name}", None) for name in Settings.__struct_encode_fields__)
    yield from ((f"$ pytest --retape={mode}", None) for mode in MODES)
    yield from ((f"pytest.mark.retape {keyword}", None) for keyword in MARKER_KEYWORDS)
    yield f"pytest fixture {retape_session.__name__}", None


class Parameter(NamedTuple):
    name: str
    # Each is None where it cannot be given in that way, or has no default.
    position: int | None
    keyword: str | None
    default: str | None


def _parsed(spelled):
    words = spelled.split()
    found, by_position, by_keyword = [], True, "/" not in words
    for word in words:
        name, has_default, default = word.partition("=")
        if name == "/":
            by_keyword = True
        elif name.startswith("*"):
            by_position = False
            if name != "*":
                # Only that it is there counts, and a caller may always leave it out.
                found.append(Parameter(name, None, "**" if name.startswith("**") else "*", ""))
        else:
            position, keyword = len(found) if by_position else None, name if by_keyword else None
            found.append(Parameter(name, position, keyword, default if has_default else None))
    return found


def _breaks(promised, now):
    """Why a call that the promised parameters took would now fail, or mean something else."""
    left = _parsed(now)
    for old in _parsed(promised):
        fits = (new for new in left if old.position in (None, new.position) and old.keyword in (None, new.keyword))
        if (new := next(fits, None)) is None:
            yield f"{old.name} is gone or has moved"
            continue
        left.remove(new)
        if old.default not in (None, new.default):
            yield f"{old.name} had the default {old.default}"
    yield from (f"{new.name} is required" for new in left if new.default is None)


def broken(promised, now):
    for name, parameters in promised.items():
        if name not in now:
            yield f"{name} is gone"
        elif parameters is not None and now[name] is None:
            yield f"{name} can no longer be called"
        elif parameters is not None:
            yield from (f"{name}: {why}" for why in _breaks(parameters, now[name]))


def promised():
    lines = (line.partition(":") for line in LIST.read_text().splitlines())
    return {name: parameters.strip() if colon else None for name, colon, parameters in lines}


if __name__ == "__main__":
    offered = current()
    if problems := list(broken(promised() if LIST.exists() else {}, offered)):
        sys.exit("\n".join(["The list is unchanged, since these promises are broken:", *problems]))
    lines = (name if parameters is None else f"{name}: {parameters}".strip() for name, parameters in offered.items())
    LIST.write_text("\n".join(lines) + "\n")
