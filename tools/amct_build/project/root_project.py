"""Read a root project: one CMake project with ordinary packages, and no operator folders."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from ..errors import SettingsError, TreeError
from ..model import Operator
from ..settings import ProjectSettings, is_import_name
from ..settings.toml import read_text, read_toml
from ..system import files

_NOT_SHIPPED = re.compile(  # tests, benchmarks or third_party
    r"(tests?|docs?|examples?|samples?|bench\w*|tools|scripts|contrib|third.?party|3rdparty"
    r"|extern(al)?|csrc|cmake|build\w*|dist|staging)",
    re.IGNORECASE,
)
_DEEPEST_PACKAGE = 3  # python/acme/acme
_INSTALL_CALL = re.compile(r"^\s*install\s*\(", re.IGNORECASE | re.MULTILINE)  # install(TARGETS a)


def is_root_project(folder: Path) -> bool:
    """Tell whether the folder's settings say that it is one project, and no tree of operators."""
    path = folder / "pyproject.toml"
    if not os.path.isfile(path):
        return False
    try:
        if "ops_build" not in read_text(path):
            return False
    except SettingsError:  # it may be anyone's, in a folder above
        return False
    tools = read_toml(path).get("tool")
    table = tools.get("ops_build") if isinstance(tools, dict) else None
    return isinstance(table, dict) and ("project" in table or "backend" in table)


def read_root_project(root: Path, project: ProjectSettings, package: str | None) -> Operator:
    """Return the project as an operator, named after its first package."""
    where = root / "pyproject.toml"
    build = project.build
    has_commands = any(settings.commands for settings in (build, *build.by_soc.values()))
    folders: dict[str, Path] = {}
    for text in project.packages:
        folder = Path(os.path.normpath(root / text))
        if folder == root or not is_import_name(folder.name):
            fix = "list each package's own folder, as in python/acme"
            raise SettingsError(f"{text!r} cannot be a package's folder", where=where, fix=fix)
        if not folder.is_dir() and not has_commands:
            raise SettingsError(f"the package {text!r} is not a folder", where=where)
        if folders.setdefault(folder.name, folder) != folder:
            raise SettingsError(f"two packages are named {folder.name}", where=where)

    name = package or next(iter(folders), None) or _name_from_metadata(where)
    # A package with no folder holds only what is built, as for a vendor project.
    folders = {name: root / "python" / name} | folders
    source: Path | None = build.source or root
    if source and not os.path.isfile(source / "CMakeLists.txt"):
        if build.source or not has_commands:
            fix = "say where it is with `source`, or build with `commands`"
            raise SettingsError(f"{source} has no CMakeLists.txt", where=where, fix=fix)
        source = None
    return Operator(name, root, folders, source, build, wheel_folder="")


def _name_from_metadata(path: Path) -> str:
    project = read_toml(path).get("project")
    name = str(project.get("name", "")) if isinstance(project, dict) else ""
    name = name.lower().replace("-", "_").replace(".", "_")
    if not is_import_name(name):
        fix = "list its packages, or set package in [tool.ops_build]"
        raise SettingsError("the project has no import name", where=path, fix=fix)
    return name


def table_to_start_from(root: Path) -> TreeError:
    """Return the error for a CMake project that has no table yet."""
    packages = [str(folder.relative_to(root)) for folder in _find_packages(root, _DEEPEST_PACKAGE)]
    lines = ["[tool.ops_build.project]", f"packages = {json.dumps(packages, ensure_ascii=False)}"]
    cmake = (root / "CMakeLists.txt").read_text(errors="replace")
    if _INSTALL_CALL.search(cmake):
        lines.append("install = true")
        names = "|".join(re.escape(os.path.basename(package)) for package in packages)
        if names and re.search(rf'DESTINATION\s+"?({names})\b', cmake):
            lines.append('install_to = "."')
    return TreeError(
        "found a CMake project and no operators; to build it, add this to pyproject.toml:",
        output="\n".join(lines),
        where=root,
        fix="check the list of packages, then run ops_build again",
    )


def _find_packages(folder: Path, depth: int) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        is_skipped = files.is_hidden_or_leftover(path.name) or _NOT_SHIPPED.fullmatch(path.name)
        if is_skipped or not path.is_dir() or (path / "pyvenv.cfg").exists():
            continue
        if (path / "__init__.py").is_file() and is_import_name(path.name):
            yield path
        elif depth > 1 and os.access(path, os.R_OK):
            yield from _find_packages(path, depth - 1)
