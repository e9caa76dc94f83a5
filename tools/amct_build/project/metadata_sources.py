"""Work the metadata out from its sources, and say what was read on the way."""

import json
import os
import re
import sys
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import SettingsError, TreeError, suggestion
from ..model import PACKAGE, TOOL, Toolchain, Tree
from ..system import files, process
from ..system.lock import tag_of
from ..toml import read_text, read_toml

_EMPTY_SETUP = b"__import__('setuptools').setup(packages=[])"
_LICENCES = ("LICEN[CS]E*", "COPYING*", "NOTICE*", "AUTHORS*")  # which setuptools adds unasked

# The files of the .dist-info folder, and the facts behind them: None if those are unknown.
Found = tuple[dict[str, bytes], set[str] | None]


def read_sources(tree: Tree, toolchain: Toolchain) -> Found:
    document = read_toml(tree.root / "pyproject.toml")
    project = document.get("project")
    if project is not None and not (isinstance(project, dict) and project.get("dynamic")):
        return _from_project(tree, toolchain, document)
    if project is not None or (tree.root / "setup.py").is_file():
        return _from_setuptools(tree, toolchain)
    config = tree.root / "setup.cfg"
    if config.is_file() and "[metadata]" in read_text(config):
        return _from_setuptools(tree, toolchain)
    return {}, set()


def _from_project(tree: Tree, toolchain: Toolchain, document: Mapping[str, Any]) -> Found:
    from pyproject_metadata import ConfigurationError, StandardMetadata, extras_project
    from pyproject_metadata.constants import KNOWN_PROJECT_FIELDS

    where = tree.root / "pyproject.toml"
    if isinstance(document["project"], dict) and (unknown := extras_project(document)):
        fix = suggestion(min(unknown), KNOWN_PROJECT_FIELDS, "keys")
        raise SettingsError(f"unknown key {min(unknown)!r} in [project]", where=where, fix=fix)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            project = StandardMetadata.from_pyproject(document, tree.root, allow_extra_keys=True)
            made = {"METADATA": bytes(project.as_rfc822())}
    except (ConfigurationError, ValueError, TypeError) as error:
        raise SettingsError(f"[project] is not valid: {error}", where=where) from None

    groups = {
        "console_scripts": project.scripts,
        "gui_scripts": project.gui_scripts,
        **project.entrypoints,
    }
    sections = [
        f"[{group}]\n" + "".join(f"{name} = {target}\n" for name, target in entries.items())
        for group, entries in groups.items()
        if entries
    ]
    if sections:
        made["entry_points.txt"] = "\n".join(sections).encode()
    licences = project.license_files or []
    made |= {f"licenses/{path.as_posix()}": (tree.root / path).read_bytes() for path in licences}
    read = [getattr(part, "file", None) for part in (project.readme, project.license)]
    subject = toolchain.observer.subject
    facts = {f"file:{subject(str(tree.root / path))}" for path in (*read, *licences) if path}
    patterns = document["project"].get("license-files", ())
    return made, facts | {f"glob:{{tree}}/{pattern}" for pattern in patterns}


def _from_setuptools(tree: Tree, toolchain: Toolchain) -> Found:
    scratch = files.fresh_folder(tree.scratch / "metadata")
    try:
        return _ask_back_end(tree, toolchain, scratch)
    finally:
        files.remove(scratch)


def _ask_back_end(tree: Tree, toolchain: Toolchain, scratch: Path) -> Found:
    import build

    twin = _lay_out_twin(tree, scratch / "twin" / tree.root.name)
    report = scratch / "reads.json"
    env = {**toolchain.env, process.TAG: tag_of(tree), "PYTHONDONTWRITEBYTECODE": "1"}
    last = process.Finished(0, b"")

    def run(cmd: Sequence[str], cwd: str | None = None, extra_environ: Any = None) -> None:
        nonlocal last
        watched = [cmd[0], str(TOOL / "resources/watch_setup.py"), str(report), *cmd[1:]]
        last = process.capture(watched, env | (extra_environ or {}), twin)
        if last.code:
            raise ChildProcessError

    # The target may lack setuptools, or have one too old to do without `wheel`; ours never does.
    for python in dict.fromkeys([toolchain.python.executable, sys.executable]):
        try:
            folder = build.ProjectBuilder(twin, python, run).prepare("wheel", scratch / "out")
        except (build.BuildException, build.BuildBackendException) as error:
            problem = last.text if last.code else str(error)
            if last.code and "bdist_wheel" not in problem:
                break
        else:
            if folder:
                seen = json.loads(report.read_text())
                return _read_folder(folder), _setup_facts(tree, toolchain, twin, seen)
            problem = "the tree's build back end cannot give metadata without building"
    source = "setup.py" if (tree.root / "setup.py").is_file() else "pyproject.toml"
    output = "\n".join(problem.splitlines()[-12:]).replace(str(twin), str(tree.root))
    raise TreeError(
        f"cannot read the metadata from {source}", output=output, where=tree.root / source
    )


def _read_folder(folder: str) -> dict[str, bytes]:
    paths = files.walk(folder, lambda entry: entry.name in ("WHEEL", "RECORD"))
    return {os.path.relpath(path, folder): Path(path).read_bytes() for path in paths}


def _lay_out_twin(tree: Tree, twin: Path) -> Path:
    """A twin of the tree, since setup.py expects a staging/ and writes there."""
    twin.parent.mkdir(parents=True)
    twin.mkdir()
    # A version or a README is often kept one folder up.
    for real, stand_in in ((tree.root, twin), (tree.root.parent, twin.parent)):
        for name in os.listdir(real) if os.access(real, os.R_OK) else ():
            kept_apart = real == tree.root and name in ("build", "dist", "staging")
            if not (kept_apart or name.endswith(".egg-info") or os.path.lexists(stand_in / name)):
                (stand_in / name).symlink_to(real / name)
    setup, init, project = (
        tree.root / name for name in ("setup.py", "ops_init.py", "pyproject.toml")
    )
    copies = {
        # With no setup.py, setuptools would take the operators for packages, and give up.
        setup.name: setup.read_bytes() if setup.is_file() else _EMPTY_SETUP,
        f"staging/{PACKAGE}/__init__.py": init.read_bytes() if init.is_file() else b"",
    }
    if project.is_file():
        text = read_text(project).replace("amct_build.backend", "setuptools.build_meta")
        copies[project.name] = text.encode()
    for name, data in copies.items():
        files.write_atomically(twin / name, data)
    return twin


def _setup_facts(
    tree: Tree, toolchain: Toolchain, twin: Path, seen: Mapping[str, list[str]]
) -> set[str] | None:
    observer = toolchain.observer
    facts = {f"env:{name}" for name in seen["env"]}
    facts |= {f"glob:{{tree}}/{pattern}" for pattern in _LICENCES}
    facts |= {"module:setuptools", "module:torch", "module:torch_npu"}
    for kind in ("file", "names", "exists"):
        for path in seen[kind]:
            if files.is_inside(path, twin / "staging"):
                facts.add("file:{tree}/ops_init.py")
            elif files.is_inside(path, twin.parent):
                if not path.endswith(".pyc"):
                    facts.add(f"{kind}:{{tree}}/{os.path.relpath(path, twin)}".removesuffix("/."))
                if kind == "file" and path.endswith(".py") and _reads_the_clock(path):
                    return None
            elif observer.is_installed(path) or observer.is_output(path):
                continue
            elif os.path.exists(path):
                facts.add(f"{kind}:{observer.subject(path)}")
    uses_git = re.search(r"setuptools.scm|versioneer", " ".join(_texts(tree.root)))
    return None if seen["doubt"] or uses_git else facts


def _texts(root: Path) -> list[str]:
    paths = (root / "setup.py", root / "pyproject.toml")
    return [path.read_text(errors="replace") for path in paths if path.is_file()]


def _reads_the_clock(path: str) -> bool:
    text = Path(path).read_bytes() if os.path.isfile(path) else b""
    return bool(re.search(rb"(?m)^\s*(import|from)\b.*\b(date)?time\b", text))
