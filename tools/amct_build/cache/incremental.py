"""Reuse the folder of an earlier build, where the result will equal that of a clean build.

Make goes by times and by the project's rules, and both can be wrong. So the tasks that read a
changed file, and all that depend on them, have their outputs removed first. Make has no choice but
to run them again. If that may not be enough, the build is clean.
"""

import logging
import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from ..action import (
    FIRST_LOG,
    LOG,
    RESULT_FOLDER,
    Action,
    Environment,
    Input,
    Kind,
    Phase,
    SafeRebuild,
)
from ..system import files, git
from ..system.digests import weak_signature
from ..tracing.areas import Area
from ..tracing.fingerprints import Fingerprints
from ..tracing.infer import Inference
from ..tracing.tasks import CHANGES, SYSTEM, TIMES, Task, Tasks, affected_tasks
from ..tracing.trace import Trace
from . import results

_log = logging.getLogger(__name__)

_NOT_INCREMENTAL = "not incremental"  # a work-around
_CONFIGURE = Phase.CONFIGURE.value
_STATE = ".state"  # absent while the folder changes, so the build after a killed one is clean


class State(NamedTuple):
    """What the files in a build folder were made from."""

    key: Mapping[str, str]
    workarounds: frozenset[str]
    tasks: Tasks
    seconds: float  # that a clean build takes
    signature: str = ""


class Reuse(NamedTuple):
    """The tasks of the previous build, for an incremental one."""

    previous: Tasks
    kept: Tasks  # those that need not run again


def save_state(folder: Path, state: State, environment: Environment) -> None:
    tasks = {name: _task_to_json(task) for name, task in state.tasks.items()}
    signature = _signature(folder, state.tasks, environment)
    record = [state.key, sorted(state.workarounds), tasks, state.seconds, signature]
    files.write_record(folder / _STATE, record)


def take_state(folder: Path, key: Mapping[str, str]) -> State | None:
    """Return the folder's state, and remove it from there."""
    record = files.read_record(folder / _STATE)
    files.remove(folder / _STATE)
    if not results.is_by_same_tool(record, key):
        return None
    old_key, workarounds, tasks, *rest = record
    by_name = {
        name: Task(results.inputs_from_json(inputs), *fields)
        for name, (inputs, *fields) in tasks.items()
    }
    return State(old_key, frozenset(workarounds), by_name, *rest)


def prepare(
    action: Action, key: Mapping[str, str], state: State, fingerprints: Fingerprints
) -> tuple[Reuse | None, frozenset[str]]:
    """Remove the stale outputs. Return what is reused, or None for a clean build.

    Also return the work-arounds that still apply. They last until the CMake files change.
    """
    assert action.folder
    tasks = state.tasks
    if state.key != key:
        reason = results.describe(results.differences(state.key, key))
        _log.debug(f"{action.name}: the build is clean, as {reason}")
        return None, frozenset()
    changed = {name for name, task in tasks.items() if fingerprints.changed(task.inputs)}
    failed = {name for name, task in tasks.items() if task.has_failed and name != _CONFIGURE}
    always = tasks.keys() & {Phase.INSTALL.value, TIMES}
    stale = affected_tasks(tasks, changed | failed | always)
    outputs = {path for name in stale for path in tasks[name].outputs}
    own = os.path.realpath(action.folder)
    in_folder = {path for path in outputs if files.is_inside(path, own)}

    def reasons_for_a_clean_build(folder: Path) -> Iterator[str]:
        if _CONFIGURE in stale:
            yield "CMake read what has changed"
        if SYSTEM in stale:
            yield "a variable or an installed file has changed"
        if CHANGES in stale:
            yield "a folder that it wrote into the tree has been changed"
        if _NOT_INCREMENTAL in state.workarounds:
            yield "a custom command reads its own output from the previous build"
        # A command that failed while CMake configured may be why the build failed, and work now.
        if failed and not changed and tasks[_CONFIGURE].has_failed:
            yield "a command failed while it was configured"
        if state.signature != _signature(folder, tasks, action.environment):
            yield "its folder was moved, or changed by someone else"
        # These stay for now. `Sandbox.declare_outputs` removes the ones that it may.
        elsewhere = set(filter(os.path.lexists, outputs - in_folder))
        if not all(map(fingerprints.generated.get, elsewhere)) or git.tracked(elsewhere):
            yield "a command that must run again wrote a file of the user's"

    if reason := next(reasons_for_a_clean_build(action.folder), ""):
        _log.debug(f"{action.name}: the build is clean, as {reason}")
        return None, frozenset() if _CONFIGURE in changed else state.workarounds

    _log.debug(f"{action.name}: the build is incremental; stale tasks: {', '.join(sorted(stale))}")
    files.remove_outputs(in_folder)
    changes = tasks[CHANGES].inputs
    standing = {input: changes[input] for input in changes if input.subject not in outputs}
    kept = {name: tasks[name] for name in tasks if name not in stale}
    return Reuse(tasks, kept | {CHANGES: Task(standing)}), state.workarounds


def check(
    reuse: Reuse, ran: Tasks, trace: Trace, inference: Inference, has_failed: bool
) -> Iterator[SafeRebuild]:
    """Yield the reasons why an incremental build may have gone otherwise than a clean one."""
    kept = reuse.kept
    if path := _new_output_in_sight(reuse, ran):
        yield SafeRebuild(f"a command now writes {path}, which another had looked for", [])
    if _has_used_old_outputs(kept, ran, trace, inference):
        reason = "a custom command read its own output from the previous build"
        yield SafeRebuild(reason, [_NOT_INCREMENTAL])
    failed = {name for name, task in ran.items() if task.has_failed}
    if has_failed and (not failed or failed & kept.keys()):
        yield SafeRebuild("a command failed that succeeded in the previous build", [])


def _new_output_in_sight(reuse: Reuse, ran: Tasks) -> str:
    """Find a file that a task writes for the first time, and that a kept task would have seen."""
    previous = reuse.previous
    repeated = (name for name in ran if name in previous and not previous[name].has_failed)
    new = {path for name in repeated for path in {*ran[name].outputs} - {*previous[name].outputs}}
    paths = sorted(path for path in new if os.path.lexists(path) and not _is_bookkeeping(path))
    for name in sorted(reuse.kept.keys() - ran.keys() - {_CONFIGURE} | {SYSTEM}):
        task = reuse.kept[name]
        for path in paths:
            folder = os.path.dirname(path)
            is_probed = path in task.probes or Input(Kind.EXISTS, path) in task.inputs
            if is_probed or folder in task.listed or Input(Kind.LISTING, folder) in task.inputs:
                return path
    return ""


def _has_used_old_outputs(kept: Tasks, ran: Tasks, trace: Trace, inference: Inference) -> bool:
    """Tell whether a custom target, which Make runs every time, found what it had left before."""
    # An empty build folder would not change what it finds in the tree.
    built_upon = {path for path in inference.outputs.rewritten if trace.areas[path] is Area.OWN}
    left = {path for task in kept.values() for path in task.outputs}
    for name, task in ran.items():
        if any(not _is_bookkeeping(path) for path in built_upon.intersection(task.outputs)):
            return True
        if name in kept and name != SYSTEM:
            known = {*kept[name].uses, *kept[name].outputs, *task.outputs}
            if any(not _is_bookkeeping(path) for path in left.intersection(task.uses) - known):
                return True
    return False


def _is_bookkeeping(path: str) -> bool:
    return "/CMakeFiles/" in f"{path}/" and not path.endswith(".o")


def _task_to_json(task: Task) -> list[object]:
    paths = (task.outputs, task.uses, task.probes, task.listed)
    return [results.inputs_to_json(task.inputs), *map(sorted, paths), task.has_failed]


def _signature(folder: Path, tasks: Tasks, environment: Environment) -> str:
    """Return a hash that changes if the folder moves, or if anyone else changes an output."""
    own = os.path.realpath(folder)
    paths = {path for task in tasks.values() for path in task.outputs}
    paths = {path for path in paths if not files.is_inside(path, own)}
    paths.update(_files_in(own, skip=(_STATE, LOG, FIRST_LOG, RESULT_FOLDER)))
    signatures = [(path, weak_signature(path)) for path in sorted(paths)]
    return files.hash_value([environment.roots, environment.python, signatures])


def _files_in(folder: str, skip: Collection[str] = ()) -> list[str]:
    paths = []
    with os.scandir(folder) as scan:
        for entry in scan:
            if entry.name not in skip:
                paths.append(entry.path)
                if entry.is_dir(follow_symlinks=False):
                    paths += _files_in(entry.path)
    return paths
