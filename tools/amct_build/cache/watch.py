"""Gather, from the tracer's logs, what each step of one build looked at and changed.

Whether a path is an input is known only at the end: a step may write what another looked for.
So this module only records, and `conclusions.py` draws the conclusions.
"""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from ..regex import regex
from . import trace_log as log
from .areas import Area, Areas
from .processes import SCHEDULER, CachedCompile, Process

# How much of a path a process learnt.
PRESENCE = 0
STATUS = 1  # by CMake, which asks for every source's status only to see that it is a file
CONTENT = 2

SYSTEM = "system"  # stands for all steps where installed files are concerned

# /var/run/nscd/socket
_NAME_SERVICES = regex(r"/(var/)?run/(nscd|systemd/userdb)/|/var/lib/sss/")
_PROFILES = (".gcda", ".profdata")  # ccache reads these for the compiler


class Activity:
    """What one step did."""

    def __init__(self) -> None:
        self.looks: dict[str, int] = {}  # at paths that this build had not changed
        self.listings: dict[str, str] = {}  # the names in each folder
        self.uses: set[str] = set()  # of paths that this build had changed
        self.changes: set[str] = set()
        self.has_failed = False


class Watch:
    def __init__(self, areas: Areas) -> None:
        self.areas = areas
        self.activities: defaultdict[str, Activity] = defaultdict(Activity)
        self.first_states: dict[str, str] = {}  # of each path that was looked at
        self.unsteady: set[str] = set()  # seen in two states, though the build did not change them
        self.old_states: dict[str, str] = {}  # of each changed path, before its first change
        self.read: set[str] = set()  # opened before any change, and not by git
        self.read_by_cmake: set[str] = set()  # it fills in $ENV{NAME} in a template of any name
        self.updated: set[str] = set()  # changed with some of the old content left
        self.touched: set[str] = set()
        self.private: set[str] = set()  # changed by ccache for its own purposes
        self._byte_code: list[str] = []  # written for the user's scripts
        self.programs: set[str] = set()  # looked for on PATH
        self.has_searched_prefixes = False  # those above the folders of PATH
        self.has_run_own_program = False
        self.asks_for_native_code = False
        self.cached_compiles: list[CachedCompile] = []
        self.unseen = ""  # why the log may lack some of what the result depends on
        self.hindered = ""  # why the build must be run again without the tracer
        self._bound: set[str] = set()

    def add_log(self, path: Path, step: str) -> None:
        """Take in one command. It is the one `step`, or with SCHEDULER a Make or a Ninja."""
        processes: dict[str, Process] = {}
        try:
            for record in log.read_log(path):
                kind, pid, detail, _ = record
                if kind == log.STARTED and detail == "0":
                    processes[pid] = Process(None, step, schedules=step == SCHEDULER)
                elif kind == log.STARTED and detail in processes:
                    processes[pid] = processes[detail].fork()
                elif pid in processes:
                    self._add_record(processes[pid], record)
                elif kind != log.ENDED:
                    raise log.BrokenLogError
        except log.BrokenLogError:
            self.unseen = "the tracer's log is not whole"

    def add_misses(self, step: str, paths: Iterable[str]) -> None:
        """Take in paths that a step was spared looking for, and that were not there."""
        process = Process(None, step, schedules=False)
        for path in paths:
            self._add_look(process, step, log.PROBE, log.NOTHING, path)

    def remove_byte_code(self) -> None:
        """Python would trust it after an edit that keeps a script's size and time."""
        for path in reversed(self._byte_code):
            with contextlib.suppress(OSError):
                os.rmdir(path) if os.path.isdir(path) else os.unlink(path)

    def _add_record(self, process: Process, record: log.Record) -> None:
        kind, _, detail, subject = record
        if kind == log.BECAME:
            self._add_program(process, subject, detail)
        elif kind == log.ENDED:
            self._add_end(process, detail)
        elif process.step is None:
            process.early_records.append(record)
        elif kind in log.LOOKS:
            self._add_look(process, process.step, kind, detail, subject)
        elif kind in log.CHANGES:
            self._add_change(process, process.step, kind, detail, subject)
        elif kind == log.BIND:
            self._bound.add(subject)
        elif kind == log.CONNECT:
            self._add_connection(process, subject)
        elif kind == log.UNSEEN:
            self.unseen = f"what {process.program} reads cannot be seen, as {subject}"
        elif kind == log.HINDERED:
            self.hindered = f"{process.program} cannot be watched, as {subject}"
        else:
            raise log.BrokenLogError

    def _add_program(self, process: Process, program: str, arguments: str) -> None:
        was_cached = process.cached_compile
        process.become(program, arguments)
        if process.cached_compile and not was_cached:
            self.cached_compiles.append(process.cached_compile)
        if "=native" in arguments:
            self.asks_for_native_code = True
        self._add_early_records(process)

    def _add_end(self, process: Process, status: str) -> None:
        if process.step is None:  # a thread, or a command that could not start
            process.step = process.target
            self._add_early_records(process)
        # Only the commands that Make or CMake ran count, not all that those tried.
        parent = process.parent
        if status != "0" and parent and (parent.schedules or not parent.parent):
            self.activities[process.step].has_failed = True

    def _add_early_records(self, process: Process) -> None:
        records, process.early_records = process.early_records, []
        for record in records:
            self._add_record(process, record)

    def _add_connection(self, process: Process, address: str) -> None:
        cached_compile = process.cached_compile
        is_for_compiling = process.is_cache or (cached_compile and process.program == "ssh")
        if not (is_for_compiling or address in self._bound or _NAME_SERVICES.match(address)):
            self.unseen = f"{process.program} connects to {address}, which cannot be watched"

    def _add_look(self, process: Process, step: str, kind: str, state: str, path: str) -> None:
        area = self.areas[path]
        if area is Area.SHIMS:
            return self._add_search(path)
        if area is Area.IGNORED or area is Area.BYTE_CODE:
            return None
        is_seeking_untracked = process.program == "git" and not path.endswith("/.git")
        if area is Area.OUTPUT and is_seeking_untracked:
            return None
        if path in self.private or (
            process.is_cache and not _concerns_compiler(process, kind, path)
        ):
            return None

        activity = self.activities[SYSTEM if area is Area.INSTALLED else step]
        if kind == log.LIST:
            # Make and Python list the folder of each file that they run, a temporary one too.
            if path not in self.areas.temporary or process.program == "cmake":
                activity.listings.setdefault(path, state)
        elif path in self.old_states:
            activity.uses.add(path)
            self.has_run_own_program |= kind == log.EXECUTE
            if kind == log.READ and path in self.updated:
                self.read.add(path)
        else:
            self._add_state(f"l{state}" if kind == log.LINK else state, path)
            depth = _depth(process, kind, area, path)
            if depth >= activity.looks.get(path, PRESENCE):
                activity.looks[path] = depth
            if kind in (log.READ, log.EXECUTE) and state != log.NOTHING:
                self._add_read(process, state, path)
        return None

    def _add_read(self, process: Process, state: str, path: str) -> None:
        if state == "o":
            self.unseen = f"{process.program} reads {path}, which is a pipe or a device"
        if process.program == "cmake":
            self.read_by_cmake.add(path)
        if process.program != "git":
            self.read.add(path)

    def _add_state(self, state: str, path: str) -> None:
        first = self.first_states.setdefault(path, state)
        # A bare "l" only repeats the record of the link, which came before it.
        if first != state and state != "l":
            self.unsteady.add(path)

    def _add_search(self, path: str) -> None:
        """Every search of PATH starts in the folder of the shims."""
        folder, name = os.path.split(path)
        if folder.endswith("/prefix/bin"):
            self.programs.add(name)
        elif name not in ("prefix", "bin"):
            self.has_searched_prefixes = True

    def _add_change(self, process: Process, step: str, kind: str, state: str, path: str) -> None:
        area = self.areas[path]
        if area is Area.BYTE_CODE and kind != log.DELETE and state == log.NOTHING:
            if self.areas.is_users_byte_code(path):
                self._byte_code.append(path)
            return
        if area in (Area.IGNORED, Area.BYTE_CODE, Area.SHIMS):
            return
        exists = state != log.NOTHING
        if (kind == log.MAKE_FOLDER and exists) or (kind == log.DELETE and not exists):
            return
        if kind == log.TOUCH or (kind == log.UPDATE and exists and process.program == "touch"):
            self.touched.add(path)
            return
        if path not in self.old_states:
            self.old_states[path] = state
            if kind == log.UPDATE and exists:
                self.updated.add(path)
        is_object = area is Area.OWN or "/CMakeFiles/" in path
        if (process.is_cache and not is_object) or path in self.private:
            self.private.add(path)
        else:
            self.activities[step].changes.add(path)


def _concerns_compiler(process: Process, kind: str, path: str) -> bool:
    """Whether ccache looks at a path on the compiler's behalf, and not for its own store."""
    if kind in (log.EXECUTE, log.LINK) or path.endswith(_PROFILES):
        return True
    name = os.path.basename(path)
    return kind == log.READ and any(word.endswith(name) for word in process.arguments)


def _depth(process: Process, kind: str, area: Area, path: str) -> int:
    if kind in (log.READ, log.EXECUTE):
        return PRESENCE if process.step == SCHEDULER else CONTENT
    if kind != log.STAT or process.step == SCHEDULER:
        return PRESENCE
    if process.program == "cmake":
        return PRESENCE if area is Area.INSTALLED else STATUS
    # Python, git and Make take a file's size and time for its content, and may never open it.
    return CONTENT if area is not Area.INSTALLED or path.endswith(".py") else PRESENCE
