"""Recorded values, with their parts changed and their classes swapped for any that is loaded."""

import dataclasses
import datetime as dt
import enum
import json
import os
import sys
import time
import types
import uuid
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from decimal import Decimal
from fractions import Fraction
from pathlib import PurePosixPath

import msgspec
import pydantic

from retape.model import values
from retape.model.errors import InvalidInput
from retape.model.frozen import encode, freeze
from retape.model.values.classes import name_of
from support.fuzz.mutation import mutated

Point = namedtuple("Point", "x y")
Access = enum.Flag("Access", "READ WRITE")


@dataclasses.dataclass(frozen=True, slots=True)
class Seat:
    row: int


class Fare(msgspec.Struct):
    cents: int


class Trip(pydantic.BaseModel):
    seats: list[int]


def _invalid():
    try:
        Trip(seats=["a"])
    except pydantic.ValidationError as error:
        return error


SAMPLES = [
    values.dump(each)[0]
    for each in [
        (1, float("inf"), 2**200, "\ud800", b"\xff", bytearray(b"a"), 1j, range(9)),
        {1: {2}, Seat(1): frozenset({Point(1, 2)})},
        [defaultdict(list, a=[1]), OrderedDict(a=1), Counter("a"), deque([1], 3), types.SimpleNamespace(a=1)],
        [Access.READ, Access.READ | Access.WRITE, Seat, Fare(1), Trip(seats=[1])],
        [dt.date(2030, 1, 2), dt.time(1, 2), dt.timedelta(1), dt.datetime(2030, 1, 1, fold=1)],
        [
            Decimal("1.1"),
            Fraction(1, 3),
            uuid.UUID(int=5),
            PurePosixPath("a"),
            time.gmtime(0),
            os.terminal_size((1, 2)),
        ],
        {Fraction(1, 3), Decimal(2), Access.READ},
        [OSError(2, "gone", "a"), ExceptionGroup("many", [KeyError("a")]), UnicodeDecodeError("a", b"a", 0, 1, "no")],
        _invalid(),
    ]
] + [{"$": "lost", "class": "a:B", "repr": "<B>"}, {"$": "ZoneInfo", "value": "UTC"}]
# A few bytes that would never end, if they were taken for a list.
ENDLESS = {"$": "range", "value": [0, 2**60, 1]}
CLASSES = sorted(
    {
        name_of(each)
        for module in [*sys.modules.values()]
        for each in vars(module).values()
        if issubclass(type(each), type)
    }
)


def _with_other_classes(chance, data):
    if isinstance(data, dict):
        data = {key: _with_other_classes(chance, item) for key, item in data.items()}
        return data | {"class": chance.choice(CLASSES)} if "class" in data and chance.random() < 0.5 else data
    return [_with_other_classes(chance, item) for item in data] if isinstance(data, list) else data


def attempt(chance):
    data = chance.choice(SAMPLES)
    if chance.random() < 0.7:
        data = mutated(chance, data, chance.choice([SAMPLES, SAMPLES, [ENDLESS]]))
    if chance.random() < 0.5:
        data = _with_other_classes(chance, data)
    # A fork records again what its parent's values lead to.
    again, _ = values.dump(values.load(freeze(json.loads(encode(data)))))
    try:
        freeze(again)
    except InvalidInput as error:
        raise AssertionError(f"a dumped value could not be recorded: {error}") from error
