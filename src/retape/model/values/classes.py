"""Names for classes, and the way back from a name to a class that is already loaded."""

import sys
from collections import Counter, OrderedDict, defaultdict, deque
from functools import cached_property, lru_cache
from importlib.machinery import PathFinder
from typing import Any, cast

# A subclass of one of these is stored as that type's value, plus its own attributes.
BUILTIN_BASES = (dict, list, tuple, set, frozenset, str, int, float, bytes)


class StandIn:
    """Takes the place of a value whose class is not loaded, or that could not be stored."""

    _shown: str | None = None
    _text: str | None = None

    def __repr__(self) -> str:
        fields = ", ".join(f"{key}={value!r}" for key, value in vars(self).items())
        return self._shown or f"{type(self).__name__}({fields})"

    def __str__(self) -> str:
        return self._text or repr(self)


def name_of(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


class Classes:
    """The classes that one value names. It can name one many times, so each search and each stand-in is made once."""

    def __init__(self, shared: Any = None) -> None:
        self.shared = shared
        self._stand_ins: dict[tuple[str, type], type] = {}

    def resolve(self, name: str) -> type | None:
        module, _, qualname = name.partition(":")
        if module not in sys.modules:
            return None if _exists(module) else self._moved(qualname)
        found: Any = sys.modules[module]
        for part in qualname.split("."):
            # Through __dict__, since a module's __getattr__ may import.
            found = _namespace(found).get(part)
        if issubclass(type(found), type):
            return cast(type, found)
        # No module holds a class that was made in a function, or a generic with its parameters.
        named = self._by_qualname.get(qualname, [])
        return next((cls for cls in reversed(named) if cls.__module__ == module), None) or self._moved(qualname)

    def _moved(self, qualname: str) -> type | None:
        """The user's one class of this name, for a name that its module no longer has."""
        by_module = {cls.__module__: cls for cls in self._by_qualname.get(qualname, []) if _is_users(cls)}
        return by_module.popitem()[1] if len(by_module) == 1 else None

    @cached_property
    def _by_qualname(self) -> dict[str, list[type]]:
        found: dict[str, list[type]] = {}
        seen, queue = {id(object)}, [object]
        for cls in queue:
            for sub in type.__subclasses__(cls):
                if id(sub) not in seen and "_stands_in" not in _namespace(sub):
                    seen.add(id(sub))
                    queue.append(sub)
                    found.setdefault(sub.__qualname__, []).append(sub)
        return found

    def stand_in(self, name: str, base: type = StandIn) -> type:
        if (name, base) not in self._stand_ins:
            self._stand_ins[name, base] = new_stand_in(name, base)
        return self._stand_ins[name, base]


def _exists(module: str) -> bool:
    """Whether a module could be imported. This imports nothing, so it takes a package that is not loaded for whole."""
    package = module.rpartition(".")[0]
    if package and package not in sys.modules:
        return _exists(package)
    path = _namespace(sys.modules[package]).get("__path__", []) if package else None
    return module in sys.stdlib_module_names or PathFinder.find_spec(module, path) is not None


def _is_users(cls: type) -> bool:
    package, file = cls.__module__.partition(".")[0], _namespace(sys.modules.get(cls.__module__)).get("__file__")
    return package not in {"retape", *sys.stdlib_module_names} and bool(file) and "-packages" not in file


def _namespace(holder: Any) -> Any:
    """The names in a module or a class. Anything else has none, since reading a lazy proxy can run code."""
    if issubclass(type(holder), type):
        return type.__dict__["__dict__"].__get__(holder)
    return object.__getattribute__(holder, "__dict__") if issubclass(type(holder), type(sys)) else {}


def new_stand_in(name: str, base: type = StandIn, **attributes: Any) -> type:
    module, _, qualname = name.partition(":")
    fields = {"__module__": module, "__qualname__": qualname, "_stands_in": True, **attributes}
    made: type = type(base)(qualname.rpartition(".")[2], (base,), fields)
    return made


def is_data(cls: type) -> bool:
    """Whether a class is a container, or declares its fields."""
    declared = ("__dataclass_fields__", "__pydantic_fields__", "__attrs_attrs__", "__struct_fields__")
    return issubclass(cls, BUILTIN_BASES) or any(hasattr(cls, mark) for mark in declared)


def can_build(cls: type) -> bool:
    """Whether an instance is no more than its attributes, so that making one from data does nothing else."""
    # Of retape's own objects only data is built. The rest stand for locks, pipes, stores and runs.
    is_machinery = str(cls.__module__).partition(".")[0] == __name__.partition(".")[0] and not is_data(cls)
    if is_machinery or hasattr(cls, "__del__"):
        return False
    native = next(base for base in cls.__mro__ if _is_native(base))
    return native is object or native in BUILTIN_BASES or name_of(native) in _PLAIN_NATIVE


_PLAIN_NATIVE = {"types:SimpleNamespace", "collections:OrderedDict", "typing:Generic", "msgspec._core:_StructMixin"}
_IMMUTABLE_TYPE = 1 << 8
_HEAP_TYPE = 1 << 9


def _is_native(cls: type) -> bool:
    made_in_c = type(vars(cls).get("__new__")).__name__ == "builtin_function_or_method"
    return made_in_c or bool(cls.__flags__ & _IMMUTABLE_TYPE) or not cls.__flags__ & _HEAP_TYPE


def is_harmless_factory(factory: object) -> bool:
    """The program calls a defaultdict's factory, so it is never one that the data could do harm with."""
    return any(factory is cls for cls in (None, *BUILTIN_BASES, bool, deque, OrderedDict, Counter, defaultdict))


def native_base(cls: type) -> type:
    """The class, written in C, that lays out this one's instances."""
    while cls.__base__ is not None and not _is_native(cls):
        cls = cls.__base__
    return cls


def state_of(value: Any) -> dict[str, Any]:
    """An object's attributes."""
    state = dict(getattr(value, "__dict__", {}))
    for name, slot in slots_of(type(value)).items():  # type: ignore[arg-type]
        try:
            state[name] = slot.__get__(value)
        except AttributeError:
            continue
    # SQLAlchemy hangs its session, its mappers and its whole schema on each row, and `load` makes that part anew.
    if "_sa_instance_state" in state or "_sa_adapter" in state:
        return {name: item for name, item in state.items() if not name.startswith("_sa_")}
    return state


@lru_cache(1024)
def slots_of(cls: type) -> dict[str, Any]:
    """The descriptors of a class's slots, by attribute name."""
    return {
        name: member
        for base in reversed(cls.__mro__)
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if type(member).__name__ == "member_descriptor"
    }
