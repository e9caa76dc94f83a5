"""The wheel's metadata: from the tree's `[project]`, else its `setup.py`, else the defaults.

Reading it takes longer than an idle build may, so it is kept like an operator's result.
"""

import re
from collections.abc import Iterator, Mapping

from ..cache.caches import Caches
from ..cache.relocation import relocate
from ..cache.store import changes_since, is_whole, load_entry, save_entry, with_facts, with_files
from ..errors import TreeError
from ..model import Entry, Facts, Finding, Metadata, Toolchain, Tree
from ..regex import regex
from ..settings.toml import read_text, read_toml
from ..settings.values import underscored
from ..system import files
from .licences import with_licences

_SOURCES = ("pyproject.toml", "setup.py", "setup.cfg")
_DEFAULT = "Metadata-Version: 2.1\nName: {}\nVersion: 1.0.0\n"
_PART = "dist-info"
_READ_BY_TOOLS = ("PYTHONPATH", "SETUPTOOLS_", "VCS_VERSIONING_", "SOURCE_DATE_EPOCH")
_ABI3_TAG = regex(rb"py[-_]limited[-_]api\W+cp3")  # "py_limited_api": "cp39"


def read_metadata(
    tree: Tree,
    toolchain: Toolchain,
    caches: Caches,
    started_ns: int,
    variables: Mapping[str, str],
    *,
    clean: bool = False,
) -> Metadata:
    """`variables` are added to the environment of a `setup.py`."""
    observer = caches.observer(toolchain)
    facts = [f"content:{{tree}}/{name}" for name in _SOURCES]
    facts += [f"env:{name}" for name in toolchain.env if name.startswith(_READ_BY_TOOLS)]
    key = {fact: observer[fact] for fact in facts}
    key |= {name: toolchain.identity[name] for name in ("tool:ops_build", "tool:Python")}
    key |= {f"define:{name}": value for name, value in variables.items()}
    if kept := None if clean else _find_kept(tree, key, toolchain, caches):
        made = {name: kept.path(f"{_PART}/{name}").read_bytes() for name in kept.names(_PART)}
        return _parse(made, tree)

    made, reads = _read_sources(
        tree, toolchain._replace(env={**toolchain.env, **variables}), caches, started_ns
    )
    metadata = _parse(made, tree)
    entry = Entry(files.fresh_folder(tree.private / "metadata"), key, {}, {})
    if reads is not None:
        contents = {f"{_PART}/{name}": data for name, data in made.items()}
        entry = with_files(entry, contents, caches.digests)
        entry = with_facts(entry, *relocate(reads, toolchain, (), observer), observer)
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


def _find_kept(tree: Tree, key: Facts, toolchain: Toolchain, caches: Caches) -> Entry | None:
    observer = caches.observer(toolchain)
    folder = tree.private / "metadata"
    last = load_entry(folder)
    if last and is_whole(last, caches.digests) and not changes_since(last, key, observer):
        return last
    cached = caches.store.find(key, observer)
    return cached and caches.store.restore(cached, folder, caches.digests)


def _read_sources(
    tree: Tree, toolchain: Toolchain, caches: Caches, started_ns: int
) -> tuple[dict[str, bytes], Facts | None]:
    """The files of the .dist-info folder, and the facts behind them: None if those are unknown."""
    document = read_toml(tree.root / "pyproject.toml")
    project = document.get("project")
    is_dynamic = isinstance(project, dict) and project.get("dynamic")
    if project is not None and not is_dynamic:
        from .project_table import read_project_table

        return read_project_table(tree, document, caches.observer(toolchain))
    config = tree.root / "setup.cfg"
    has_config = config.is_file() and "[metadata]" in read_text(config)
    if is_dynamic or has_config or (tree.root / "setup.py").is_file():
        from .setup_py import ask_back_end

        return ask_back_end(tree, document, toolchain, caches, started_ns)
    return {"METADATA": _DEFAULT.format(tree.package).encode()}, {}


def _parse(made: dict[str, bytes], tree: Tree) -> Metadata:
    name, version = (_field(made["METADATA"], field) for field in ("Name", "Version"))
    if not name or not version or name == "UNKNOWN":
        raise TreeError("the tree's metadata has no name or no version", where=tree.root)
    return Metadata(underscored(name), version, with_licences(made, tree.root))


def _field(metadata: bytes, name: str) -> str:
    found = re.search(rf"^{name}: *(\S+)", metadata.decode(), re.MULTILINE)
    return found[1] if found else ""
