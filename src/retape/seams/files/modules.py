"""On replay, lets the program import a module that the run has made. Python's own importer sees only the real files."""

import sys
from collections.abc import Callable
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from typing import Any

from retape.engine import port
from retape.seams.files.disk import absolute
from retape.seams.files.restoring import Restorer
from retape.seams.files.state import view_here
from retape.seams.patching import patch


def _made(path: str) -> str | None:
    """Where the module at this path is, if it is one that the run made."""
    view, name = view_here(), path.rpartition("/")[2].removesuffix(".py")
    if not isinstance(view, Restorer) or name not in view.module_names or not (full := absolute(path)):
        return None
    return view.module_at(view.resolve(full))


def _get_code(real: Callable[..., Any], loader: SourceFileLoader, name: str) -> Any:
    if (place := _made(loader.path)) is None:
        return real(loader, name)
    # With no cache of its bytecode, which would be a real file.
    with port.unrecorded(), open(place, "rb") as file:
        return loader.source_to_code(file.read(), loader.path)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        view, last = view_here(), name.rpartition(".")[2]
        if not isinstance(view, Restorer) or last not in view.module_names:
            return None
        from importlib.util import spec_from_file_location

        portions = []
        for folder in sys.path if path is None else path:
            if (base := absolute(f"{folder or '.'}/{last}")) is None:
                continue
            base = view.resolve(base, False)
            for file in (f"{base}/__init__.py", f"{base}.py"):
                if _made(file):
                    return spec_from_file_location(name, file)
            if (real := PathFinder.find_spec(name, [folder])) is not None and real.loader is not None:
                return None
            if view.kind(base) == "folder":
                portions.append(base)
        if not portions:
            return None
        spec = ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = portions
        return spec


@cache
def install() -> None:
    patch(SourceFileLoader, "get_code")(_get_code)
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder)
