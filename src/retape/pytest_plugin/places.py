"""Where a test's bundle is: `recordings/<module>/<test>.jsonl`, beside its file. And which tests have one."""

import re
from pathlib import Path
from zlib import crc32

import pytest

FOLDER = "recordings"


def folder_of(module: Path) -> Path:
    return module.parent / FOLDER / module.stem


def bundle_of(item: pytest.Item) -> Path:
    name = ".".join([*(node.name for node in item.listchain() if isinstance(node, pytest.Class)), item.name])
    plain = re.sub(r"[^A-Za-z0-9_.\[\]-]", "_", name)[:120]
    parameters = name.partition("[")[2]
    # Two tests must not share a file, even where file names ignore case.
    if plain != name or parameters != parameters.lower():
        plain += f"-{crc32(name.encode(errors='replace')):08x}"
    return folder_of(item.path) / f"{plain}.jsonl"


def has_session(item: pytest.Item, mode: str) -> bool:
    """A test that is marked `vcr` needs no other mark once it has been migrated."""
    return bool(item.get_closest_marker("retape")) or leaves_vcr(item, mode)


def leaves_vcr(item: pytest.Item, mode: str) -> bool:
    return bool(item.get_closest_marker("vcr")) and (mode == "migrate" or bundle_of(item).exists())
