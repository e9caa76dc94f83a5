"""Make the metadata of a `[project]` table that has nothing dynamic in it."""

import os
import warnings
from collections.abc import Mapping
from typing import Any

from pyproject_metadata import ConfigurationError, StandardMetadata, extras_project
from pyproject_metadata.constants import KNOWN_PROJECT_FIELDS

from ..action import Input, Kind, Sandbox
from ..errors import SettingsError, suggestion
from ..model import Tree


def read_project_table(
    tree: Tree, document: Mapping[str, Any], sandbox: Sandbox
) -> dict[str, bytes]:
    """Return the files of the .dist-info folder."""
    where = tree.root / "pyproject.toml"
    if isinstance(document["project"], dict) and (unknown := extras_project(document)):
        fix = suggestion(min(unknown), KNOWN_PROJECT_FIELDS, "keys")
        raise SettingsError(f"unknown key {min(unknown)!r} in [project]", where=where, fix=fix)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            project = StandardMetadata.from_pyproject(document, tree.root, allow_extra_keys=True)
            texts = {"METADATA": bytes(project.as_rfc822())}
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
        texts["entry_points.txt"] = "\n".join(sections).encode()
    licences = project.license_files or []
    texts |= {f"licenses/{path.as_posix()}": (tree.root / path).read_bytes() for path in licences}
    read = [getattr(part, "file", None) for part in (project.readme, project.license)]
    for path in filter(None, (*read, *licences)):
        sandbox.declare_input(Input(Kind.CONTENT, os.path.normpath(tree.root / path)))
    for pattern in document["project"].get("license-files", ()):
        sandbox.declare_input(Input(Kind.GLOB, f"{{tree}}/{pattern}"))
    return texts
