"""Reads source files to tell whether a recorded function still exists, or has been renamed or moved.

Nothing is imported to find out.
"""

import ast
import os
import sys
from collections.abc import Iterator
from functools import lru_cache
from types import FunctionType
from typing import Any

from retape.base import frames

Function = ast.FunctionDef | ast.AsyncFunctionDef
_TOP_LEVEL = "<module>"


def functions(node: ast.AST, prefix: str = "") -> Iterator[tuple[str, Function]]:
    """The functions that are defined in a syntax tree, with their qualified names."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, Function):
            yield prefix + child.name, child
        if isinstance(child, Function | ast.ClassDef):
            yield from functions(child, f"{prefix}{child.name}.")
        elif not isinstance(child, ast.expr):
            yield from functions(child, prefix)


def _runs_code(statement: ast.stmt) -> bool:
    """Whether a top-level statement makes calls, other than the one under `if __name__ == "__main__":`."""
    if isinstance(statement, ast.If) and "__name__" in ast.unparse(statement.test):
        return len(statement.body) > 1
    return not isinstance(statement, Function) and any(isinstance(node, ast.Call) for node in ast.walk(statement))


@lru_cache(256)
def _names_in(source: bytes) -> frozenset[str]:
    tree = ast.parse(source)
    return frozenset([*dict(functions(tree)), *([_TOP_LEVEL] if any(map(_runs_code, tree.body)) else [])])


def _defines(path: str, name: str) -> bool:
    # A lambda or a generator expression counts as the function that it is in.
    parts = [part for part in name.split(".") if not part.startswith("<")]
    try:
        with open(path, "rb") as file:
            source = file.read()
        return all(part.encode() in source for part in parts) and (".".join(parts) or _TOP_LEVEL) in _names_in(source)
    except (OSError, SyntaxError, ValueError):
        return False


def _file_of(module: str) -> str | None:
    if module in sys.modules or not module.replace(".", "").isidentifier():
        return getattr(sys.modules.get(module), "__file__", None)
    paths = (os.path.join(folder, *module.split(".")) + end for folder in sys.path for end in (".py", "/__init__.py"))
    return next(filter(os.path.isfile, paths), None)


def is_still_there(old: str, new: str) -> bool:
    """Whether `old` is still defined, as another function than `new`. Both are written `module:name`."""
    (module, _, name), (new_module, _, new_name) = old.partition(":"), new.partition(":")
    path, new_path = _file_of(module), _file_of(new_module)
    if path is None or not _defines(path, name):
        return False
    return not (name == new_name and new_path and os.path.realpath(path) == os.path.realpath(new_path))


def _namespaces() -> list[dict[str, Any]]:
    return [vars(module) for module in list(sys.modules.values()) if type(module) is type(sys)]


def is_user_function(name: str) -> bool:
    """Whether any of the user's loaded modules defines a function of this qualified name."""
    return any(frames.is_user_module(one) and _defines(one.get("__file__") or "", name) for one in _namespaces())


def is_loaded(name: str) -> bool:
    """Whether a library that is loaded has the function or the class that this qualified name starts with."""
    first = name.partition(".")[0]
    return any(first in one and not frames.is_user_module(one) and _is_from(one[first], one) for one in _namespaces())


def _is_from(thing: object, namespace: dict[str, Any]) -> bool:
    return isinstance(thing, FunctionType | type) and thing.__module__ == namespace.get("__name__")
