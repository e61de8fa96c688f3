"""Finds values that stand beside a secret's name in running text.

One reading covers JSON, YAML, TOML, INI, XML, shell, source code, queries and connection strings, also where JSON has
escaped them: a name, something that joins it to a value, and the value, with or without quotes. Only the value goes, so
whatever could be parsed before still can.
"""

import re
from collections.abc import Callable, Iterator

from retape.model.patterns import deferred
from retape.model.redaction import judging
from retape.model.redaction.judging import Place, Takes
from retape.model.redaction.shapes import Found, end_of, unescaped

_QUOTE = r"""\\{0,7}+["']"""
_BREAK = r"(?:\s|\\{1,4}+[nrt])"
# A terminal's colour codes, and the end of bold text in Markdown.
_STYLE = r"(?:(?:\x1b|\\{1,4}+u001b)\[[\d;]{0,20}+[mK]|\*\*(?=[: ])){0,4}+"
# The rest of a name, and what joins it to its value.
_JOIN = deferred(
    rf"""[\w-]{{0,24}}+(?P<name>)(?:\]|%5D)?(?P<closed>{_QUOTE})?\]?{_STYLE}(?:
        (?P<labelled>,?{_BREAK}{{1,40}}+|,)(?:{_QUOTE})?[Vv]alue(?:{_QUOTE})?[ ]?[:=][ ]?
        | (?::[ ]?\w{{3,9}}(?=[ ]=))?[ \t]{{0,40}}+(?P<sign>=>|[:?]=|=(?!=)|:(?!:))
            {_STYLE}[ \t]{{0,40}}+{_STYLE}(?:`|[>|]-?{_BREAK}{{2,40}}+)?
        | (?P<tag>(?:[ ][^<>\n]{{1,200}}+)?>)(?:<!\[CDATA\[)?(?=[^<]{{1,8000}}+<\\?/)
        | (?P<comma>,{_BREAK}{{0,40}}+)(?=b?{_QUOTE})
        | (?P<space>[ \t]{{1,40}}+(?:is[ ])?)(?=\S{{0,16}}?[\d"'A-Z]|(?<=[Pp]assword[ ]))
    )(?:b?(?P<quote>{_QUOTE}))?""",
    re.VERBOSE,
)
# These read backwards from a name's end.
_NAME = deferred(r"(?:[\w.-](?!\\)|[^nrt\W]|[.-]){1,64}", re.ASCII)
_LINE_START = deferred(r"(?:[ ]tropxe)?(?P<indent>[ \t-]*+)(?:[\n\"']|n\\|$)")
_COLOUR = deferred(r"[\d;]{0,20}+\[(?:\x1b|b100u\\)")
# The section that a setting is the first of, as in `[auth]`, `auth:` and `"auth": {`.
_SECTION = deferred(r"""(?:[\s"\\]|[nrt]\\){0,40}?(?:\]|:|\{ ?:"\\*+)((?:(?![nrt]\\)\w){1,40}+)""")
_AFTER_LOGIN = deferred(r"(?:\s|n\\)+\S+ nigol")

# It ends where the next setting of a query or a connection string begins.
_BARE = deferred(r"""(?:[^\s"'`\\<>&;,]|\\+(?:/|u002[bBfF]|u003[dD])|[&;,](?![\w .%\[\]-]{1,40}=|amp;))*+""")
_IN_QUERY = deferred(r"""(?:[^\s"'`\\<>&#]|\\+(?:/|u002[bBfF]|u003[dD]))*+""")
_SCHEME = deferred(judging.SCHEME_WORDS + r"(?: |%20)")
_ELEMENT = deferred(r"(?:[^<\]\"]|\](?!\]>))*+")
_LINE_END = deferred(r"[ \t]*+(?:[\r\n\"';]|\\+[nr\"]|#|$)")
_CODE = deferred(
    r"[$!*&|@%{\[(]|[\w.]*+[(\[]|[A-Za-z_]\w*+(?:\??\.[A-Za-z_]\w{0,24}+)+!?$|[a-z]++\d*+(?:_[a-z]++\d*+)+$"
    r"|[a-z_]++=(?:True|False|None)$"
)
_COOKIES = deferred(r"""[Cc]ookie: ((?:[\w.-]++=[^\s;"'\\]*+(?:; ?)?)++)""")
_COOKIE = deferred(r"([\w.-]++)=([^;]*+)")
_TYPE_OR_NAME = deferred(
    r"[A-Z].*|.*[a-z][A-Z].*|.*_.*|required|optional|boolean|number|bytes|secret|token|passw(?:or)?d"
)


def named_values(
    text: str, lower: bytes, stems: list[str], takes: Callable[[str, Place], Takes], is_known: Callable[[str], bool]
) -> Iterator[Found]:
    """`lower` is the text in lower case, with one byte for each character. A known secret needs only a likely name."""
    for stem in stems:
        sought, name_part = stem.encode("ascii", "replace"), len(stem.rstrip("="))
        at = lower.find(sought)
        while at >= 0:
            at += name_part
            if join := _JOIN.match(text, at):
                found, at = _value_after(text, join, takes, is_known)
                if found is not None:
                    yield found
            at = lower.find(sought, at)


def cookies_in(text: str) -> Iterator[Found]:
    """In a header that is written out, as `curl -v` does."""
    for line in _COOKIES.finditer(text):
        for pair in _COOKIE.finditer(text, *line.span(1)):
            if judging.is_secret_cookie(*pair.groups()) and judging.is_secret(Takes.UNUSUAL, pair[2]):
                yield Found(*pair.span(2), pair[1], pair[2], sought=True)


def _value_after(
    text: str, join: re.Match[str], takes: Callable[[str, Place], Takes], is_known: Callable[[str], bool]
) -> tuple[Found | None, int]:
    """The secret, if it is one, and where to go on searching."""
    name_end, start = join.start("name"), join.end()
    if join["closed"] and not (join["quote"] or join["tag"] or join["labelled"]):
        # A number or a variable's name. A placeholder there would not be JSON.
        return None, name_end
    backwards = text[max(name_end - 160, 0) : name_end][::-1]
    spelled = _NAME.match(backwards)
    name = spelled[0][::-1] if spelled else ""
    before = backwards[len(name) :]
    if _COLOUR.match(before) and (colour := re.match(r"\d*m|K", name)):
        name = name[colour.end() :]
    is_flag = name.startswith("--")
    in_query = join["sign"] == "=" and (before[:1] in ("?", "&") or before.startswith(";pma&") or name[:5] == "u0026")
    place: Place = "parameter" if is_flag or in_query else "variable" if name.isupper() else "field"
    level = takes(name, "header" if name.lower().startswith("x-") and place == "field" else place)
    if not level and name == "key" and (section := _SECTION.match(before)):
        level = min(takes(f"{section[1][::-1]}_key", "field"), Takes.RANDOM)
    if not level or (join["tag"] and not re.match(r"(?::\w+)?<", before)) or (join["comma"] and not join["closed"]):
        return None, name_end
    quote = join["quote"]
    if join["tag"]:
        start = join.start("quote") if quote else start
        end = end_of(_ELEMENT, text, start)
    elif quote:
        end = _closing(text, start, quote)
        # The mark may close a string, as in `input("Password: ")`, and not open one.
        if quote != join["closed"] and text[start : start + 1] in " ,)}]+;:":
            return None, name_end
    else:
        end = start
    if scheme := _SCHEME.match(text, start):
        start = scheme.end()
        level = max(level, Takes.UNUSUAL)
    if not quote and not join["tag"]:
        end = start + len(text[start : end_of(_IN_QUERY if in_query else _BARE, text, start)].rstrip(".,:;)}]&"))
        is_cut_short = text.startswith("...", end)
        if is_cut_short or (_CODE.match(text, start, end) and not judging.is_opaque(text[start:end])):
            return None, max(name_end, end - 200)
        if not (in_query or is_flag or _is_setting(text, join, name, before, start, end)):
            level = min(level, Takes.UNUSUAL)
    if (join["comma"] or join["space"]) and not (is_flag or _AFTER_LOGIN.match(before) or (name.isupper() and quote)):
        is_directive = join["space"] and (name == "requirepass" or (name.isupper() and "_" in name))
        is_told = join[0].endswith(" is ") and end - start >= 8 and "-" not in text[start:end]
        level = min(level, Takes.UNUSUAL if is_directive or is_told else Takes.RANDOM)
    elif join["comma"] and not is_flag:
        level = min(level, Takes.UNUSUAL)
    written = text[start:end]
    value = unescaped(written, in_url=in_query) if "\\" in written or "%" in written else written
    if is_known(value) or (judging.is_secret(level, value) and not (judging.is_label(value) and place == "field")):
        return Found(start, end, name.removeprefix("u0026"), value, sought=True), end
    return None, max(name_end, end - 200)


def _is_setting(text: str, join: re.Match[str], name: str, before: str, start: int, end: int) -> bool:
    """Whether a plain word is the value of a setting here, and not prose, a type or a variable in source code."""
    if end - start < 4 or _TYPE_OR_NAME.fullmatch(text, start, end):
        return False
    tight = join["sign"] == "=" and join.start("sign") == join.start("name")
    if (tight and (name.isupper() or before[:1] == ";")) or (join["space"] and _AFTER_LOGIN.match(before)):
        return True
    line = _LINE_START.match(before)
    return bool(line and (join["sign"] == ":" or not line["indent"]) and _LINE_END.match(text, end))


def _closing(text: str, start: int, quote: str) -> int:
    """Where the string that this quote mark opened ends, or else the line or the JSON string that holds it."""
    mark, escapes = quote[-1], len(quote) - 1
    if escapes:
        # A backslash of the value itself is written with this many.
        own = escapes + 1
        body = rf"""(?:[^\\\n"]|\\{{{own}}}\\{{0,{own}}}.|\\+[^"'n\\\n])*+"""
    elif mark == '"':
        body = r'(?:[^\\\n"]|\\.)*+'
    else:
        body = r"""(?:[^\\\n'"]|"(?![,}\]])|\\[^n])*+"""
    return end_of(re.compile(body), text, start)
