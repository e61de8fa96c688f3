"""Other tools' files as sessions. A format is one module, and one line here; the first that knows a record has it."""

from retape.importers import chat, event_log, otel
from retape.importers.agents import (
    atif,
    claude_code,
    codex,
    gemini_cli,
    inspect_log,
    mini_swe_agent,
    opencode,
    pi,
    swe_agent,
)
from retape.importers.base import Format
from retape.importers.recordings import cassetter, har, langchain, vcr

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
