"""Recognise an operator folder that is a part of the tree's root project, and draft its op.toml."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from ..errors import BuildError
from ..model import Job, Operator, Tree
from ..system import files
from ..system.scripts import read_text

_PROJECT_CALL = re.compile(r"^\s*project\s*\(", re.IGNORECASE | re.MULTILINE)  # project(a C)
_TARGET = re.compile(r"add_library\s*\(\s*([\w.+-]+)\s+(?:SHARED|MODULE)")  # add_library(a SHARED
_DECLARED_SOC = re.compile(r'AddConfig\(\s*"(\w+)"')  # this->AICore().AddConfig("ascend950")
_OPENED_LIBRARY = re.compile(r"""["'/](lib\w+)\.so["']""")  # "libquant.so"
_FIXED_DEFINE = re.compile(r'\s-D(\w+)="?([\w.]+)"?(?=\s)')  # -DCHECK_COMPATIBLE=true, in a script
# What vendor projects take from their build scripts.
_USUAL_DEFINES = {
    "ASCEND_COMPUTE_UNIT": "{soc}",
    "ASCEND_OP_NAME": "{name}",
    "CUSTOM_ASCEND_CANN_PACKAGE_PATH": "{cann}",
}
_C_ENDINGS = (".c", ".cc", ".cpp", ".h", ".hpp")


def is_fragment(operator: Operator, tree: Tree) -> bool:
    """Tell whether a CMake file that did not configure is meant for the root project."""
    has_root_project = (tree.root / "CMakeLists.txt").is_file()
    if operator.settings.source or operator.is_root_project or not has_root_project:
        return False
    return not _PROJECT_CALL.search(read_text(f"{operator.folder}/CMakeLists.txt"))


def failure(job: Job, tree: Tree) -> BuildError:
    name = job.operator.name
    return BuildError(
        f"{name}/CMakeLists.txt has no project(), and does not configure alone; to build it "
        f"through the tree's own CMakeLists.txt, start {name}/op.toml like this:",
        output="\n".join(_draft(job, tree)),
        where=job.operator.folder / "CMakeLists.txt",
        log=job.log,
        fix="check that draft against the commands that built it before",
    )


def _draft(job: Job, tree: Tree) -> Iterator[str]:
    operator = job.operator
    root_files = [tree.root / "CMakeLists.txt", *sorted(tree.root.glob("cmake/*.cmake"))]
    root_text = _text_of(root_files)
    if socs := _DECLARED_SOC.findall(_text_of(sorted(operator.folder.glob("op_host/*.cpp")))):
        yield f"socs = {_toml(sorted(set(socs)))}"
    yield 'source = ".."'

    excluded = list(_source_folders(operator))
    if "CPack" in root_text:
        yield 'targets = ["package"]'
        yield "install = true"
        # The installer goes beside the wheel. Without this pattern, its content goes inside too.
        excluded.append("packages")
    elif targets := _TARGET.findall(_text_of([operator.folder / "CMakeLists.txt"])):
        yield f"targets = {_toml(targets)}"
    if excluded:
        yield f"exclude = {_toml(excluded)}"

    if commands := list(_commands(operator)):
        yield from ["commands = [", *(f"  {_toml(line)}," for line in commands), "]"]
    scripts = _text_of(sorted(tree.root.glob("*.sh")))
    given = dict(_FIXED_DEFINE.findall(scripts)) | _USUAL_DEFINES
    if defines := [name for name in given if name in root_text and not name.startswith("CMAKE_")]:
        yield "[defines]"
        for name in defines:
            yield f"{name} = {_toml(given[name].replace('{name}', operator.name))}"


def _commands(operator: Operator) -> Iterator[str]:
    """Build a binding that has a setup.py of its own, and name it as the package opens it."""
    for script in ("python/setup.py", "setup.py"):
        if (operator.folder / script).is_file():
            folders = "--build-lib {build}/binding --build-temp {build}/objects"
            yield f"python3 {script} build_ext {folders}"
            inits = [folder / "__init__.py" for folder in operator.packages.values()]
            for name in dict.fromkeys(_OPENED_LIBRARY.findall(_text_of(inits))):
                yield f"cp {{build}}/binding/{name}.*so {{build}}/{name}.so"
            return


def _source_folders(operator: Operator) -> Iterator[str]:
    """Yield the folders in its packages that hold only C and C++."""
    for package in filter(Path.is_dir, operator.packages.values()):
        for folder in sorted(filter(Path.is_dir, package.iterdir())):
            paths = list(files.walk(folder))
            if paths and all(path.endswith(_C_ENDINGS) for path in paths):
                yield folder.name


def _text_of(paths: list[Path]) -> str:
    return "\n".join(read_text(os.fspath(path)) for path in paths)


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
