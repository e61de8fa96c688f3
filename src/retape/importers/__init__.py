"""Other tools' files as sessions. A format is one module, and one line here; the first that knows a record has it."""

from retape.importers import (
    atif,
    cassetter,
    chat,
    claude_code,
    codex,
    event_log,
    gemini_cli,
    har,
    inspect_log,
    langchain,
    mini_swe_agent,
    opencode,
    otel,
    pi,
    swe_agent,
    vcr,
)
from retape.importers.base import Format

FORMATS: tuple[Format, ...] = (
    claude_code.FORMAT,
    codex.FORMAT,
    pi.FORMAT,
    atif.FORMAT,
    gemini_cli.FORMAT,
    opencode.FORMAT,
    swe_agent.FORMAT,
    mini_swe_agent.FORMAT,
    inspect_log.FORMAT,
    cassetter.FORMAT,
    langchain.FORMAT,
    vcr.FORMAT,
    har.FORMAT,
    event_log.FORMAT,
    otel.FORMAT,
    chat.CONVERSATIONS,
    chat.MESSAGES,
)
