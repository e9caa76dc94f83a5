"""Pick, from all that a build made, the files that its result keeps.

A result's files are named by what becomes of them:

    lib/NAME          a library from the top of the build folder, or one that another needs
    install/PATH      what `cmake --install` installed
    installer/NAME    a vendor installer, which goes beside the wheel
    package/PATH      a file of one of its packages, as this build left it
    tree/PATH         a file that it wrote into the tree; see cache/restore.py
"""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from ..cache.digests import DigestCache
from ..cache.variables import read_text
from ..errors import BuildError
from ..model import Binary, Entry, Job, Tree
from ..system import elf, files, runpath
from ..system.safe_paths import without_safe_link
from .file_api import read_project
from .installed import installed_files

# add.asc, op_kernel/add.cpp or add_kernel.cpp
_KERNEL_SOURCE = re.compile(r"\.(asc|cce)$|/op_kernel/.*\.cpp$|kernel[^/]*\.cpp$")


class Artifacts(NamedTuple):
    libraries: dict[str, Path]  # by name; of two with one name, the one nearer the top
    installers: list[Path]


def gather(
    job: Job, build_dir: Path, tree: Tree, digests: DigestCache, written: Collection[str]
) -> Entry:
    """An entry with no facts yet. `written` are the paths that it changed outside its folder."""
    found = _survey(build_dir)
    for path in map(Path, sorted(filter(elf.is_library_name, written))):
        if path.is_file():  # a helper whose output folder is among the sources
            found.libraries.setdefault(path.name, path)
    made = installed_files(job, build_dir) if job.operator.settings.install else {}
    made |= {f"installer/{path.name}": path for path in found.installers}
    in_packages = _package_files(job, written) | _libraries_for_packages(job, build_dir)
    if job.operator.packages:
        # What the script, or a build for another SOC, left in <op>/build is not ours to ship.
        old_folder = job.operator.folder / "build"
        top = [path for path in old_folder.glob("*.so") if os.path.realpath(path) in written]
        made |= _libraries(job, build_dir, sorted(top), found, made | in_packages, digests)
    made = in_packages | made

    entry = Entry(files.fresh_folder(job.result), job.key, {}, {})
    for name, path in made.items():
        _keep(job, path, entry.path(name), name, found, digests)
    project = read_project(build_dir) if job.operator.source else None
    return entry._replace(
        digests={name: digests.digest(entry.path(name), ours=True) for name in sorted(made)},
        libraries=sorted(found.libraries),
        kernel_source=_find_kernel_source(job),
        aliases=_aliases(build_dir, made),
        linked_from=_linked_from(job, tree, made, found, digests),
        limited_apis=project.limited_apis if project else {},
        skipped_kernel=_from_operator(job, project.skipped_kernel) if project else "",
    )


def _from_operator(job: Job, path: str) -> str:
    return path and os.path.relpath(path, job.operator.folder)


def _survey(build_dir: Path) -> Artifacts:
    found = Artifacts({}, [])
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
    return found


def _libraries(
    job: Job,
    build_dir: Path,
    in_old_folder: list[Path],
    found: Artifacts,
    others: Mapping[str, Path],
    digests: DigestCache,
) -> dict[str, Path]:
    """`others` ship in any case: what it installed, and what it wrote into a package."""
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
    libraries = _with_needed(
        job, [path for path in top if path.name not in taken], shipped, found, digests
    )
    return {f"lib/{name}": path for name, path in libraries.items()}


def _link_name(path: Path) -> Path:
    """`libx.so` for `libx.so.1.2`, as it would be at the top of the build folder."""
    link = path.with_name(path.name.partition(".so.")[0] + ".so")
    return link if ".so." in path.name and link.exists() else path


def _read_binary(path: Path, digests: DigestCache) -> Binary | None:
    return digests.binary(path, str(path), digests.digest(path, ours=True))


def _with_needed(
    job: Job, top: list[Path], shipped: Mapping[str, Path], found: Artifacts, digests: DigestCache
) -> dict[str, Path]:
    """The libraries and the built ones that they need: one copy each, under the needed name."""
    needed: dict[str, Path] = {}
    queue = [*top, *shipped.values()]
    shipped_names = set(map(os.path.basename, shipped))
    for path in queue:
        if not path.is_file():
            raise BuildError(f"the link {path.name} leads nowhere", where=path, log=job.log)
        binary = _read_binary(path, digests)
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


def _aliases(build_dir: Path, made: Mapping[str, Path]) -> dict[str, str]:
    """For each `libx.so` that gave way to a needed `libx.so.1`, that name."""
    shipped = {name: path for name, path in made.items() if name.startswith("lib/")}
    names = {path.resolve(): name.removeprefix("lib/") for name, path in shipped.items()}
    links = (path for path in build_dir.glob("*.so") if f"lib/{path.name}" not in made)
    return {link.name: names[link.resolve()] for link in links if link.resolve() in names}


def _linked_from(
    job: Job, tree: Tree, made: Mapping[str, Path], found: Artifacts, digests: DigestCache
) -> list[str]:
    """The folders of the tree where the shipped libraries found others, as they were built."""
    shipped = [path for name, path in made.items() if elf.is_library_name(name)]
    as_built = [found.libraries.get(path.name, path) for path in shipped]
    binaries = [_read_binary(path, digests) for path in as_built if elf.is_elf(path)]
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
    """Keep them, since a build for another SOC may write them anew."""
    made = {}
    for package, given in job.operator.packages.items():
        folder = os.path.realpath(given)
        for path in paths:
            if files.is_inside(path, folder) and os.path.isfile(path):
                name = os.path.relpath(path, folder)
                if not any(map(files.is_hidden_or_leftover, name.split("/"))):
                    made[f"package/{package}/{name}"] = Path(path)
    return made


def _libraries_for_packages(job: Job, build_dir: Path) -> dict[str, Path]:
    """Find what commands put in {build}/<package>/, as `build_ext --build-lib {build}` does."""
    operator = job.operator
    if not operator.settings.commands:
        return {}
    targets = read_project(build_dir).libraries if operator.source else []
    of_cmake = {path.resolve() for path in targets}
    made = {}
    for package in operator.packages:
        for folder in (build_dir / package, build_dir / operator.wheel_folder / package):
            paths = files.walk(folder) if folder.is_dir() else ()
            for path in map(Path, filter(elf.is_library_name, paths)):
                if path.resolve() not in of_cmake:
                    made[f"package/{package}/{path.relative_to(folder)}"] = path
    return made


def _keep(
    job: Job, source: Path, target: Path, name: str, found: Artifacts, digests: DigestCache
) -> None:
    binary = _read_binary(source, digests) if elf.is_elf(source) else None
    if not binary or not runpath.is_padded(binary.runpath):
        # A file in the tree may be written over in place.
        files.copy(source, target, link=files.is_inside(os.path.realpath(source), job.folder))
        return
    entries = ["$ORIGIN", *binary.search_path]
    # Installing drops the way to torch, which the library may need in the wheel too.
    if name.startswith("install/") and (built := found.libraries.get(source.name)):
        as_built = _read_binary(built, digests)
        is_in_site = (entry for entry in (as_built.search_path if as_built else ()) if entry)
        sites = job.toolchain.sites
        entries += [entry for entry in is_in_site if any(files.is_inside(entry, s) for s in sites)]
    depth = _depth_in_wheel(job, name)
    portable = (runpath.entry_in_wheel(entry, depth, job.toolchain) for entry in entries)
    files.copy(source, target)
    target.chmod(0o755)
    runpath.overwrite(target, binary.runpath, ":".join(dict.fromkeys(filter(None, portable))))


def _depth_in_wheel(job: Job, name: str) -> int:
    """How many folders below site-packages a file lies, in a wheel for one SOC."""
    operator = job.operator
    part, _, rest = name.partition("/")
    folders = {"lib": operator.library_folders, "install": operator.install_folders}
    folder = folders[part][0] if part in folders else f"./{operator.wheel_folder}"
    return os.path.normpath(f"{folder}/{rest}").count("/")


def _find_kernel_source(job: Job) -> str:
    folder = job.operator.folder
    for path in filter(_KERNEL_SOURCE.search, files.walk_sources(folder)):
        if not path.endswith(".cpp") or "__aicore__" in read_text(path):
            return os.path.relpath(path, folder)
    return ""
