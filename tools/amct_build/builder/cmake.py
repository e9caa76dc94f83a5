"""Configure, make and install a CMake project, with little more than it would get by hand."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from ..action import Phase
from ..errors import ToolchainError
from ..model import TOOL, Job, Progress, Toolchain
from ..system import files, logs, process
from ..system.safe_paths import cmake_safe
from ..system.versions import version_order
from . import compiler_detection, diagnose, file_api, rule_outputs
from .context import MAKE, NINJA, WITH_CMAKE_3, WITH_MODULE, Build
from .installed import INSTALLED
from .rules import Rules

_PROGRAMS = {NINJA: "ninja", MAKE: "make"}
_UNUSED = ".unused"  # a record in the job's folder, which an incremental build reads again
# Manually-specified variables were not used by the project:, and then one name to a line
_UNUSED_WARNING = re.compile(
    rb"variables were not used by the project:\n\n(?P<names>( +\S+\n)+)"
    rb"(?![\s\S]*-- Configuring done)"  # else it is the warning of a nested project
)


def configure(build: Build) -> None:
    """Run CMake in the empty build folder, and add our flags to the rules that it writes."""
    job = build.job
    if not job.operator.source:
        return
    command = [_cmake(build), "-G", build.generator]
    command.append(f"-DCMAKE_MAKE_PROGRAM={cmake_safe(_make_program(build))}")
    detected = compiler_detection.reuse(build, command)
    file_api.ask(build.folder)

    command += ["-S", cmake_safe(job.operator.source), "-B", cmake_safe(build.folder)]
    definitions = _definitions(build)
    command += [_argument(name, value) for name, value in definitions.items()]
    command += [f"-D{entry}" for entry in detected]
    users = {*job.operator.settings.defines, *build.context.settings.defines}
    ours = {*definitions, *detected} - users
    command += ["-C", cmake_safe(_script_that_reads(ours, build.folder))]
    variables = {}
    if preset := job.operator.settings.preset:
        command.append(f"--preset={preset}")
        variables["CMAKE_BUILD_TYPE"] = "Release"  # unless the preset has its own

    done = build.run(command, Phase.CONFIGURE, variables)
    diagnose.check(job, done, diagnose.CONFIGURE)
    if warning := logs.search(done, _UNUSED_WARNING):
        files.write_record(job.folder / _UNUSED, os.fsdecode(warning[1]["names"]).split())
    Rules(build).amend()


def make(build: Build) -> None:
    """Run Make or Ninja for each target."""
    build.context.report(Progress(build.job, "compiling"))
    build.sandbox.declare_outputs(rule_outputs.read_rules(build))
    for target in build.job.operator.settings.targets or ("all",):
        # No -j: with it, Ninja and Make would leave the job server.
        done = build.run([_make_program(build), "--", target], Phase.BUILD)
        diagnose.check(build.job, done, diagnose.BUILD)


def install(build: Build) -> None:
    """Run `cmake --install` into a folder of ours, if the settings ask for it."""
    if build.job.operator.settings.install:
        # Unlike a prefix, DESTDIR also catches the files that have an absolute destination.
        variables = {"DESTDIR": cmake_safe(files.fresh_folder(build.folder / INSTALLED))}
        done = build.run([_cmake(build), "--install", "."], Phase.INSTALL, variables)
        diagnose.check(build.job, done, diagnose.BUILD)


def unused_definitions(job: Job) -> list[str]:
    """List the user's definitions that the project never read."""
    return files.read_record(job.folder / _UNUSED) or []


def find_cmake_3(toolchain: Toolchain) -> str | None:
    """Find the system's CMake 3, if it is new enough to report all that we ask of it."""
    for folder in os.get_exec_path(toolchain.env):
        done = process.capture([f"{folder}/cmake", "--version"])
        if not done.code and [3, 20] <= version_order(done.text)[:2] < [4]:
            return f"{folder}/cmake"
    return None


def _cmake(build: Build) -> str:
    toolchain = build.job.toolchain
    if "cmake" not in toolchain.programs:
        raise ToolchainError("found no CMake", fix="pip install cmake")
    older = find_cmake_3(toolchain) if WITH_CMAKE_3 in build.workarounds else None
    return older or toolchain.programs["cmake"]


def _make_program(build: Build) -> str:
    job, name = build.job, _PROGRAMS[build.generator]
    if name not in job.toolchain.programs:
        problem = f"{job.operator.name} is built with {name}, which is not installed"
        fix = "pip install ninja" if build.generator == NINJA else "install make"
        raise ToolchainError(problem, fix=fix)
    return job.toolchain.programs[name]


def _definitions(build: Build) -> dict[str, str]:
    job = build.job
    settings = job.operator.settings
    python = job.toolchain.python.executable
    ours = {
        **{f"{name}_EXECUTABLE": python for name in ("Python3", "Python", "PYTHON")},
        "CMAKE_POLICY_VERSION_MINIMUM": "3.5",
        "CMAKE_EXPORT_COMPILE_COMMANDS": "ON",
        "CMAKE_SUPPRESS_REGENERATION": "ON",  # a changed CMake file gets an empty folder instead
    }
    if build.generator == NINJA:
        ours["CMAKE_CXX_SCAN_FOR_MODULES"] = "OFF"  # as under Make
    is_whole_project = settings.source or settings.preset or job.operator.is_root_project
    if settings.install or settings.targets or is_whole_project:
        ours["CMAKE_INSTALL_PREFIX"] = f"{cmake_safe(build.folder)}/output"
    theirs = dict(job.defines)
    # Not for all: `include(${CMAKE_MODULE_PATH}/x.cmake)` works only while the list has one folder.
    if WITH_MODULE in build.workarounds:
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


def _script_that_reads(definitions: Iterable[str], build_dir: Path) -> Path:
    """Write a script that reads our definitions, as CMake warns of each that nothing reads."""
    names = sorted(text.partition(":")[0] for text in definitions)
    script = build_dir / ".definitions.cmake"
    script.write_text("".join(f'set(_read "${{{name}}}")\n' for name in names))
    return script
