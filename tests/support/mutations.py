"""Edits a program: in ways that change what leaves it, and in ways that don't."""

import ast
import builtins

# Calls that leave the program, by their last name. Tools are found by their decorator.
LEAVING = {"run", "call", "check_output", "getoutput", "system", "popen", "Popen", "run_process", "communicate"}
LEAVING |= {"create_subprocess_shell", "create_subprocess_exec", "get", "post", "stream", "Request", "value"}
# Arguments that stay inside the program. `source` is one that its tool refuses.
STAYING = {"timeout", "bufsize", "source"}


def _name(node):
    return getattr(node, "attr", None) or getattr(node, "id", None)


def _tools(tree):
    functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))
    return {function.name: function for function in functions if "tool" in map(_name, function.decorator_list)}


def _literals(node):
    """The literals that make up an argument. Those in a subscript, such as a variable's name, are left out."""
    if isinstance(node, ast.Constant) and type(node.value) in (str, bytes, int):
        yield node
    elif not isinstance(node, ast.Subscript):
        for child in ast.iter_child_nodes(node):
            yield from _literals(child)


def _outgoing(tree):
    """A replay does not run a tool's body, so the calls in there are left out."""
    tools, found = _tools(tree), {}
    inside = {node for tool in tools.values() for node in ast.walk(tool)}
    for call in ast.walk(tree):
        if isinstance(call, ast.Call) and _name(call.func) in {*LEAVING, *tools} and call not in inside:
            arguments = [*call.args, *(keyword.value for keyword in call.keywords if keyword.arg not in STAYING)]
            if ast.unparse(call.func) != "os.environ.get":
                found.update(dict.fromkeys(literal for argument in arguments for literal in _literals(argument)))
    return list(found)


def changes(source):
    """Each program that differs from this one in one literal which it sends out, by a description of the change."""
    tree, changed = ast.parse(source), {}
    for literal in _outgoing(tree):
        old = literal.value
        literal.value = old + {str: "x", bytes: b"x", int: 1}[type(old)]
        changed[f"{literal.lineno}:{literal.col_offset} {literal.value!r}"] = {"agent.py": ast.unparse(tree)}
        literal.value = old
    return changed


def _logged(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.For | ast.With):
            node.body.insert(0, ast.parse(f"logging.info('at line {node.lineno}')").body[0])
    return "import logging\nlogging.basicConfig(level='INFO', format='%(asctime)s %(message)s')\n" + ast.unparse(tree)


def _renamed(tree):
    """Tools and their parameters keep their names, as a call is compared by those."""
    nodes = list(ast.walk(tree))
    functions = [node for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
    names = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    names |= {function.name for function in functions}
    names -= {*_tools(tree), *dir(builtins)} | {node.arg for node in nodes if isinstance(node, ast.arg | ast.keyword)}
    names -= {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    names -= {node.target.id for node in nodes if isinstance(node, ast.AnnAssign)}
    for node in nodes:
        field = "id" if isinstance(node, ast.Name) else "name" if node in functions else None
        if field and getattr(node, field) in names:
            setattr(node, field, getattr(node, field) + "_renamed")
    return ast.unparse(tree)


def harmless(source):
    """Programs that do what this one does, by a description of the edit."""
    return {
        "reformatted": {"agent.py": "\n\n\n" + ast.unparse(ast.parse(source))},
        "logging": {"agent.py": _logged(ast.parse(source))},
        "renamed": {"agent.py": _renamed(ast.parse(source))},
        "moved": {"agent.py": "import moved", "moved.py": source},
    }
