"""Add what is ours to the rules that CMake has generated.

Anything given to CMake itself can be seen by the project, which may pass it to a nested build or a
compiler of its own. Nothing sees the generated rules but Make and Ninja. The additions are:

- a fixed date for `__DATE__`, which nothing but the compilers is to see;
- ccache, before a host compiler that has no launcher;
- a flag that makes GCC faster under the tracer;
- flags that keep this machine's folders out of objects (`path_maps.py`);
- one more RUNPATH entry, as padding (`system/runpath.py`);
- the job server, for a link that optimises.

A rule that does not look as expected is left alone, and builds as it is.
"""

import os
import re
import shlex
from collections.abc import Callable
from pathlib import Path

from ..model import TOOL, Toolchain
from ..system import elf, runpath
from ..system.clock import timestamp
from ..system.compilers import COMPILER_NAME
from ..system.safe_paths import cmake_safe, without_safe_link
from ..system.scripts import read_text
from . import path_maps
from .context import NINJA, Build
from .file_api import Compiler, read_project

# Else GCC resolves each system header's path, folder by folder, and the tracer stops at each.
NO_REALPATH = "-fno-canonical-system-headers"

# \tcd /a/sub && /usr/bin/cc $(C_DEFINES) $(C_INCLUDES) $(C_FLAGS) -o a.o -c a.c
_MAKE_COMPILE = re.compile(
    r"^(?P<start>\t(cd .+? && )?)(?P<command>.+?)(?= \$\((?P<language>\w+)_DEFINES\) .* -c )", re.M
)
# rule C_COMPILER__a ... command = ${LAUNCHER}${CODE_CHECK}/usr/bin/cc $DEFINES $INCLUDES
_NINJA_COMPILE = re.compile(
    r"(?P<start>^rule (?P<language>\w+?)_COMPILER__.*\n(  .*\n)*?  command = )"
    r"(?P<launcher>(\$\{\w+\})*)(?P<command>.+?)(?= \$DEFINES )",
    re.M,
)
# command = $PRE_LINK && /usr/bin/cc -fPIC $LINK_FLAGS ...
_NINJA_LINK_RULE = re.compile(r"^  command = \$PRE_LINK && (?=.* \$LINK_FLAGS )", re.M)
# build liba.so: C_SHARED_LIBRARY_LINKER__a a.c.o, and the variables below it
_NINJA_LINK = re.compile(r"^build .*: \w+_LINKER__.*\n(  .*\n)+", re.M)
# LINK_FLAGS = -shared
_NINJA_LINK_VALUE = re.compile(r"^  (?:LINK_FLAGS|LINK_LIBRARIES) = (.*)", re.M)
NINJA_LAUNCHER = re.compile(r"^  (LAUNCHER|CODE_CHECK) = ", re.M)  # LAUNCHER = sccache
# A profile fits only a source that is spelt as before, and ccache may make the path relative.
_PROFILE_FLAG = re.compile(r" -fprofile-(generate|use)\b")
_RPATH = re.compile(r"(?:^|,)--?rpath[,=]([^,]*)")  # in "-z,now,-rpath,/a:/b"
_OPTIMISES_LINK = " -flto"
_SHARE_JOBS = f"/bin/sh {shlex.quote(str(TOOL / 'resources/scripts/share_jobs.sh'))} "


class Rules:
    def __init__(self, build: Build) -> None:
        self._build = build
        self._job = job = build.job
        self._build_dir = build.folder
        self._project = read_project(build.folder)
        self._with_path_maps = {
            language
            for language, compiler in self._project.compilers.items()
            if path_maps.knows_flag(compiler, job.toolchain)
        }
        # Among the links that stand for the tree, a relative path leads somewhere else.
        self._is_at_top = build.folder == job.folder

    def amend(self) -> None:
        if self._build.generator == NINJA:
            self._amend_ninja()
        else:
            self._amend_make()

    def _amend_make(self) -> None:
        listing = self._build_dir / "CMakeFiles/TargetDirectories.txt"
        for line in os.fsdecode(listing.read_bytes()).splitlines():
            target = Path(without_safe_link(line))
            self._amend_make_target(target, target.parent.parent)

    def _amend_make_target(self, target: Path, folder: Path) -> None:
        may_cache = not _PROFILE_FLAG.search(read_text(str(target / "flags.make")))

        def amend_compiles(text: str) -> str:
            return _MAKE_COMPILE.sub(
                lambda rule: self._compile(rule, folder, may_cache=may_cache), text
            )

        def amend_link(text: str) -> str:
            line, end, rest = text.partition("\n")
            start = _SHARE_JOBS if _OPTIMISES_LINK in line else ""
            return start + line + self._link_flags(line, folder) + end + rest

        edit(target / "build.make", amend_compiles)
        edit(target / "link.txt", amend_link)

    def _amend_ninja(self) -> None:
        folder = self._build_dir
        statements = os.fsdecode((folder / "build.ninja").read_bytes())
        may_cache = not (NINJA_LAUNCHER.search(statements) or _PROFILE_FLAG.search(statements))

        def amend_rules(text: str) -> str:
            if _OPTIMISES_LINK in statements:
                text = _NINJA_LINK_RULE.sub(lambda rule: rule[0] + escape(_SHARE_JOBS), text)
            return _NINJA_COMPILE.sub(
                lambda rule: self._compile(rule, folder, may_cache=may_cache), text
            )

        def amend_link(statement: re.Match[str]) -> str:
            values = list(_NINJA_LINK_VALUE.finditer(statement[0]))
            line = "".join(f" {value[1]}" for value in values).replace("$$", "$")
            if _OPTIMISES_LINK in statement[0]:
                line += _OPTIMISES_LINK
            end = values[-1].end() if values else 0
            flags = escape(self._link_flags(line, folder)) if values else ""
            return statement[0][:end] + flags + statement[0][end:]

        edit(folder / "CMakeFiles/rules.ninja", amend_rules)
        edit(folder / "build.ninja", lambda text: _NINJA_LINK.sub(amend_link, text))

    def _compile(self, rule: re.Match[str], folder: Path, *, may_cache: bool) -> str:
        language, command = rule["language"], rule["command"]
        is_plain = self._is_plain(language, command)
        if is_plain and self._project.compilers[language].family == "GNU":
            command += f" {NO_REALPATH}"
        if is_plain and may_cache:
            command = escape(self._ccache(language)) + command
        start = rule["start"] + date_for_compilers() + rule.groupdict().get("launcher", "")
        return start + command + escape(self._path_maps(language, folder))

    def _is_plain(self, language: str, command: str) -> bool:
        """Tell whether a host compiler runs by itself. ccache's key would not follow a wrapper."""
        compiler = self._project.compilers.get(language)
        if language not in ("C", "CXX") or not compiler:
            return False
        has_no_launcher = _words(command)[:1] == [compiler.path]
        return has_no_launcher and is_host_compiler(compiler, self._job.toolchain)

    def _ccache(self, language: str) -> str:
        if not self._build.ccache:
            return ""
        ccache = shlex.quote(self._job.toolchain.programs["ccache"]) + " "
        if _is_ccache(self._project.compilers[language].path):
            ccache = ""
        home = str(self._build.context.tree.home)
        if self._is_at_top and cmake_safe(home) == home:
            return f"CCACHE_BASEDIR={shlex.quote(home)} {ccache}"
        return ccache

    def _path_maps(self, language: str, folder: Path) -> str:
        if language not in self._with_path_maps:
            return ""
        tree, toolchain = self._build.context.tree, self._job.toolchain
        flags = path_maps.flags_for(folder, tree, toolchain, relative=self._is_at_top)
        return f" {shlex.join(flags)}"

    def _link_flags(self, line: str, folder: Path) -> str:
        flags = ""
        if _OPTIMISES_LINK in line:  # then the link compiles too
            flags += self._path_maps("CXX", folder) or self._path_maps("C", folder)
        entries = _runpath_entries(line)
        if padding := runpath.padding_for(entries):
            flags += f" -Wl,-rpath,{padding}"
        return flags


def date_for_compilers() -> str:
    return f"SOURCE_DATE_EPOCH={timestamp()} "


def _is_ccache(program: str) -> bool:
    return os.path.basename(os.path.realpath(program)) == "ccache"


def is_host_compiler(compiler: Compiler, toolchain: Toolchain) -> bool:
    """Tell whether it is GCC or Clang itself: no wrapper, and not the toolkit's."""
    program = os.path.realpath(compiler.path)
    if _is_ccache(program):  # it then runs the next program of that name on PATH
        name = os.path.basename(compiler.path)
        paths = (f"{folder}/{name}" for folder in os.get_exec_path(toolchain.env))
        found = (path for path in paths if os.access(path, os.X_OK) and not _is_ccache(path))
        program = os.path.realpath(next(found, program))
    if not os.path.isfile(program) or toolchain.roots.is_in_toolkit(program):
        return False
    return bool(COMPILER_NAME.fullmatch(os.path.basename(program))) and elf.is_elf(program)


def _runpath_entries(line: str) -> list[str]:
    words = _words(line)
    for_linker = [word.removeprefix("-Wl,") for word in words if word.startswith("-Wl,")]
    entries: list[str] = []
    for value in _RPATH.findall(",".join(for_linker)):
        if value not in entries:  # as the linker does
            entries += value.split(":")
    return entries


def _words(line: str) -> list[str]:
    try:
        return shlex.split(line) if "'" in line or '"' in line or "\\" in line else line.split()
    except ValueError:
        return []


def escape(text: str) -> str:
    """Escape a text for a rule of Make's or Ninja's."""
    return text.replace("$", "$$")


def edit(path: Path, change: Callable[[str], str]) -> None:
    if path.is_file():
        text = os.fsdecode(path.read_bytes())
        changed = change(text)
        if changed != text:
            path.write_bytes(os.fsencode(changed))
