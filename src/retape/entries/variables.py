"""Picks the environment variables that a server probably read as it started, which a replay has to supply.

That was before any session, and perhaps before retape was imported. So they are known by their names: those that the
user's code mentions, and those that a model provider's client reads.
"""

import os
import re
from contextlib import suppress

from retape.entries.arguments import user_modules
from retape.model.frozen import is_unicode
from retape.seams.readings.environment import is_machine_variable

_OF_A_CLIENT = re.compile(
    r"(?:OPENAI|ANTHROPIC|AZURE_OPENAI|GEMINI|GOOGLE_GENAI|GOOGLE_CLOUD|OLLAMA)_.*|.*_(?:API_KEY|API_BASE|BASE_URL)"
    r"|AWS_(?:(?:DEFAULT_)?REGION|ENDPOINT_URL.*|ACCESS_KEY_ID|SECRET_ACCESS_KEY|BEARER_TOKEN_BEDROCK)"
)


def user_source() -> str:
    """The text of all of the user's modules that have been imported."""
    texts = []
    for module in user_modules().values():
        path = vars(module).get("__file__") or ""
        with suppress(OSError), open(path if path.endswith(".py") else "", errors="replace") as file:
            texts.append(file.read())
    return "\n".join(texts)


def read_at_start(source: str) -> list[str]:
    words = set(re.findall(r"\w+", source))
    # A class of settings has the field `model_name` for the variable MODEL_NAME.
    return [
        name
        for name, value in os.environ.items()
        if name in words or ("_" in name and name.lower() in words) or _OF_A_CLIENT.fullmatch(name)
        if name != "_" and not is_machine_variable(name) and is_unicode(name + value)
    ]
