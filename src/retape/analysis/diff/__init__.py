"""Compares two sessions step by step.

`steps` reads a session as calls with their answers, `masks` takes out ids and times, `pairing` aligns the steps, and
`compare` says how each pair differs.
"""

from retape.analysis.diff.compare import diff
from retape.analysis.diff.result import Change, Diff, Difference

__all__ = ["Change", "Diff", "Difference", "diff"]
