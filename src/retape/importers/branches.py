"""Which records of a transcript that is a tree are on its live branch, the one that its last message ends.

A parent has to come before its child, so no link can make a cycle. A record whose parent is missing, later or null
carries on from the record before it: a broken link never costs any history.
"""

from array import array

from retape.importers.source import Source


class Branches:
    """Records are gathered into nodes. A node is kept or abandoned whole, so a fork inside one is no rewind."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._parents = array("q", [0])
        self._first_lines = array("q", [0])
        # By the hash of a record's id, which takes a third of the memory.
        self._nodes: dict[int, int] = {}
        self._lines = array("q")
        self._line_nodes = array("q")
        self._unlinked: list[tuple[int, str]] = []
        self._leaf = 0

    def add(self, number: int, id: str, parent: str, *, opens: bool, speaks: bool) -> None:
        """`opens` begins a node. Only a record that `speaks` can end the live branch."""
        node = self._nodes.get(hash(parent)) if parent else self._leaf
        if node is None:
            node = self._leaf
            # A first record's parent is in the file that this one continues.
            if self._nodes:
                self._unlinked.append((number, parent))
        if opens:
            self._parents.append(node)
            self._first_lines.append(number)
            node = len(self._parents) - 1
        if id:
            self._nodes[hash(id)] = node
        if speaks:
            self._leaf = node
        self._lines.append(number)
        self._line_nodes.append(node)

    def know(self, id: str) -> None:
        """A record outside the tree, which may be a parent all the same."""
        self._nodes[hash(id)] = self._leaf

    def abandoned(self) -> set[int]:
        """The numbers of the records off the live branch. Warns of each rewind and each broken link."""
        for number, parent in self._unlinked:
            fault = "does not come before it, as in a cycle" if hash(parent) in self._nodes else "is not in the file"
            self._source.warn(f"its parent {fault}, so it carries on from the record before", number)
        live, node = {0}, self._leaf
        while node:
            live.add(node)
            node = self._parents[node]
        for node, above in enumerate(self._parents):
            if node not in live and above in live:
                warn_of_rewind(self._source, self._first_lines[node])
        return {number for number, node in zip(self._lines, self._line_nodes, strict=True) if node not in live}


def warn_of_rewind(source: Source, number: int) -> None:
    source.warn("a rewind abandoned the branch that begins here. It is kept in the lane 'abandoned'", number)
