"""Tell which task of a build each traced process belongs to.

A *task* is the least that Make or Ninja runs again, whole, once all that it wrote is removed:

- configuring;
- compiling one object;
- under Make, all other commands of one `make -f build.make`: those that generate a target's
  sources, or those that link it and run after that;
- under Ninja, any other one rule.

A nested project is all in one task. Make, Ninja and CMake's bookkeeping are in none.
"""

import os
import re

from ..system import files
from ..system.compilers import COMPILER_NAME
from .log import ARGUMENT_END, Record

SCHEDULER = ""  # the task of the processes that are in none

# cmake -E cmake_echo_color --green "Building C object ..."
_BOOKKEEPING = re.compile(r" -E cmake_(echo_color|depends|progress_start) | --check-build-system ")
# make -f CMakeFiles/a.dir/build.make CMakeFiles/a.dir/depend
_SUB_MAKE = re.compile(r" -f (CMakeFiles/Makefile2|.*/build\.make (?P<target>.*))")
_COMPILE = re.compile(r" -MF .* -o (\S*CMakeFiles/\S+\.dir/\S+) ")  # -o CMakeFiles/a.dir/a.c.o
_CACHES = ("ccache", "distcc")


class Process:
    """One process or thread, as far as the log has told."""

    def __init__(self, parent: "Process | None", task: str | None, *, schedules: bool) -> None:
        self.parent = parent
        self.program: str = parent.program if parent else ""  # the name of its file
        self.arguments: list[str] = parent.arguments if parent else []
        self.task = task  # None until its command line is known
        self.early_records: list[Record] = []  # from that time
        self.schedules = schedules  # whether its children start tasks
        self.target: str = parent.target if parent else ""  # that its Make was asked for
        self.last_written = ""  # the path
        # The ccache that it is, or works for.
        self.cached_compile: CachedCompile | None = parent.cached_compile if parent else None

    def fork(self) -> "Process":
        return Process(self, None if self.schedules else self.task, schedules=False)

    def become(self, program: str, arguments: str) -> None:
        self.program = os.path.basename(program)
        self.arguments = arguments.split(ARGUMENT_END)[:-1]
        if self.task is None:
            self._choose_task()
        if self.cached_compile:
            self.cached_compile.note(self)
        elif self.is_cache:
            self.cached_compile = CachedCompile(self)

    def be_stood_in_for(self) -> None:
        """Take its further records for what they say. They are those of all its programs."""
        self.program = ""
        if self.cached_compile:
            self.cached_compile.was_spared = False

    @property
    def is_cache(self) -> bool:
        return self.program in _CACHES

    def _choose_task(self) -> None:
        line = " ".join(self.arguments)
        sub_make = _SUB_MAKE.search(line)
        # A shell that starts a Make for a target has that target already.
        if sub_make and self.target in ("", sub_make["target"]):
            self.task = SCHEDULER
            self.schedules = True
            self.target = sub_make["target"] or ""
        elif _BOOKKEEPING.search(line):
            self.task = SCHEDULER
        elif compiling := _COMPILE.search(line):
            self.task = f"compile {compiling[1]} {self.target}"
        else:
            self.task = self.target or files.hash_value(line)


class CachedCompile:
    """One run of ccache or distcc. Unless it compiled here, the log lacks the assembler's reads."""

    def __init__(self, process: Process) -> None:
        self.task = process.task or SCHEDULER
        self.was_spared = "-c" in process.arguments  # until a compiler is seen to run
        self.has_preprocessed = False
        # A wrapper's own reads are seen, but ccache's key does not hold them.
        self.has_unknown_tool = any(word.startswith("-B") for word in process.arguments)

    def note(self, process: Process) -> None:
        if process.is_cache or process.program == "ssh":
            return
        if not COMPILER_NAME.fullmatch(process.program):
            self.has_unknown_tool = True
        if "-E" in process.arguments:
            self.has_preprocessed = True
        elif "-c" in process.arguments:
            self.was_spared = False
