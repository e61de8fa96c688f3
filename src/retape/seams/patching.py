"""Patches libraries' functions.

A library is patched when the program imports it. Names that other modules have already bound to the old function, as
`from time import sleep` does, are then pointed at the new one.
"""

import sys
from collections.abc import Callable, Container
from functools import update_wrapper
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, TypeVar

from retape.engine.port import Port, current, this_thread

F = TypeVar("F", bound=Callable[..., Any])

_waiting: dict[str, list[Callable[[ModuleType], object]]] = {}
# Each function that has been replaced since the last `rebind`, its stand-in, and its module's name.
_replaced: dict[int, tuple[object, object, str]] = {}
# By module name, a function that compiles the module. Its code is run instead of what the loader would give.
compilers: dict[str, Callable[[ModuleSpec], Any]] = {}
# What a seam expected to patch and did not find, as after a library's update. Every run reports these.
missing: list[str] = []


class Builtin:
    """Replaces a built-in function. Like a built-in, it does not become a method when it is stored on a class."""

    @classmethod
    def of(cls, function: Callable[..., Any], real: Any, module: str) -> "Builtin":
        made: Builtin = type("builtin", (cls,), {"__call__": staticmethod(function)})()
        update_wrapper(made, real)  # type: ignore[arg-type]
        made.__module__ = module
        return made

    def __reduce__(self) -> str:
        return str(vars(self)["__name__"])

    def __repr__(self) -> str:
        return repr(vars(self)["__wrapped__"])


def patch(owner: Any, name: str, *, in_lanes: bool = False, optional: bool = False) -> Callable[[F], F]:
    """Replace a function or method with the decorated one, which is given the real one as its first argument.

    With `in_lanes`, calls from outside a lane go straight to the real function, which is faster. With `optional`, a
    missing target is not reported, because only some versions or systems have it.
    """

    def decorate(seam: F) -> F:
        real = getattr(owner, name, None)
        if real is None:
            if not optional:
                home = "" if isinstance(owner, ModuleType) else f"{owner.__module__}."
                missing.append(f"{home}{owner.__name__}.{name}")
            return seam

        def patched(*args: Any, **kwargs: Any) -> Any:
            if in_lanes and type(current.get() or this_thread.lane) is not Port:
                return real(*args, **kwargs)
            return seam(real, *args, **kwargs)

        if isinstance(owner, ModuleType):
            is_builtin = not hasattr(real, "__code__")
            replace(
                owner, name, Builtin.of(patched, real, owner.__name__) if is_builtin else update_wrapper(patched, real)
            )
        else:
            setattr(owner, name, update_wrapper(patched, real))
        return seam

    return decorate


def replace(module: ModuleType, name: str, new: object) -> None:
    old = getattr(module, name)
    _replaced[id(old)] = (old, new, module.__name__)
    setattr(module, name, new)


def rebind(older: Container[str] = ()) -> None:
    """Update every module-level name that still refers to a replaced function, except in the `_KEEP_REAL` modules.

    `older` names the modules that were loaded before the library that has just been patched. They cannot have imported
    from it, so they are skipped.
    """
    replaced = dict(_replaced)
    _replaced.clear()
    if not replaced:
        return
    if any(home in older for *_, home in replaced.values()):
        older = ()
    # Types are checked first, because id() raises an audit event, which is too slow for every name in every module.
    kinds = {type(old) for old, *_ in replaced.values()}
    for module_name, module in list(sys.modules.items()):
        if module_name not in older and type(module) is ModuleType and module_name.partition(".")[0] not in _KEEP_REAL:
            namespace = vars(module)
            for name, value in list(namespace.items()):
                if type(value) in kinds and id(value) in replaced:
                    namespace[name] = replaced[id(value)][1]


_KEEP_REAL = frozenset(
    {"retape", "posix", "_io", "_thread", "_queue", "importlib", "_frozen_importlib", "_frozen_importlib_external"}
    | {"_pytest", "coverage", "logging", "multiprocessing", "gevent", "eventlet"}
)


def when_imported(name: str, install: Callable[[ModuleType], object]) -> None:
    if name in sys.modules:
        _install(install, name, sys.modules[name])
        return
    if not any(finder is _Finder for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder)
    _waiting.setdefault(name, []).append(install)


def _install(install: Callable[[ModuleType], object], name: str, module: ModuleType) -> None:
    try:
        install(module)
    except (AttributeError, ImportError, KeyError) as error:
        # The library is not as its seam expects. That must not fail the program's import.
        missing.append(f"{name} ({error})")


def seam_for(library: str, seam: str) -> None:
    """Load one of retape's seams, and call its `install`, only if the program imports the library."""
    when_imported(library, lambda module: import_module(f"retape.seams.{seam}").install(module))


class _Finder:
    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _waiting:
            return None
        for finder in sys.meta_path:
            if finder is not cls and hasattr(finder, "find_spec"):
                spec: ModuleSpec | None = finder.find_spec(name, path, target)
                if spec is not None:
                    if spec.loader is not None:
                        spec.loader = _Loader(spec)  # type: ignore[assignment]
                    return spec
        return None


class _Loader:
    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._real: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def get_code(self, name: str) -> Any:
        return (name in compilers and compilers[name](self._spec)) or self._real.get_code(name)

    def exec_module(self, module: ModuleType) -> None:
        name = self._spec.name
        older = sys.modules.keys() - {name}
        module.__loader__ = self._spec.loader = self._real
        if name in compilers and (code := compilers[name](self._spec)):
            exec(code, vars(module))
        else:
            self._real.exec_module(module)
        for install in _waiting.pop(name, ()):
            _install(install, name, module)
        rebind(older)
