"""Names for classes, and the way back from a name to a class that is already loaded."""

import sys
from collections import Counter, OrderedDict, defaultdict, deque
from typing import Any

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


def resolve(name: str) -> type | None:
    module, _, qualname = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in qualname.split("."):
        # Through __dict__, since a module's __getattr__ may import.
        found = _namespace(found).get(part)
    return found if issubclass(type(found), type) else _search(module, qualname)


def _namespace(holder: Any) -> Any:
    """Only a module or a class is looked into: any attribute of a lazy proxy can run code."""
    if issubclass(type(holder), type):
        return type.__dict__["__dict__"].__get__(holder)
    return object.__getattribute__(holder, "__dict__") if issubclass(type(holder), type(sys)) else {}


def _search(module: str, qualname: str) -> type | None:
    """Find a class that no module holds: one made in a function, or a generic with its parameters."""
    if module not in sys.modules:
        return None
    found, seen, queue = None, {id(object)}, [object]
    for cls in queue:
        for sub in type.__subclasses__(cls):
            if id(sub) not in seen:
                seen.add(id(sub))
                queue.append(sub)
                if sub.__qualname__ == qualname and sub.__module__ == module and "_stands_in" not in vars(sub):
                    found = sub
    return found


def stand_in(name: str, base: type = StandIn, **attributes: Any) -> type:
    module, _, qualname = name.partition(":")
    fields = {"__module__": module, "__qualname__": qualname, "_stands_in": True, **attributes}
    made: type = type(base)(qualname.rpartition(".")[2], (base,), fields)
    return made


def can_build(cls: type) -> bool:
    """Whether an instance is no more than its attributes, so that making one from data does nothing else."""
    # The seams' own objects stand for locks and pipes.
    if cls.__module__.startswith("retape.seams") or hasattr(cls, "__del__"):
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


def slots_of(cls: type) -> dict[str, Any]:
    """The descriptors of a class's slots, by attribute name."""
    return {
        name: member
        for base in reversed(cls.__mro__)
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if type(member).__name__ == "member_descriptor"
    }
