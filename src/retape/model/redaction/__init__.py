"""Finds secrets and puts placeholders in their place. `redactor` is the way in, and the rest are its parts."""

from retape.model.manifest import Manifest
from retape.model.redaction.placeholders import PLACEHOLDER, placeholder
from retape.model.redaction.redactor import Redactor

__all__ = ["PLACEHOLDER", "Redactor", "placeholder", "redactor_for"]


def redactor_for(manifest: Manifest) -> Redactor:
    """One with the rules that this session is recorded under."""
    if manifest.format_version == 1:
        from retape.model.redaction.format_1 import Format1Redactor

        return Format1Redactor(manifest.redaction)
    return Redactor(manifest.redaction)
