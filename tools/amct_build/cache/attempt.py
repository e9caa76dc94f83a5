"""Run an action once. An `Attempt` is the `Sandbox` that the action sees."""

import functools
import os
import time
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ..action import (
    FIRST_LOG,
    LOG,
    MARKER,
    RESULT_FOLDER,
    Action,
    ActionResult,
    Input,
    Inputs,
    Observed,
    Outputs,
    Phase,
    SafeRebuild,
)
from ..errors import AbortedError, CommandError, Error
from ..system import files
from ..system.process import Command, Logged
from ..system.safe_paths import cmake_safe
from ..system.shims import path_with_shims
from ..tracing.fingerprints import variables_of
from ..tracing.tasks import SYSTEM, Task, Tasks, merge_inputs
from . import incremental, results
from .recording import NO_CCACHE_HITS, Recording, Summary, TracedRecording, UntracedRecording

if TYPE_CHECKING:
    from .action_cache import ActionCache


class Mode(NamedTuple):
    """How an action is run. Any second run is safe: an empty folder, and no hit from ccache."""

    reason: str = ""  # why it runs again
    is_untraced: bool = False
    workarounds: frozenset[str] = frozenset()


class Attempt:
    def __init__(
        self, action: Action, cache: "ActionCache", mode: Mode, before: "Attempt | None"
    ) -> None:
        """Prepare an attempt. `before` is the one that it repeats."""
        self.action = action
        self.key = cache.full_key(action.key) if action.folder else action.key
        self.fingerprints = cache.fingerprints(action.environment)
        self.workarounds = mode.workarounds
        self.outcome: Outputs | Error | SafeRebuild = Outputs()
        self.summary = Summary()
        self.arguments = list(action.arguments)
        self.start = self.end = time.monotonic()
        self.seconds: float = before.seconds if before else 0.0  # without waits for a token
        self.steps: Counter[str] = before.steps if before else Counter()  # by their sources
        self._cache = cache
        self._mode = mode
        self._is_repeat = before is not None
        self._untraced_reason = action.uncacheable_reason
        if before:
            self.workarounds |= before.workarounds
            self._untraced_reason = mode.reason if mode.is_untraced else before._untraced_reason
        self._uncacheable_reason = ""  # of an action that it required
        self._own = os.path.realpath(action.folder) if action.folder else ""
        self._declared: dict[Input, str] = {}
        self._probes: set[str] = set()  # the declared paths in its own folder, which are no inputs
        self._reuse: incremental.Reuse | None = None
        self._clean_seconds = 0.0  # of the last clean build, if this one is incremental
        self._recording: Recording | None = None
        self._has_built = False

    # What the action uses; `Sandbox` describes each.

    @functools.cached_property
    def is_traced(self) -> bool:
        return not self._untraced_reason and bool(self._cache.tracer.program())

    @property
    def is_incremental(self) -> bool:
        return self._reuse is not None

    def run(
        self,
        command: Command,
        cwd: Path,
        variables: Mapping[str, str] = {},
        phase: Phase = Phase.CONFIGURE,
    ) -> Logged:
        launcher, folder = self._cache.launcher, self.action.folder
        assert launcher
        assert folder
        env = {**self._variables(), "PWD": cmake_safe(cwd), **variables}
        with self._record().command(phase) as prefix:
            done, seconds = launcher.run(command, folder / LOG, env, cwd, prefix)
        launcher.check_not_stopped()
        self._record().has_failed = bool(done.code)
        self._has_built |= phase is Phase.BUILD
        self.seconds += seconds
        return done

    def require(self, action: Action) -> ActionResult:
        start = time.monotonic()
        result = self._cache.require(action)
        self.seconds += time.monotonic() - start
        self._uncacheable_reason = self._uncacheable_reason or result.uncacheable_reason
        inherited = results.all_inputs(result, self._cache.fingerprints(action.environment))
        # Its absolute paths must stay absolute when our own inputs are relocated.
        self.arguments += (input.subject for input in result.inputs if input.subject[:1] == "/")
        if inherited:
            self._declared = merge_inputs([self._declared, inherited])
        return result

    def has_result(self, action: Action) -> bool:
        return bool(self._cache.find(action))

    def digest(self, path: Path | str) -> str:
        return self._cache.digest(path)

    def declare_input(self, input: Input) -> None:
        if self._own and files.is_inside(input.subject, self._own):
            self._probes.add(input.subject)
        elif input not in self._declared:
            self._declared[input] = self.fingerprints.take(input)

    def declare_outputs(self, rules: Collection[set[str]]) -> None:
        assert self.action.owner
        recording = self._record()
        recording.rule_outputs = set().union(*rules)
        operator = self.action.owner.operator
        self._cache.generated.remove_outputs(rules, operator, recording.kept_outputs)

    def observe(self) -> Observed:
        self._stop_recording()
        if self.summary.error:
            raise self.summary.error
        inputs = self.inputs()
        return self.summary.observed._replace(inputs=inputs, variables=variables_of(inputs))

    # What the cache uses.

    def execute(self) -> None:
        """Run the action, and set `outcome` and `summary`."""
        if self.action.folder:
            self._prepare_folder(self.action.folder)
        if self.action.owner:  # what it removes from the tree before its first command counts too
            self._record()
        try:
            self.outcome = self.action.run(self)
        except (Error, SafeRebuild) as problem:
            self.outcome = problem
        except BaseException:
            self.outcome = AbortedError("interrupted")
            raise
        finally:
            self._stop_recording()
            self.end = time.monotonic()
        self.outcome = self.summary.error or self.outcome

    def mode_for_rerun(self) -> Mode | None:
        """Return how the action must run again, or None if its outcome stands."""
        outcome, summary = self.outcome, self.summary
        if isinstance(outcome, AbortedError):
            return None
        needs = [outcome] if isinstance(outcome, SafeRebuild) else []
        needs += summary.needs_safe_rebuild
        workarounds = frozenset(name for need in needs for name in need.workarounds)
        if summary.untraceable_reason:
            return Mode(summary.untraceable_reason, True, workarounds)
        return Mode(needs[0].reason, False, workarounds) if needs else None

    def explain_rerun(self, mode: Mode) -> str:
        assert self.action.folder
        how = "without the tracer" if mode.is_untraced else "from an empty folder"
        log = os.path.relpath(self.action.folder / FIRST_LOG)
        return f"{self.action.name} runs again {how}, as {mode.reason}; its first log is {log}"

    def inputs(self) -> Inputs:
        """Return the inputs that the trace shows, with those that were declared or inherited."""
        return merge_inputs(task.inputs for task in self._tasks().values())

    @property
    def written(self) -> Collection[str]:
        return self.summary.observed.written

    @property
    def uncacheable_reason(self) -> str:
        return self.summary.uncacheable_reason or self._uncacheable_reason

    @property
    def seconds_of_a_clean_build(self) -> float:
        return max(self.seconds, self._clean_seconds)

    def save_state(self) -> None:
        """Let the next build be incremental, if this one came as far as Make."""
        folder = self.action.folder
        if not folder or not self.action.owner:
            return
        files.write_atomically(folder / MARKER, b"")  # a script may have emptied the folder
        is_sound = isinstance(self.outcome, Outputs | CommandError)
        if is_sound and self._has_built and not self.uncacheable_reason:
            seconds = self.seconds_of_a_clean_build
            state = incremental.State(self.key, self.workarounds, self._tasks(), seconds)
            incremental.save_state(folder, state, self.action.environment)
        elif NO_CCACHE_HITS in self.workarounds:  # under a key that fits no build
            state = incremental.State(
                {results.TOOL: self.key[results.TOOL]}, self.workarounds, {}, 0
            )
            incremental.save_state(folder, state, self.action.environment)

    def forget_inputs(self) -> None:
        """Free all but what can show a conflict. An attempt lives until the run ends."""
        self.summary = self.summary._replace(observed=Observed(self.written), tasks={})
        self._declared, self._reuse, self.arguments = {}, None, []

    def _tasks(self) -> Tasks:
        tasks = self.summary.tasks
        declared = Task(self._declared, probes=self._probes)
        return {**tasks, SYSTEM: tasks.get(SYSTEM, Task({})).merged(declared)}

    def _prepare_folder(self, folder: Path) -> None:
        """Leave the folder empty, or with the outputs of the tasks that still stand."""
        folder.mkdir(parents=True, exist_ok=True)
        state = incremental.take_state(folder, self.key)
        files.remove(folder / RESULT_FOLDER)
        self._start_log(folder)
        if state and not (self._mode.reason or self._cache.clean) and self.is_traced:
            self._reuse, self.workarounds = incremental.prepare(
                self.action, self.key, state, self.fingerprints
            )
            self.workarounds |= state.workarounds & {NO_CCACHE_HITS}  # it changes no result
            self._clean_seconds = state.seconds if self.is_incremental else 0.0
        for path in () if self.is_incremental else folder.iterdir():
            if path.name not in (LOG, FIRST_LOG):
                files.remove(path)
        if self.action.owner:
            (folder / MARKER).touch()

    def _start_log(self, folder: Path) -> None:
        log, first_log = folder / LOG, folder / FIRST_LOG
        if not self._is_repeat:
            files.remove(first_log)
        elif log.exists():
            with log.open("rb") as source, first_log.open("ab") as target:
                target.writelines(files.chunks(source))
        heading = f"# Building again, as {self._mode.reason}.\n" if self._mode.reason else ""
        log.write_bytes(os.fsencode(heading))

    @property
    def _recompiles(self) -> bool:
        return bool(self._cache.clean or self._mode.reason or NO_CCACHE_HITS in self.workarounds)

    def _variables(self) -> dict[str, str]:
        environment = self.action.environment
        shims = self._cache.workspace.shims
        path = path_with_shims(shims, environment.python, environment.variables)
        variables = {**environment.variables, "PATH": path}
        if not self.is_traced:  # then nothing can tell whether what these two keep is right
            variables |= {"CCACHE_DISABLE": "1", "PYTHONDONTWRITEBYTECODE": "1"}
        elif self._recompiles:
            variables["CCACHE_RECACHE"] = "1"
        return variables

    def _record(self) -> Recording:
        if not self._recording and self.is_traced:
            self._recording = TracedRecording(
                self.action, self._cache, self._reuse, may_hit_ccache=not self._recompiles
            )
        elif not self._recording:
            reason = self._untraced_reason or "its last build could not be traced"
            self._recording = UntracedRecording(self.action, self._cache, reason)
        return self._recording

    def _stop_recording(self) -> None:
        recording, self._recording = self._recording, None
        if recording and isinstance(self.outcome, AbortedError):
            recording.abort()
        elif recording:
            self.summary = recording.finish()
            self.steps.update(self.summary.steps)
