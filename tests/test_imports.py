"""Imports go one way, between the packages and between the entries of each."""

import ast
from graphlib import TopologicalSorter
from importlib import import_module
from pathlib import Path

import pytest

MAY_IMPORT = {
    "ffboards": set(),
    "ffreport": set(),
    "ffruntime": set(),
    "ffmicro": {"ffboards", "ffruntime"},
    "fftrain": {"ffboards", "ffmicro", "ffreport", "ffruntime"},
    "ffexport": {"ffboards", "ffmicro", "ffreport", "ffruntime", "fftrain"},
}


def imports_of(package, statements):
    """Pairs of a module and a name that it imports, each split at the dots."""
    root = Path(import_module(package).__file__).parent
    for path in root.rglob("*.py"):
        module = path.relative_to(root.parent).with_suffix("").parts
        for node in statements(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                base = node.module.split(".") if isinstance(node, ast.ImportFrom) else []
                yield from ((module, base + alias.name.split(".")) for alias in node.names)


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_a_package_imports_only_those_below_it(package):
    imported = {name[0] for _, name in imports_of(package, ast.walk)}
    assert imported & MAY_IMPORT.keys() <= MAY_IMPORT[package] | {package}
    assert "torch" not in imported or package in ("fftrain", "ffexport")


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_no_two_entries_of_a_package_import_each_other(package):
    entries = TopologicalSorter()
    for module, name in imports_of(package, lambda tree: tree.body):
        if name[0] == package and len(name) > 1 and name[1] != module[1]:
            entries.add(module[1], name[1])
    entries.prepare()  # raises, and names the cycle
