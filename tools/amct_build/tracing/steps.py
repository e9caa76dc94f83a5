"""Gather, from the tracer's log, all that each running command and its children do.

A *step* is one command of a build, from its exec to its exit, whose result may be kept. Steps nest,
as a script holds the compilers that it runs.
"""

import functools
import os
import re
import sys
from collections.abc import Iterable, Iterator

from ..action import Input, Inputs
from ..system.compilers import DRIVER_NAME
from . import log

SHORTEST_SECONDS = 0.2  # a faster command is not worth keeping

_SCHEDULERS = ("make", "gmake", "ninja", "samu")
# Python 3.9 tests its streams with dup() as it starts. ccache keeps a copy of one for distcc.
_DUPLICATES_STREAMS = re.compile(r"python3\.(\d|10)|ccache")


class Step:
    """One command, as far as the log has told."""

    def __init__(self, pid: str, program: str, context: log.Record) -> None:
        _, _, detail, self.folder = context
        milliseconds, self._arguments, self._variables, *self._descriptors = detail.split(" ")
        self.pid = pid
        self.program = program
        self.started = int(milliseconds) / 1000
        self.threads = {pid}
        self.descendants: set[str] = set()  # that are alive
        self.records: list[log.Record] = []
        self.inherited: dict[Input, str] = {}  # from the steps in it that were stood in for
        self.shared_paths: set[str] = set()  # that a process outside it wrote too
        self.inner_seconds = 0.0  # spent on the steps in it
        self.problem = ""  # why it cannot be kept
        self.is_over = False

    @functools.cached_property
    def arguments(self) -> list[str]:
        return _text(self._arguments).split("\0")[:-1]

    @functools.cached_property
    def variables(self) -> dict[str, str]:
        settings = (setting.partition("=") for setting in _text(self._variables).split("\0")[:-1])
        return {name: value for name, _, value in settings}

    @functools.cached_property
    def descriptors(self) -> dict[int, str]:
        """Return where each one that it inherited leads, such as /a/build.log or pipe:[123]."""
        pairs = (word.split(":") for word in self._descriptors)
        return {int(number): _text(target) for number, target in pairs}

    def give_up(self, problem: str) -> None:
        self.problem = self.problem or problem
        self.records = []


class _Process:
    def __init__(self, parent: "_Process | None") -> None:
        self.parent = parent
        self.steps: list[Step] = list(parent.steps) if parent else []  # the outermost first
        self.program: str = parent.program if parent else ""
        self.is_in_compiler: bool = bool(parent and parent.is_in_compiler)
        self.may_become_step = False
        self.new_step: Step | None = None  # that its present program is
        self.of_exec: list[log.Record] = []  # the files that the kernel opens for its next program
        self.spare_dups = 0
        self.is_alive = True

    def ancestors(self) -> Iterator["_Process"]:
        process: _Process | None = self
        while process:
            yield process
            process = process.parent


class OpenSteps:
    """The steps of one traced command that have not ended."""

    def __init__(self) -> None:
        self._processes: dict[str, _Process] = {}
        self._last_writers: dict[str, _Process] = {}

    def around(self, pid: str) -> list[Step]:
        """List the steps that hold a process, the innermost first."""
        process = self._processes.get(pid)
        return process.steps[::-1] if process else []

    def started_by(self, pid: str) -> Step | None:
        process = self._processes.get(pid)
        return process.new_step if process else None

    def inherit(self, pid: str, inputs: Inputs) -> None:
        for step in self.around(pid):
            step.inherited.update(inputs)

    def add(self, record: log.Record) -> None:
        kind, pid, detail, subject = record
        if kind == log.STARTED:
            self._add_process(pid, detail, is_thread=bool(subject))
        process = self._processes.get(pid)
        if not process:
            return
        if kind == log.CONTEXT:
            self._start_step(process, record)
            return
        if kind == log.USED_STREAM and detail == "dup" and process.spare_dups:
            process.spare_dups -= 1
            return
        if process.steps:
            # Compiles that run side by side all name the same thousands of headers.
            record = (kind, sys.intern(pid), sys.intern(detail), sys.intern(subject))
        for step in process.steps:
            if not step.problem and not step.is_over:
                step.records.append(record)

        if kind in (log.REPLACE, log.UPDATE, log.DELETE):
            self._add_writer(process, subject)
        if kind == log.ENDED:
            self._end_process(process, pid, detail)
        elif kind == log.BECAME:
            self._add_program(process, record)
        elif kind in (log.EXECUTE, log.LINK):
            process.of_exec.append(record)
        elif process.of_exec:
            process.of_exec = []

    def _add_process(self, pid: str, parent: str, *, is_thread: bool) -> None:
        process = self._processes[pid] = _Process(self._processes.get(parent))
        for step in process.steps:
            is_own = is_thread and parent in step.threads
            (step.threads if is_own else step.descendants).add(pid)

    def _end_process(self, process: _Process, pid: str, status: str) -> None:
        del self._processes[pid]
        process.is_alive = False
        signal = int(status) & 0x7F if status.isdigit() else 0
        for step in process.steps:
            step.descendants.discard(pid)
            if step.pid == pid:
                step.is_over = True
                step.give_up("it has ended")
            elif signal not in (0, 13):  # SIGPIPE only says that a reader has had enough
                step.give_up("one of its processes was killed")
        process.steps = [step for step in process.steps if not step.is_over]

    def _add_program(self, process: _Process, record: log.Record) -> None:
        _, _, arguments, program = record
        name = os.path.basename(program)
        # The traced command itself is the action's, and what a compiler runs is a part of its step.
        is_first = not process.parent and not process.program
        process.may_become_step = not is_first and not process.is_in_compiler
        process.is_in_compiler |= bool(DRIVER_NAME.fullmatch(name))
        process.program = program
        process.spare_dups = 3 if _DUPLICATES_STREAMS.fullmatch(name) else 0
        process.of_exec.append(record)
        is_plain_cmake_tool = arguments.split(log.ARGUMENT_END)[1:2] == ["-E"]
        is_scheduler = name in _SCHEDULERS or (name == "cmake" and not is_plain_cmake_tool)
        # For -flto, gcc runs Make on temporary files that it has just made.
        if is_scheduler and not process.is_in_compiler:
            process.may_become_step = False
            for step in process.steps:
                step.give_up(f"it runs {name}, which goes by the times of files")

    def _start_step(self, process: _Process, context: log.Record) -> None:
        _, pid, _, folder = context
        process.new_step = None
        # CMake tries compilers in folders with random names.
        if process.may_become_step and "/CMakeFiles/" not in folder:
            step = process.new_step = Step(pid, process.program, context)
            step.records = [(log.STARTED, pid, "0", ""), *process.of_exec]
            process.steps.append(step)
        process.of_exec = []

    def _add_writer(self, process: _Process, path: str) -> None:
        last = self._last_writers.get(path, process)
        self._last_writers[path] = process
        if last is process:
            return
        sharing = _without(last.steps, process.steps)
        if last.is_alive and last not in process.ancestors():  # it may still have the file open
            sharing += _without(process.steps, last.steps)
        for step in sharing:
            step.shared_paths.add(path)


def _without(steps: Iterable[Step], others: list[Step]) -> list[Step]:
    return [step for step in steps if step not in others and not step.is_over]


def _text(digits: str) -> str:
    return os.fsdecode(bytes.fromhex(digits))
