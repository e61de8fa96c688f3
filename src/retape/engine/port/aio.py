"""The part of the port that needs asyncio, which is imported only if the program uses it."""

from retape.engine.runtime.awaiting import HiddenTask, OneTask, PendingAnswer, close_later, wait_for_closing
