"""From what a watched build did to the facts that it depends on, step by step.

A path that the build wrote before it read it is an output. Any other path that it looked at is an
input. An input that is not now as the build saw it is UNSETTLED, and no result with one is kept.
"""

import os
import stat
from collections.abc import Collection, Iterator

from ..model import Facts
from ..regex import regex
from . import variables
from .areas import Area
from .digests import signature
from .inputs import UNSETTLED, Observer
from .processes import COMPILE, SCHEDULER
from .steps import Step, merge_facts
from .surroundings import facts_of_surroundings
from .trace_log import NOTHING
from .watch import CONTENT, STATUS, SYSTEM, Activity, Watch

_GIT_INDEX = regex(r"\.git/(.+/)?index$")  # .git/index, or .git/worktrees/x/index
# file(TIMESTAMP a.c when)
_USES_FILE_STATUS = regex(r"(?i)file\s*\(\s*(SIZE|TIMESTAMP)\b|IS_NEWER_THAN")
_ASSEMBLER_READ = regex(r"\.inc(lude|bin)\b(?!\s*[(=;,)])")  # asm(".include \"x.inc\"")
_SECOND_NS = 1_000_000_000


def state_now(path: str) -> str:
    """A path's state, as the tracer would log it."""
    try:
        status = os.lstat(path)
    except OSError:
        return NOTHING
    if stat.S_ISLNK(status.st_mode):
        return "l"
    if stat.S_ISREG(status.st_mode):
        return ("x" if status.st_mode & 0o100 else "f") + signature(status)
    return "d" if stat.S_ISDIR(status.st_mode) else "o"


def _folders_above(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path
    yield "/"


class Conclusions:
    """What a watch shows. `earlier` are the outputs of steps that ran before, and still stand."""

    def __init__(
        self, watch: Watch, observer: Observer, started_ns: int, earlier: Collection[str] = ()
    ) -> None:
        self._watch = watch
        self._observer = observer
        self._started_ns = started_ns
        self._earlier = earlier
        changed = set(filter(self._has_changed, watch.old_states))
        self._new_folders = tuple(
            f"{path}/"
            for path in changed
            if watch.areas[path] is not Area.OWN and watch.old_states[path] == NOTHING
        )
        # Git rewrites its index as it reads it, but not what the index lists.
        changed = {path for path in changed if not _GIT_INDEX.search(path)}
        # What was read and then rewritten is an input that is gone.
        self.rewritten = {p for p in changed & watch.read if not p.startswith(self._new_folders)}
        self.updated = changed & watch.updated
        self.outputs = {
            path for path in changed if watch.areas[path] is Area.OWN or path not in self.rewritten
        }
        self.used = {path for activity in watch.activities.values() for path in activity.uses}
        # The others, such as a log somewhere else, are nothing to any step.
        self._steering_outputs = {
            path
            for path in self.outputs
            if path in self.used or watch.areas[path] is Area.OWN or watch.areas.is_in_tree(path)
        }
        # Resolving a path asks after each folder above it. These lie elsewhere on another machine.
        self._on_the_way = {
            folder
            for path in (*watch.old_states, *observer.roots.folders.values())
            for folder in _folders_above(path)
            if watch.areas[folder] is not Area.OWN
        }
        self.scripts = {
            path: text
            for path in watch.read - self.outputs
            if watch.areas[path] is Area.USER
            and (variables.may_be_script(path) or path in watch.read_by_cmake)
            and (text := variables.read_text(path))
        }
        uses_status = any(map(_USES_FILE_STATUS.search, self.scripts.values()))
        self._content_depth = STATUS if uses_status else CONTENT

    def steps(self) -> dict[str, Step]:
        activities = self._watch.activities
        steps = {name: self._step(name, activity) for name, activity in activities.items()}
        # Make looks at many files that a step reads too, and the step says more of them.
        scheduler = steps.pop(SCHEDULER, Step({}))
        in_steps = {path for name in steps for path in activities[name].looks}
        only_scheduler = {
            fact: value
            for fact, value in scheduler.facts.items()
            if fact.partition(":")[2] not in in_steps and fact.startswith("exists:")
        }
        system = steps.pop(SYSTEM, Step({}))
        surroundings = facts_of_surroundings(self._watch, self.scripts, self._observer)
        unseen = {fact: self._observer.look_up(fact) for fact in surroundings}
        steps[SYSTEM] = Step(merge_facts([system.facts, only_scheduler, unseen]))
        return steps

    def generated_files(self) -> list[str]:
        """The outputs in the tree that hold nothing of what was there before."""
        paths = []
        for path in self.outputs - self.updated - self._watch.private:
            if self._watch.areas.is_in_tree(path) and "/.git/" not in path:
                paths.append(path)
                # What is in a folder that was renamed into place has no records of its own.
                for parent, folders, names in os.walk(path) if state_now(path) == "d" else ():
                    paths += [f"{parent}/{name}" for name in (*folders, *names)]
        return [path for path in dict.fromkeys(paths) if os.path.lexists(path)]

    def products(self, packages: tuple[str, ...]) -> set[str]:
        """The outputs that are plainly meant: what it used or will ship, with their folders."""
        shipped = (path for path in self.outputs if path.startswith(packages))
        paths = {path for path in (*self.used, *shipped) if self._watch.areas[path] is Area.USER}
        return paths.union(*map(_folders_above, paths))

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

    def _has_changed(self, path: str) -> bool:
        """Only attempts are logged. One that left a file as it was has failed."""
        old = self._watch.old_states[path]
        if old == "l" and os.path.islink(path):
            return self._watch.first_states.get(path) != f"l{os.readlink(path)}"
        return old == NOTHING or old != state_now(path)

    def _is_made(self, path: str) -> bool:
        if self._watch.areas[path] is Area.OWN or path in self.outputs or path in self._earlier:
            return True
        return path.startswith(self._new_folders)

    def _step(self, step: str, activity: Activity) -> Step:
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
                facts.update(self._made_if_absent(path))
                if step.startswith(COMPILE) and self._is_stray(path):  # it may hide a header
                    facts[f"exists:{path}"] = UNSETTLED
            else:
                uses.add(path)
                facts.update(self._removed_input(path))
                if path not in self.outputs:  # a folder was renamed into place with it
                    facts.update(self._made_if_absent(path))
        for path in activity.uses:
            if self._is_made(path):
                uses.add(path)
                facts.update(self._made_if_absent(path))
            else:  # it was opened for writing first, but is as it was, or was only added to
                facts[f"file:{path}"] = self._content(f"file:{path}", watch.old_states[path])

        listed = set()
        for folder, text in activity.listings.items():
            paths = {f"{folder}/{name}": name for name in text.split("/") if name}
            uses.update(filter(self._is_made, paths) if self.outputs else ())
            if self._is_made(folder):
                listed.add(folder)
            else:
                names = (name for path, name in paths.items() if not self._was_temporary(path))
                facts[f"names:{folder}"] = self._observer.listing_value(folder, names)

        outputs = activity.changes & self._steering_outputs
        uses.update(filter(self._is_made, {os.path.dirname(path) for path in outputs}))
        return Step(facts, outputs, uses, misses, listed, activity.has_failed)

    def _is_stray(self, path: str) -> bool:
        """Whether the build left a file in the tree that it made no use of."""
        is_left = self._watch.areas.is_in_tree(path) and os.path.isfile(path)
        return is_left and not self._observer.generated.is_product(path)

    def _was_temporary(self, path: str) -> bool:
        return self._watch.old_states.get(path) == NOTHING and not os.path.lexists(path)

    def _input(self, path: str, depth: int) -> tuple[str, str]:
        state = self._watch.first_states[path]
        if _GIT_INDEX.search(path) and state != NOTHING:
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

    def _made_if_absent(self, path: str) -> Facts:
        """A build that writes a file only if it is absent would take another one as it is."""
        if self._watch.areas[path] is Area.USER and os.path.isfile(path):
            return {f"made:{path}": self._observer.look_up(f"made:{path}")}
        return {}

    def _removed_input(self, path: str) -> Facts:
        """A file that was there, and that the build removed, may have steered it."""
        is_new = path in self._earlier or path.startswith(self._new_folders)
        if (
            self._watch.areas[path] is Area.USER
            and not is_new
            and self._watch.old_states.get(path, NOTHING) != NOTHING
        ):
            return {} if os.path.lexists(path) else {f"exists:{path}": UNSETTLED}
        return {}
