"""Tool dialects. Any agent's shell and file calls read as four neutral ones, which can be written for any other agent.

    shell  command            read   path, and perhaps offset and limit
    write  path, content      edit   path, edits: [{old, new}]

Arguments that only tune a call, such as its timeout, are dropped. Unknown ones stay, so that they are compared.
"""

import shlex
from collections.abc import Callable

from retape.drift.patches import read_patch, write_patch
from retape.model.conversation import ToolCall
from retape.wire.dialects.loose import Object, decode, integer, mapping, objects, string

_NAMES = {
    "shell": "bash shell exec_command shell_command local_shell exec run_shell_command execute_bash run_command "
    "run_shell run_terminal_cmd execute_command bash_command terminal sh",
    "read": "read read_file view_file",
    "write": "write write_file create_file write_to_file",
    "edit": "edit edit_file multiedit str_replace replace",
    "patch": "apply_patch",
}
_KINDS = {name: kind for kind, names in _NAMES.items() for name in names.split()}
_SPELLINGS = {
    "command": ("command", "cmd", "script"),
    "workdir": ("workdir", "cwd", "working_directory"),
    "path": ("path", "file_path", "filePath", "absolute_path", "filename", "file"),
    "content": ("content", "contents", "file_text", "text"),
    "old": ("old", "oldText", "old_string", "old_str", "old_text", "oldString"),
    "new": ("new", "newText", "new_string", "new_str", "new_text", "newString"),
    "patch": ("input", "patch"),
}
_NEUTRAL = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings}
_TUNING = {"timeout", "timeout_ms", "yield_time_ms", "max_output_tokens", "description", "justification", "login"}
_TUNING |= {"tty", "shell", "sandbox_permissions", "with_escalated_permissions", "prefix_rule", "type"}
# In code mode Codex declares only a tool that runs JavaScript, but still takes these calls.
_CODE_MODE: list[Object] = [
    {"type": "function", "name": "exec_command", "parameters": {"properties": {"cmd": {}}}},
    {"type": "custom", "name": "apply_patch"},
]


def neutral(call: ToolCall, workspace: str) -> list[ToolCall]:
    """A call in the neutral dialect: several for a patch of several files, and itself for any other tool."""
    return _read(call, workspace) or [ToolCall("", call.name, call.arguments)]


def _read(call: ToolCall, workspace: str) -> list[ToolCall]:
    kind = _KINDS.get(call.name.lower())
    given = decode(call.arguments) if isinstance(call.arguments, str) else call.arguments
    fields = _respelled(mapping(given))
    if kind == "patch":
        return read_patch(string(fields.get("patch") or call.arguments))
    if kind == "shell":
        return _read_shell(fields, workspace)
    if kind == "edit":
        pairs = objects(fields.pop("edits", None)) or [{key: fields.pop(key, None) for key in ("old", "new")}]
        fields["edits"] = [*map(_respelled, pairs)]
        if not all(isinstance(edit.get(key), str) for edit in fields["edits"] for key in ("old", "new")):
            return []
    if kind is None or not string(fields.get("path")):
        return []
    return [ToolCall("", kind, fields)] if kind != "write" or isinstance(fields.get("content"), str) else []


def _respelled(fields: Object) -> Object:
    kept = {key: value for key, value in fields.items() if value is not None and value is not False}
    return {_NEUTRAL.get(key, key): value for key, value in kept.items() if key not in _TUNING}


def _read_shell(fields: Object, workspace: str) -> list[ToolCall]:
    command, folder = fields.get("command"), string(fields.pop("workdir", None))
    if isinstance(command, list) and command and all(isinstance(word, str) for word in command):
        if len(command) == 2 and command[0] == "apply_patch":
            return read_patch(command[1])
        wrapped = len(command) == 3 and command[0].endswith("sh") and command[1] in ("-c", "-lc")
        command = command[2] if wrapped else shlex.join(command)
    if not isinstance(command, str):
        return []
    if folder.rstrip("/") not in ("", ".", workspace):
        command = f"cd {shlex.quote(folder)} || exit\n{command}"
    return [ToolCall("", "shell", fields | {"command": command})]


def declared(body: Object) -> list[Object]:
    """The tools that a request declares."""
    if any(item.get("type") == "additional_tools" for item in objects(body.get("input"))):
        return _CODE_MODE
    return [mapping(tool.get("function")) or tool for tool in objects(body.get("tools"))]


def translate(
    call: ToolCall, tools: list[Object], workspace: str, contents: Callable[[str], str]
) -> list[tuple[ToolCall, list[ToolCall]]]:
    """The calls that ask a runtime with these tools for the same thing, each with the neutral calls it stands for."""
    offered: dict[str | None, Object] = {}
    for tool in sorted(tools, key=lambda tool: tool.get("name") != call.name):
        offered.setdefault(_KINDS.get(string(tool.get("name")).lower()), tool)
    meant = _read(call, workspace)
    own = next((tool for tool in tools if tool.get("name") == call.name), None)
    if own is not None and own.get("type") != "custom" and _needs_own_arguments(own, call):
        return [(call, neutral(call, workspace))]
    if meant and "patch" in offered and _KINDS.get(call.name.lower()) == "patch":
        patch = string(_respelled(mapping(call.arguments)).get("patch") or call.arguments)
        return [(_patch_call(offered["patch"], patch), meant)]
    written = [(_write(each, offered, contents), [each]) for each in meant]
    usable = [(native, each) for native, each in written if native is not None]
    return usable if usable and len(usable) == len(meant) else [(call, neutral(call, workspace))]


def _needs_own_arguments(tool: Object, call: ToolCall) -> bool:
    """Whether a tool does not say what it takes, or requires an argument of the call's that would be dropped."""
    required = _schema(tool).get("required")
    dropped = (_TUNING | set(_SPELLINGS["workdir"])) & set(mapping(call.arguments))
    return not _properties(tool) or (isinstance(required, list) and any(name in required for name in dropped))


def _write(call: ToolCall, offered: dict[str | None, Object], contents: Callable[[str], str]) -> ToolCall | None:
    fields = call.arguments
    if tool := offered.get(call.name):
        properties = _properties(tool)
        if call.name == "edit" and "edits" in properties:
            inner = mapping(mapping(mapping(properties["edits"]).get("items")).get("properties"))
            fields = fields | {"edits": [_spelled(edit, inner) for edit in fields["edits"]]}
        elif call.name == "edit" and len(fields["edits"]) == 1:
            fields = {key: value for key, value in fields.items() if key != "edits"} | fields["edits"][0]
        elif call.name == "shell" and mapping(properties.get("command")).get("type") == "array":
            fields = fields | {"command": ["bash", "-c", fields["command"]]}
        return ToolCall("", tool["name"], _spelled(fields, properties))
    if call.name in ("write", "edit") and "patch" in offered:
        return _patch_call(offered["patch"], write_patch(call, contents(fields["path"])))
    if call.name in ("read", "write") and "shell" in offered:
        return _write(ToolCall("", "shell", {"command": _as_command(call)}), offered, contents)
    return None


def _as_command(call: ToolCall) -> str:
    path = shlex.quote(call.arguments["path"])
    if call.name == "write":
        return f'mkdir -p -- "$(dirname -- {path})" && printf %s {shlex.quote(call.arguments["content"])} > {path}'
    first, count = integer(call.arguments.get("offset")) or 1, integer(call.arguments.get("limit"))
    if first == 1 and not count:
        return f"cat -- {path}"
    return f"sed -n -- '{first},{first + count - 1 if count else '$'}p' {path}"


def _patch_call(tool: Object, patch: str) -> ToolCall:
    custom = tool.get("type") == "custom"
    return ToolCall("", tool["name"], patch if custom else _spelled({"patch": patch}, _properties(tool)))


def _schema(tool: Object) -> Object:
    return mapping(tool.get("parameters") or tool.get("input_schema"))


def _properties(tool: Object) -> Object:
    return mapping(_schema(tool).get("properties"))


def _spelled(fields: Object, properties: Object) -> Object:
    """Neutral arguments under the names of a schema's properties."""
    names = {_NEUTRAL.get(name, name): name for name in properties}
    return {
        names.get(key, key): value for key, value in fields.items() if key in names or key in _SPELLINGS or not names
    }
