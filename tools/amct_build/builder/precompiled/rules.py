"""Put a precompiled header into the generated rule of one object, or take the last one out.

Only objects that are about to be compiled are touched, since Ninja compiles an object again when
its command changes.
"""

import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ..context import NINJA
from ..rules import NINJA_LAUNCHER, edit, escape

# ccache adds a flag to a compile that has a precompiled header, and debug information records it.
_NO_CCACHE = "CCACHE_DISABLE=1"
# What stands before the compiler in a rule that has no launcher but ccache.
_DATE = r"SOURCE_DATE_EPOCH=\d+ "
_START = r"(CCACHE_BASEDIR=(\S+|'[^']*') )?(\S*/ccache )?"
# FIRST_HEADER = $ -include /a/b.h
_OUR_NINJA_LINE = re.compile(rf"^  (FIRST_HEADER = .*|LAUNCHER = {_NO_CCACHE} )\n", re.MULTILINE)
_NINJA_FLAGS = re.compile(r"(?<= \$FLAGS)(?= -MD )")  # in the command of a rule


class Addition(NamedTuple):
    header: str  # the file to include first
    has_debug_information: bool

    @property
    def flags(self) -> str:
        return escape(f"-include {shlex.quote(self.header)}")


def has_plain_rules(build_dir: Path, generator: str, compiler: str, output: str) -> bool:
    """Tell whether the compiler gets the flags as CMake wrote them, with no launcher."""
    command = _START + re.escape(compiler) + " "
    if generator != NINJA:
        rule = rf"^\t(cd .+? && )?{_DATE}{command}.* -MT {re.escape(output)} "
        return bool(re.search(rule, _read(_makefile_of(build_dir, output)), re.MULTILINE))
    statement = _ninja_statement(output).search(_read(build_dir / "build.ninja"))
    if not statement or NINJA_LAUNCHER.search(_OUR_NINJA_LINE.sub("", statement[0])):
        return False
    name = re.escape(statement["rule"])
    launcher = re.escape("${LAUNCHER}${CODE_CHECK}")
    rule = rf"^rule {name}\n(  .*\n)*?  command = {_DATE}{launcher}{command}"
    return bool(re.search(rule, _read(build_dir / "CMakeFiles/rules.ninja"), re.MULTILINE))


def amend(build_dir: Path, generator: str, additions: Mapping[str, Addition | None]) -> None:
    """Amend the rule of each object. With None, put it back as CMake wrote it."""
    for output, addition in additions.items():
        if generator == NINJA:
            _amend_ninja(build_dir, output, addition)
        else:
            _amend_make(build_dir, output, addition)


def _amend_make(build_dir: Path, output: str, addition: Addition | None) -> None:
    start = f"{output}: private "
    ours = []
    if addition:
        ours.append(f"{start}CXX_FLAGS += {addition.flags}\n".replace("#", r"\#"))
    if addition and addition.has_debug_information:
        ours.append(f"{start}export {_NO_CCACHE}\n")

    def change(text: str) -> str:
        theirs = [line for line in text.splitlines(keepends=True) if not line.startswith(start)]
        return "".join(theirs + ours)

    edit(_makefile_of(build_dir, output), change)


def _amend_ninja(build_dir: Path, output: str, addition: Addition | None) -> None:
    ours = ""
    if addition:
        ours += f"  FIRST_HEADER = $ {addition.flags}\n"
        # Where the variable is not set, the command stays as it was, to the letter.
        edit(
            build_dir / "CMakeFiles/rules.ninja",
            lambda text: _NINJA_FLAGS.sub("$FIRST_HEADER", text),
        )
    if addition and addition.has_debug_information:
        ours += f"  LAUNCHER = {_NO_CCACHE} \n"

    def change(statement: re.Match[str]) -> str:
        return _OUR_NINJA_LINE.sub("", statement[0]) + ours

    edit(build_dir / "build.ninja", lambda text: _ninja_statement(output).sub(change, text))


def _makefile_of(build_dir: Path, output: str) -> Path:
    """Return sub/CMakeFiles/a.dir/build.make for sub/CMakeFiles/a.dir/src/a.cpp.o."""
    return build_dir / f"{output.partition('.dir/')[0]}.dir/build.make"


def _ninja_statement(output: str) -> re.Pattern[str]:
    return re.compile(rf"^build {re.escape(output)}: (?P<rule>\S+).*\n(  .*\n)+", re.MULTILINE)


def _read(path: Path) -> str:
    return os.fsdecode(path.read_bytes()) if path.is_file() else ""
