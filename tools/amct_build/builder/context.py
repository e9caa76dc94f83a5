"""Hold what the steps of one operator's build need, and run their commands."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from ..action import Phase, Sandbox
from ..generated import GeneratedFiles
from ..model import Job, Report, Tree
from ..settings import GENERATORS, Settings
from ..system.process import Command, Logged

NINJA, MAKE = GENERATORS

# The work-arounds. workarounds.py says when each is needed.
WITH_MODULE = "with our CMake module"
IN_VIEW = "in a view of the tree"
WITH_CMAKE_3 = "with CMake 3"
WITH_MAKE = "with Make"
WITHOUT_PCH = "without precompiled headers"

_FOR_ALL_COMMANDS = {
    "NINJA_STATUS": "[%f/%t] ",
    "CMAKE_POLICY_VERSION_MINIMUM": "3.5",  # nested projects are as old as their parents
}


class Context(NamedTuple):
    """What the builds of one run share."""

    tree: Tree
    settings: Settings
    generated: GeneratedFiles
    report: Report
    budget: int  # of compilers


class Build(NamedTuple):
    """One attempt to build one job."""

    job: Job
    context: Context
    sandbox: Sandbox
    workarounds: Collection[str]
    ccache: Mapping[str, str]  # its variables; there are none if it is not used

    @property
    def folder(self) -> Path:
        """Return CMake's build folder."""
        job = self.job
        if IN_VIEW in self.workarounds:
            return job.folder / ".view/tree" / job.operator.name / "build"
        return job.folder

    @property
    def generator(self) -> str:
        """Prefer Make, as CMake does. Many projects fail under Ninja's order of rules."""
        toolchain = self.job.toolchain
        asked = self.job.operator.settings.generator or toolchain.env.get("CMAKE_GENERATOR")
        if WITH_MAKE in self.workarounds:
            return MAKE
        if asked in GENERATORS:
            return asked
        return NINJA if "ninja" in toolchain.programs and "make" not in toolchain.programs else MAKE

    @property
    def variables(self) -> dict[str, str]:
        """Return what every command gets, on top of the toolchain's variables."""
        return self.unless_set(_FOR_ALL_COMMANDS) | dict(self.ccache)

    def unless_set(self, defaults: Mapping[str, str]) -> dict[str, str]:
        """Return those of our variables that the setting `environment` does not give."""
        own = self.job.operator.settings.environment
        return {name: text for name, text in defaults.items() if name not in own}

    def run(
        self,
        command: Command,
        phase: Phase,
        variables: Mapping[str, str] = {},
        cwd: Path | None = None,
    ) -> Logged:
        variables = {**self.variables, **variables}
        return self.sandbox.run(command, cwd or self.folder, variables, phase)
