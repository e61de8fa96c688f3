"""YAML that builds only plain data, and whose depth and aliases are measured before anything is built."""

from typing import Any

import yaml

from retape.importers import limits
from retape.model.errors import InvalidInput
from retape.model.items import MOST_ITEMS

# While it is loaded, a YAML value takes the memory of several JSON ones.
_ITEMS_A_NODE = 8


class _Loader(yaml.CSafeLoader):
    """Older vcrpy tags its strings and tuples as Python's. Dates stay text, as they were in the JSON body."""


def _as_text(loader: _Loader, node: Any) -> Any:
    return loader.construct_scalar(node)


def _as_list(loader: _Loader, node: Any) -> Any:
    return loader.construct_sequence(node)


for _tag in ("python/unicode", "python/str", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _as_text)
_Loader.add_constructor("tag:yaml.org,2002:python/tuple", _as_list)


def load(text: bytes, path: str, most_items: int) -> Any:
    try:
        _measure(text, path, min(most_items, MOST_ITEMS) // _ITEMS_A_NODE)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InvalidInput(f"{path}{line}: it is not plain YAML ({error.problem})") from None
    except yaml.reader.ReaderError as error:
        raise InvalidInput(f"{path}: it is not YAML in UTF-8 ({error.reason})") from None
    except InvalidInput:
        raise
    except (yaml.YAMLError, ValueError, LookupError) as error:
        raise InvalidInput(f"{path}: it is not plain YAML ({error})") from None


def dump(value: Any) -> bytes:
    return yaml.dump(value, Dumper=yaml.CSafeDumper, allow_unicode=True, sort_keys=False).encode()


def _measure(text: bytes, path: str, most_nodes: int) -> None:
    """Sizes are running totals of the expanded document, so a collection's own is the rise across it."""
    nodes = size = added_nodes = added_size = 0
    opened: list[tuple[str | None, int, int]] = []
    heights = [0]
    anchors: dict[str | None, tuple[int, int, int]] = {}
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.ScalarEvent):
            nodes, size = nodes + 1, size + len(event.value)
            anchors[event.anchor] = (1, len(event.value), 0)
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, nodes, size))
            heights.append(0)
            nodes += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, nodes_before, size_before = opened.pop()
            height = heights.pop() + 1
            heights[-1] = max(heights[-1], height)
            anchors[anchor] = (nodes - nodes_before, size - size_before, height)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise InvalidInput(f"{_place(path, event)}: the alias *{event.anchor} is unknown, or holds itself")
            more_nodes, more_size, height = anchors[event.anchor]
            nodes, added_nodes = nodes + more_nodes, added_nodes + more_nodes
            size, added_size = size + more_size, added_size + more_size
            heights[-1] = max(heights[-1], height)
            if added_nodes > limits.ALIAS_NODES or added_size > limits.ALIAS_BYTES:
                limit = f"{limits.ALIAS_NODES:,} values or {limits.ALIAS_BYTES >> 20} MB"
                raise InvalidInput(f"{_place(path, event)}: its aliases expand past the limit of {limit}")
        if nodes - added_nodes > most_nodes:
            raise InvalidInput(f"{_place(path, event)}: it is past the limit of {most_nodes:,} YAML values")
        if len(opened) + heights[-1] > limits.DEPTH:
            raise limits.too_deep(_place(path, event))


def _place(path: str, event: yaml.Event) -> str:
    return f"{path}, line {event.start_mark.line + 1}" if event.start_mark else path
