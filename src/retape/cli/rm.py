"""`retape rm`"""

from typing import Annotated

from retape.cli.options import StoreOption, session_argument, store_for
from retape.cli.terminal import say

EXAMPLES = ("retape rm triage", "retape rm 3fa8 91c2")


def command(
    sessions: Annotated[list[str], session_argument("SESSION...", "An id or its start, or a name.")],
    store: StoreOption = None,
) -> None:
    """Delete sessions. Their forks stay whole."""
    with store_for(store) as opened:
        say(f"Deleted {', '.join(opened.delete(*sessions))}.")
