"""Lists the bundles that no test owns. It speaks only of files and folders that the run collected whole."""

import os
from pathlib import Path
from typing import Any

import pytest

from retape.pytest_plugin.places import FOLDER, bundle_of, folder_of, has_session


class Orphans:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._collectors: dict[str, Path] = {}
        self._modules: set[Path] = set()
        self._broken: set[Path] = set()
        self._items: list[pytest.Item] = []
        self._found: set[str] = set()

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        self._collectors[collector.nodeid] = collector.path
        if isinstance(collector, pytest.Module):
            self._modules.add(collector.path)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed and report.nodeid in self._collectors:
            self._broken.add(self._collectors[report.nodeid])

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._items.append(item)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        config = self._config
        if any(config.getoption(name, None) for name in ("lf", "keyword", "deselect")):
            return
        asked = [Path(os.path.abspath(config.invocation_params.dir / arg)) for arg in config.args if "::" not in arg]
        whole = [path for path in {*self._collectors.values(), *asked} if any(map(path.is_relative_to, asked))]
        folders = [folder_of(path) for path in self._modules.intersection(whole) - self._broken]
        for parent in {*whole} - self._modules:
            folders += [f for f in (parent / FOLDER).glob("*") if not (parent / f"{f.name}.py").exists()]
        found = {path for folder in folders for path in folder.glob("*.jsonl")}
        # Hooks have added their marks by now, though perhaps not to the tests that were deselected.
        chosen = set(session.items)
        owners = (item for item in self._items if found and (item not in chosen or has_session(item, "replay")))
        for path in found - set(map(bundle_of, owners)):
            from retape.store.bundle import is_bundle

            if is_bundle(path):
                self._found.add(os.path.relpath(path, config.invocation_params.dir))
        if hasattr(config, "workeroutput"):
            config.workeroutput["retape_orphans"] = sorted(self._found)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        """Under xdist only the workers collect."""
        self._found.update(getattr(node, "workeroutput", {}).get("retape_orphans", ()))

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._found:
            from retape.model.excerpt import inert

            terminalreporter.section("retape: orphaned bundles, which no test owns and which can be deleted")
            for path in sorted(self._found):
                terminalreporter.line(inert(path))
