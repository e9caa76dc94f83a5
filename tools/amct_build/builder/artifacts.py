"""Pick, from all that a build made, the files that its result keeps.

A result's files are named by what becomes of them:

    lib/NAME          a library from the top of the build folder, or one that another needs
    install/PATH      what `cmake --install` installed
    installer/NAME    a vendor installer, which goes beside the wheel
    package/PATH      a file of one of its packages, as this build left it
    tree/PATH         a file that it wrote into the tree; see cache/restore.py
"""

import functools
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from ..action import Input, Kind, Observed, Outputs
from ..errors import BuildError
from ..model import COMPILE_COMMANDS, BuildInfo, Job, Tree
from ..system import elf, files, runpath
from ..system.compilers import NATIVE_FLAG
from ..system.elf import Binary
from ..system.safe_paths import without_safe_link
from . import rule_outputs
from .cmake import unused_definitions
from .compile_commands import portable_database
from .context import Build
from .file_api import read_project
from .installed import installed_files

_PATCHED = ".patched"  # in the job's folder: the libraries with the RUNPATH for the wheel


class Artifacts(NamedTuple):
    libraries: dict[str, Path]  # by name; of two with one name, the one nearer the top
    installers: list[Path]
    read: Callable[[Path], Binary | None]


def collect_outputs(build: Build) -> Outputs:
    """Return the files of a finished build, and its `BuildInfo`."""
    job, observed = build.job, build.sandbox.observe()
    found = _survey(build.folder, observed.written)
    shipped = _choose(job, build.folder, found, observed.written)
    database = portable_database(job, build.folder, observed.variables)
    project = read_project(build.folder) if job.operator.source else None
    info = BuildInfo(
        libraries=sorted(found.libraries),
        aliases=_aliases(build.folder, shipped),
        unused_defines=unused_definitions(job),
        linked_from=_linked_from(job, build.context.tree, shipped, found),
        limited_apis=project.limited_apis if project else {},
        skipped_kernel=_from_operator(job, project.skipped_kernel) if project else "",
        is_native=_is_native(build, observed, database),
        rule_outputs=_rule_outputs_in_packages(build),
    )
    files.remove(job.folder / _PATCHED)
    patched = {name: _with_wheels_runpath(job, path, name, found) for name, path in shipped.items()}
    return Outputs({**patched, COMPILE_COMMANDS: database}, info)


def _choose(
    job: Job, build_dir: Path, found: Artifacts, written: Collection[str]
) -> dict[str, Path]:
    """Return the files by their names in the result. `written` lie outside the build folder."""
    built = installed_files(job, build_dir) if job.operator.settings.install else {}
    built |= {f"installer/{path.name}": path for path in found.installers}
    in_packages = _package_files(job, written) | _libraries_for_packages(job, build_dir)
    if job.operator.packages:
        # What the script, or a build for another SOC, left in <op>/build is not ours to ship.
        old_folder = job.operator.folder / "build"
        top = [path for path in old_folder.glob("*.so") if os.path.realpath(path) in written]
        built |= _libraries(job, build_dir, sorted(top), found, built | in_packages)
    return in_packages | built


def _is_native(build: Build, observed: Observed, database: bytes) -> bool:
    """Tell whether it compiled with -march=native. Without a trace, search its commands."""
    job = build.job
    if build.sandbox.is_traced:
        return Input(Kind.PROCESSOR) in observed.inputs
    flags = [value for name, value in job.toolchain.env.items() if name.endswith("FLAGS")]
    return any(
        map(NATIVE_FLAG.search, [database.decode(), *flags, *job.operator.settings.commands])
    )


def _rule_outputs_in_packages(build: Build) -> list[str]:
    operator = build.job.operator
    rules = rule_outputs.read_rules(build) if operator.source else []
    starts = tuple(f"{folder.resolve()}/" for folder in operator.packages.values())
    paths = {path for outputs in rules for path in outputs if path.startswith(starts)}
    return sorted(os.path.relpath(path, build.context.tree.root) for path in paths)


def _from_operator(job: Job, path: str) -> str:
    return path and os.path.relpath(path, job.operator.folder)


def _survey(build_dir: Path, written: Collection[str]) -> Artifacts:
    found = Artifacts({}, [], functools.cache(lambda path: elf.read_binary(path, str(path))))
    for parent, folders, names in os.walk(build_dir):
        folders[:] = sorted(
            name for name in folders if name[0] != "." and name != "_CPack_Packages"
        )
        for name in sorted(names):
            path = Path(parent, name)
            if elf.is_library_name(name) and path.is_file():
                found.libraries.setdefault(name, path)
            elif name.endswith(".run"):
                found.installers.append(path)
    for path in map(Path, sorted(filter(elf.is_library_name, written))):
        if path.is_file():  # a helper whose output folder is among the sources
            found.libraries.setdefault(path.name, path)
    return found


def _libraries(
    job: Job,
    build_dir: Path,
    in_old_folder: list[Path],
    found: Artifacts,
    others: Mapping[str, Path],
) -> dict[str, Path]:
    """Choose the libraries for the top of a package. The `others` ship in any case."""
    operator = job.operator
    settings = operator.settings
    top = in_old_folder + sorted(path for path in build_dir.glob("[!.]*.so") if not path.is_dir())
    # A project that installs says itself what ships. Only what the commands made comes on top.
    if settings.install and operator.source and settings.commands:
        targets = {path.resolve() for path in read_project(build_dir).libraries}
        top = [path for path in top if path.resolve() not in targets]
    elif settings.install and operator.source and operator.is_root_project:
        top = []
    shipped = {name: path for name, path in others.items() if elf.is_library_name(name)}
    has_installed = any(not name.startswith("package/") for name in others)
    is_done = top or has_installed or (shipped and operator.is_root_project)
    if operator.source and not is_done:
        top = [_link_name(path) for path in read_project(build_dir).libraries if path.is_file()]
        if not top and not shipped:
            raise BuildError(
                f"{operator.name} has a Python package, but its build made no library",
                where=operator.source / "CMakeLists.txt",
                log=job.log,
                fix="add a SHARED library, or remove CMakeLists.txt if the operator is pure Python",
            )
    # An operator's package gets a library at its top even if the build put a copy deeper in it.
    taken = {
        os.path.basename(name)
        for name in others
        if operator.is_root_project or not name.startswith("package/")
    }
    libraries = _with_needed(job, [path for path in top if path.name not in taken], shipped, found)
    return {f"lib/{name}": path for name, path in libraries.items()}


def _link_name(path: Path) -> Path:
    """Return `libx.so` for `libx.so.1.2`, as it would be at the top of the build folder."""
    link = path.with_name(path.name.partition(".so.")[0] + ".so")
    return link if ".so." in path.name and link.exists() else path


def _with_needed(
    job: Job, top: list[Path], shipped: Mapping[str, Path], found: Artifacts
) -> dict[str, Path]:
    """Add the built libraries that these need: one copy each, under the needed name."""
    needed: dict[str, Path] = {}
    queue = [*top, *shipped.values()]
    shipped_names = set(map(os.path.basename, shipped))
    for path in queue:
        if not path.is_file():
            raise BuildError(f"the link {path.name} leads nowhere", where=path, log=job.log)
        binary = found.read(path)
        for name in binary.needed if binary else ():
            beside = path.with_name(os.path.basename(name))
            if path in shipped.values() and beside.is_file():  # that one ships beside it
                continue
            helper = beside if beside.is_file() else found.libraries.get(name)
            if helper and name not in needed and beside.name not in shipped_names:
                needed[beside.name] = helper
                if helper not in queue:
                    queue.append(helper)
    helpers = {path.resolve() for path in needed.values()}
    return {path.name: path for path in top if path.resolve() not in helpers} | needed


def _aliases(build_dir: Path, outputs: Mapping[str, Path]) -> dict[str, str]:
    """Return, for each `libx.so` that ships only as a needed `libx.so.1`, that name."""
    shipped = {name: path for name, path in outputs.items() if name.startswith("lib/")}
    names = {path.resolve(): name.removeprefix("lib/") for name, path in shipped.items()}
    links = (path for path in build_dir.glob("*.so") if f"lib/{path.name}" not in outputs)
    return {link.name: names[link.resolve()] for link in links if link.resolve() in names}


def _linked_from(job: Job, tree: Tree, outputs: Mapping[str, Path], found: Artifacts) -> list[str]:
    """Return the tree's folders in the RUNPATHs of the shipped libraries, as they were built."""
    shipped = [path for name, path in outputs.items() if elf.is_library_name(name)]
    as_built = [found.libraries.get(path.name, path) for path in shipped]
    binaries = [found.read(path) for path in as_built if elf.is_elf(path)]
    entries = [entry for binary in binaries if binary for entry in binary.search_path]
    folders = [without_safe_link(os.path.normpath(entry)) for entry in entries]
    # A library in a package ships there.
    packages = [path for operator in tree.operators for path in operator.packages.values()]
    roots = job.toolchain.roots
    return [
        roots.shorten(folder)
        for folder in dict.fromkeys(folders)
        if roots.name_of(folder) == "tree"
        and not any(files.is_inside(folder, other) for other in (*packages, *tree.outputs))
    ]


def _package_files(job: Job, paths: Iterable[str]) -> dict[str, Path]:
    """Find the files written into packages. A build for another SOC may write them anew."""
    outputs = {}
    for package, given in job.operator.packages.items():
        folder = os.path.realpath(given)
        for path in paths:
            if files.is_inside(path, folder) and os.path.isfile(path):
                name = os.path.relpath(path, folder)
                if not any(map(files.is_hidden_or_leftover, name.split("/"))):
                    outputs[f"package/{package}/{name}"] = Path(path)
    return outputs


def _libraries_for_packages(job: Job, build_dir: Path) -> dict[str, Path]:
    """Find what commands put in {build}/<package>/, as `build_ext --build-lib {build}` does."""
    operator = job.operator
    if not operator.settings.commands:
        return {}
    targets = read_project(build_dir).libraries if operator.source else []
    of_cmake = {path.resolve() for path in targets}
    outputs = {}
    for package in operator.packages:
        for folder in (build_dir / package, build_dir / operator.wheel_folder / package):
            paths = files.walk(folder) if folder.is_dir() else ()
            for path in map(Path, filter(elf.is_library_name, paths)):
                if path.resolve() not in of_cmake:
                    outputs[f"package/{package}/{path.relative_to(folder)}"] = path
    return outputs


def _with_wheels_runpath(job: Job, source: Path, name: str, found: Artifacts) -> Path:
    """Return a copy whose padded RUNPATH is the one for the wheel; or any other file as it is."""
    binary = found.read(source) if elf.is_elf(source) else None
    if not binary or not runpath.is_padded(binary.runpath):
        return source
    sites, roots = job.toolchain.sites, job.toolchain.roots
    entries = ["$ORIGIN", *binary.search_path]
    # Installing drops the way to torch, which the library may need in the wheel too.
    if name.startswith("install/") and (built := found.libraries.get(source.name)):
        as_built = found.read(built)
        is_in_site = (entry for entry in (as_built.search_path if as_built else ()) if entry)
        entries += [entry for entry in is_in_site if any(files.is_inside(entry, s) for s in sites)]
    depth = _depth_in_wheel(job, name)
    portable = (runpath.entry_in_wheel(entry, depth, sites, roots) for entry in entries)
    target = job.folder / _PATCHED / name
    files.copy(source, target)
    target.chmod(0o755)
    runpath.overwrite(target, binary.runpath, ":".join(dict.fromkeys(filter(None, portable))))
    return target


def _depth_in_wheel(job: Job, name: str) -> int:
    """Count the folders between site-packages and a file, in a wheel for one SOC."""
    operator = job.operator
    part, _, rest = name.partition("/")
    folders = {"lib": operator.library_folders, "install": operator.install_folders}
    folder = folders[part][0] if part in folders else f"./{operator.wheel_folder}"
    return os.path.normpath(f"{folder}/{rest}").count("/")
