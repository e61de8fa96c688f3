"""Other tools' files as sessions. A format is one module, and one line here; the first that knows a record has it."""

from retape.importers import atif, chat, claude_code, codex, event_log, har, pi, vcr
from retape.importers.base import Format

FORMATS: tuple[Format, ...] = (
    claude_code.FORMAT,
    codex.FORMAT,
    pi.FORMAT,
    atif.FORMAT,
    vcr.FORMAT,
    har.FORMAT,
    event_log.FORMAT,
    chat.CONVERSATIONS,
    chat.MESSAGES,
)
