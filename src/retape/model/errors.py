"""The errors that retape raises on purpose. Each message gives the cause and, where there is one, the remedy."""


class RetapeError(Exception):
    """Anything that retape refuses or cannot do."""


class InvalidInput(RetapeError, ValueError):
    """A value, setting or name that retape cannot use."""


class Damaged(RetapeError):
    """A store or bundle whose content is not what was written."""


class StoreError(RetapeError):
    """A store that cannot be read or written just now, though nothing in it is known to be damaged."""


class RetapeWarning(UserWarning):
    """Something about a run that its owner should know, though it is no failure."""
