"""`ops_build new`: a small, complete operator, and the tree around it if there is none.

All texts are made before the first is written, so a refusal leaves no half of an operator behind.
"""

import os
import re
from pathlib import Path

from ..errors import SettingsError, TreeError
from ..model import BUNDLED, DEFAULT_PACKAGE, TOOL
from ..project.discover import find_root
from ..settings import is_import_name, load_settings
from ..system import files

_TEMPLATES = TOOL / "resources/templates"
_TEMPLATE_NAME = "my_op"
_DEFAULT_NAMESPACE = "amct"
_NAME = re.compile(r"[a-z][a-z0-9_]{0,63}")  # add_scaled
_TAKEN = ("build", "dist", "staging", "ops", "amct_ops", "python", "torch")
# The template's own names. amct_add_torch_library is none of them.
_TEMPLATE_WORD = re.compile(
    rf"{_TEMPLATE_NAME}|\b{DEFAULT_PACKAGE}\b|\b{_DEFAULT_NAMESPACE}\b(?!-)"
)


def create(start: Path, name: str, package: str | None = None) -> list[Path]:
    """Write the files, none of which existed, and give their paths."""
    if not _NAME.fullmatch(name) or not is_import_name(name) or name in _TAKEN:
        fix = "use lower-case letters, digits and _, as in add_scaled, and no reserved word"
        raise TreeError(f"{name!r} cannot be an operator's name", fix=fix)
    if package is not None and not (is_import_name(package) and package[0] != "_"):
        fix = "use a Python identifier that starts with a letter, as in acme_kernels"
        raise SettingsError(f"{package!r} cannot be a package's name", fix=fix)
    if not start.is_dir():
        raise TreeError(f"{start} is not a folder", fix="make it first")
    start = start.resolve()

    texts = {}
    root = find_root(start)
    if root:
        package = _package_of(root, package)
    else:
        # Beside another project's metadata, the wheel would take that project's name.
        occupied = any((start / file).exists() for file in ("pyproject.toml", "setup.py"))
        root = start / "ops" if occupied else start
        texts = _new_tree(start, root, package)
    for clash in (root / name, *root.glob(f"*/python/{name}")):
        if os.path.lexists(clash):
            raise TreeError(f"{name} exists already", where=clash, fix="choose another name")

    template = _TEMPLATES / _TEMPLATE_NAME
    sources = files.walk(template, lambda entry: files.is_hidden_or_leftover(entry.name))
    for source in map(Path, sources):
        path = root / name / str(source.relative_to(template)).replace(_TEMPLATE_NAME, name)
        texts[path] = _renamed(source, name, package)
    for path, text in texts.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as stream:
            stream.write(text)
    return list(texts)


def _package_of(root: Path, asked: str | None) -> str:
    settings = load_settings(root, {})
    where = root / "pyproject.toml"
    if settings.project or settings.backend:
        fix = "add the operator to its CMake files, or run this in another folder"
        raise TreeError("this tree is one project, with no operator folders", where=where, fix=fix)
    package = settings.package or DEFAULT_PACKAGE
    if asked and asked != package:
        fix = f'leave --package out, or first set package = "{asked}" in [tool.ops_build]'
        raise SettingsError(f"this tree's package is {package}, not {asked}", where=where, fix=fix)
    return package


def _new_tree(start: Path, root: Path, package: str | None) -> dict[Path, str]:
    pyproject = _renamed(_TEMPLATES / "tree/pyproject.toml", "", package)
    if package:
        pyproject += f'\n[tool.ops_build]\npackage = "{package}"\n'
    texts = {
        root / "ops_init.py": (BUNDLED / "ops/ops_init.py").read_text("utf-8"),
        root / "pyproject.toml": pyproject,
        start / ".gitignore": (_TEMPLATES / "tree/gitignore").read_text("utf-8"),
    }
    return {path: text for path, text in texts.items() if not os.path.lexists(path)}


def _renamed(source: Path, name: str, package: str | None) -> str:
    """Fill in the names. Two libraries with one operator in one namespace would abort Python."""
    words = {_TEMPLATE_NAME: name}
    if package and package != DEFAULT_PACKAGE:
        words |= {DEFAULT_PACKAGE: package, _DEFAULT_NAMESPACE: package}
    return _TEMPLATE_WORD.sub(lambda word: words.get(word[0], word[0]), source.read_text("utf-8"))
