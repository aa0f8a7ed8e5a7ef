"""Imports go one way, and a name has one meaning. See docs/architecture.md."""

import ast
from collections import Counter
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parent.parent
ROOMS = [
    "data",
    "tasks",
    "models",
    "objectives",
    "training",
    "detectors",
    "discovery",
    "store",
    "analysis",
    "runs",
    "paper",
    "report",
    "ranking",
    "guarding",
    "auditing",
]
ORDER = ["theory.support", "theory", "empirical", *(f"empirical.{room}" for room in ROOMS), "cli"]
FILES = {
    ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file
    for top in ("theory", "empirical", "cli")
    for file in (ROOT / top).rglob("*.py")
}
TREES = {module: ast.parse(file.read_bytes()) for module, file in FILES.items()}


def package(module):
    return ".".join(FILES[module].parent.relative_to(ROOT).parts)


def imports(module):
    """Also those inside functions, and those only for type checking."""
    found = set()
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package(module))
            found |= {f"{base}.{alias.name}" if f"{base}.{alias.name}" in FILES else base for alias in node.names}
    return found & FILES.keys()


def test_a_package_imports_only_from_those_before_it():
    rank = {module: ORDER.index(package(module)) for module in FILES}
    assert [(module, other) for module in FILES for other in imports(module) if rank[other] > rank[module]] == []


def test_no_files_import_each_other_in_a_circle():
    assert len(list(TopologicalSorter({module: imports(module) for module in FILES}).static_order())) == len(FILES)


def test_no_two_public_classes_share_a_name():
    names = Counter(node.name for tree in TREES.values() for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1 and not name.startswith("_")] == []


def test_no_module_only_forwards_names():
    def forwards(tree):
        code = [node for node in tree.body if not isinstance(node, ast.Expr)]
        return code and all(isinstance(node, ast.Import | ast.ImportFrom) for node in code)

    modules = [module for module, file in FILES.items() if not file.name.startswith("__")]
    assert [module for module in modules if forwards(TREES[module])] == []
