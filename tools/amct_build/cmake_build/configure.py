"""Configure an operator's CMake project in an empty folder."""

import os
import re
from pathlib import Path

from ..errors import ToolchainError
from ..model import TOOL, Job, Tree
from ..settings import GENERATORS
from ..system import files, process
from ..system.elf import version_order
from . import compiler_detection, file_api
from .paths import cmake_safe, is_awkward
from .runner import LINK_READS, Runner
from .script_compat import lay_out_view

NINJA, MAKE = GENERATORS
# Tracing turns on every optional policy warning, and few projects use all that we define.
_QUIET = ("-Wno-dev", "-Wno-unused-cli")
# What CMake 4 refuses and CMake 3 only warns of, whatever CMAKE_POLICY_VERSION_MINIMUM says.
_TOO_OLD = re.compile(r"No cmake_minimum_required command|may not be set to OLD behavior")
PROGRAMS = {NINJA: "ninja", MAKE: "make"}


def first_generator(job: Job) -> str:
    asked = job.operator.settings.generator or job.toolchain.env.get("CMAKE_GENERATOR")
    if asked in GENERATORS:
        return asked
    return NINJA if _has_ninja(job) else MAKE


def configure(
    job: Job, runner: Runner, generator: str
) -> tuple[process.Finished, list[file_api.Command]]:
    """CMake's outcome, and the project's commands that it ran."""
    done, commands = _configure(job, runner, generator)
    if done.code and _TOO_OLD.search(done.text) and (cmake := _cmake_3(job)):
        toolchain = job.toolchain._replace(programs={**job.toolchain.programs, "cmake": cmake})
        return _configure(job._replace(toolchain=toolchain), runner, generator)
    return done, commands


def _configure(
    job: Job, runner: Runner, generator: str
) -> tuple[process.Finished, list[file_api.Command]]:
    assert job.operator.source
    programs = job.toolchain.programs
    if (name := PROGRAMS[generator]) not in programs:
        problem = f"{job.operator.name} is built with {name}, which is not installed"
        raise ToolchainError(
            problem, fix="pip install ninja" if name == "ninja" else "install make"
        )
    tool = ["-G", generator, f"-DCMAKE_MAKE_PROGRAM={programs[name]}"]
    command = [
        programs["cmake"],
        "-S",
        cmake_safe(job.operator.source),
        "-B",
        cmake_safe(job.build_dir),
        *tool,
    ]
    command += [_argument(*pair) for pair in _definitions(job, runner).items()]

    def run(*, seeded: bool) -> tuple[process.Finished, list[file_api.Command]]:
        _empty(job, runner.context.tree)
        seeds = compiler_detection.reuse(job, runner, tool) if seeded else []
        done = runner.run(job, [*command, *seeds, *_QUIET, *file_api.ask(job.build_dir)])
        commands = file_api.read_commands(job.build_dir)
        return (
            run(seeded=False)
            if seeds and compiler_detection.misleads(commands)
            else (done, commands)
        )

    return run(seeded=True)


def _empty(job: Job, tree: Tree) -> None:
    for path in job.folder.iterdir():
        if path != job.log:
            files.remove(path)
    if job.inner:
        lay_out_view(job, tree)
    (job.build_dir / LINK_READS).mkdir()


def _has_ninja(job: Job) -> bool:
    """Before 1.13, Ninja would not keep to the job budget."""
    ninja = job.toolchain.programs.get("ninja")
    if not ninja or "make" not in job.toolchain.programs:
        return bool(ninja)
    digest_cache = job.toolchain.observer.digest_cache
    return bool(
        digest_cache.answer(
            ["ninja", digest_cache.digest(ninja)], lambda: _version(ninja) >= [1, 13]
        )
    )


def _cmake_3(job: Job) -> str | None:
    """The system's CMake, which the script used, if it can report all that we ask of it."""
    paths = (f"{folder}/cmake" for folder in os.get_exec_path(job.toolchain.env))
    return next((path for path in paths if [3, 20] <= _version(path) < [4]), None)


def _version(program: str) -> list[int]:
    done = process.capture([program, "--version"])
    return [] if done.code else version_order(done.text)[:2]


def _definitions(job: Job, runner: Runner) -> dict[str, str]:
    toolchain, settings = job.toolchain, job.operator.settings
    ours = {
        **{
            f"{name}_EXECUTABLE": toolchain.python.executable
            for name in ("Python3", "Python", "PYTHON")
        },
        "CMAKE_POLICY_VERSION_MINIMUM": "3.5",
        "CMAKE_EXPORT_COMPILE_COMMANDS": "ON",
        "CMAKE_SUPPRESS_REGENERATION": "ON",  # a changed CMake file gets an empty folder instead
        "CMAKE_CXX_SCAN_FOR_MODULES": "OFF",
        "CMAKE_BUILD_RPATH_USE_ORIGIN": "ON",
        "AMCT_PATH_MAPS": ";".join(_path_maps(job, runner)),
        "AMCT_ASC_MAPS_PATHS": str(_asc_maps_paths(job)),
    }
    for language in ("C", "CXX") if runner.uses_ccache(job) else ():
        name = f"CMAKE_{language}_COMPILER_LAUNCHER"
        ours[name] = toolchain.env.get(name, toolchain.programs["ccache"])
    if settings.install or settings.source or settings.targets:
        ours["CMAKE_INSTALL_PREFIX"] = f"{cmake_safe(job.build_dir)}/output"
        # Else installing looks for the RUNPATH that CMake asked for, which link.sh has changed.
        ours["CMAKE_BUILD_WITH_INSTALL_RPATH"] = "ON"
        ours["CMAKE_INSTALL_RPATH_USE_LINK_PATH"] = "ON"
    lists = {
        "CMAKE_MODULE_PATH": TOOL / "cmake",
        "CMAKE_PROJECT_INCLUDE_BEFORE": TOOL / "resources/project.cmake",
    }
    theirs = dict(job.defines)
    for name, path in lists.items():
        given = [theirs.pop(key) for key in list(theirs) if key.partition(":")[0] == name]
        ours[name] = ";".join([*given, cmake_safe(path)])
    return ours | theirs


def _argument(name: str, value: str) -> str:
    # CMake drops white space at the end of a value, then one pair of single quotes around it.
    guarded = value != value.rstrip() or (value.startswith("'") and value.endswith("'"))
    return f"-D{name}='{value}'" if guarded else f"-D{name}={value}"


def _path_maps(job: Job, runner: Runner) -> list[str]:
    """`old=new` pairs that make objects the same in any checkout. The last match wins."""
    tree = runner.context.tree
    names = {str(tree.root.parent): "../"} if tree.root.parent != Path("/") else {}
    for name, root in reversed(list(job.toolchain.observer.roots.items())):
        names[root] = "" if name == "tree" else f"{name}/"
    maps = []
    for root in sorted(names, key=len):
        maps.append(f"{cmake_safe(root)}/={names[root]}")
        # ccache hands the compiler the paths below its base folder as relative ones.
        if files.is_inside(root, tree.home) and root != str(tree.build):
            maps.append(f"{os.path.relpath(root, job.build_dir)}/={names[root]}")
    return [pair for pair in maps if not is_awkward(pair)]


def _asc_maps_paths(job: Job) -> bool:
    """Asked, not assumed: the flag is Clang's, and Huawei's documents do not mention it."""
    toolkit, digest_cache = job.toolchain.toolkit, job.toolchain.observer.digest_cache
    if not toolkit or not toolkit.compiler:
        return False
    command = [str(toolkit.compiler), "-ffile-prefix-map=a=b", "-E", "-x", "c++", os.devnull]
    question = [*command[1:], digest_cache.digest(toolkit.compiler)]
    return bool(
        digest_cache.answer(question, lambda: not process.capture(command, toolkit.env).code)
    )
