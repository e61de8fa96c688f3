"""Events, manifests, conversations, values, diffs and redaction. Nothing here does I/O."""
