"""`--tool MODULE:FUNCTION`: makes a function a tool with no edit to its source.

The module is compiled with our decorator added as the innermost one, so that a framework's decorator above it registers
the tool and not the plain function. If the main script holds tools, it is compiled and run from here in the same way.
If the module is already imported, or has no such `def`, the attribute is replaced instead. The decorator is never
removed, but it has no effect in a run that does not name the function.
"""

import ast
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from importlib.machinery import ModuleSpec
from inspect import getattr_static
from types import CodeType, ModuleType
from typing import Any

from retape.base.definitions import functions
from retape.engine import port
from retape.engine.port import Local, Port
from retape.seams import patching
from retape.seams.tools.decorators import IS_TOOL, tool

# By module, the qualified names of its tools.
_wanted: dict[str, set[str]] = {}
_found: set[str] = set()
# The decorators of those that are to be something other than tools, as entries are.
_others: dict[str, Callable[[Any], Any]] = {}
# Tools named by a session that is not trusted. Looking them up must run no code, such as a module's `__getattr__`.
_untrusted: set[str] = set()


def split(spec: str) -> tuple[str, str] | None:
    """The module and function of a spec, or None if it is something else, such as a host and port."""
    module, _, function = spec.partition(":")
    module = module.removesuffix(".py").replace(os.sep, ".").lstrip(".")
    return (module, function) if module and all(part.isidentifier() for part in function.split(".")) else None


def decorate(spec: str) -> Callable[[Any], Any]:
    _found.add(spec)
    if spec in _others:
        return _others[spec]

    def is_named(lane: Port) -> bool:
        return spec in lane.local(_Named).specs

    def as_tool(function: Any) -> Any:
        # If retape's own functions could be made tools, a session could supply the results of its checks.
        is_ours = str(getattr(getattr(function, "__func__", function), "__module__", "")).startswith("retape.")
        if not is_ours and not hasattr(function, IS_TOOL):
            function = tool(name=spec.partition(":")[2])(function)
            vars(getattr(function, "__func__", function)).pop(IS_TOOL).applies = is_named
        return function

    return as_tool


def _compile(modules: Iterable[str], path: str) -> CodeType:
    with port.unrecorded(), open(path, "rb") as file:
        tree = ast.parse(file.read(), path)
    specs = {name: f"{module}:{name}" for module in modules for name in _wanted[module]}
    for name, definition in list(functions(tree)):
        if name in specs:
            call = ast.parse(f"__import__({__name__!r}, fromlist=['_']).decorate({specs[name]!r})", mode="eval").body
            for node in ast.walk(call):
                ast.copy_location(node, definition)
            definition.decorator_list.append(call)
    return compile(tree, path, "exec", dont_inherit=True)


def _compile_module(module: str, spec: ModuleSpec) -> CodeType | None:
    return _compile([module], spec.origin) if spec.origin and spec.origin.endswith(".py") else None


def _replace_bound(name: str, module: ModuleType) -> None:
    for qualname in _wanted[name]:
        *path, attribute = qualname.split(".")
        owner: Any = module
        for part in path:
            owner = (getattr_static if f"{name}:{qualname}" in _untrusted else getattr)(owner, part, None)
        function, spec = getattr_static(owner, attribute, None), f"{name}:{qualname}"
        if spec not in _found and (callable(function) or isinstance(function, classmethod)):
            if owner is module:
                patching.replace(module, attribute, decorate(spec)(function))
            elif spec in _others and not isinstance(owner, type):
                vars(owner)[attribute] = decorate(spec)(getattr(owner, attribute))
            else:
                setattr(owner, attribute, decorate(spec)(function))
    patching.rebind()


def _run_script(event: str, args: Any) -> None:
    """Python is about to run the main script. If that holds tools, run it here instead, and exit."""
    if event != "cpython.run_file":
        return
    path = os.path.abspath(args[0])
    dotted = "." + path.removesuffix(".py").replace(os.sep, ".")
    if modules := [module for module in _wanted if module == "__main__" or dotted.endswith(f".{module}")]:
        main = sys.modules["__main__"]
        vars(main).update(__file__=path, __cached__=None)
        exec(_compile(modules, path), vars(main))
        raise SystemExit


# Tracing is off inside an audit hook unless this is set, and debuggers could not step through the script.
vars(_run_script)["__cantrace__"] = True


class _Named(Local):
    specs: Sequence[str] = ()

    def finish(self) -> None:
        for spec in self.specs:
            if spec not in _found and not self.main.replaying:
                self.main.warn(f"The program never defined the tool {spec}. Check its module and its name.")


@cache
def _watch_for_script() -> None:
    sys.addaudithook(_run_script)


def watch(specs: Iterable[str], decorator: Callable[[Any], Any] | None = None) -> None:
    """Have these functions decorated when they are defined: as tools, unless there is another `decorator`."""
    for module, function in filter(None, map(split, specs)):
        if decorator is not None:
            _others[f"{module}:{function}"] = decorator
        _wanted.setdefault(module, set()).add(function)
        patching.compilers[module] = partial(_compile_module, module)
        patching.when_imported(module, partial(_replace_bound, module))
        # An audit hook slows the whole process down, so it is added only if this module may be the script.
        named = module == "__main__" or any(f"{module.rpartition('.')[2]}.py" in word for word in sys.orig_argv)
        if named and not hasattr(sys.modules["__main__"], "__file__"):
            _watch_for_script()


def install(main: Port, specs: list[str]) -> None:
    main.local(_Named).specs = named = [":".join(parts) for parts in filter(None, map(split, specs))]
    for spec in named:
        (_untrusted.discard if main.trusted else _untrusted.add)(spec)
    watch(named)
