"""Values and exceptions come back as they were, or their path is reported. Loading runs no code."""

import dataclasses
import datetime as dt
import enum
import json
import os
import socket
import ssl
import subprocess
import sys
import threading
import time
import types
import urllib.error
import uuid
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Generic, TypeVar

import httpx2
import msgspec
import openai
import pydantic
import pytest
import requests
from hypothesis import given
from hypothesis import strategies as st
from support.sessions import json_data, quick

from retape.model import values
from retape.model.conversation import Usage
from retape.model.errors import Damaged
from retape.model.frozen import encode, freeze
from retape.model.redaction import Redactor
from retape.model.values import validation
from retape.model.values.classes import name_of

T = TypeVar("T")
Point = namedtuple("Point", "x y")
Colour = enum.Enum("Colour", "RED GREEN")
Access = enum.Flag("Access", "READ WRITE")
ran = []


@dataclasses.dataclass(frozen=True, slots=True)
class Seat:
    row: int


@dataclasses.dataclass
class Fare:
    cents: int

    def __post_init__(self):
        self.cents *= 100


class Doubling(msgspec.Struct):
    n: int

    def __post_init__(self):
        self.n *= 2


class Frozen(msgspec.Struct, frozen=True):
    n: int


class Trip(pydantic.BaseModel, extra="allow"):
    when: dt.datetime
    seats: list[int] = []
    _note: str = "private"

    @pydantic.field_validator("seats")
    @classmethod
    def few(cls, seats):
        if len(seats) > 2:
            raise ValueError("too many")
        return seats


class Page(pydantic.BaseModel, Generic[T]):
    items: list[T]


class Declined(Exception):
    def __init__(self, *, code):
        super().__init__(f"declined with {code}")
        self.code = code


class Both(ValueError, OSError):
    pass


class Batch(ExceptionGroup):
    def __new__(cls, errors):
        return super().__new__(cls, "batch", errors)


def again(value):
    data, lost = values.dump(value)
    return values.load(json.loads(encode(freeze(data)))), lost


VALUES = [
    (1, True, 1.0, -0.0, None),
    {1: "a", (1, 2): b"\xff", "$": "tuple"},
    {"$": "int"},
    {frozenset({1}), 2},
    [float("inf"), 2**200, "\ud800", bytearray(b"a"), 1j, range(1, 9, 2)],
    defaultdict(list, a=[1]),
    OrderedDict(b=1, a=2),
    Counter("aab"),
    deque([1], 3),
    Point(1, (2,)),
    [Colour.RED, Access.READ | Access.WRITE, Access(0), Seat],
    {Seat(1): Fare(2)},
    [Doubling(2), Frozen(1)],
    Trip(when=dt.datetime(2030, 1, 1, tzinfo=dt.UTC), other=(1,)),
    Page[int](items=[1]),
    [dt.date(2030, 1, 2), dt.time(1, 2), dt.timedelta(-1, 2, 3), dt.datetime(2030, 1, 1, fold=1)],
    [Decimal("1.10"), Fraction(1, 3), uuid.UUID(int=5), Path("a/b"), time.gmtime(0), os.stat(__file__)],
    types.SimpleNamespace(a=1),
    subprocess.CompletedProcess(["ls"], 0, b"out"),
    openai.types.CompletionUsage(prompt_tokens=1, completion_tokens=2, total_tokens=3),
]


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_a_value_comes_back_exactly(value):
    loaded, lost = again(value)
    assert (type(loaded), repr(loaded), lost) == (type(value), repr(value), [])
    assert loaded == value or isinstance(value, subprocess.CompletedProcess)


hashable = st.none() | st.booleans() | st.integers() | st.floats() | st.binary(max_size=4) | st.text(max_size=4)


@quick
@given(
    st.recursive(
        hashable | st.datetimes() | st.just("$"),
        lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(hashable | st.just("$"), inner),
        max_leaves=12,
    )
)
def test_any_nest_of_builtins_comes_back(value):
    assert repr(again(value)) == repr((value, []))


def raised(action):
    try:
        action()
    except Exception as error:
        return error
    raise AssertionError("nothing was raised")


def rate_limited():
    response = httpx2.Response(429, headers={"retry-after": "3"}, request=httpx2.Request("POST", "http://localhost/"))
    return openai.RateLimitError("slow down", response=response, body={"code": "limit"})


ERRORS = [
    (raised(lambda: open("/no/such/file")), "errno strerror filename"),  # noqa: SIM115
    (raised(lambda: os.rename("/no/a", "/no/b")), "filename filename2"),
    (socket.gaierror(-2, "unknown"), "errno"),
    (ssl.SSLCertVerificationError(1, "bad certificate"), "errno"),
    (subprocess.CalledProcessError(2, ["git"], b"out", b"err"), "returncode cmd output stderr"),
    (subprocess.TimeoutExpired("x", 1.5), "timeout"),
    (raised(lambda: json.loads("{")), "msg doc pos lineno"),
    (requests.JSONDecodeError("bad", "{", 1), "pos"),
    (raised(lambda: b"\xff".decode()), "object start reason"),
    (raised(lambda: compile("(", "f", "exec")), "lineno text"),
    (raised(lambda: {}[1, 2]), "args"),
    (raised(lambda: json.nothing), "name"),
    (Declined(code=402), "code args"),
    (Both("both"), "args"),
    (urllib.error.URLError("refused"), "reason"),
    (ExceptionGroup("two", [KeyError("a"), ExceptionGroup("one", [OSError(2, "b")])]), "message"),
    (Batch([ValueError("a")]), "message"),
    (rate_limited(), "status_code body code"),
]


@pytest.mark.parametrize(("error", "fields"), ERRORS, ids=[type(error).__name__ for error, _ in ERRORS])
def test_an_exception_comes_back_with_its_type_text_and_fields(error, fields):
    loaded, _ = again(error)
    assert (type(loaded), str(loaded), repr(loaded)) == (type(error), str(error), repr(error))
    assert [getattr(loaded, name) for name in fields.split()] == [getattr(error, name) for name in fields.split()]
    assert repr(getattr(loaded, "exceptions", None)) == repr(getattr(error, "exceptions", None))


def test_an_sdk_error_keeps_its_response():
    assert again(rate_limited())[0].response.headers["retry-after"] == "3"


def test_an_exception_keeps_its_cause_and_notes():
    error = RuntimeError("outer")
    error.__cause__ = KeyError("inner")
    error.add_note("while booking")
    loaded, _ = again(error)
    assert (repr(loaded.__cause__), loaded.__notes__) == ("KeyError('inner')", ["while booking"])


def custom(_):
    from pydantic_core import PydanticCustomError

    raise PydanticCustomError("sold_out", "No seats on {day}", {"day": "Monday"})


@pytest.mark.parametrize(
    "action",
    [
        lambda: Trip(seats=["a"]),
        lambda: Trip(when="2030-01-01", seats=[1, 2, 3]),
        lambda: Trip.model_validate_json('{"when": "soon", "seats": 3}'),
        lambda: Trip.model_validate_json("{"),
        lambda: pydantic.TypeAdapter(
            __import__("typing").Annotated[int, pydantic.AfterValidator(custom)]
        ).validate_python(1),
    ],
)
def test_pydantics_error_can_be_caught_and_read(action):
    error = raised(action)
    loaded, lost = again(error)
    assert (type(loaded), str(loaded), repr(loaded.errors()), lost) == (
        type(error),
        str(error),
        repr(error.errors()),
        [],
    )


def test_what_cannot_come_back_is_reported_with_its_path():
    loop = []
    loop.append(loop)
    given = {"ok": 1, "rows": [{"lock": threading.Lock()}], "loop": loop, "d": defaultdict(Declined)}
    loaded, lost = again(given)
    assert [problem.split()[0] for problem in lost] == [
        "value.rows[0].lock",
        "value.loop[0]",
        "value.d.default_factory",
    ]
    assert loaded["ok"] == 1
    assert isinstance(loaded["rows"][0]["lock"], values.StandIn)


def test_an_object_that_fails_when_it_is_read_does_not_fail_the_program():
    class Touchy:
        def __getattribute__(self, name):
            raise RuntimeError(name)

    assert again([Touchy()])[1] == ["value[0] could not be read (RuntimeError)"]


@pytest.mark.parametrize("depth", [40, 5000])
def test_a_value_that_unfolds_without_end_is_cut_off(depth, monkeypatch):
    monkeypatch.setattr(sys.modules["retape.model.values.dump"], "MAX_REPEATED", 1000)
    value = []
    for _ in range(depth):
        value = [value, value]
    data, lost = values.dump(value)
    assert lost
    assert len(encode(data)) < 100_000


class Watched(type):
    def __getattr__(cls, name):
        if not name.startswith("__"):
            ran.append(name)
        raise AttributeError(name)


class Trap(metaclass=Watched):
    def __new__(cls, *args):
        ran.append("new")

    def __setattr__(self, name, value):
        ran.append("setattr")

    def __setstate__(self, state):
        ran.append("setstate")

    armed = property(None, lambda self, value: ran.append("property"))


class Finalized:
    def __del__(self):
        ran.append("del")


class TrapError(Exception):
    def __new__(cls, *args):
        ran.append("new")

    def __init_subclass__(cls):
        ran.append("subclass")

    def __setattr__(self, name, value):
        ran.append("setattr")


class TrapEnum(enum.Enum):
    A = 1

    @classmethod
    def _missing_(cls, value):
        ran.append("missing")


class Proxy:
    def __getattribute__(self, name):
        ran.append(name)
        return object.__getattribute__(self, name)


@pytest.mark.parametrize("name", ["Trap", "Finalized", "TrapError", "TrapEnum", "proxy", "proxy.inner"])
def test_loading_runs_none_of_a_classs_code(name, monkeypatch):
    module = types.ModuleType("traps")
    vars(module).update(globals(), proxy=Proxy())
    monkeypatch.setitem(sys.modules, "traps", module)
    ran.clear()
    fields = {"class": f"traps:{name}", "state": {"armed": 1, "other": 2}, "name": "B", "value": 9, "message": ""}
    error = {**fields, "$": "error", "args": [1], "bases": [fields["class"]]}
    values.load([{**fields, "$": kind} for kind in ("object", "enum", "class", "lost")])
    values.load([{**fields, "$": "object", "value": None}, error, {**error, "class": "gone:Error"}])
    assert ran == []


def test_loading_imports_and_calls_nothing_that_the_data_names(tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(tmp_path)
    loaded = values.load({"$": "object", "class": "planted:Thing", "state": {"a": 1}})
    assert (repr(loaded), "planted" in sys.modules) == ("Thing(a=1)", False)
    for name in ("subprocess:Popen", "os:system", "builtins:eval", "_io:FileIO"):
        assert isinstance(values.load({"$": "object", "class": name}), values.StandIn)
        assert (
            values.load({"$": "defaultdict", "factory": {"$": "class", "class": name}, "value": {}}).default_factory
            is None
        )


def test_an_exception_whose_class_is_gone_keeps_its_name_text_and_nearest_base():
    data, _ = values.dump(subprocess.TimeoutExpired("x", 1))
    loaded = values.load({**data, "class": "gone:TooSlow"})
    assert isinstance(loaded, subprocess.SubprocessError)
    assert (type(loaded).__name__, str(loaded)) == ("TooSlow", "Command 'x' timed out after 1 seconds")


@quick
@given(
    st.sampled_from(["int", "str", "set", "dict", "deque", "enum", "object", "error", "datetime", "UUID", "what"]),
    st.dictionaries(st.sampled_from(["value", "items", "class", "state", "args", "bases", "base64"]), json_data),
)
def test_malformed_data_is_damage_and_nothing_else(kind, fields):
    try:
        values.load({"$": kind, **fields})
    except Damaged as error:
        assert "cannot be read" in str(error)


ENDLESS = {"$": "range", "value": [0, 2**60, 1]}
ERROR = {"$": "error", "class": "builtins:KeyError", "message": "", "bases": [], "args": []}


@pytest.mark.parametrize(
    "data",
    [
        {"$": "Fraction", "value": "1e999999999"},
        {"$": "deque", "items": ENDLESS, "maxlen": 0},
        {"$": "dict", "items": [ENDLESS]},
        {"$": "defaultdict", "factory": None, "value": [ENDLESS]},
        {"$": "struct_time", "value": [ENDLESS, {}]},
        ERROR | {"args": ENDLESS},
        ERROR | {"class": validation.NAME, "details": {"title": 1, "hidden": False, "lines": []}},
        ERROR | {"class": validation.NAME, "details": {"title": "", "hidden": False, "lines": [ENDLESS]}},
    ],
    ids=range(8),
)
def test_data_that_would_hang_or_crash_a_constructor_is_refused(data):
    with pytest.raises(Damaged):
        values.load(data)


def test_values_of_one_missing_class_share_its_stand_in():
    one, other = values.load([{"$": "object", "class": "os:Gone"}] * 2)
    assert type(one) is type(other)


def test_of_retapes_own_objects_only_data_is_built():
    redactor, usage = values.load([{"$": "object", "class": name_of(cls)} for cls in (Redactor, Usage)])
    assert (isinstance(redactor, values.StandIn), type(usage)) == (True, Usage)
