"""Make an error of what a failed CMake, Ninja or Make printed."""

import re
import sys

from ..errors import BuildError
from ..model import Job
from ..system.process import Finished

_LINES = 40
_WIDTH = 400
_ERROR = re.compile(r"\berror:|CMake Error|undefined reference")
_CHATTER = re.compile(
    r"\[ *\d+(/\d+|%)\] |ninja: (Jobserver|build stopped|Entering)|g?make(\[\d+\])?: \*\*\* \["
    r"|-- (Detecting|Check for working|The \w+ compiler identification)|Running with expanded trace"
    r"|Put cmake in trace mode|Trace will be written|The no-dev option is deprecated"
)


def ninja_rejected(done: Finished) -> bool:
    """Whether Ninja refused the rules themselves, which Make may yet accept."""
    text = done.text
    compile_error = re.search(r":\d+:\d+: (fatal )?error", text)
    return not compile_error and bool(
        re.search(r"ninja: error: |\bMAKE: (command )?not found", text)
    )


def failure(job: Job, doing: str, done: Finished) -> BuildError:
    # ccache has compilers name the tree's files from the build folder.
    home = f"{job.folder.parents[2]}/"
    lines = _telling_lines(re.sub(r"(?<![\w./])(\.\./){3,}", lambda found: home, done.text))
    if len(lines) > _LINES:
        # The first error is the one that matters, and CMake often says why just before it.
        first = next((n for n, line in enumerate(lines) if _ERROR.search(line)), len(lines))
        start = max(0, min(first - _LINES // 3, len(lines) - _LINES))
        lines = lines[start : start + _LINES]
    return BuildError(
        f"{job.operator.name} failed to {doing} for {job.soc.name}",
        output="\n".join(line[:_WIDTH] for line in lines).strip("\n"),
        where=job.operator.source / "CMakeLists.txt"
        if job.operator.source and doing == "configure"
        else "",
        log=job.log,
        fix=_fix(job, done),
    )


def _telling_lines(text: str) -> list[str]:
    lines = re.sub(r"\x1b\[[0-9;]*[mK]", "", text).splitlines()
    kept: list[str] = []
    for before, line in zip(["", *lines], lines, strict=False):
        # Ninja follows FAILED with the whole command, which the log has.
        noise = _CHATTER.match(line) or "FAILED: " in (before[:8], line[:8])
        if not noise and (line or kept[-1:] != [""]):
            kept.append(line)
    return kept


def _fix(job: Job, done: Finished) -> str:
    text, python = done.text, job.toolchain.python
    missing = re.search(r"No module named '(\w+)|Python package (\w+) is not installed", text)
    name = missing and (missing[1] or missing[2])
    if name and is_isolated():
        return f"build isolation hides your {name}: pass --no-build-isolation (or `build -n`)"
    if missing and missing[1]:
        return f"{python.executable} -m pip install {name}"
    if "No cmake_minimum_required command" in text:
        return "begin CMakeLists.txt with cmake_minimum_required(VERSION 3.18)"
    if "No space left on device" in text:
        return "free some disk space, then build again"
    if done.code < 0 or "Killed signal terminated" in text:
        return "a program was killed, perhaps for lack of memory: try a smaller -j"
    if re.search(r'provided by\s+"ASC"', text) and job.soc.is_cpu:
        return "this operator needs the toolkit: list its `socs` in op.toml to skip it on cpu"
    if re.search(r"No CMAKE_\w+_COMPILER could be found|Python\.h: No such file", text):
        return "run `ops_build doctor`"
    return ""


def is_isolated() -> bool:
    """Whether pip, build or uv runs us in an environment of their own making."""
    return any(re.search(r"build-env-|/builds-v\d+/", path) for path in (sys.prefix, *sys.path))
