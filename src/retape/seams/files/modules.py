"""On replay, lets the program import a module that the run has made. Python's own importer sees only the real files."""

import sys
from collections.abc import Callable
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from typing import Any

from retape.engine import port
from retape.seams.files import state
from retape.seams.patching import patch


def _made(path: str) -> str | None:
    """Where the module at this path is, if it is one that the run made."""
    view = state.of_program()
    if view is None or (restorer := view.restorer) is None or not restorer.module_names:
        return None
    if path.rpartition("/")[2].removesuffix(".py") not in restorer.module_names or not (full := state.absolute(path)):
        return None
    return view.do(restorer.module_at, view.do(restorer.resolve, full, True))


def _get_code(real: Callable[..., Any], loader: SourceFileLoader, name: str) -> Any:
    if (place := _made(loader.path)) is None:
        return real(loader, name)
    # With no cache of its bytecode, which would be a real file.
    with port.unrecorded(), open(place, "rb") as file:
        return loader.source_to_code(file.read(), loader.path)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        view, last = state.of_program(), name.rpartition(".")[2]
        if view is None or view.restorer is None or last not in view.restorer.module_names:
            return None
        from importlib.util import spec_from_file_location

        portions = []
        for folder in sys.path if path is None else path:
            if (base := state.absolute(f"{folder or '.'}/{last}")) is None:
                continue
            base = view.do(view.restorer.resolve, base, False)
            for file in (f"{base}/__init__.py", f"{base}.py"):
                if _made(file):
                    return spec_from_file_location(name, file)
            if (real := PathFinder.find_spec(name, [folder])) is not None and real.loader is not None:
                return None
            if view.do(view.restorer.kind, base) == "folder":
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
