"""Seeded damage to bytes and to JSON data. Data keeps most of its shape, to get past a reader's first checks."""

import json

ODD = [
    *(None, True, False, 0, -1, 1, 7, 0.5, 1e300, -1e300, 2**63, -(2**63) - 1, 10**400),
    *("", " ", "0", "-1", "1e999999999", "nan", "\0", "é²٣", "\x1b[2J", "a" * 3000, "{", "[[", "http://[", "%", "../x"),
    *("9999-12-31T23:59:59-23:59", "0001-01-01T00:00:00+23:59", "data:;base64,", "=", "(", "sk-proj-" + "a1" * 20),
    *([], [[]], [None], [{}], [""], [0, 0], [[0, 10**9]], {}, {"": None}, {"$": None}, {"type": []}),
]
FRAGMENTS = [
    *(
        b"\n",
        b"\r",
        b"\r\n\r\n",
        b"\0",
        b"\xff",
        b"\xef\xbb\xbf",
        b'"',
        b"\\",
        b"\\ud800",
        b",",
        b": ",
        b"{",
        b"}",
        b"[",
    ),
    *(b"[" * 3000, b"9" * 5000, b"NaN", b"1e999", b"data:", b"- ", b"? ", b" &a ", b" *a ", b"<<: ", b"\t"),
    *(b" !!%s " % tag for tag in (b"binary", b"set", b"omap", b"int", b"float", b"bool", b"python/tuple")),
]


def damaged(chance, data):
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 2, 5])):
        at, other = chance.randrange(len(data) + 1), chance.randrange(len(data) + 1)
        length = chance.choice([1, 4, 30, 500])
        match chance.randrange(6):
            case 0:
                data[at : at + 1] = chance.randbytes(1)
            case 1:
                del data[at : at + length]
            case 2:
                data[at:at] = data[other : other + length] * chance.choice([1, 1, 50])
            case 3 if chance.random() < 0.3:
                del data[at:]
            case _:
                at = data.find(b" ", at) if chance.random() < 0.5 else at
                data[at:at] = chance.choice(FRAGMENTS)
    return bytes(data)


def _places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from _places(item)


def _copy(value):
    if isinstance(value, dict):
        return {key: _copy(item) for key, item in value.items()}
    return list(map(_copy, value)) if isinstance(value, list) else value


def mutated(chance, value, donors=None):
    """A copy with a few parts dropped, repeated, buried, or replaced by odd values or by parts of `donors`."""
    root = [_copy(value)]
    others = list(_places([value if donors is None else donors]))
    for _ in range(chance.choice([1, 1, 2, 3, 8])):
        places = list(_places(root))
        holder, key = chance.choice(places[1:] or places if chance.random() < 0.97 else places)
        was, (donor, name) = holder[key], chance.choice(others)
        match chance.randrange(10):
            case 0 if holder is not root:
                del holder[key]
            case 1 if isinstance(holder, list) and holder is not root:
                holder.insert(chance.randrange(len(holder)), _copy(was))
            case 1 | 2 if isinstance(holder, dict):
                holder[str(name)] = _copy(donor[name])
            case 3:
                holder[key] = _copy(donor[name])
            case 4 | 5:
                holder[key] = _copy(chance.choice([each[at] for each, at in others if at == key] or [None]))
            case 6 if chance.random() < 0.3:
                for _ in range(
                    chance.choice([1, 1, 90, 210]) if len(str(root)) < 30_000 and "[[[" not in str(root) else 1
                ):
                    holder[key] = [holder[key]]
            case 6 | 7 if isinstance(was, str):
                holder[key] = _mutated_text(chance, was)
            case _:
                holder[key] = _copy(chance.choice(ODD))
    return root[0]


def _mutated_text(chance, text):
    try:
        return json.dumps(mutated(chance, json.loads(text)))
    except (ValueError, RecursionError):
        return damaged(chance, text.encode(errors="replace")).decode(errors="replace")
