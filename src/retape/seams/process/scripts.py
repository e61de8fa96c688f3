"""Finds the files that tell a child what to do: the scripts in its command, and a coding agent's instructions.

Other files that a command names, as in `cat notes.txt`, are the child's data and are not compared.
"""

import itertools
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress

from retape.seams.files import state
from retape.seams.files.names import is_installed, is_system

_INTERPRETER = re.compile(
    r"(?:python|pypy|(?:ba|da|z|k|a|fi|c|tc)?sh|node|nodejs|deno|bun|tsx|ts-node|ruby|perl|php|lua|Rscript|julia|java"
    r"|go|pwsh|tclsh|expect|osascript|uv|source|\.)[\d.]*"
)
# These take their script after `-f` or `--file`.
_TAKES_FILE = frozenset({"awk", "gawk", "sed", "psql", "jq", "make"})
# These run the command that follows them.
_WRAPPERS = frozenset({"env", "exec", "nohup", "time", "timeout", "nice", "sudo", "setsid", "stdbuf", "npx", "poetry"})
_OPERATORS = frozenset("();|&\n")
_MOST_WORDS = 200
_LONGEST_LINE = 20_000

# By the program's name, the files that it reads in its folder.
_INSTRUCTIONS = {"codex": ("AGENTS.md", "AGENTS.override.md"), "gemini": ("GEMINI.md",)}
# Claude Code's, by the source of settings that turns them on.
_CLAUDE = {
    "project": ("CLAUDE.md", ".claude/CLAUDE.md", ".claude/settings.json"),
    "local": ("CLAUDE.local.md", ".claude/settings.local.json"),
    "user": ("~/.claude/CLAUDE.md",),
}
_PROMPT_FLAGS = ("--system-prompt", "--append-system-prompt")
_IMPORT = re.compile(r"(?<!\S)@([\w./~-]*\w)")


def _is_file(path: str) -> bool:
    elsewhere = is_system(path) or is_installed(path) or path.startswith(("/usr/", "/bin/", "/sbin/", "/opt/homebrew/"))
    return not (elsewhere and not path.startswith("/usr/src/")) and os.path.isfile(path)


def _commands(line: str) -> Iterator[list[str]]:
    """The simple commands of a shell's line, up to a here-document or anything else that is not understood."""
    words: list[str] = []
    lexer = shlex.shlex(line[:_LONGEST_LINE], posix=True, punctuation_chars="();|&<>\n")
    lexer.whitespace, lexer.whitespace_split = " \t\r", True
    with suppress(ValueError):
        for word in lexer:
            if word.startswith("<<"):
                break
            if word and _OPERATORS.issuperset(word):
                yield words
                words = []
            else:
                words.append(word)
    yield words


def _is_made_for_child(path: str) -> bool:
    view = state.view_here()
    return view is not None and view.names.temporary_above(path) is not None and view.has_written(path)


def _at(folder: str, word: str) -> str:
    return os.path.normpath(os.path.join(folder, os.path.expanduser(word) if word.startswith("~/") else word))


def in_line(line: str, folder: str) -> Iterator[tuple[str, bool]]:
    for words in _commands(line):
        if len(words) == 2 and words[0] == "cd":
            folder = _at(folder, words[1])
        yield from in_words(words, folder)


def in_words(words: list[str], folder: str) -> Iterator[tuple[str, bool]]:
    """Each path that may be a script, and whether it is one for sure. If not, it counts only if it holds text."""
    words = [word for word in words[:_MOST_WORDS] if "\0" not in word]
    paths = (_at(folder, word.rpartition("=")[2].lstrip("@")) for word in words if len(word) < 1000)
    yield from ((path, False) for path in paths if _is_made_for_child(path) and os.path.isfile(path))
    while words and (os.path.basename(words[0]) in _WRAPPERS or re.match(r"\w+=|[-\d]|run$", words[0])):
        words = words[1:]
    if not words:
        return
    name, rest = os.path.basename(words[0]), words[1:]
    if not _INTERPRETER.fullmatch(name):
        # What is in a `bin` folder beside an interpreter was put there by an installer.
        program = _at(folder, words[0])
        is_own = "/" in words[0] and "/node_modules/" not in program and _is_file(program)
        if is_own and not os.path.exists(os.path.join(os.path.dirname(program), "python")):
            yield program, False
        named = [after for flag, after in itertools.pairwise(rest) if flag in ("-f", "--file")]
        yield from ((path, True) for word in named if name in _TAKES_FILE and _is_file(path := _at(folder, word)))
        return
    for place, word in enumerate(rest):
        if name.endswith("sh") and re.fullmatch(r"-[a-z]*c", word):
            yield from in_line("".join(rest[place + 1 : place + 2]), folder)
            return
        if word == "-m" and name.startswith(("python", "pypy")):
            module = _at(folder, "".join(rest[place + 1 : place + 2]).replace(".", "/"))
            yield from ((path, True) for path in (f"{module}.py", f"{module}/__main__.py") if _is_file(path))
        if word in ("-c", "-m", "-", ">", ">>") or (word == "-e" and not name.endswith("sh")):
            return
        if not word.startswith("-") and _is_file(path := _at(folder, word)):
            yield path, True
            return


def _option(words: list[str], flag: str) -> str | None:
    for word, after in zip(words, [*words[1:], ""], strict=True):
        if word.partition("=")[0] == flag:
            return word.partition("=")[2] if "=" in word else after
    return None


def _is_claude(words: list[str]) -> bool:
    """Its SDK may have been given a copy under another name."""
    return os.path.basename("".join(words[:1])) == "claude" or _option(words, "--input-format") == "stream-json"


def is_agent(words: list[str]) -> bool:
    return os.path.basename("".join(words[:1])) in _INSTRUCTIONS or _is_claude(words)


def instructions(words: list[str], folder: str) -> list[str]:
    """The files in which a coding agent finds its instructions, if the command starts one."""
    names: tuple[str, ...] = _INSTRUCTIONS.get(os.path.basename("".join(words[:1])), ())
    files: list[str] = []
    if _is_claude(words):
        chosen = _option(words, "--setting-sources")
        sources = [source for source in _CLAUDE if chosen is None or source in chosen.split(",")]
        names = tuple(file for source in sources for file in _CLAUDE[source])
        for kind in ("rules", "agents", "commands", "skills") if "project" in sources else ():
            for above, _, found in sorted(os.walk(os.path.join(folder, ".claude", kind))):
                files += (os.path.join(above, file) for file in sorted(found) if file.endswith(".md"))
        files += (_at(folder, _option(words, f"{flag}-file") or "") for flag in _PROMPT_FLAGS)
    parts = folder.split("/")
    folders = [folder, *("/".join(parts[:end]) or "/" for end in range(len(parts) - 1, 0, -1))]
    paths = [_at(above, file) for above in folders for file in names if above == folder or file.endswith(".md")]
    return [path for path in dict.fromkeys(paths + files) if os.path.isfile(path)]


def imported_by(path: str, text: str) -> list[str]:
    """The files that instructions include with `@path`."""
    paths = (_at(os.path.dirname(path), word) for word in _IMPORT.findall(text))
    return [found for found in paths if _is_file(found)]
