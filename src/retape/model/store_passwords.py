"""The passwords of the stores that this process has been given. They are retape's own secrets, not the program's, so
they are redacted under every profile.

A password that is a plain word, as `postgres` is, counts only where it stands as a password. Prompts keep that word.
"""

import re
from collections.abc import Iterator

# Each text to look for, and how many characters before and after the password it has.
known: dict[str, tuple[int, int]] = {}


def remember(url: str, given_apart: str = "") -> None:
    """A URL with a bare `@` in its password is read both ways."""
    from urllib.parse import quote, unquote

    found = [given_apart, *re.findall(r"password=([^&\s]+)", url)]
    for userinfo in (r"://[^:/@]*:([^@]+)@", r"://[^:/@]*:(.+)@"):
        found += re.findall(userinfo, url)
    for text in filter(None, found):
        for password in (text, unquote(text), quote(unquote(text), safe="")):
            if len(password) >= 12 or (len(password) >= 6 and not password.isalpha() and not password.isdigit()):
                known[password] = (0, 0)
            else:
                for before, after in ((":", "@"), ("password=", ""), ("PGPASSWORD=", "")):
                    known[before + password + after] = (len(before), len(after))


def find(text: str) -> Iterator[tuple[int, int]]:
    """Where each starts and ends."""
    # A copy, since another thread may be opening a store.
    for sought, (before, after) in list(known.items()):
        at = text.find(sought)
        while at >= 0:
            yield at + before, at + len(sought) - after
            at = text.find(sought, at + len(sought))
