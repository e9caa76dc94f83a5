"""`ops_build new`: a small, complete operator, and the tree around it if there is none."""

import keyword
import os
import re
from pathlib import Path

from ..errors import TreeError
from ..model import BUNDLED, TOOL
from ..project.discover import find_root
from ..system import files

_TEMPLATES = TOOL / "resources/templates"
_PLACEHOLDER = "my_op"
_TAKEN = ("build", "dist", "staging", "ops", "amct_ops", "python", "torch")


def create(start: Path, name: str) -> list[Path]:
    """Write the files, none of which existed, and give their paths."""
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,63}", name) or keyword.iskeyword(name) or name in _TAKEN:
        fix = "use lower-case letters, digits and _, as in add_scaled, and no reserved word"
        raise TreeError(f"{name!r} cannot be an operator's name", fix=fix)
    if not start.is_dir():
        raise TreeError(f"{start} is not a folder", fix="make it first")
    start = start.resolve()
    texts = {}
    root = find_root(start)
    if not root:
        # Beside another project's metadata, the wheel would take that project's name.
        occupied = any((start / file).exists() for file in ("pyproject.toml", "setup.py"))
        root = start / "ops" if occupied else start
        around = {
            root / "ops_init.py": BUNDLED / "ops/ops_init.py",
            root / "pyproject.toml": _TEMPLATES / "tree/pyproject.toml",
            start / ".gitignore": _TEMPLATES / "tree/gitignore",
        }
        texts = {
            path: source.read_bytes()
            for path, source in around.items()
            if not os.path.lexists(path)
        }
    for clash in (root / name, *root.glob(f"*/python/{name}")):
        if os.path.lexists(clash):
            raise TreeError(f"{name} exists already", where=clash, fix="choose another name")

    template = _TEMPLATES / _PLACEHOLDER
    for source in map(
        Path, files.walk(template, lambda entry: files.is_hidden_or_leftover(entry.name))
    ):
        path = root / name / str(source.relative_to(template)).replace(_PLACEHOLDER, name)
        texts[path] = source.read_bytes().replace(_PLACEHOLDER.encode(), name.encode())
    for path, text in texts.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as stream:
            stream.write(text)
    return list(texts)
