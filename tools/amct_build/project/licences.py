"""Put the tree's licence files in the wheel, where its metadata names none."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from ..settings.toml import read_toml
from ..system import files

_USUAL_NAME = re.compile(r"LICEN[CS]E|COPYING|NOTICE|AUTHORS")  # as setuptools has them
_FOLDER = "licenses/"
_NAMED = re.compile(rb"^License-File: *(.*)\n", re.MULTILINE)  # License-File: LICENSE
_KNOWS_THE_FOLDER = re.compile(rb"Metadata-Version: *2\.([4-9]|\d\d)")  # Metadata-Version: 2.4


def with_licences(made: Mapping[str, bytes], root: Path) -> dict[str, bytes]:
    """The files of the .dist-info folder, with the licences among them."""
    head, gap, body = made["METADATA"].partition(b"\n\n")
    head = head.rstrip(b"\n") + b"\n"
    # pyproject-metadata gives `license = {file = ...}` by its path on this machine.
    named = [os.path.relpath(root / os.fsdecode(path), root) for path in _NAMED.findall(head)]
    if any(name in made or _FOLDER + name in made for name in named):
        return dict(made)
    usual = [name for name in sorted(os.listdir(root)) if _USUAL_NAME.match(name)]
    if usual and _has_own_list(root):
        usual = []
    names = [
        name
        for name in dict.fromkeys([*named, *usual])
        if (root / name).is_file() and not files.is_leftover(name) and not name.startswith("../")
    ]
    head = _NAMED.sub(b"", head)
    if _KNOWS_THE_FOLDER.match(head):
        head += b"".join(b"License-File: %s\n" % os.fsencode(name) for name in names)
    texts = {_FOLDER + name: (root / name).read_bytes() for name in names}
    return {**made, **texts, "METADATA": head + gap[1:] + body}


def _has_own_list(root: Path) -> bool:
    project = read_toml(root / "pyproject.toml").get("project")
    return isinstance(project, dict) and "license-files" in project
