"""Infer from a trace the inputs of each task of a build.

A path that the build changed is an output. Any other path that it accessed is an input, whoever
wrote it. An input that is no longer as the build saw it is MODIFIED_DURING_BUILD, and the result
is then not used again.
"""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from ..action import Input, Inputs, Kind
from ..generated import Generated
from ..system import files
from ..system.scripts import may_be_script, read_text
from . import packages
from .areas import Area
from .environment import environment_inputs
from .fingerprints import MODIFIED_DURING_BUILD, Fingerprints
from .log import NOTHING
from .outputs import GIT_INDEX, ChangedPaths, state_now
from .processes import SCHEDULER
from .tasks import CHANGES, SYSTEM, TIMES, Task, merge_inputs
from .trace import CONTENT, STATUS, Activity, Trace

# file(TIMESTAMP a.c when)
_USES_FILE_STATUS = re.compile(r"(?i)file\s*\(\s*(SIZE|TIMESTAMP)\b|IS_NEWER_THAN")
_GLOB_CALL = re.compile(r"(?i)\bfile\s*\(\s*GLOB\w*([^)]*)")  # file(GLOB sources *.c)
_ASSEMBLER_READ = re.compile(r"\.inc(lude|bin)\b(?!\s*[(=;,)])")  # asm(".include \"x.inc\"")
_SECOND_NS = 1_000_000_000


class History(NamedTuple):
    """What is known of an operator's build apart from its log."""

    operator: str = ""
    earlier: Collection[str] = ()  # the outputs of tasks that ran before, and still stand
    generated: Mapping[str, Generated] = {}  # what its earlier builds had left in the tree
    declared: Collection[str] = ()  # the outputs of its rules


class Inference:
    """What can be inferred from one trace."""

    def __init__(
        self,
        trace: Trace,
        fingerprints: Fingerprints,
        started_ns: int,
        history: History = History(),  # noqa: B008, as it is frozen
    ) -> None:
        self._trace = trace
        self._fingerprints = fingerprints
        self._started_ns = started_ns
        self._history = history
        self.outputs = outputs = ChangedPaths(trace)
        self.used = {path for activity in trace.activities.values() for path in activity.uses}
        # Ignore outputs outside the tree that no task reads, such as a log in /tmp.
        self._relevant_outputs = {
            path
            for path in outputs.paths
            if path in self.used or trace.areas[path] is Area.OWN or trace.areas.is_in_tree(path)
        }.union(outputs.elsewhere())
        self._changed_names: defaultdict[str, set[str]] = defaultdict(set)  # by their folders
        for path in (*outputs.in_tree(), *history.earlier):
            self._changed_names[os.path.dirname(path)].add(os.path.basename(path))
        # Resolving a path asks after each folder above it. These lie elsewhere on another machine.
        self._parent_folders = {
            folder
            for path in (*trace.old_states, *fingerprints.roots.folders.values())
            for folder in files.folders_above(path)
            if trace.areas[folder] is not Area.OWN
            and not (folder in history.generated and folder in trace.queried)
        }
        self.scripts = {
            path: text
            for path in trace.read
            if trace.areas[path] is Area.USER
            and (path not in outputs.paths or path in outputs.rewritten)
            and (may_be_script(path) or path in trace.read_by_cmake)
            and (text := read_text(path))
        }
        # What is in a folder that was renamed into place seems to have been there before.
        trace.read_outputs |= trace.read & outputs.paths - outputs.rewritten
        uses_status = any(map(_USES_FILE_STATUS.search, self.scripts.values()))
        self._unpatched = {
            path: fingerprints.digests.earlier_fingerprint(path, trace.old_states[path])
            or MODIFIED_DURING_BUILD
            for path in outputs.rewritten
            if trace.areas[path] is Area.USER
        }
        self._content_depth = STATUS if uses_status else CONTENT

    def tasks(self) -> dict[str, Task]:
        activities = self._trace.activities
        tasks = {name: self._task(activity) for name, activity in activities.items()}
        for name in tasks.keys() - {SCHEDULER}:
            tasks[name] = tasks[name].merged(self._early_accesses(activities[name]))

        # Make checks many files that a task reads too, and the task says more of them.
        of_make = tasks.pop(SCHEDULER, Task({})).inputs
        in_tasks = {path for name in tasks for path in activities[name].accesses}
        probed = {
            input: fingerprint
            for input, fingerprint in of_make.items()
            if input.kind is Kind.EXISTS and input.subject not in in_tasks
        }
        compared = {input: of_make[input] for input in of_make if input.kind is Kind.FILE}

        installed = tasks.pop(SYSTEM, Task({})).inputs
        others = environment_inputs(self._trace, self.scripts, self._fingerprints)
        environment = {input: self._fingerprints.take(input) for input in others}
        tasks[SYSTEM] = Task(merge_inputs([installed, probed, environment, self._trace.inherited]))
        tasks[TIMES] = Task(compared)
        tasks[CHANGES] = Task(self.changes)
        return tasks

    def writers(self) -> dict[str, str]:
        """Return the task that changed each output."""
        activities = self._trace.activities.items()
        return {
            path: name for name, done in activities for path in self.outputs.among(done.changes)
        }

    @functools.cached_property
    def changes(self) -> Inputs:
        """Return the inputs that say what the build changed outside its folder."""
        inputs = {}
        history = self._history
        in_tree = self.outputs.in_tree()
        for path in (*in_tree, *self.outputs.elsewhere()):
            input = Input(Kind.CHANGE, path)
            after = self._fingerprints.take(input)
            change = self.outputs.change(path, after, history.generated, history.declared)
            inputs[input] = change.fingerprint
        # The build might use or remove a file that the user puts into such a folder.
        for path in in_tree:
            if "d" in (state_now(path), self._trace.old_states.get(path)):
                inputs[Input(Kind.LISTING, path)] = self._listing(path, ())
        return inputs

    def has_unsafe_ccache_hit(self) -> bool:
        """Tell whether ccache or distcc gave an object that may depend on untraced files."""
        spared = [run for run in self._trace.cached_compiles if run.was_spared]
        if any(run.has_unknown_tool or not run.has_preprocessed for run in spared):
            return True
        read: set[str] = set()
        for run in spared:
            activity = self._trace.activities[run.task]
            read.update(self._trace.read.intersection(activity.accesses), activity.uses)
        return any(_ASSEMBLER_READ.search(read_text(path)) for path in read)

    def _is_output(self, path: str) -> bool:
        area = self._trace.areas[path]
        if area is Area.OWN or path in self.outputs.paths:
            return True
        if area is Area.INSTALLED and not self._trace.has_changed_installed:  # as most paths are
            return path in self._history.earlier
        return path in self._history.earlier or self.outputs.is_in_new_folder(path)

    def _task(self, activity: Activity) -> Task:
        trace = self._trace
        inputs: dict[Input, str] = {}
        uses: set[str] = set()
        probes: set[str] = set()
        for path, depth in activity.accesses.items():
            if path in self._parent_folders and trace.first_states[path] == "d":
                continue
            if not self._is_output(path):
                inputs.update([self._input(path, depth)])
            elif trace.first_states[path] == NOTHING:
                probes.add(path)
            else:
                uses.add(path)
        for path in activity.uses:
            if self._is_output(path):
                uses.add(path)
            elif trace.old_states[path] != "d":  # it was opened for writing, but is as it was
                inputs.update([self._file_input(path, trace.old_states[path])])

        listed = set()
        for folder, text in activity.listings.items():
            paths = [f"{folder}/{name}" for name in text.split("/") if name]
            uses.update(filter(self._is_output, paths) if self.outputs.paths else ())
            if self._is_output(folder):
                listed.add(folder)
            elif self._is_only_imported_from(folder):
                names = self._fingerprints.of_packages(text.split("/")[:-1])
                inputs[Input(Kind.PACKAGES, folder)] = names
            else:
                inputs[Input(Kind.LISTING, folder)] = self._listing(folder, paths)

        outputs = self.outputs.among(activity.changes) & self._relevant_outputs
        uses.update(filter(self._is_output, {os.path.dirname(path) for path in outputs}))
        return Task(inputs, outputs, uses, probes, listed, activity.has_failed)

    def _is_only_imported_from(self, folder: str) -> bool:
        trace = self._trace
        is_site = folder.endswith("-packages") and trace.areas[folder] is Area.INSTALLED
        if not is_site or folder in trace.listed_by_others:
            return False
        generated = (read_text(path) for path in trace.read_outputs if path.endswith(".py"))
        written = (text for path, text in self.scripts.items() if _may_be_python(path, text))
        return not packages.may_enumerate([*written, *generated, *trace.python_lines])

    def _early_accesses(self, activity: Activity) -> Task:
        """Return the inputs for what a task saw before another task changed it.

        The result is then not that of the tree as the build left it, so the next build runs again.
        """
        trace, history = self._trace, self._history
        is_compile = any(path.endswith(".o") for path in activity.changes)
        inputs = {}
        for path in self.outputs.paths.intersection(activity.accesses).difference(activity.changes):
            is_expected = path in history.generated or path in history.declared
            if is_expected or trace.areas[path] is not Area.USER or "/.git/" in path:
                continue
            first = trace.first_states[path]
            is_new_header = is_compile and first == NOTHING and os.path.isfile(path)
            if first.startswith("l") or is_new_header:
                inputs[Input(Kind.EXISTS, path)] = self._fingerprints.of_state(first)
            elif path in self._unpatched and activity.accesses[path] == CONTENT:
                inputs[Input(Kind.FILE, path)] = self._unpatched[path]
        return Task(inputs, has_failed=activity.has_failed)

    @functools.cached_property
    def _globbed_too_early(self) -> set[str]:
        """Return the new files that a file(GLOB) would find now, but ran too early for."""
        calls = (call for text in self.scripts.values() for call in _GLOB_CALL.findall(text))
        words = (word.strip('"') for call in calls for word in call.split() if "*" in word)
        patterns = set(map(os.path.basename, words))
        late = set()
        for path, writer in self.writers().items() if patterns else ():
            folder, name = os.path.split(path)
            is_new = self._trace.old_states.get(path) == NOTHING and os.path.isfile(path)
            is_listed_by_writer = folder in self._trace.activities[writer].listings
            is_match = any(fnmatchcase(name, pattern) for pattern in patterns)
            if is_new and is_match and not is_listed_by_writer:
                late.add(path)
        return late.difference(self._history.declared)

    def _listing(self, folder: str, paths: Collection[str]) -> str:
        """Return the fingerprint of a folder in which the build saw these paths."""
        gone = filter(self.outputs.is_temporary, self.outputs.paths.intersection(paths))
        names = set(map(os.path.basename, set(paths).difference(gone)))
        if not self._trace.areas.is_in_tree(folder):
            return self._fingerprints.of_names(folder, names)
        operator, _, generated, _ = self._history
        changed = self._changed_names[folder]
        unlisted = () if self._is_output(folder) else changed - names
        late = {name for name in unlisted if f"{folder}/{name}" in self._globbed_too_early}
        changed = changed - late
        seen = [*late, *(name for name in names - changed if f"{folder}/{name}" in generated)]
        return self._fingerprints.of_names_in_tree(
            folder, names, operator, changed=changed, generated=seen
        )

    def _input(self, path: str, depth: int) -> tuple[Input, str]:
        state = self._trace.first_states[path]
        is_file = state[:1] in ("f", "x")
        if is_file and (depth >= self._content_depth or GIT_INDEX.search(path)):
            return self._file_input(path, state)
        if path in self._trace.touched:
            state = state_now(path) if is_file else state
        elif path in self._trace.unstable:
            # A file that is only looked for may be edited, but it may not come or go.
            was_always_a_file = is_file and state_now(path)[:1] == state[:1]
            if not was_always_a_file:
                return Input(Kind.EXISTS, path), MODIFIED_DURING_BUILD
        elif state == NOTHING and self._trace.areas[path] is Area.INSTALLED:
            path = self._highest_absent(path)
        return Input(Kind.EXISTS, path), self._fingerprints.of_state(state)

    def _highest_absent(self, path: str) -> str:
        """Return the highest absent folder, which stands for hundreds of probes in it."""
        folder = os.path.dirname(path)
        if self._trace.areas[folder] is not Area.INSTALLED or os.path.lexists(folder):
            return path
        return self._highest_absent(folder)

    def _file_input(self, path: str, state: str) -> tuple[Input, str]:
        if GIT_INDEX.search(path):  # git rewrites it as it reads it, but not what it lists
            index = Input(Kind.GIT_INDEX, path)
            return index, self._fingerprints.take(index)
        return Input(Kind.FILE, path), self._content(path, state)

    def _content(self, path: str, state: str) -> str:
        """Return a file's fingerprint, if the file is still as the build saw it."""
        fingerprint = self._fingerprints.take(Input(Kind.FILE, path))
        now = state_now(path)
        if path in self._trace.touched:
            # As by chmod, so only its size and its inode can be compared.
            is_same = now[1:].split()[::3] == state[1:].split()[::3]
        else:
            is_same = now == state and not self._may_hide_an_edit(state)
        return fingerprint if is_same else MODIFIED_DURING_BUILD

    def _may_hide_an_edit(self, state: str) -> bool:
        """Tell whether times are whole seconds, so that a second edit may leave no sign."""
        fields = state.split()
        changed_ns = int(fields[2]) if len(fields) == 4 else 1
        return changed_ns % _SECOND_NS == 0 and 0 <= changed_ns - self._started_ns < 60 * _SECOND_NS


def _may_be_python(path: str, text: str) -> bool:
    """Tell whether a script is Python, or gives Python some code, as in a here-document."""
    return path.endswith(".py") or "import " in text
