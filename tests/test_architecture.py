import ast
import tomllib

import pytest

from support import ROOT

MAY_IMPORT = {
    "schema": set(),
    "ingest": {"schema"},
    "query": {"schema"},
    "loader": {"query", "schema"},
    "cli": {"ingest", "loader", "query", "schema"},
}
KEPT_OUT = {"schema": {"torch", "polars"}, "ingest": {"torch", "polars"}, "query": {"torch"}, "cli": {"torch"}}


def imports(path):
    """The first name of each import: a sibling package for relative ones."""
    folder = path.relative_to(ROOT).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = folder[: len(folder) + 1 - node.level] if node.level else ()
            yield (*base, *(node.module or node.names[0].name).split("."))[0]


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_go_one_way(package):
    forbidden = (MAY_IMPORT.keys() - MAY_IMPORT[package] - {package}) | KEPT_OUT.get(package, set()) | {"trajlake"}
    found = {(path.name, name) for path in (ROOT / package).rglob("*.py") for name in imports(path)}
    assert {name for _, name in found} >= MAY_IMPORT[package]
    assert [pair for pair in found if pair[1] in forbidden] == []


def test_every_folder_is_packaged_and_every_feature_is_in_all():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    folders = {path.parent.relative_to(ROOT) for package in MAY_IMPORT for path in (ROOT / package).rglob("*.py")}
    assert {".".join(("trajlake", *folder.parts)) for folder in folders} == set(
        project["tool"]["setuptools"]["packages"]
    )
    extras = project["project"]["optional-dependencies"]
    assert set(extras["all"][0].removeprefix("trajlake[").rstrip("]").split(",")) == extras.keys() - {
        "all",
        "test",
        "dev",
    }
