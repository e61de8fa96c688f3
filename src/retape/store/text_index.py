"""The index of sessions' text. Searches make it and bring it up to date, so a recording never writes to it.

Each session has one row, with its text and the words of that text. The database indexes the words, which are split
here so that both databases find the same. A trigger or a cascade deletes the row with its session.
"""

import unicodedata
from collections.abc import Iterable, Sequence

from retape.model.frozen import printable
from retape.model.patterns import deferred
from retape.store.database import Database, among

# Thai, Lao, Myanmar, Khmer, kana and Han are written without spaces, so each of their characters counts as a word.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_WORD = deferred(rf"[^\W_{_UNSPACED}]+|[{_UNSPACED}]")
_LONGEST_WORD = 40
# PostgreSQL takes a megabyte of words in a row. A session with more has this one instead, and every search reads it.
_MOST_WORD_BYTES = 400_000
_TOO_MANY = "x" * (_LONGEST_WORD + 1)


def plain(text: str) -> str:
    """Text as it is compared: without case, and with one space for any run of white space."""
    return " ".join(unicodedata.normalize("NFKC", printable(text)).casefold().replace("\0", " ").split())


def _words(text: str) -> list[str]:
    return [word[:_LONGEST_WORD] for word in _WORD.findall(text)]


class Query:
    """Text to find from the start of a word. It may end anywhere."""

    def __init__(self, text: str) -> None:
        self.text = plain(text)
        self.words = _words(self.text)

    def is_in(self, text: str) -> bool:
        """For a session that is not in the index."""
        if self.text not in text or not self.words:
            return self.text in text
        *whole, last = self.words
        held = set(_words(text))
        return held.issuperset(whole) and any(word.startswith(last) for word in held)

    def candidates(self, database: Database) -> set[int]:
        """The logs that hold its words, in any order."""
        if not self.words:
            return {log for (log,) in database.rows("SELECT log FROM texts")}
        *whole, last = self.words
        return {*database.with_words(whole, last), *database.with_words([], _TOO_MANY)}

    def confirmed(self, database: Database, logs: Sequence[int]) -> set[int]:
        sql = f"SELECT log FROM texts WHERE log {among(logs)} AND {database.POSITION}(text, ?) > 0"
        return {log for (log,) in database.rows(sql, *logs, self.text)}


def lacking(database: Database) -> list[int]:
    return sorted(log for (log,) in database.rows("SELECT log FROM sessions EXCEPT SELECT log FROM texts"))


def add(database: Database, texts: Iterable[tuple[int, str]]) -> None:
    """Index these logs' texts, bar those that another search has indexed meanwhile, or that have been deleted."""
    rows = []
    for log, text in texts:
        words = " ".join(dict.fromkeys(_words(text)))
        rows.append((log, words if len(words.encode()) <= _MOST_WORD_BYTES else _TOO_MANY, text))
    # One statement, since FTS5 writes a segment for each.
    sql = (
        f"INSERT INTO texts SELECT column1, {database.AS_WORDS.format('column2')}, column3"
        f" FROM (VALUES {', '.join(['(?, ?, ?)'] * len(rows))}) AS new"
        " WHERE EXISTS (SELECT 1 FROM sessions WHERE log = column1) ON CONFLICT DO NOTHING"
    )
    with database.transaction():
        database.rows(sql, *(value for row in rows for value in row))
