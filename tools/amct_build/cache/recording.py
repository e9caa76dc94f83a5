"""Record what the commands of one attempt do: with the tracer, or by comparing the tree."""

import abc
import contextlib
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ..action import Action, Input, Kind, Observed, Phase, SafeRebuild
from ..errors import Error
from ..system import files
from ..system.process import Command
from ..tracing.areas import Area, Areas, is_installed
from ..tracing.changes import changes_in
from ..tracing.follow import followed
from ..tracing.infer import History, Inference
from ..tracing.log import NOTHING
from ..tracing.processes import SCHEDULER
from ..tracing.tasks import CHANGES, Task, Tasks, merge_inputs
from ..tracing.trace import Trace
from . import incremental
from .steps.keeper import Keeper
from .tree_changes import TreeChanges, still_running

if TYPE_CHECKING:
    from .action_cache import ActionCache

NO_CCACHE_HITS = "no ccache hits"  # a work-around


class Summary(NamedTuple):
    """What a recording shows."""

    observed: Observed = Observed()
    tasks: Mapping[str, Task] = {}
    used: Collection[str] = ()  # the user's paths that another build must not write meanwhile
    uncacheable_reason: str = ""
    untraceable_reason: str = ""  # why it must run again without the tracer
    needs_safe_rebuild: Sequence[SafeRebuild] = ()
    error: Error | None = None
    steps: Mapping[str, int] = {}  # how many ran, and how many came from each cache


class Recording(abc.ABC):
    def __init__(self, action: Action, cache: "ActionCache") -> None:
        self.has_failed = False  # the last command
        self.rule_outputs: Collection[str] = ()
        self.kept_outputs: Collection[str] = ()  # of the tasks of an earlier build that still stand
        self._action = action
        self._fingerprints = cache.fingerprints(action.environment)
        self._changes = action.owner and TreeChanges(action, self._fingerprints, cache.store.folder)

    @abc.abstractmethod
    def command(self, phase: Phase) -> contextlib.AbstractContextManager[Command]:
        """Surround one command. Yield the words to put before it."""

    @abc.abstractmethod
    def finish(self) -> Summary:
        """Add what was written into the tree to the list of generated files, and sum up."""

    def abort(self) -> None:
        """Only add to that list, as the next build must know what this one has written."""
        self.finish()

    def _written(self, tasks: Tasks) -> set[str]:
        action = self._action
        own = [os.path.realpath(folder) for folder in (action.folder or "", *action.own_folders)]
        outputs = {path for task in tasks.values() for path in task.outputs}
        outside = {path for path in outputs if not any(files.is_inside(path, top) for top in own)}
        return {*filter(os.path.lexists, outside), *changes_in(tasks[CHANGES].inputs)}


class UntracedRecording(Recording):
    def __init__(self, action: Action, cache: "ActionCache", reason: str) -> None:
        super().__init__(action, cache)
        self._reason = reason
        self._signatures = self._changes.signatures() if self._changes else {}

    def command(self, phase: Phase) -> contextlib.AbstractContextManager[Command]:
        return contextlib.nullcontext(())

    def finish(self) -> Summary:
        changes = self._changes
        if not changes:
            return Summary(uncacheable_reason=self._reason)
        inputs, error = changes.compare(self._signatures)
        changes.record(inputs, {})
        # Nothing shows which older files it used.
        builds = {row.build for row in changes.before.values()}
        tasks = {CHANGES: Task(changes.take_over(builds, inputs))}
        observed = Observed(self._written(tasks))
        return Summary(observed, tasks, changes_in(inputs), self._reason, error=error)


class TracedRecording(Recording):
    def __init__(
        self,
        action: Action,
        cache: "ActionCache",
        reuse: incremental.Reuse | None,
        *,
        may_hit_ccache: bool,
    ) -> None:
        """Start recording. An incremental build has something to `reuse`."""
        super().__init__(action, cache)
        assert action.folder
        own = [action.folder, *action.own_folders]
        self._cache = cache
        self._reuse = reuse
        self._kept = reuse.kept if reuse else {}
        self.kept_outputs = {path for task in self._kept.values() for path in task.outputs}
        self._may_hit_ccache = may_hit_ccache
        self._trace = Trace(Areas(cache.workspace, action.environment, own, cache.store.folder))
        self._keeper = None
        if action.key_of_steps is not None and cache.tracer.can_stand_in:
            self._keeper = Keeper(action, cache, self._trace)

    @contextlib.contextmanager
    def command(self, phase: Phase) -> Iterator[Command]:
        cache = self._cache
        tracer = cache.tracer.program()
        assert tracer
        task = SCHEDULER if phase is Phase.BUILD else phase.value
        scratch = cache.workspace.scratch
        with followed(self._trace, task, self._keeper, cache.digests, scratch) as arguments:
            yield [tracer, *arguments]

    def abort(self) -> None:
        self._infer()
        if self._keeper:
            self._keeper.finish()

    def finish(self) -> Summary:
        trace = self._trace
        inference = self._infer()
        ran = inference.tasks()
        tasks = self._with_kept_tasks(ran, inference)
        inputs = merge_inputs(task.inputs for task in tasks.values())
        paths = (input.subject for input in inputs if input.subject.startswith("/"))
        users = {path for path in paths if not is_installed(path, self._fingerprints.roots)}
        observed = Observed(
            written=self._written(tasks),
            read=trace.read,
            queried=trace.queried,
            absent={path for path, state in trace.first_states.items() if state == NOTHING},
            listed={path for activity in trace.activities.values() for path in activity.listings},
            modified=trace.old_states.keys(),
            scripts=inference.scripts,
        )
        return Summary(
            observed,
            tasks,
            used=users | inference.used,
            uncacheable_reason=trace.uncacheable_reason,
            untraceable_reason=trace.untraceable_reason,
            needs_safe_rebuild=list(self._needs_safe_rebuild(ran, inference)),
            error=None if self.has_failed else self._abandoned_writer(),
            steps=self._keeper.finish() if self._keeper else {},
        )

    def _infer(self) -> Inference:
        self._trace.remove_byte_code()
        owner, changes = self._action.owner, self._changes
        history = History()
        if owner and changes:
            history = History(owner.operator, self.kept_outputs, changes.before, self.rule_outputs)
        inference = Inference(self._trace, self._fingerprints, self._cache.started_ns, history)
        if changes:
            changes.record(inference.changes, inference.writers())
        return inference

    def _with_kept_tasks(self, ran: Tasks, inference: Inference) -> Tasks:
        tasks = {Phase.CONFIGURE.value: Task({}), CHANGES: Task({}), **self._kept}
        all_changes = {**tasks[CHANGES].inputs, **inference.changes}
        for name, task in ran.items():
            tasks[name] = tasks[name].merged(task) if name in tasks else task
        if self._changes:
            inputs = merge_inputs(task.inputs for task in ran.values())
            builds = self._changes.builds_used(inference, inputs)
            tasks[CHANGES] = Task(self._changes.take_over(builds, all_changes))
        else:
            # With no owner, its changes are not repeated. A _version.py, say, must still be there.
            written = [Input(Kind.FILE, path) for path in inference.outputs.in_tree()]
            tasks[CHANGES] = Task({input: self._fingerprints.take(input) for input in written})
        return tasks

    def _needs_safe_rebuild(self, ran: Tasks, inference: Inference) -> Iterator[SafeRebuild]:
        if self._reuse:
            yield from incremental.check(self._reuse, ran, self._trace, inference, self.has_failed)
        if self._may_hit_ccache and inference.has_unsafe_ccache_hit():
            yield SafeRebuild("ccache cannot see all that a compile reads", [NO_CCACHE_HITS])

    def _abandoned_writer(self) -> Error | None:
        trace = self._trace
        for path, program in trace.abandoned.items() if self._action.owner else ():
            is_output = trace.areas[path] is Area.OWN or trace.areas.is_in_tree(path)
            if not path or (is_output and path in trace.old_states):
                return still_running(self._action, program, path)
        return None
