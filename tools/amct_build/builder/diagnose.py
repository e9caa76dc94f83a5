"""Make an error of what a failed CMake, Ninja or Make printed."""

import os
import re
import shutil
import sys

from ..errors import AbortedError, CommandError
from ..model import Job
from ..system import logs
from ..system.process import Logged

# What a command was for, as in "failed to configure".
CONFIGURE = "configure"
BUILD = "build"

_LINES = 40
_WIDTH = 400
_WINDOW = 1 << 16  # bytes that are read on each side of the first error
_END = 1 << 12  # bytes at the end of a log, where a failed script is named
_LEAST_FREE_BYTES = 1 << 20


def _any_of(*patterns: str) -> re.Pattern[bytes]:
    """Join patterns, of which some are the Chinese messages of GCC, ld or the C library."""
    return re.compile(b"|".join(logs.encodings(*patterns)))


_ERROR = _any_of(
    "error:|CMake Error|undefined reference",
    "(错误|錯誤)(:|\N{FULLWIDTH COLON})|未定义的引用",
)
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")  # ESC[1;31m
_CHATTER = re.compile(
    r"\[ *\d+(/\d+|%)\] |ninja: (Jobserver|build stopped|Entering)|g?make(\[\d+\])?: \*\*\* \["
    r"|-- (Detecting|Check for working|The \w+ compiler identification)"
)
# ../../../a/a.c:1:14: error, or In file included from ../../../a/a.c:1
_RELATIVE_SOURCE = re.compile(r"^(?P<start>(.*\bfrom )?)(?P<path>\.\./[^:]+)(?=:(\d| In | At ))")
_COMPILE_ERROR = _any_of(r":\d+:\d+: (fatal |致命)?(error|错误|錯誤)")  # a.c:3:7: error
_NINJA_ERROR = re.compile(rb"ninja: error: |MAKE: (command )?not found")
_DISK_FULL = _any_of("No space left on device|Disk quota exceeded", "设备上没有空间|超出磁盘限额")
# No module named 'torch'
_MISSING_PACKAGE = re.compile(rb"No module named '(\w+)|Python package (\w+) is not installed")
_KILLED = _any_of("(Killed|已杀死) signal terminated")
_ISOLATED = re.compile(r"build-env-|/builds-v\d+/")  # /tmp/pip-build-env-x1, or uv's /builds-v0/
_FIXES = {
    re.compile(rb"No cmake_minimum_required command"): (
        "begin CMakeLists.txt with cmake_minimum_required(VERSION 3.18)"
    ),
    re.compile(rb"No such (configure )?preset|Could not read presets"): (
        "set preset to a name that `cmake --list-presets` shows"
    ),
    _any_of(r"No CMAKE_\w+_COMPILER could be found", r"Python\.h\W+(No such file|没有那个文件)"): (
        "run `ops_build doctor`"
    ),
}
# ./gen: cannot execute: required file not found; but not Python's [Errno 2] No such file
_NOT_STARTED = _any_of("not found|: No such file|bad interpreter", "找不到|未找到|没有那个文件")
_SHOWN_RETURN = re.compile(rb"(env|line \d+): [^ \n]{0,40}\\r")  # env: 'python3\r': No such file
_PATH_WORD = re.compile(r"""[^\s:;&|'"`()]+""")  # ./gen.sh, in bash: line 1: ./gen.sh: not found
_NO_ASC = re.compile(rb'provided by\s+"ASC"')


class FailedCommandError(CommandError):
    """A command's failure, with what the work-arounds need to know of it."""

    done: Logged
    doing: str


def check(job: Job, done: Logged, doing: str) -> None:
    """Raise an error that shows the cause, if a command has failed."""
    if not done.code:
        return
    sources = {BUILD: "", CONFIGURE: f"{job.operator.source}/CMakeLists.txt"}
    is_aborted = done.code < 0 or _is_disk_full(done)
    error = (AbortedError if is_aborted else FailedCommandError)(
        f"{job.operator.name} failed to {doing} for {job.soc.name}",
        output=_excerpt(job, done),
        where=sources.get(doing, str(job.operator.settings_file)),
        log=job.log,
        fix=_fix(job, done),
    )
    if isinstance(error, FailedCommandError):
        error.done, error.doing = done, doing
    raise error


def ninja_rejected(done: Logged) -> bool:
    """Tell whether Ninja refused the rules themselves, which Make may yet accept."""
    return not logs.search(done, _COMPILE_ERROR) and bool(logs.search(done, _NINJA_ERROR))


def _is_disk_full(done: Logged) -> bool:
    """Check the free space too, as the message may not have reached the log on that disk."""
    is_nearly_full = shutil.disk_usage(done.log).free < _LEAST_FREE_BYTES
    return is_nearly_full or bool(logs.search(done, _DISK_FULL))


def _excerpt(job: Job, done: Logged) -> str:
    """Return the lines around the first error. CMake often says why just before it."""
    size = done.log.stat().st_size
    error = logs.search(done, _ERROR)
    middle = error[0] if error else size
    start = max(done.start, middle - _WINDOW)
    lines = _telling_lines(logs.read_part(done.log, start, min(size, middle + _WINDOW)))
    numbers = (n for n, line in enumerate(lines) if _ERROR.search(line.encode(errors="replace")))
    first = next(numbers, len(lines))
    top = max(0, min(first - _LINES // 3, len(lines) - _LINES))
    shown = (_with_absolute_path(job, line)[:_WIDTH] for line in lines[top : top + _LINES])
    return "\n".join(shown).strip("\n")


def _telling_lines(text: str) -> list[str]:
    kept: list[str] = []
    previous = ""
    for line in _COLOUR.sub("", text).splitlines():
        # Ninja follows FAILED with the whole command, which the log has.
        is_noise = _CHATTER.match(line) or "FAILED: " in (previous[:8], line[:8])
        if not is_noise and (line or kept[-1:] != [""]):
            kept.append(line)
        previous = line
    return kept


def _with_absolute_path(job: Job, line: str) -> str:
    """Make a source's path absolute. Under ccache, the compiler prints a relative one."""
    found = _RELATIVE_SOURCE.match(line)
    if not found:
        return line
    rest = found["path"]
    while rest.startswith("../"):
        rest = rest.removeprefix("../")
    path = job.folder.parents[2] / rest
    return f"{found['start']}{path}{line[found.end() :]}" if os.path.isfile(path) else line


def _fix(job: Job, done: Logged) -> str:
    if _is_disk_full(done):
        return "free some disk space, then build again"
    if missing := logs.search(done, _MISSING_PACKAGE):
        imported, sought = missing[1].groups()
        name = (imported or sought).decode()
        if is_isolated():
            return f"build isolation hides your {name}: pass --no-build-isolation (or `build -n`)"
        if imported:
            return f"{job.toolchain.python.executable} -m pip install {name}"
    if done.code < 0 or logs.search(done, _KILLED):
        return "a program was killed, perhaps for lack of memory: try a smaller -j"
    if job.soc.is_cpu and logs.search(done, _NO_ASC):
        return "this operator needs the toolkit: list its `socs` in op.toml to skip it on cpu"
    known = (fix for sign, fix in _FIXES.items() if logs.search(done, sign))
    return next(known, "") or _fix_for_line_ends(job, done)


def _fix_for_line_ends(job: Job, done: Logged) -> str:
    """Look at the scripts that the log's end names, as shells seldom name this cause."""
    size = done.log.stat().st_size
    text = logs.read_part(done.log, max(0, size - _END), size)
    could_not_start = bool(logs.search(done, _NOT_STARTED))
    fix = "has Windows line ends (CRLF): convert it, as with dos2unix"
    for word in _PATH_WORD.findall(text):
        path = os.path.normpath(os.path.join(job.operator.folder, word))
        first = _first_line(path)
        # `python3 gen.py` reads such lines well, but `./gen.py` finds no interpreter.
        is_harmed = path.endswith(".sh") or (first.startswith(b"#!") and could_not_start)
        if is_harmed and first.endswith(b"\r\n"):
            return f"{path} {fix}"
    return f"a script {fix}" if logs.search(done, _SHOWN_RETURN) else ""


def _first_line(path: str) -> bytes:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return b""
    with open(path, "rb") as stream:
        return stream.readline(_WIDTH)


def is_isolated() -> bool:
    """Tell whether pip, build or uv runs us in an environment of their own making."""
    return any(map(_ISOLATED.search, (sys.prefix, *sys.path)))
