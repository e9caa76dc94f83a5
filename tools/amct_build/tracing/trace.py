"""Gather, from the tracer's logs, each file access of one build, task by task.

Whether a path is an input is known only at the end: a task may write what another probed for.
So this module only records, and `infer.py` infers the inputs.
"""

import contextlib
import os
import re
from collections import defaultdict

from ..action import Input, Kind
from ..system import elf, loader_cache
from ..system.compilers import LINKER_NAME, NATIVE_FLAG
from . import log
from .areas import Area, Areas
from .processes import SCHEDULER, CachedCompile, Process
from .tasks import SYSTEM

# How much of a path a process learnt.
PRESENCE = 0
STATUS = 1  # by CMake, which asks for every source's status only to see that it is a file
CONTENT = 2

# /var/run/nscd/socket
_NAME_SERVICES = re.compile(
    r"/(var/)?run/(nscd|nslcd|systemd/userdb|(samba/)?winbindd)/|/var/lib/sss/|/tmp/\.winbindd/"
)
# What programs ask the kernel to choose their threads and their memory, and devices of no driver.
_ROUTINE = re.compile(
    r"""/proc | /(sys|dev)$ | /sys/(fs|kernel)\b | /sys/devices(/system(/cpu)?)?$
      | /sys/devices/system/(node|cpu/(online|offline|possible|present|kernel_max|cpufreq))
      | /sys/devices/system/cpu/cpu\d+($|/(online|topology|cpufreq))
      | /dev/(null|zero|full|u?random|tty|console|pts|ptmx|fd|std(in|out|err)|shm|log)\b
    """,
    re.VERBOSE,
)
_PROFILES = (".gcda", ".profdata")  # ccache reads these for the compiler


class Activity:
    """What one task did."""

    def __init__(self) -> None:
        self.accesses: dict[str, int] = {}  # to paths that this build had not changed
        self.listings: dict[str, str] = {}  # the names in each folder
        self.uses: set[str] = set()  # of paths that this build had changed
        self.changes: set[str] = set()
        self.has_failed = False


class Trace:
    def __init__(self, areas: Areas) -> None:
        self.areas = areas
        self.activities: defaultdict[str, Activity] = defaultdict(Activity)
        self.first_states: dict[str, str] = {}  # of each path that was looked at
        self.unstable: set[str] = set()  # seen in two states, though the build did not change them
        self.old_states: dict[str, str] = {}  # of each changed path, before its first change
        self.read: set[str] = set()  # opened before any change, and not by git
        self.queried: set[str] = set()  # looked at before any change, and not only to write over it
        self.read_outputs: set[str] = set()  # opened after a change
        self.run_code: set[str] = set()  # programs, and the libraries that they loaded
        self.replaced: set[str] = set()  # as a folder is by one that is renamed into its place
        self.confirmed: set[str] = set()  # left alone, as they already held what was to be written
        self.read_by_cmake: set[str] = set()  # it fills in $ENV{NAME} in a template of any name
        self.updated: set[str] = set()  # changed with some of the old content left
        self.touched: set[str] = set()
        self.private: set[str] = set()  # changed by ccache for its own purposes
        self._byte_code: list[str] = []  # written for the user's scripts
        self.programs: set[str] = set()  # looked for on PATH, whether they ran or not
        self.python_lines: set[str] = set()  # the arguments of each Python, but for paths
        self.listed_by_others: set[str] = set()  # folders that a program other than Python listed
        self.has_searched_prefixes = False  # those above the folders of PATH
        self.has_asked_loader_cache = False
        self.machine_inputs: set[Input] = set()  # on its processor, its devices and /sys
        self.abandoned: dict[str, str] = {}  # a program that was killed, by the file that it wrote
        self.cached_compiles: list[CachedCompile] = []
        self.uncacheable_reason = ""  # why the log may lack some of what the result depends on
        self.untraceable_reason = ""  # why the build must be run again without the tracer
        self.inherited: dict[Input, str] = {}  # from the steps that were stood in for
        self.has_changed_installed = False
        self._bound: set[str] = set()
        self._task = SCHEDULER
        self._processes: dict[str, Process] = {}

    def start_command(self, task: str) -> None:
        """Expect the records of one command. It is one `task`; SCHEDULER means Make or Ninja."""
        self._task = task
        self._processes = {}

    def add(self, record: log.Record) -> None:
        """Take in one record. Raise `BrokenLogError` if it cannot be."""
        kind, pid, detail, _ = record
        processes = self._processes
        if kind == log.STARTED and detail == "0":
            processes[pid] = Process(None, self._task, schedules=self._task == SCHEDULER)
        elif kind == log.STARTED and detail in processes:
            processes[pid] = processes[detail].fork()
        elif pid in processes and kind not in log.FOR_STEPS:
            self._add_record(processes[pid], record)
        elif pid not in processes and kind != log.ENDED:
            raise log.BrokenLogError

    def remove_byte_code(self) -> None:
        """Remove the scripts' byte code, which Python would trust after an edit of equal size."""
        for path in reversed(self._byte_code):
            with contextlib.suppress(OSError):
                os.rmdir(path) if os.path.isdir(path) else os.unlink(path)

    def _add_record(self, process: Process, record: log.Record) -> None:
        kind, _, detail, subject = record
        if kind == log.BECAME:
            self._add_program(process, subject, detail)
        elif kind == log.ENDED:
            self._add_end(process, detail)
        elif kind == log.ABANDONED:
            self.abandoned[subject] = process.program
        elif kind == log.STOOD_IN:
            process.be_stood_in_for()
        elif process.task is None:
            process.early_records.append(record)
        elif kind in log.ACCESSES:
            self._add_access(process, process.task, kind, detail, subject)
        elif kind in log.CHANGES:
            self._add_change(process, process.task, kind, detail, subject)
        elif kind == log.BIND:
            self._bound.add(subject)
        elif kind == log.CONNECT:
            self._add_connection(process, subject)
        elif kind == log.UNCACHEABLE:
            self.uncacheable_reason = f"what {process.program} reads cannot be seen, as {subject}"
        elif kind == log.UNTRACEABLE:
            self.untraceable_reason = f"{process.program} cannot be traced, as {subject}"
        else:
            raise log.BrokenLogError

    def _add_program(self, process: Process, program: str, arguments: str) -> None:
        was_cached = process.cached_compile
        process.become(program, arguments)
        if process.cached_compile and not was_cached:
            self.cached_compiles.append(process.cached_compile)
        if "=native" in arguments:  # -mtune=native changes the code, but not where it can run
            purpose = "" if NATIVE_FLAG.search(arguments) else "tuning"
            self.machine_inputs.add(Input(Kind.PROCESSOR, purpose))
        if process.program.startswith("python"):
            words = (word for word in process.arguments[1:] if not word.startswith("/"))
            self.python_lines.add(" ".join(words))
        if _tells_the_time(process):
            self.uncacheable_reason = "it runs `date`"
        self._add_early_records(process)

    def _add_end(self, process: Process, status: str) -> None:
        if process.task is None:  # a thread, or a command that could not start
            process.task = process.target
            self._add_early_records(process)
        # Only the commands that Make or CMake ran count, not all that those tried.
        parent = process.parent
        if status != "0" and parent and (parent.schedules or not parent.parent):
            self.activities[process.task].has_failed = True

    def _add_early_records(self, process: Process) -> None:
        records, process.early_records = process.early_records, []
        for record in records:
            self._add_record(process, record)

    def _add_connection(self, process: Process, address: str) -> None:
        cached_compile = process.cached_compile
        is_for_compiling = process.is_cache or (cached_compile and process.program == "ssh")
        if not (is_for_compiling or address in self._bound or _NAME_SERVICES.match(address)):
            self.uncacheable_reason = (
                f"{process.program} connects to {address}, which cannot be traced"
            )

    def _add_access(self, process: Process, task: str, kind: str, state: str, path: str) -> None:
        area = self.areas[path]
        if area is Area.SHIMS:
            return self._add_search(path)
        if area is Area.KERNEL:
            return self._add_kernel_access(process, kind, state, path)
        if area is Area.IGNORED or area is Area.BYTE_CODE:
            return None
        if path == loader_cache.PATH and state != log.NOTHING and _looks_up_libraries(process):
            self.has_asked_loader_cache = True
            return None
        is_seeking_untracked = process.program == "git" and not path.endswith("/.git")
        if area is Area.OUTPUT and is_seeking_untracked:
            return None
        if path in self.private or (
            process.is_cache and not _concerns_compiler(process, kind, path)
        ):
            return None

        if area is Area.USER and kind == log.READ and _compares_before_writing(process, path):
            self.confirmed.add(path)
            return self._add_change(process, task, log.REPLACE, state, path)
        if _runs(process, kind, state, path):
            self.run_code.add(path)

        activity = self.activities[SYSTEM if area is Area.INSTALLED else task]
        if kind == log.LIST:
            # Make and Python list the folder of each file that they run, a temporary one too.
            if path not in self.areas.temporary or process.program == "cmake":
                activity.listings.setdefault(path, state)
            if not process.program.startswith("python"):
                self.listed_by_others.add(path)
        elif path in self.old_states:
            activity.uses.add(path)
            if _opens(process, kind, path) and process.task != SCHEDULER:
                self.read_outputs.add(path)
        else:
            self._add_state(f"l{state}" if kind == log.LINK else state, path)
            depth = _depth(process, kind, area, path)
            if depth >= activity.accesses.get(path, PRESENCE):
                activity.accesses[path] = depth
            if area is not Area.INSTALLED and not _only_prepares_to_write(process, kind, state):
                self.queried.add(path)
            # The build's own folder starts with no byte code, so Python must open a module there.
            is_opened = _opens(process, kind, path) and (kind != log.STAT or area is not Area.OWN)
            if is_opened and state != log.NOTHING:
                self._add_read(process, state, path)
        return None

    def _add_kernel_access(self, process: Process, kind: str, state: str, path: str) -> None:
        is_opened = kind in (log.READ, log.UPDATE, log.REPLACE)
        if path == "/proc/cpuinfo" and is_opened:
            self.machine_inputs.add(Input(Kind.PROCESSOR, "features"))
        elif path == "/dev" and kind == log.LIST:
            # The rest of the folder differs in each container.
            self.machine_inputs.add(Input(Kind.GLOB, "/dev/davinci*"))
        elif _ROUTINE.match(path):
            return
        elif is_opened and state == "o":
            self.uncacheable_reason = f"{process.program} opens the device {path}"
        else:
            kinds = {log.READ: Kind.KERNEL_FILE, log.LIST: Kind.LISTING}
            self.machine_inputs.add(Input(kinds.get(kind, Kind.EXISTS), path))

    def _add_read(self, process: Process, state: str, path: str) -> None:
        if state == "o":
            self.uncacheable_reason = f"{process.program} reads {path}, which is a pipe or a device"
        if process.program == "cmake":
            self.read_by_cmake.add(path)
        if process.program != "git":
            self.read.add(path)

    def _add_state(self, state: str, path: str) -> None:
        first = self.first_states.setdefault(path, state)
        # A bare "l" only repeats the record of the link, which came before it.
        if first != state and state != "l":
            self.unstable.add(path)

    def _add_search(self, path: str) -> None:
        """Note a search of PATH. Each one starts in the folder of the shims."""
        folder, name = os.path.split(path)
        if folder.endswith("/prefix/bin"):
            self.programs.add(name)
        elif name not in ("prefix", "bin"):
            self.has_searched_prefixes = True

    def _add_change(self, process: Process, task: str, kind: str, state: str, path: str) -> None:
        area = self.areas[path]
        if area is Area.BYTE_CODE and kind != log.DELETE and state == log.NOTHING:
            if self.areas.is_users_byte_code(path):
                self._byte_code.append(path)
            return
        if area is Area.KERNEL:
            self._add_kernel_access(process, kind, state, path)
        if area in (Area.IGNORED, Area.KERNEL, Area.BYTE_CODE, Area.SHIMS):
            return
        exists = state != log.NOTHING
        if (kind == log.MAKE_FOLDER and exists) or (kind == log.DELETE and not exists):
            return
        if kind == log.TOUCH or (kind == log.UPDATE and exists and process.program == "touch"):
            self.touched.add(path)
            return
        if kind == log.REPLACE:
            self.replaced.add(path)
            process.last_written = path
        if path not in self.old_states:
            self.old_states[path] = state
            if kind == log.UPDATE and exists:
                self.updated.add(path)
        is_object = area is Area.OWN or "/CMakeFiles/" in path
        if (process.is_cache and not is_object) or path in self.private:
            self.private.add(path)
        else:
            self.activities[task].changes.add(path)
            self.has_changed_installed |= area is Area.INSTALLED


def _tells_the_time(process: Process) -> bool:
    """Tell whether it is `date`, unless that only formats a given time, as with `-d @0`."""
    if not process.arguments or os.path.basename(process.arguments[0]) != "date":
        return False
    return not any("@" in word for word in process.arguments[1:] if not word.startswith("+"))


def _looks_up_libraries(process: Process) -> bool:
    """Tell whether only its loader reads the loader's cache, unlike `ldconfig -p` or `grep`."""
    is_named = any(loader_cache.PATH in word for word in process.arguments)
    return not is_named and not process.program.startswith("ldconfig")


def _opens(process: Process, kind: str, path: str) -> bool:
    """Tell whether a file's content is used. With byte code, Python only stats the source."""
    is_import = kind == log.STAT and path.endswith(".py") and process.program.startswith("python")
    return is_import or kind in (log.READ, log.EXECUTE)


def _runs(process: Process, kind: str, state: str, path: str) -> bool:
    if state == log.NOTHING:
        return False
    if kind != log.READ or not elf.is_library_name(path):
        return kind == log.EXECUTE
    is_copied = process.program in ("cmake", "cp", "install", "git")
    return not is_copied and not LINKER_NAME.fullmatch(process.program)


def _compares_before_writing(process: Process, path: str) -> bool:
    """Recognise configure_file(), which writes x.tmp123 and renames it unless x is the same."""
    return process.program == "cmake" and process.last_written.startswith(f"{path}.tmp")


def _only_prepares_to_write(process: Process, kind: str, state: str) -> bool:
    """Tell whether a program would end the same way, whatever it finds at a path that it writes."""
    program = process.program
    if program == "cmake":  # if(EXISTS) is a PROBE
        return kind == log.STAT
    if kind not in (log.STAT, log.PROBE):
        return False
    writes_files = program in ("cp", "install", "ln") or bool(LINKER_NAME.fullmatch(program))
    return program in ("rm", "mkdir") or (writes_files and state != "d")


def _concerns_compiler(process: Process, kind: str, path: str) -> bool:
    """Tell whether ccache reads a path on the compiler's behalf, and not for its own store."""
    if kind in (log.EXECUTE, log.LINK) or path.endswith(_PROFILES):
        return True
    name = os.path.basename(path)
    return kind == log.READ and any(word.endswith(name) for word in process.arguments)


def _depth(process: Process, kind: str, area: Area, path: str) -> int:
    if kind in (log.READ, log.EXECUTE):
        return PRESENCE if process.task == SCHEDULER else CONTENT
    if kind != log.STAT:
        return PRESENCE
    if process.task == SCHEDULER:  # by a file's time, Make chooses whether a rule runs
        return CONTENT if area is Area.USER and process.program != "cmake" else PRESENCE
    if process.program == "cmake":
        return PRESENCE if area is Area.INSTALLED else STATUS
    # Python, git and Make take a file's size and time for its content, and may never open it.
    return CONTENT if area is not Area.INSTALLED or path.endswith(".py") else PRESENCE
