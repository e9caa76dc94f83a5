"""List what `cmake --install` put under DESTDIR, named from the install prefix."""

import os
import re
from pathlib import Path

from ..errors import BuildError
from ..model import Job
from ..system import files
from ..system.safe_paths import cmake_safe

INSTALLED = ".installed"

# set(CMAKE_INSTALL_PREFIX "/usr/local")
_PREFIX = re.compile(r'^\s*set\(CMAKE_INSTALL_PREFIX "(.*)"\)', re.MULTILINE)
# custom/packages/vendors/acme/op_api/
_VENDOR_TREE = re.compile(r"(?P<payload>(.*/)?)packages/vendors/[^/]+/(?=op_(api|impl|proto)/)")
_INSTALLER_FILE = re.compile(r"[^/]+\.sh|help\.info|scripts/.*")  # install.sh


def installed_files(job: Job, build_dir: Path) -> dict[str, Path]:
    """Return the files by their names in a result."""
    folder = build_dir / INSTALLED
    if not folder.is_dir():
        return {}
    starts = _starts(job, build_dir)
    installed = {}
    for path in map(Path, files.walk(folder)):
        if not path.is_file():
            problem = f"{job.operator.name} installed a link, {path.name}, that leads nowhere"
            raise BuildError(problem, where=path, fix="install its target too")
        destination = f"/{path.relative_to(folder)}"
        start = next(filter(destination.startswith, starts))
        name = starts[start] + destination.removeprefix(start)
        installed[f"installer/{path.name}" if path.suffix == ".run" else name] = path
    return _without_installer_scripts(installed)


def _starts(job: Job, build_dir: Path) -> dict[str, str]:
    """Return the folders that a destination may start with, each with its part of the result."""
    script = os.fsdecode((build_dir / "cmake_install.cmake").read_bytes())
    prefixes = [os.path.normpath(prefix) for prefix in _PREFIX.findall(script)[:1]]
    machine = [*prefixes, cmake_safe(build_dir), cmake_safe(job.operator.source or "/"), "/"]
    starts = {f"{folder.rstrip('/')}/": "install/" for folder in machine}
    for name, folder in job.operator.packages.items():
        starts.setdefault(f"{cmake_safe(folder)}/", f"package/{name}/")
    return dict(sorted(starts.items(), key=lambda pair: -len(pair[0])))


def _without_installer_scripts(installed: dict[str, Path]) -> dict[str, Path]:
    """Drop the scripts that a vendor package installs only to unpack its .run file."""
    trees = list(filter(None, map(_VENDOR_TREE.match, installed)))
    folders = {tree["payload"] for tree in trees} | {tree[0] for tree in trees}

    def is_script(name: str) -> bool:
        inside = (name.removeprefix(folder) for folder in folders if name.startswith(folder))
        return any(map(_INSTALLER_FILE.fullmatch, inside))

    return {name: path for name, path in installed.items() if not is_script(name)}
