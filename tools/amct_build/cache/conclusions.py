"""From what a watched build did to the facts that it depends on, step by step.

A path that the build changed is an output. Any other path that it looked at is an input, whoever
wrote it. An input that is not now as the build saw it is UNSETTLED, and no result with one is kept.
"""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from ..model import Facts
from ..system import files
from . import variables
from .areas import Area
from .changes import MADE
from .generated import Generated
from .inputs import UNSETTLED, Observer
from .outputs import GIT_INDEX, Outputs, state_now
from .processes import SCHEDULER
from .steps import Step, merge_facts
from .surroundings import facts_of_surroundings
from .trace_log import NOTHING
from .watch import CONTENT, STATUS, SYSTEM, Activity, Watch

# Two further steps, which hold only facts.
TIMES = "times"  # on the files whose times Make compared
CHANGES = "changes"  # on what the build changed outside its folder

# file(TIMESTAMP a.c when)
_USES_FILE_STATUS = re.compile(r"(?i)file\s*\(\s*(SIZE|TIMESTAMP)\b|IS_NEWER_THAN")
_GLOB_CALL = re.compile(r"(?i)\bfile\s*\(\s*GLOB\w*([^)]*)")  # file(GLOB sources *.c)
_ASSEMBLER_READ = re.compile(r"\.inc(lude|bin)\b(?!\s*[(=;,)])")  # asm(".include \"x.inc\"")
_SECOND_NS = 1_000_000_000


class Background(NamedTuple):
    """What is known of an operator's build apart from its log."""

    operator: str = ""
    earlier: Collection[str] = ()  # the outputs of steps that ran before, and still stand
    generated: Mapping[str, Generated] = {}  # what its earlier builds had left in the tree
    declared: Collection[str] = ()  # the outputs of its rules


class Conclusions:
    """What a watch shows."""

    def __init__(
        self,
        watch: Watch,
        observer: Observer,
        started_ns: int,
        background: Background = Background(),  # noqa: B008, as it is frozen
    ) -> None:
        self._watch = watch
        self._observer = observer
        self._started_ns = started_ns
        self._background = background
        self.outputs = outputs = Outputs(watch)
        self.used = {path for activity in watch.activities.values() for path in activity.uses}
        # The others, such as a log somewhere else, are nothing to any step.
        self._steering_outputs = {
            path
            for path in outputs.paths
            if path in self.used or watch.areas[path] is Area.OWN or watch.areas.is_in_tree(path)
        }.union(outputs.elsewhere())
        self._changed_names: defaultdict[str, set[str]] = defaultdict(set)  # by their folders
        for path in (*outputs.in_tree(), *background.earlier):
            self._changed_names[os.path.dirname(path)].add(os.path.basename(path))
        # Resolving a path asks after each folder above it. These lie elsewhere on another machine.
        self._on_the_way = {
            folder
            for path in (*watch.old_states, *observer.roots.folders.values())
            for folder in files.folders_above(path)
            if watch.areas[folder] is not Area.OWN
            and not (folder in background.generated and folder in watch.asked)
        }
        self.scripts = {
            path: text
            for path in watch.read
            if watch.areas[path] is Area.USER
            and (path not in outputs.paths or path in outputs.rewritten)
            and (variables.may_be_script(path) or path in watch.read_by_cmake)
            and (text := variables.read_text(path))
        }
        # What is in a folder that was renamed into place seems to have been there before.
        watch.read_outputs |= watch.read & outputs.paths - outputs.rewritten
        uses_status = any(map(_USES_FILE_STATUS.search, self.scripts.values()))
        # Now, before their new contents are looked up.
        self._unpatched = {
            path: observer.digests.earlier_fingerprint(path, watch.old_states[path]) or UNSETTLED
            for path in outputs.rewritten
            if watch.areas[path] is Area.USER
        }
        self._content_depth = STATUS if uses_status else CONTENT

    def steps(self) -> dict[str, Step]:
        activities = self._watch.activities
        steps = {name: self._step(activity) for name, activity in activities.items()}
        for name in steps.keys() - {SCHEDULER}:
            steps[name] = steps[name].merged(self._early_looks(activities[name]))
        # Make looks at many files that a step reads too, and the step says more of them.
        scheduler = steps.pop(SCHEDULER, Step({})).facts
        in_steps = {path for name in steps for path in activities[name].looks}
        only_scheduler = {
            fact: value
            for fact, value in scheduler.items()
            if fact.partition(":")[2] not in in_steps and fact.startswith("exists:")
        }
        system = steps.pop(SYSTEM, Step({}))
        surroundings = facts_of_surroundings(self._watch, self.scripts, self._observer)
        unseen = {fact: self._observer.look_up(fact) for fact in surroundings}
        steps[SYSTEM] = Step(merge_facts([system.facts, only_scheduler, unseen]))
        steps[TIMES] = Step({f: value for f, value in scheduler.items() if f.startswith("file:")})
        steps[CHANGES] = Step(self.changes)
        return steps

    def writers(self) -> dict[str, str]:
        """Return the step that changed each output."""
        activities = self._watch.activities.items()
        return {
            path: name for name, done in activities for path in self.outputs.among(done.changes)
        }

    @functools.cached_property
    def changes(self) -> Facts:
        facts = {}
        background = self._background
        in_tree = self.outputs.in_tree()
        for path in (*in_tree, *self.outputs.elsewhere()):
            after = self._observer.look_up(MADE + path)
            change = self.outputs.change(path, after, background.generated, background.declared)
            facts[MADE + path] = change.value
        # The build might use or remove a file that the user puts into such a folder.
        for path in in_tree:
            if "d" in (state_now(path), self._watch.old_states.get(path)):
                facts[f"names:{path}"] = self._listing(path, ())
        return facts

    def has_doubtful_hit(self) -> bool:
        """Whether ccache or distcc gave an object that may depend on more than the log shows."""
        spared = [run for run in self._watch.cached_compiles if run.was_spared]
        if any(run.has_unknown_tool or not run.has_preprocessed for run in spared):
            return True
        read: set[str] = set()
        for run in spared:
            activity = self._watch.activities[run.step]
            read.update(self._watch.read.intersection(activity.looks), activity.uses)
        return any(_ASSEMBLER_READ.search(variables.read_text(path)) for path in read)

    def _is_made(self, path: str) -> bool:
        if self._watch.areas[path] is Area.OWN or path in self.outputs.paths:
            return True
        return path in self._background.earlier or self.outputs.is_in_new_folder(path)

    def _step(self, activity: Activity) -> Step:
        watch = self._watch
        facts: dict[str, str] = {}
        uses: set[str] = set()
        misses: set[str] = set()
        for path, depth in activity.looks.items():
            if path in self._on_the_way and watch.first_states[path] == "d":
                continue
            if not self._is_made(path):
                facts.update([self._input(path, depth)])
            elif watch.first_states[path] == NOTHING:
                misses.add(path)
            else:
                uses.add(path)
        for path in activity.uses:
            if self._is_made(path):
                uses.add(path)
            elif watch.old_states[path] != "d":  # it was opened for writing, but is as it was
                facts[f"file:{path}"] = self._content(f"file:{path}", watch.old_states[path])

        listed = set()
        for folder, text in activity.listings.items():
            paths = [f"{folder}/{name}" for name in text.split("/") if name]
            uses.update(filter(self._is_made, paths) if self.outputs.paths else ())
            if self._is_made(folder):
                listed.add(folder)
            else:
                facts[f"names:{folder}"] = self._listing(folder, paths)

        outputs = self.outputs.among(activity.changes) & self._steering_outputs
        uses.update(filter(self._is_made, {os.path.dirname(path) for path in outputs}))
        return Step(facts, outputs, uses, misses, listed, activity.has_failed)

    def _early_looks(self, activity: Activity) -> Step:
        """Give the facts on what a step saw before another step changed it.

        The result is then not that of the tree as the build left it, so the next build runs again.
        """
        watch, background = self._watch, self._background
        is_compile = any(path.endswith(".o") for path in activity.changes)
        facts = {}
        for path in self.outputs.paths.intersection(activity.looks).difference(activity.changes):
            is_expected = path in background.generated or path in background.declared
            if is_expected or watch.areas[path] is not Area.USER or "/.git/" in path:
                continue
            first = watch.first_states[path]
            is_new_header = is_compile and first == NOTHING and os.path.isfile(path)
            if first.startswith("l") or is_new_header:
                facts[f"exists:{path}"] = self._observer.state_value(first)
            elif path in self._unpatched and activity.looks[path] == CONTENT:
                facts[f"file:{path}"] = self._unpatched[path]
        return Step(facts, has_failed=activity.has_failed)

    @functools.cached_property
    def _globbed_too_early(self) -> set[str]:
        """Return the new files that a file(GLOB) would find now, but ran too early for."""
        calls = (call for text in self.scripts.values() for call in _GLOB_CALL.findall(text))
        words = (word.strip('"') for call in calls for word in call.split() if "*" in word)
        patterns = set(map(os.path.basename, words))
        late = set()
        for path, writer in self.writers().items() if patterns else ():
            folder, name = os.path.split(path)
            is_new = self._watch.old_states.get(path) == NOTHING and os.path.isfile(path)
            is_listed_by_writer = folder in self._watch.activities[writer].listings
            is_match = any(fnmatchcase(name, pattern) for pattern in patterns)
            if is_new and is_match and not is_listed_by_writer:
                late.add(path)
        return late.difference(self._background.declared)

    def _listing(self, folder: str, paths: Collection[str]) -> str:
        """Give the value of a `names` fact for a folder in which the build saw these paths."""
        gone = filter(self.outputs.is_temporary, self.outputs.paths.intersection(paths))
        names = set(map(os.path.basename, set(paths).difference(gone)))
        if not self._watch.areas.is_in_tree(folder):
            return self._observer.listing_value(folder, names)
        operator, _, generated, _ = self._background
        changed = self._changed_names[folder]
        unlisted = () if self._is_made(folder) else changed - names
        late = {name for name in unlisted if f"{folder}/{name}" in self._globbed_too_early}
        changed = changed - late
        seen = [*late, *(name for name in names - changed if f"{folder}/{name}" in generated)]
        return self._observer.listing_in_tree(
            folder, names, operator, changed=changed, generated=seen
        )

    def _input(self, path: str, depth: int) -> tuple[str, str]:
        state = self._watch.first_states[path]
        if GIT_INDEX.search(path) and state != NOTHING:
            return f"index:{path}", self._observer.look_up(f"index:{path}")
        is_file = state[:1] in ("f", "x")
        if is_file and depth >= self._content_depth:
            return f"file:{path}", self._content(f"file:{path}", state)
        if path in self._watch.touched:
            state = state_now(path) if is_file else state
        elif path in self._watch.unsteady:
            # A file that is only looked for may be edited, but it may not come or go.
            was_always_a_file = is_file and state_now(path)[:1] == state[:1]
            if not was_always_a_file:
                return f"exists:{path}", UNSETTLED
        elif state == NOTHING and self._watch.areas[path] is Area.INSTALLED:
            path = self._highest_absent(path)
        return f"exists:{path}", self._observer.state_value(state)

    def _highest_absent(self, path: str) -> str:
        """One absent folder stands for the hundreds of headers that were looked for in it."""
        folder = os.path.dirname(path)
        if self._watch.areas[folder] is not Area.INSTALLED or os.path.lexists(folder):
            return path
        return self._highest_absent(folder)

    def _content(self, fact: str, state: str) -> str:
        """The value of a `file` fact, if the file is still as the build saw it."""
        path = fact.partition(":")[2]
        value = self._observer.look_up(fact)
        now = state_now(path)
        if path in self._watch.touched:
            # As by chmod, so only its size and its inode can be compared.
            is_same = now[1:].split()[::3] == state[1:].split()[::3]
        else:
            is_same = now == state and not self._may_hide_an_edit(state)
        return value if is_same else UNSETTLED

    def _may_hide_an_edit(self, state: str) -> bool:
        """Where times are whole seconds, a second edit in the same second leaves no sign."""
        fields = state.split()
        changed_ns = int(fields[2]) if len(fields) == 4 else 1
        return changed_ns % _SECOND_NS == 0 and 0 <= changed_ns - self._started_ns < 60 * _SECOND_NS
