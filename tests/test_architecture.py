import ast
import graphlib
import importlib
import re
import tomllib

import pytest

from support import ROOT, python

MAY_IMPORT = {
    "schema": set(),
    "ingest": {"schema"},
    "query": {"schema"},
    "loader": {"query", "schema"},
    "cli": {"ingest", "loader", "query", "schema"},
}
# Where alone each library may be imported. Polars hangs after a fork, so what may run in a worker keeps away from it.
LIBRARIES = {
    "torch": ("loader.pytorch",),
    "numba": ("loader.pointers",),
    "polars": ("query", "cli", "ingest.logs", "loader.takes.fields", "loader.tokens.tokenizer", "loader.tokens.audit"),
    "trajlake": (),
}
PATHS = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in MAY_IMPORT
    for path in (ROOT / package).rglob("*.py")
}
TREES = {module: ast.parse(path.read_bytes()) for module, path in PATHS.items()}
UNPORTABLE = re.compile(
    r"(import|from) (fcntl|msvcrt|_winapi|resource|platform|pty|pwd|termios)\b|\b(sys\.platform|DupFd|madvise)\b|"
    r"\bos\.(name|fork|register_at_fork|pread\w*|pwrite\w*|kill\w*|fsync|memfd_create|posix_\w+|sched_\w+|getuid|O_(?!WRONLY)\w+)\b|"
    r"\bmmap\.(MAP|PROT|MADV)_|\bSIG(KILL|HUP|USR|ALRM|PIPE)|'/(proc|sys|dev|tmp)\b"
)


def imports(module):
    """(module, name) of each import, also those inside functions and those for type checkers."""
    folder = PATHS[module].relative_to(ROOT).parts[:-1]
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            yield from ((alias.name, "") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = folder[: len(folder) + 1 - node.level] if node.level else ()
            source = ".".join((*base, *filter(None, [node.module])))
            for alias in node.names:
                yield (f"{source}.{alias.name}", "") if f"{source}.{alias.name}" in PATHS else (source, alias.name)


def package(module):
    return module.partition(".")[0]


@pytest.mark.parametrize("name", MAY_IMPORT)
def test_imports_go_one_way(name):
    found = {package(source) for module in PATHS if package(module) == name for source, _ in imports(module)}
    assert found & MAY_IMPORT.keys() - {name} == MAY_IMPORT[name]


@pytest.mark.parametrize("library", LIBRARIES)
def test_heavy_libraries_stay_in_their_place(library):
    users = [module for module in PATHS if library in {package(source) for source, _ in imports(module)}]
    assert [module for module in users if not module.startswith(LIBRARIES[library])] == []


@pytest.mark.parametrize(
    ("part", "barred"),
    [
        ("formats", {"infer", "cut", "logs"}),
        ("cut", {"infer", "logs"}),
        ("clocks", {"infer", "cut", "formats", "logs"}),
    ],
)
def test_what_only_reads_or_cuts_reaches_no_guess(part, barred):
    reached = {module for module in PATHS if module.startswith(f"ingest.{part}")}
    while more := {source for module in reached for source, _ in imports(module)} & PATHS.keys() - reached:
        reached |= more
    assert [module for module in reached if module.startswith(tuple(f"ingest.{name}" for name in barred))] == []


def test_there_is_no_import_circle():
    graph = {module: {source for source, _ in imports(module)} & PATHS.keys() for module in PATHS}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == PATHS.keys()


def test_buildings_are_known_through_one_interface():
    inner = {(module, source) for module in PATHS for source, _ in imports(module) if source.startswith("loader.hvac.")}
    assert {pair for pair in inner if not pair[0].startswith("loader.hvac")} == {
        ("loader.tokens.compiled", "loader.hvac.compiled")
    }


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in ("_fields", "_replace", "_make", "_asdict")


def test_no_package_uses_the_private_names_of_another():
    defined, used = ({name: set() for name in MAY_IMPORT} for _ in range(2))
    for module, tree in TREES.items():
        assert [pair for pair in imports(module) if pair[0] in PATHS and is_private(pair[1])] == [], module
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute) and is_private(node.attr):
                is_own = isinstance(node.value, ast.Name) and node.value.id in ("self", "cls")
                (defined if is_own else used)[package(module)].add(node.attr)
            elif isinstance(node, ast.FunctionDef):
                defined[package(module)].add(node.name)
    for name in MAY_IMPORT:
        assert (used[name] - defined[name]) & set().union(*defined.values()) == set(), name


def test_the_loader_imports_torch_only_when_it_is_asked_for():
    code = """
import sys
import trajlake.loader
from trajlake.loader import LiveWindow, Mix, ReplayBuffer, Take, Tokenizer, Transitions
print("torch" in sys.modules)
from trajlake.loader import WindowDataset
print("torch" in sys.modules)
"""
    assert python(code).stdout.split() == ["False", "True"]
    assert not hasattr(importlib.import_module("trajlake.loader"), "Nothing")


def test_only_one_module_knows_how_systems_differ():
    # The parser's own process imports nothing of trajlake, and caps its memory where it can.
    allowed = {("ingest.formats.isolated_worker", "import resource")}
    found = {
        (module, use[0])
        for module, tree in TREES.items()
        for use in UNPORTABLE.finditer(ast.unparse(tree))
        if module != "schema.system"
    }
    assert found == allowed


def test_text_files_are_read_and_written_in_a_stated_encoding():
    """The default is cp1252 on Windows."""

    def is_in_default_encoding(call):
        name = getattr(call.func, "attr", None) or getattr(call.func, "id", None)
        if any(keyword.arg == "encoding" for keyword in call.keywords):
            return False
        if name in ("read_text", "write_text"):
            return len(call.args) == (name == "write_text")
        modes = [arg.value for arg in call.args if isinstance(arg, ast.Constant) and isinstance(arg.value, str)]
        is_text = bool({"r", "w", "a", "x", "r+", "w+"} & set(modes)) or (isinstance(call.func, ast.Name) and not modes)
        return name == "open" and is_text and ast.unparse(call.func) != "av.open"

    calls = ((module, node) for module, tree in TREES.items() for node in ast.walk(tree) if isinstance(node, ast.Call))
    assert [f"{module}:{call.lineno}" for module, call in calls if is_in_default_encoding(call)] == []


def test_every_feature_is_in_the_extra_all():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    extras = project["project"]["optional-dependencies"]
    assert set(extras["all"][0].removeprefix("trajlake[").rstrip("]").split(",")) == extras.keys() - {
        "all",
        "test",
        "dev",
        "docs",
    }
