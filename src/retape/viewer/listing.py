"""The list of sessions: which of them fit a search, and in what order they come."""

import re
from collections import defaultdict
from collections.abc import Mapping

from retape.analysis.search import find
from retape.model.manifest import Manifest
from retape.store.filters import Filters
from retape.store.store import Store

_TERM = re.compile(r'"([^"]*)"?|(\S+)')
_MOST_TERMS = 20


def tags_of(manifest: Manifest) -> list[str]:
    return [f"{key}={value}" for key, value in manifest.tags.items()]


def fitting(store: Store, manifests: list[Manifest], search: str) -> list[Manifest]:
    """Each word, or phrase in quotes, has to be among a session's facts, or in its text as `ls --grep` finds it."""
    terms = [term for found in _TERM.findall(search) if (term := "".join(found).strip())]
    for term in terms[:_MOST_TERMS]:
        holding = {id for id, _ in find(store, Filters(grep=[term]))} if manifests else set()
        manifests = [each for each in manifests if each.id in holding or term.casefold() in _facts(each)]
    return manifests


def _facts(manifest: Manifest) -> str:
    facts = (
        manifest.id,
        manifest.name,
        manifest.notes,
        manifest.agent,
        manifest.source,
        manifest.error,
        manifest.entry,
    )
    return " ".join(filter(None, (*facts, *manifest.models, *manifest.command, *tags_of(manifest)))).casefold()


def families(found: Mapping[str, Manifest]) -> list[tuple[Manifest, int]]:
    """Each session with its depth. A family comes where its newest member would."""
    places = {id: place for place, id in enumerate(found)}
    children: defaultdict[str | None, list[str]] = defaultdict(list)
    newest = dict(places)
    for id, manifest in found.items():
        # Only an older session counts as a parent, so that imported manifests cannot make a cycle.
        parent = manifest.parent if places.get(manifest.parent or "", -1) > places[id] else None
        children[parent].append(id)
        if parent is not None:
            newest[parent] = min(newest[parent], newest[id])
    listed, stack = [], [(id, 0) for id in sorted(children[None], key=newest.__getitem__, reverse=True)]
    while stack:
        id, depth = stack.pop()
        listed.append((found[id], depth))
        stack += ((child, depth + 1) for child in children[id])
    return listed
