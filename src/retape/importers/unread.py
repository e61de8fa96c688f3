"""Warnings for what a file holds and its reader did not understand, so that no total is short without a word."""

import re

from retape.importers.source import Account, Source
from retape.wire.dialects.loose import as_text, mapping

_TOKENS = re.compile(
    rb'(?<!\\)"[\w.]{0,40}?(?:(?:input|prompt|output|completion)_?(?:tokens|token_?count)|tokens_?(?:in|out))"'
    rb' ?: ?"?[1-9]',
    re.IGNORECASE,
)
_SPEECH = re.compile(
    rb'(?<!\\)"(?:role|usage|usageMetadata|choices|tool_?(?:calls?|use|results?|invocations)|function_?(?:call|response))"'
    rb':(?!null|\[\]|\{\})|(?<!\\)"type":"[\w-]{0,20}(?:tool|function)',
    re.IGNORECASE,
)


def has_token_counts(text: bytes) -> bool:
    return b"oken" in text and _TOKENS.search(text) is not None


def check_value(source: Account, what: str, value: object) -> None:
    """Warn, once for each `what`, if a value that was left out of the conversation seems to be part of it."""
    text = as_text(value).encode()
    if has_token_counts(text) or _SPEECH.search(text) or "content" in mapping(value):
        source.warn_once(what, f"{what} seems to hold messages, tool calls or token counts, which were not counted")


def check_file(source: Source) -> None:
    """For a file that gave no tokens at all."""
    number = next((number for number, line in source.lines() if has_token_counts(line)), None)
    if number is not None:
        source.tally.warnings.append(f"{source.path}, line {number}: it has token counts in a form that was not read")
