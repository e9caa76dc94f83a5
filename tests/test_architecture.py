"""The order of the tool's layers, as docs/architecture.md gives it."""

import ast
import sys

import pytest

from trees import REPOSITORY

PACKAGE = REPOSITORY / "tools/amct_build"
SUBJECTS = {"project", "toolchain", "builder", "wheel"}
CACHING = {"tracing", "cache"}
# A module may import those in earlier rows only, and its own parts.
LAYERS = [
    {"__init__", "errors", "resources"},
    {"roots", "socs", "core_metadata", "manifest_format"},
    {"settings", "system"},
    {"action"},
    {"generated", "hooks"},
    {"tracing"},
    {"cache"},  # so neither knows what an operator or a wheel is
    {"model"},
    {"staged"},
    SUBJECTS,  # so they meet only in the pipeline
    {"plan"},
    {"schedule"},
    {"pipeline"},
    {"commands"},
    {"console"},
    {"cli", "backend", "rebuild"},
    {"__main__"},
]
SOLE_USERS = {
    "subprocess": "system",
    "rich": "console",
    "click": "cli",
    "elftools": "system",
    "obstore": "cache",
}
MODULES = sorted(path for path in PACKAGE.rglob("*.py") if "templates" not in path.parts)


def imports(path, parts):
    """Each import as a tuple of names, and whether it is of the package itself."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from ((tuple(alias.name.split(".")), False) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = (*parts[: -node.level or 0], *(node.module or "").split("."))
            yield from ((tuple(filter(None, (*base, a.name))), node.level > 0) for a in node.names)


@pytest.mark.parametrize("path", MODULES, ids=lambda path: str(path.relative_to(PACKAGE)))
def test_module_keeps_to_its_layer(path):
    parts = path.relative_to(PACKAGE).with_suffix("").parts
    (row,) = (number for number, layer in enumerate(LAYERS) if parts[0] in layer)
    below = {"__version__"}.union(*LAYERS[:row])
    if parts[0] in {"model", "staged", *SUBJECTS}:
        below -= CACHING
    for name, internal in imports(path, parts):
        if not internal and parts[0] != "resources":  # whose scripts cannot import the tool
            assert SOLE_USERS.get(name[0], parts[0]) == parts[0], name
        elif internal:
            assert name[0] in {parts[0], *below}, name


def test_run_time_code_needs_only_the_standard_library():
    paths = [*(REPOSITORY / "amct_ops").glob("*.py"), *(PACKAGE / "resources/scripts").glob("*.py")]
    names = {name[0] for path in paths for name, internal in imports(path, ()) if not internal}
    assert names <= sys.stdlib_module_names


def test_idle_build_imports_nothing_slow(tree):
    tree.write("pyproject.toml", "[project]\nname = 'amct_ops'\nversion = '1'")
    tree.env["PYTHONPROFILEIMPORTTIME"] = "1"
    tree.run()
    lines = tree.run().stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "amct_build.pipeline" in imported
    slow = {"rich", "elftools", "packaging", "build", "email", "amct_build.cache.attempt"}
    assert not imported & slow
