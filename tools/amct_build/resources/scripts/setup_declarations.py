"""Describe what a setup.py declares, from inside its own process. See run_hook.py.

The description is a JSON object:

    files             the modules and data files that it would copy, by their names in the wheel
    excluded          the names of the files in our packages that it leaves out explicitly
    others            words for its scripts, data files and extensions, by patterns of their names
    command_classes   the commands that can change a wheel's files, and that it has replaced
    compiles          whether it has extensions
    only_copies       whether its wheel would hold nothing but files of our packages, unchanged
"""

from __future__ import annotations

import copy
import importlib
import json
import os
import sys
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

_FILLING_COMMANDS = ("build", "build_py", "build_scripts", "install", "install_lib")
_FURTHER_PARTS = ("ext_modules", "libraries", "scripts", "data_files", "headers")
_STOCK_MODULES = ("setuptools", "distutils", "wheel")
_EXCLUDING_LINES = ("exclude", "global-exclude", "recursive-exclude", "prune")


def describe_when_run(folders: dict[str, str], out: str) -> None:
    """Have `setup()` write the description into `out`, just before it runs its commands."""
    setuptools: Any = importlib.import_module("setuptools")
    run_commands = setuptools.Distribution.run_commands
    unwanted = _note_unwanted_packages(setuptools)

    def describe_and_run(dist: Any) -> None:
        # setuptools would write into build/ and staging/, and reuse what it finds there.
        dist.get_option_dict("build")["build_base"] = ("ops_build", f"{out}/build")
        dist.get_option_dict("egg_info")["egg_base"] = ("ops_build", out)
        if dist.packages is None and dist.metadata.name and not dist.package_dir:
            dist.packages = []  # it would search the tree, find several, and give up
        description = _describe(dist, folders, unwanted)
        with open(f"{out}/description.json", "w", encoding="utf-8") as stream:
            json.dump(description, stream)
        if description["only_copies"]:  # then the result holds after any edit of those files
            dist.get_command_obj("build_py")
            dist.have_run["build_py"] = True
        run_commands(dist)

    setuptools.Distribution.run_commands = describe_and_run


def _note_unwanted_packages(setuptools: Any) -> list[str]:
    """Return a list that gets the `exclude` patterns of each search for packages."""
    unwanted: list[str] = []
    find = setuptools.PackageFinder.find.__func__

    def find_and_note(cls: Any, where: Any = ".", exclude: Any = (), include: Any = ("*",)) -> Any:
        patterns = list(exclude)
        unwanted.extend(patterns)
        return find(cls, where, patterns, include)

    setuptools.PackageFinder.find = classmethod(find_and_note)
    setuptools.find_packages = setuptools.PackageFinder.find
    setuptools.find_namespace_packages = setuptools.PEP420PackageFinder.find
    return unwanted


def _describe(dist: Any, folders: dict[str, str], unwanted: list[str]) -> dict[str, Any]:
    ours = dict(_files_in(folders))
    build_py = _stock_build_py(dist, folders, ours)
    files = dict(_declared_files(build_py))
    omitted = {name: path for name, path in ours.items() if name not in files}
    excluded = [name for name in omitted if _is_excluded(name, omitted[name], build_py, unwanted)]
    if dist.include_package_data:
        excluded += _excluded_by_manifest(omitted)

    own = [name for name, cls in dist.cmdclass.items() if any(map(_is_own, cls.__mro__))]
    has_commands = any(name.startswith(("build", "install", "bdist")) for name in own)
    has_commands |= not _is_stock(dist.get_command_class("build_py"))
    has_more = has_commands or any(getattr(dist, part) for part in _FURTHER_PARTS)
    return {
        "files": files,
        "excluded": excluded,
        "others": dict(_other_parts(dist)),
        "command_classes": [name for name in _FILLING_COMMANDS if name in own],
        "compiles": bool(dist.ext_modules),
        "only_copies": not has_more and all(ours.get(name) == files[name] for name in files),
    }


def _files_in(folders: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Ask for no file's status, which would make the result depend on that file's content."""
    for package, top in folders.items():
        for folder, _, names in os.walk(top, followlinks=True):
            for path in (f"{folder}/{name}" for name in names if not name.endswith(".pyc")):
                yield f"{package}/{os.path.relpath(path, top)}", path


def _stock_build_py(dist: Any, folders: dict[str, str], ours: dict[str, str]) -> Any:
    """Return the command of a copy of the distribution, so that none of its own classes runs."""
    if hasattr(dist, "set_defaults"):  # the search for packages, since setuptools 61
        dist.set_defaults()
    if not dist.packages and not dist.py_modules:  # it may still list data, for our packages
        packages = {os.path.dirname(name) for name in ours if name.endswith(".py")}
        dist.packages = sorted(name.replace("/", ".") for name in packages if "." not in name)
        dist.package_dir = {name: os.path.relpath(folder) for name, folder in folders.items()}
    twin = copy.copy(dist)
    twin.metadata = copy.copy(dist.metadata)
    twin.cmdclass, twin.command_obj, twin.have_run = {}, {}, {}
    twin.command_options = {name: dist.get_option_dict(name) for name in ("build", "egg_info")}
    twin.ext_modules = twin.libraries = twin.scripts = twin.data_files = None
    return twin.get_command_obj("build_py")


def _declared_files(build_py: Any) -> Iterator[tuple[str, str]]:
    build_py.ensure_finalized()
    for package, module, path in build_py.find_all_modules():
        yield os.path.join(*package.split("."), f"{module}.py"), os.path.abspath(path)
    for package, folder, _, names in build_py.data_files:
        for name in names:
            in_wheel = os.path.normpath(os.path.join(*package.split("."), name))
            yield in_wheel, os.path.abspath(os.path.join(folder, name))


def _is_excluded(name: str, path: str, build_py: Any, unwanted: list[str]) -> bool:
    """Ask for each folder above a file, as any of them may be the package that is meant."""
    folder = path
    is_in_declared = False
    while name := os.path.dirname(name):
        folder, package = os.path.dirname(folder), name.replace("/", ".")
        is_in_declared = is_in_declared or package in (build_py.packages or ())
        if not is_in_declared and any(fnmatchcase(package, pattern) for pattern in unwanted):
            return True
        if not build_py.exclude_data_files(package, folder, [path]):
            return True
    return False


def _excluded_by_manifest(omitted: dict[str, str]) -> list[str]:
    """List what MANIFEST.in excludes, but no library: `global-exclude *.so` is for the sdist."""
    if not os.path.isfile("MANIFEST.in"):
        return []
    names = {os.path.relpath(path): name for name, path in omitted.items() if ".so" not in name}
    remaining = importlib.import_module("setuptools.command.egg_info").FileList()
    remaining.files = list(names)
    with open("MANIFEST.in", encoding="utf-8-sig", errors="replace") as stream:
        lines = stream.read().replace("\\\n", " ").splitlines()
    for words in (line.partition("#")[0].split() for line in lines):
        if len(words) > 1 and words[0] in _EXCLUDING_LINES:
            remaining.process_template_line(" ".join(words))
    return [names[path] for path in names.keys() - set(remaining.files)]


def _other_parts(dist: Any) -> Iterator[tuple[str, str]]:
    for script in dist.scripts or ():
        yield f"*.data/scripts/{os.path.basename(script)}", f"the script {script}"
    for item in dist.data_files or ():
        for path in [item] if isinstance(item, str) else item[1]:
            yield f"*.data/*/{os.path.basename(path)}", f"the data file {path}"
    for extension in dist.ext_modules or ():
        # One with no sources only stands for the CMake build.
        if any(map(os.path.isfile, extension.sources)) and not extension.optional:
            yield f"*/{extension.name.rpartition('.')[2]}.*so", f"the extension {extension.name}"


def _is_stock(cls: Any) -> bool:
    return str(cls.__module__).partition(".")[0] in _STOCK_MODULES


def _is_own(cls: Any) -> bool:
    """Tell the project's class from one that an installed plug-in adds to every project."""
    file = getattr(sys.modules.get(cls.__module__), "__file__", "") or ""
    is_in_project = file.startswith(f"{os.getcwd()}/") and "-packages/" not in file
    return is_in_project or cls.__module__ == "__main__"
