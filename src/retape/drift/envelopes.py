"""Takes a tool's result out of the words that each agent wraps it in.

Only wording that is known is removed. Notices of truncation stay, since the model saw less because of them.
"""

import re

from retape.drift.cells import Result
from retape.model.conversation import ToolResult
from retape.wire.dialects.loose import decode, mapping

_CODEX = re.compile(
    r"(?:(?:Chunk ID: |Wall time:? |Original token count: |Total output lines: ).*\n"
    r"|(?:Process exited with code |Exit code: )(?P<code>-?\d{1,9})\n"
    r"|(?P<running>Process running with session ID) .*\n)+Output:\n?"
)
_PI_EXIT = re.compile(r"(?:\A|\n\n)Command exited with code (-?\d{1,9})\Z")
_CLAUDE_EXIT = re.compile(r"Exit code (\d{1,9})(?:\n|\Z)")
_PI_MORE_LINES = re.compile(r"\n\n\[\d+ more lines in file\. Use offset=\d+ to continue\.\]\Z")
_CHANGED = re.compile(
    r"Success\. Updated the following files:|Successfully (?:wrote|replaced) |File created successfully at: "
    r"|The file .{1,4096} has been updated"
)
_FAILURES = {
    "unknown tool": re.compile(r"unsupported (?:custom tool )?call: |Tool \S+ not found\Z"),
    "no such file": re.compile(
        r"ENOENT: |File not found: |Could not edit file: .*ENOENT|(?:<tool_use_error>)?File does not exist"
        r"|(?:cat|sed|apply_patch verification failed): .*No such file or directory"
    ),
    "is a folder": re.compile(r"EISDIR: |(?:cat|sed): .*Is a directory"),
    "text not found": re.compile(
        r"Could not find (?:the exact text|edits\[)|apply_patch verification failed: Failed to find "
        r"|(?:<tool_use_error>)?String to replace not found"
    ),
}
_OTHER_FAILURE = re.compile(
    r"apply_patch verification failed|Validation failed for tool |failed to parse function |Could not edit file: "
    r"|Found \d+ occurrences of |\S*oldText must not be empty|No changes made to |edits\[\d+\] and edits\[\d+\] overlap"
    r"|Offset \d+ is beyond end of file|E(?:ACCES|ROFS|NOTDIR|PERM|EXIST): "
)


def unwrap(tool: str, result: ToolResult) -> Result:
    """`tool` is the call's neutral name."""
    text, code = _opened(result)
    failed = result.is_error or bool(code)
    if tool != "shell" and (failed or code is None):
        if cause := next((cause for cause, words in _FAILURES.items() if words.match(text)), None):
            return Result(f"<{cause}>", True)
        failed |= _OTHER_FAILURE.match(text) is not None
    if tool in ("write", "edit", "shell") and not failed and _CHANGED.match(text):
        # A patch can stand for a shell's `rm` or `mv`, which print nothing.
        text = "" if tool != "shell" or text.startswith("Success. ") else text
    if tool == "read":
        text = _PI_MORE_LINES.sub("", text)
    return Result(text.rstrip("\n"), failed, code if tool == "shell" else None)


def _opened(result: ToolResult) -> tuple[str, int | None]:
    text, code = result.content, None
    if found := _CODEX.match(text):
        running = "<still running>\n" if found["running"] else ""
        return running + text[found.end() :], int(found["code"]) if found["code"] else None
    if text.startswith('{"output"'):
        fields = mapping(decode(text))
        if isinstance(fields.get("output"), str) and "metadata" in fields:
            code = mapping(fields["metadata"]).get("exit_code")
            return fields["output"], code if isinstance(code, int) else None
    if found := _PI_EXIT.search(text):
        text, code = text[: found.start()], int(found[1])
    elif result.is_error and (found := _CLAUDE_EXIT.match(text)):
        text, code = text[found.end() :], int(found[1])
    return "" if text == "(no output)" else text, code
