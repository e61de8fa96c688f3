"""The rules about the source's shape that import-linter cannot check."""

import graphlib
from collections import Counter
from pathlib import Path

import grimp

import retape

SOURCE = Path(retape.__file__).parent


def test_no_modules_import_one_another_even_lazily_or_for_types():
    graph = grimp.build_graph("retape", cache_dir=None)
    assert graph.direct_import_exists(importer="retape", imported="retape.api.blocks"), "type-only imports must count"
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    # This raises an error that lists the cycle.
    graphlib.TopologicalSorter(imports).prepare()


def test_no_folder_is_a_flat_heap():
    sizes = Counter(path.parent for path in SOURCE.rglob("*.py") if path.name != "__init__.py")
    assert {folder.name: size for folder, size in sizes.most_common(3) if size > 25} == {}
