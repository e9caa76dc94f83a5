"""Put the tree's licence files in the wheel, where its metadata names none."""

import os
import re
from pathlib import Path

from ..model import Metadata
from ..settings.toml import read_toml
from ..system import files
from ..system.versions import version_order

_USUAL_NAME = re.compile(r"LICEN[CS]E|COPYING|NOTICE|AUTHORS")  # as setuptools has them
_FOLDER = "licenses/"
_KNOWS_THE_FOLDER = [2, 4]  # the first Metadata-Version that does


def with_licences(metadata: Metadata, root: Path) -> Metadata:
    # pyproject-metadata gives `license = {file = ...}` by its path on this machine.
    named = [os.path.relpath(root / path, root) for path in metadata.core.get_all("License-File")]
    if any(name in metadata.files or _FOLDER + name in metadata.files for name in named):
        return metadata
    usual = [name for name in sorted(os.listdir(root)) if _USUAL_NAME.match(name)]
    if usual and _has_own_list(root):
        usual = []
    names = [
        name
        for name in dict.fromkeys([*named, *usual])
        if (root / name).is_file() and not files.is_leftover(name) and not name.startswith("../")
    ]
    core = metadata.core.without("License-File")
    if version_order(core.get("Metadata-Version")) >= _KNOWS_THE_FOLDER:
        core = core.with_added(("License-File", name) for name in names)
    texts = {_FOLDER + name: (root / name).read_bytes() for name in names}
    return metadata._replace(core=core, files={**metadata.files, **texts})


def _has_own_list(root: Path) -> bool:
    project = read_toml(root / "pyproject.toml").get("project")
    return isinstance(project, dict) and "license-files" in project
