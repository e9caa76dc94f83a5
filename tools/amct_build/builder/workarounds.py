"""Decide which work-arounds an operator's build needs.

What its CMake files show is foreseen. The rest shows only once the build has run. It is then run
again, and the cache remembers the work-around until the CMake files change.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from ..action import Observed, SafeRebuild
from ..model import Job
from ..system import logs
from . import cmake, cmake_files, diagnose, script_compat
from .context import IN_VIEW, NINJA, WITH_CMAKE_3, WITH_MAKE, WITH_MODULE, Build
from .diagnose import FailedCommandError

_MODULE = "AmctOps"
# What CMake 4 refuses and CMake 3 only warns of, whatever CMAKE_POLICY_VERSION_MINIMUM says.
_TOO_OLD = re.compile(rb"No cmake_minimum_required command|may not be set to OLD behavior")


class Evidence(NamedTuple):
    """What one attempt showed."""

    build: Build
    observed: Observed
    code: str  # of the CMake files that it read
    failure: FailedCommandError | None

    def failed_with(self, pattern: re.Pattern[bytes]) -> bool:
        return bool(self.failure and logs.search(self.failure.done, pattern))


class Workaround(NamedTuple):
    name: str
    reason: str  # completes "runs again, as"
    is_needed: Callable[[Evidence], bool]


def _includes_module(evidence: Evidence) -> bool:
    return _MODULE in evidence.code or evidence.failed_with(re.compile(_MODULE.encode()))


def _climbs(evidence: Evidence) -> bool:
    build = evidence.build
    if script_compat.seems_to_climb(build.job, evidence.code, is_traced=build.sandbox.is_traced):
        return True
    return script_compat.has_climbed(build, evidence.observed)


def _is_too_old(evidence: Evidence) -> bool:
    toolchain = evidence.build.job.toolchain
    if not evidence.failed_with(_TOO_OLD):
        return False
    return cmake.find_cmake_3(toolchain) not in (None, toolchain.programs["cmake"])


def _is_refused_by_ninja(evidence: Evidence) -> bool:
    build, failure = evidence.build, evidence.failure
    may_use_make = (
        "make" in build.job.toolchain.programs and not build.job.operator.settings.generator
    )
    if not failure or build.generator != NINJA or not may_use_make:
        return False
    return diagnose.ninja_rejected(failure.done)


# precompiled/choice.py has one more: WITHOUT_PCH.
_TABLE = (
    Workaround(WITH_MODULE, f"it includes {_MODULE}", _includes_module),
    Workaround(IN_VIEW, "it reaches its sources from the build folder", _climbs),
    Workaround(WITH_CMAKE_3, "CMake 4 refuses it", _is_too_old),
    Workaround(WITH_MAKE, "Ninja refuses it", _is_refused_by_ninja),
)


def foreseen(job: Job) -> list[str]:
    """Return the work-arounds that the CMake files show a need for."""
    code = cmake_files.code_to_be_read(job.operator)
    needs = {WITH_MODULE: _MODULE in code, IN_VIEW: script_compat.seems_to_climb(job, code)}
    return [name for name in needs if needs[name]]


def check(build: Build, observed: Observed, failure: FailedCommandError | None) -> None:
    """Raise `SafeRebuild` if the attempt lacked a work-around that it needs."""
    code = cmake_files.code_read(build.job.operator, observed, is_traced=build.sandbox.is_traced)
    evidence = Evidence(build, observed, code, failure)
    unused = (row for row in _TABLE if row.name not in build.workarounds)
    if needed := [row for row in unused if row.is_needed(evidence)]:
        raise SafeRebuild(needed[0].reason, [row.name for row in needed])
