"""Pick, from all that a build made, the files that its result keeps."""

import json
import os
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path

from ..errors import BuildError
from ..model import Job
from ..system import files
from ..system.elf import recall_binary
from .artifacts import INSTALLED, Artifacts
from .file_api import Project


def collect(
    job: Job, project: Project, left: Artifacts, own_build: Iterable[Path]
) -> dict[str, Path]:
    """The files by their names in the result: under lib/, install/ and installer/."""
    installed = job.build_dir / INSTALLED
    made = {f"installer/{path.name}": path for path in left.installers}
    for path in map(Path, files.walk(installed) if installed.is_dir() else ()):
        if not path.is_file():
            problem = f"{job.operator.name} installed a link, {path.name}, that leads nowhere"
            raise BuildError(problem, where=path, fix="install its target too")
        part = (
            "installer/" + path.name
            if path.suffix == ".run"
            else f"install/{path.relative_to(installed)}"
        )
        made[part] = path
    if not job.operator.packages:
        return made

    top = [*own_build, *(path for path in job.build_dir.glob("[!.]*.so") if not path.is_dir())]
    if not top and not made:
        top = [Path(path) for path in project.libraries if os.path.isfile(path)]
        top = [_link_name(path) for path in top]
    if not top and not made:
        raise BuildError(
            f"{job.operator.name} has a Python package, but its build made no library",
            where=job.operator.folder / "CMakeLists.txt",
            log=job.log,
            fix="add a SHARED library, or remove CMakeLists.txt if the operator is pure Python",
        )
    elsewhere = {os.path.basename(name) for name in made}
    libraries = _with_needed(job, [path for path in top if path.name not in elsewhere], left)
    return made | {f"lib/{name}": path for name, path in libraries.items()}


def _link_name(path: Path) -> Path:
    """`libx.so` for `libx.so.1.2`, as it would be at the top of the build folder."""
    link = path.with_name(path.name.partition(".so.")[0] + ".so")
    return link if ".so." in path.name and link.exists() else path


def _with_needed(job: Job, top: list[Path], left: Artifacts) -> dict[str, Path]:
    """The libraries and the built ones that they need: one copy each, under the needed name."""
    digest_cache = job.toolchain.observer.digest_cache
    needed: dict[str, Path] = {}
    queue = list(top)
    for path in queue:
        if not path.is_file():
            raise BuildError(f"the link {path.name} leads nowhere", where=path, log=job.log)
        binary = recall_binary(path, str(path), digest_cache.digest(path, ours=True), digest_cache)
        for name in binary.needed if binary else ():
            found = path.with_name(os.path.basename(name))
            if name not in needed and (
                helper := found if found.is_file() else left.libraries.get(name)
            ):
                needed[os.path.basename(name)] = helper
                queue += [helper] * (helper not in queue)
    helpers = {path.resolve() for path in needed.values()}
    return {path.name: path for path in top if path.resolve() not in helpers} | needed


def aliases(job: Job, made: Mapping[str, Path]) -> dict[str, str]:
    """For each `libx.so` that gave way to a needed `libx.so.1`, that name."""
    names = {path.resolve(): name[4:] for name, path in made.items() if name.startswith("lib/")}
    links = (path for path in job.build_dir.glob("*.so") if f"lib/{path.name}" not in made)
    return {link.name: names[link.resolve()] for link in links if link.resolve() in names}


def package_files(job: Job, watched: Iterable[str]) -> dict[str, Path]:
    """The packages' files that the build may have written, as they are for this SOC."""
    observer, python = job.toolchain.observer, job.operator.folder / "python"
    facts = [fact.partition(":") for fact in watched]
    places = [observer.expand(subject) for kind, _, subject in facts if kind in ("file", "folder")]
    places = [p for p in places if files.is_inside(p, python) or files.is_inside(str(python), p)]
    folders = (python / package for package in job.operator.packages)
    return {
        f"package/{os.path.relpath(path, python)}": Path(path)
        for folder in filter(Path.is_dir, folders)
        for path in observer.walk(str(folder))
        if os.path.isfile(path) and any(files.is_inside(path, place) for place in places)
    }


def compile_commands(job: Job) -> list[dict[str, object]]:
    """The build's compilation database, in a form that suits any checkout."""
    path = job.build_dir / "compile_commands.json"
    portable = job.toolchain.observer.portable
    return [
        {
            "directory": portable(entry["directory"]),
            "file": portable(entry["file"]),
            "arguments": [
                portable(word)
                for word in shlex.split(entry["command"])
                if not word.startswith("-ffile-prefix-map=")
            ],
        }
        for entry in (json.loads(os.fsdecode(path.read_bytes())) if path.is_file() else ())
    ]
