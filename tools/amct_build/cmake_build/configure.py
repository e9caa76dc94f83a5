"""Configure an operator's CMake project in an empty folder, with little more than it would get."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ..errors import ToolchainError
from ..model import TOOL, Facts, Job
from ..settings import GENERATORS
from ..system import files, logs, process
from ..system.safe_paths import cmake_safe
from ..system.versions import version_order
from . import compiler_detection, file_api, script_compat
from .rules import Rules
from .runner import Runner, Workspace

NINJA, MAKE = GENERATORS
PROGRAMS = {NINJA: "ninja", MAKE: "make"}
CONFIGURE = "configure"  # the name of its step
MODULE = "AmctOps"

_UNUSED = ".unused"  # a record in the build folder, which a continued build reads again
# Manually-specified variables were not used by the project:, and then one name to a line
_UNUSED_WARNING = re.compile(
    rb"variables were not used by the project:\n\n(?P<names>( +\S+\n)+)"
    rb"(?![\s\S]*-- Configuring done)"  # else it is the warning of a nested project
)


class Options(NamedTuple):
    """How a job is built. An attempt may show that it needs other options."""

    cmake: str
    generator: str
    is_watched: bool
    has_module: bool  # whether our CMake module is on its module path
    is_in_view: bool = False  # see script_compat.py
    recompiles: bool = False  # whether ccache is kept from giving a hit
    hindrance: str = ""  # why it is not watched, though the tracer can run
    precompiles: bool = True  # whether it may be offered a precompiled header


def first_options(job: Job, runner: Runner) -> Options:
    source = job.operator.source
    text = (source / "CMakeLists.txt").read_text(errors="replace") if source else ""
    return Options(
        job.toolchain.programs["cmake"],
        _generator(job),
        is_watched=job.operator.settings.cache and bool(runner.context.caches.tracer.program()),
        has_module=MODULE in text,
        is_in_view=script_compat.seems_to_climb(job, text),
    )


def _generator(job: Job) -> str:
    """Make, as for plain CMake. Ninja orders rules otherwise, and many projects trip over it."""
    asked = job.operator.settings.generator or job.toolchain.env.get("CMAKE_GENERATOR")
    if asked in GENERATORS:
        return asked
    programs = job.toolchain.programs
    return NINJA if "ninja" in programs and "make" not in programs else MAKE


def configure(space: Workspace, options: Options, runner: Runner) -> tuple[process.Logged, Facts]:
    """CMake's outcome, and the facts of the compiler detection that it was spared."""
    job = space.job
    assert job.operator.source
    name = PROGRAMS[options.generator]
    if name not in job.toolchain.programs:
        problem = f"{job.operator.name} is built with {name}, which is not installed"
        fix = "pip install ninja" if options.generator == NINJA else "install make"
        raise ToolchainError(problem, fix=fix)

    command = [options.cmake, "-G", options.generator]
    command.append(f"-DCMAKE_MAKE_PROGRAM={cmake_safe(job.toolchain.programs[name])}")
    detection = compiler_detection.reuse(space, runner, command)
    file_api.ask(space.build_dir)

    command += ["-S", cmake_safe(job.operator.source), "-B", cmake_safe(space.build_dir)]
    definitions = _definitions(space, options)
    command += [_argument(name, value) for name, value in definitions.items()]
    command += [f"-D{entry}" for entry in detection.entries]
    ours = {*definitions, *detection.entries} - _users_definitions(job, runner)
    command += ["-C", cmake_safe(_script_that_reads(ours, space.build_dir))]
    variables = {}
    if preset := job.operator.settings.preset:
        command.append(f"--preset={preset}")
        variables["CMAKE_BUILD_TYPE"] = "Release"  # unless the preset has its own
    done = runner.run(space, command, CONFIGURE, **variables)
    if warning := logs.search(done, _UNUSED_WARNING):
        files.write_record(job.folder / _UNUSED, os.fsdecode(warning[1]["names"]).split())
    return done, detection.facts


def _users_definitions(job: Job, runner: Runner) -> set[str]:
    return {*job.operator.settings.defines, *runner.context.settings.defines}


def _script_that_reads(definitions: Iterable[str], build_dir: Path) -> Path:
    """CMake warns of each definition that nothing reads, and few projects read all of ours."""
    names = sorted(text.partition(":")[0] for text in definitions)
    script = build_dir / ".definitions.cmake"
    script.write_text("".join(f'set(_read "${{{name}}}")\n' for name in names))
    return script


def unused_definitions(job: Job) -> list[str]:
    """List the user's definitions that the project never read."""
    record = job.folder / _UNUSED
    return files.read_record(record) or []


def amend_rules(space: Workspace, options: Options, runner: Runner) -> None:
    rules = Rules(space, file_api.read_project(space.build_dir), runner)
    if options.generator == NINJA:
        rules.amend_ninja()
    else:
        rules.amend_make()


def find_cmake_3(job: Job) -> str | None:
    """The system's CMake, which the script used, if it can report all that we ask of it."""
    for folder in os.get_exec_path(job.toolchain.env):
        done = process.capture([f"{folder}/cmake", "--version"])
        if not done.code and [3, 20] <= version_order(done.text)[:2] < [4]:
            return f"{folder}/cmake"
    return None


def _definitions(space: Workspace, options: Options) -> dict[str, str]:
    job = space.job
    settings = job.operator.settings
    python = job.toolchain.python.executable
    ours = {
        **{f"{name}_EXECUTABLE": python for name in ("Python3", "Python", "PYTHON")},
        "CMAKE_POLICY_VERSION_MINIMUM": "3.5",
        "CMAKE_EXPORT_COMPILE_COMMANDS": "ON",
        "CMAKE_SUPPRESS_REGENERATION": "ON",  # a changed CMake file gets an empty folder instead
    }
    if options.generator == NINJA:
        ours["CMAKE_CXX_SCAN_FOR_MODULES"] = "OFF"  # as under Make
    is_whole_project = settings.source or settings.preset or job.operator.is_root_project
    if settings.install or settings.targets or is_whole_project:
        ours["CMAKE_INSTALL_PREFIX"] = f"{cmake_safe(space.build_dir)}/output"
    theirs = dict(job.defines)
    # Not for all: `include(${CMAKE_MODULE_PATH}/x.cmake)` works only while the list has one folder.
    if options.has_module:
        keys = [key for key in theirs if key.partition(":")[0] == "CMAKE_MODULE_PATH"]
        given = [theirs.pop(key) for key in keys]
        ours["CMAKE_MODULE_PATH"] = ";".join([*given, cmake_safe(TOOL / "cmake")])
        for name, found in job.toolchain.python.frameworks.items():
            ours[f"_AMCT_PACKAGE_{name}"] = str(found.folder)
    return ours | theirs


def _argument(name: str, value: str) -> str:
    # CMake drops white space at the end of a value, then one pair of single quotes around it.
    guarded = value != value.rstrip() or (value.startswith("'") and value.endswith("'"))
    return f"-D{name}='{value}'" if guarded else f"-D{name}={value}"
