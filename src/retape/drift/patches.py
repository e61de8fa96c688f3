"""The patch text of Codex's `apply_patch`, read as neutral calls and written from them."""

import re
import shlex

from retape.model.conversation import ToolCall
from retape.model.excerpt import common_prefix
from retape.wire.dialects.loose import Object

_SECTION = re.compile(r"^\*\*\* (Add|Update|Delete) File: (.+)\n", re.MULTILINE)
_MOVE = "*** Move to: "


def read_patch(patch: str) -> list[ToolCall]:
    """One call for each file, and one more for a move. Text that is no patch gives none."""
    pieces = _SECTION.split(patch.partition("\n*** End Patch")[0] + "\n")
    calls: list[ToolCall] = []
    for verb, name, body in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        path, lines = name.strip(), body.split("\n")[:-1]
        if verb == "Add":
            content = "".join(line[1:] + "\n" for line in lines if line.startswith("+"))
            calls.append(ToolCall("", "write", {"path": path, "content": content}))
        elif verb == "Delete":
            calls.append(ToolCall("", "shell", {"command": shlex.join(["rm", "--", path])}))
        else:
            if edits := _hunks(lines):
                calls.append(ToolCall("", "edit", {"path": path, "edits": edits}))
            if lines and lines[0].startswith(_MOVE):
                calls.append(ToolCall("", "shell", {"command": shlex.join(["mv", "--", path, lines[0][len(_MOVE) :]])}))
    return calls


def _hunks(lines: list[str]) -> list[Object]:
    hunks: list[list[str]] = [[]]
    for line in lines:
        if line.startswith("@@"):
            hunks.append([])
        elif not line.startswith("*** "):
            hunks[-1].append(line)

    def without(sign: str, hunk: list[str]) -> str:
        return "\n".join(line[1:] for line in hunk if not line.startswith(sign))

    return [{"old": without("+", hunk), "new": without("-", hunk)} for hunk in hunks if hunk]


def write_patch(call: ToolCall, current: str) -> str:
    """A neutral `write` or `edit` as a patch. `current` is the file's text, or empty if that is not known."""
    path = call.arguments["path"]
    if call.name == "write":
        lines = [f"*** Add File: {path}", *("+" + line for line in _lines(call.arguments["content"]))]
    else:
        lines = [f"*** Update File: {path}"]
        for old, new in _whole_lines(call.arguments["edits"], current, every=bool(call.arguments.get("replace_all"))):
            lines += ["@@", *("-" + line for line in _lines(old)), *("+" + line for line in _lines(new))]
    return "\n".join(["*** Begin Patch", *lines, "*** End Patch", ""])


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def _whole_lines(edits: list[Object], text: str, *, every: bool) -> list[tuple[str, str]]:
    """An edit may name part of a line, but a patch holds whole lines, in the file's order and each once."""
    if not all(edit["old"] and edit["old"] in text for edit in edits):
        return [(edit["old"], edit["new"]) for edit in edits]
    changed = text
    for edit in edits:
        changed = changed.replace(edit["old"], edit["new"], -1 if every else 1)
    first = min(text.find(edit["old"]) for edit in edits)
    start = text.rfind("\n", 0, min(first, common_prefix(text, changed))) + 1
    old, new = _lines(text[start:]), _lines(changed[start:])
    last = max((text.rfind if every else text.find)(edit["old"]) + len(edit["old"]) for edit in edits)
    spanned = text.count("\n", start, last - 1) + 1
    while len(old) > spanned and new and old[-1] == new[-1]:
        del old[-1], new[-1]
    return [("".join(line + "\n" for line in old), "".join(line + "\n" for line in new))]
