"""Read the wheel's metadata: from the tree's `[project]`, else its `setup.py`, else the defaults.

With it comes what `setup.py` declares about the wheel's files. Reading all this takes longer than
an idle build may, so it is an action.
"""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from ..action import Action, ActionResult, Actions, Keep, Outputs, Sandbox, cached_call
from ..core_metadata import CoreMetadata
from ..errors import TreeError
from ..model import Declared, Finding, Metadata, Tree
from ..settings.toml import read_text, read_toml
from ..system import files
from .licences import with_licences
from .query import ADDED, DIST_INFO, Query

_SOURCES = ("pyproject.toml", "setup.py", "setup.cfg")
_DEFAULT = "Metadata-Version: 2.1\nName: {}\nVersion: 1.0.0\n"
_READ_BY_TOOLS = (
    "PYTHONPATH",
    "SETUPTOOLS_",
    "VCS_VERSIONING_",
    "SOURCE_DATE_EPOCH",
    "SOC_VERSION",
    "NPU_ARCH",
)
_ABI3_TAG = re.compile(rb"py[-_]limited[-_]api\W+cp3")  # "py_limited_api": "cp39"
# [tool.setuptools.package-data] in pyproject.toml, or [options] in setup.cfg
_SETUPTOOLS_TABLE = re.compile(r"tool\.setuptools\b|^\[(options|metadata)\b", re.MULTILINE)


def read_metadata(query: Query, actions: Actions) -> Metadata:
    tree = query.tree
    folder = _folder_with_metadata(tree)
    is_staged = not tree.is_root_project and _uses_setuptools(folder)
    staged = query.list_staged() if is_staged else None
    action = Action(
        name="reading the metadata",
        key=_key(query, folder, staged, actions),
        run=lambda sandbox: _read_sources(query, folder, staged, sandbox),
        folder=query.folder,
        environment=query.toolchain.environment,
        keep=Keep.SHARED,
        own_folders=[tree.root / "staging"],
    )
    return _parse(actions.require(action), folder, actions)


def unused_options(tree: Tree) -> Iterator[Finding]:
    """Warn of a setuptools option for the wheel's tags, as setuptools does not write them."""
    for name in ("setup.py", "setup.cfg"):
        path = tree.root / name
        if path.is_file() and _ABI3_TAG.search(path.read_bytes()):
            message = f"py_limited_api in {name} does not change the wheel's tags"
            yield Finding("warning", "settings", message, str(path), "build with --portable")


def _folder_with_metadata(tree: Tree) -> Path:
    """Return the tree's root, unless only a folder such as python/ has a setup.py."""
    root = tree.root
    if not tree.is_root_project or (root / "setup.py").is_file():
        return root
    above = tree.operators[0].packages[tree.package].parents
    folders = [path for path in above if root in path.parents and (path / "setup.py").is_file()]
    has_own = folders and "project" in read_toml(root / "pyproject.toml")
    return folders[0] if folders and not has_own else root


def _uses_setuptools(folder: Path) -> bool:
    paths = filter(os.path.isfile, (folder / "pyproject.toml", folder / "setup.cfg"))
    has_table = (_SETUPTOOLS_TABLE.search(read_text(path)) for path in paths)
    return (folder / "setup.py").is_file() or any(has_table)


def _key(
    query: Query, folder: Path, staged: Mapping[str, Path] | None, actions: Actions
) -> dict[str, str]:
    tree, toolchain = query.tree, query.toolchain
    paths = [tree.root / "pyproject.toml", *(folder / name for name in _SOURCES)]
    variables = {
        name: toolchain.env[name] for name in toolchain.env if name.startswith(_READ_BY_TOOLS)
    }
    key = {
        "Python": toolchain.key["Python"],
        "its purpose": repr([tree.import_names, query.is_for_wheel]),
        **{os.path.relpath(path, tree.root): actions.digest(path) for path in paths},
        **{f"${name}": toolchain.environment.hash_text(text) for name, text in variables.items()},
    }
    if staged is not None:  # setup.py may compile something too
        has_init = (tree.root / "ops_init.py").exists()
        key |= {**toolchain.key, "staging/": files.hash_value([has_init, sorted(staged)])}
    return key


def _read_sources(
    query: Query, folder: Path, staged: Mapping[str, Path] | None, sandbox: Sandbox
) -> Outputs:
    """Return the files of DIST_INFO and ADDED, and the other fields of `Declared` as the value."""
    tree = query.tree
    document = read_toml(tree.root / "pyproject.toml")
    project = document.get("project")
    is_dynamic = isinstance(project, dict) and project.get("dynamic")
    is_static = project is not None and not is_dynamic
    information = {"METADATA": _DEFAULT.format(tree.package).encode()}
    if is_static:
        from .project_table import read_project_table

        information = read_project_table(tree, document, sandbox)

    asked = Outputs()
    if is_dynamic or (_uses_setuptools(folder) and (query.is_for_wheel or not is_static)):
        from .setup_py import ask_back_end

        asked = ask_back_end(query, folder, staged, sandbox, is_static=is_static)
    if asked.files and not is_static:
        return asked
    added = {name: path for name, path in asked.files.items() if name.startswith(f"{ADDED}/")}
    ours = {f"{DIST_INFO}/{name}": data for name, data in information.items()}
    return asked._replace(files={**added, **ours})


def _parse(result: ActionResult, folder: Path, actions: Actions) -> Metadata:
    paths = {name: result.path(f"{DIST_INFO}/{name}") for name in result.names(DIST_INFO)}
    core = CoreMetadata(*cached_call(actions, CoreMetadata.read, paths.pop("METADATA")))
    information = {name: path.read_bytes() for name, path in paths.items()}
    if core.get("Name") in ("", "UNKNOWN") or not core.get("Version"):
        raise TreeError("the tree's metadata has no name or no version", where=folder)
    return with_licences(Metadata(core, information, _declared(result, folder)), folder)


def _declared(result: ActionResult, folder: Path) -> Declared:
    if not result.value:
        return Declared()
    declared = Declared(**result.value)
    return declared._replace(
        names=set(declared.names),
        excluded=set(declared.excluded),
        added={name: result.path(f"{ADDED}/{name}") for name in result.names(ADDED)},
        where=str(folder / declared.where),
    )
