"""The wheel's metadata: from the tree's `[project]`, else its `setup.py`, else the defaults.

With it comes what `setup.py` declares about the wheel's files. Reading all this takes longer than
an idle build may, so it is kept like an operator's result.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from ..cache.caches import Caches
from ..cache.relocation import places_held, relocate
from ..cache.store import changes_since, is_whole, load_entry, save_entry, with_facts
from ..errors import TreeError
from ..model import Declared, Entry, Facts, Finding, Metadata, Tree
from ..settings.toml import read_text, read_toml
from ..settings.values import underscored
from ..system import files
from .licences import with_licences
from .question import DECLARED, DIST_INFO, MADE, Question

_SOURCES = ("pyproject.toml", "setup.py", "setup.cfg")
_DEFAULT = "Metadata-Version: 2.1\nName: {}\nVersion: 1.0.0\n"
_READ_BY_TOOLS = ("PYTHONPATH", "SETUPTOOLS_", "VCS_VERSIONING_", "SOURCE_DATE_EPOCH")
_ABI3_TAG = re.compile(rb"py[-_]limited[-_]api\W+cp3")  # "py_limited_api": "cp39"
# [tool.setuptools.package-data] in pyproject.toml, or [options] in setup.cfg
_SETUPTOOLS_TABLE = re.compile(r"tool\.setuptools\b|^\[(options|metadata)\b", re.MULTILINE)


def read_metadata(question: Question, caches: Caches, *, clean: bool = False) -> Metadata:
    tree, toolchain = caches.tree, question.toolchain
    observer = caches.observer(toolchain)
    folder = _folder_with_metadata(tree)
    is_staged = not tree.is_root_project and _uses_setuptools(folder)
    staged = question.list_staged() if is_staged else None
    key = _key(question, folder, staged, caches)
    place = tree.private / f"metadata-{question.name}"
    if kept := None if clean else _find_kept(place, key, question, caches):
        return _parse(kept, folder)

    entry = Entry(files.fresh_folder(place), key, {}, {})
    reads = _read_sources(entry.path(""), folder, question, staged, caches)
    written = files.by_name(entry.path(""))
    digests = {name: caches.digests.digest(path, ours=True) for name, path in written.items()}
    entry = entry._replace(digests=digests)
    metadata = _parse(entry, folder)
    if reads is not None:
        users, common = relocate(reads, toolchain, (), observer)
        users |= places_held(metadata.declared.made.values(), users, observer)
        entry = with_facts(entry, users, common, observer)
        save_entry(entry)
        caches.store.add(entry)
    return metadata


def unused_options(tree: Tree) -> Iterator[Finding]:
    """What the tree asks of setuptools about the wheel's tags, which setuptools does not write."""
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
    question: Question, folder: Path, staged: Mapping[str, Path] | None, caches: Caches
) -> dict[str, str]:
    toolchain = question.toolchain
    observer = caches.observer(toolchain)
    facts = [f"content:{toolchain.roots.shorten(str(folder / name))}" for name in _SOURCES]
    facts += [f"env:{name}" for name in toolchain.env if name.startswith(_READ_BY_TOOLS)]
    key = {fact: observer[fact] for fact in facts}
    key |= {name: toolchain.identity[name] for name in ("tool:ops_build", "tool:Python")}
    key |= {f"define:{name}": value for name, value in question.variables.items()}
    key["tool:its purpose"] = repr([caches.tree.import_names, question.is_for_wheel])
    if staged is not None:  # it may compile something too
        key |= {**toolchain.identity, "tool:staging/": files.hash_value(sorted(staged))}
        key["exists:{tree}/ops_init.py"] = observer["exists:{tree}/ops_init.py"]
    return key


def _find_kept(place: Path, key: Facts, question: Question, caches: Caches) -> Entry | None:
    observer = caches.observer(question.toolchain)
    last = load_entry(place)
    if last and is_whole(last, caches.digests) and not changes_since(last, key, observer):
        return last
    cached = caches.store.find(key, observer)
    return cached and caches.store.restore(cached, place, caches.digests)


def _read_sources(
    out: Path,
    folder: Path,
    question: Question,
    staged: Mapping[str, Path] | None,
    caches: Caches,
) -> Facts | None:
    """Write the answer's files into `out`. Return the facts behind them, if those are known."""
    tree = caches.tree
    document = read_toml(tree.root / "pyproject.toml")
    project = document.get("project")
    is_dynamic = isinstance(project, dict) and project.get("dynamic")
    information = {"METADATA": _DEFAULT.format(tree.package).encode()}
    facts: Facts = {}
    is_static = project is not None and not is_dynamic
    if is_static:
        from .project_table import read_project_table

        information, facts = read_project_table(tree, document, caches.observer(question.toolchain))

    asked: Facts | None = {}
    if is_dynamic or (_uses_setuptools(folder) and (question.is_for_wheel or not is_static)):
        from .setup_py import ask_back_end

        asked = ask_back_end(out, folder, question, staged, caches, is_static=is_static)
    if is_static or not (out / DIST_INFO).exists():
        files.remove(out / DIST_INFO)
        for name, data in information.items():
            files.write_atomically(out / DIST_INFO / name, data)
    return None if asked is None else {**facts, **asked}


def _parse(entry: Entry, folder: Path) -> Metadata:
    names = entry.names(DIST_INFO)
    information = {name: entry.path(f"{DIST_INFO}/{name}").read_bytes() for name in names}
    name, version = (_field(information["METADATA"], field) for field in ("Name", "Version"))
    if not name or not version or name == "UNKNOWN":
        raise TreeError("the tree's metadata has no name or no version", where=folder)
    return Metadata(
        underscored(name), version, with_licences(information, folder), _declared(entry, folder)
    )


def _declared(entry: Entry, folder: Path) -> Declared:
    if DECLARED not in entry.digests:
        return Declared()
    declared = Declared(**json.loads(entry.path(DECLARED).read_bytes()))
    return declared._replace(
        names=set(declared.names),
        excluded=set(declared.excluded),
        made={name: entry.path(f"{MADE}/{name}") for name in entry.names(MADE)},
        where=str(folder / declared.where),
    )


def _field(metadata: bytes, name: str) -> str:
    found = re.search(rf"^{name}: *(\S+)", metadata.decode(), re.MULTILINE)
    return found[1] if found else ""
