"""Go on in the build folder of an earlier build, where that is as safe as starting afresh.

Make goes by times and by the project's rules, and both can be wrong. So the steps that read a
changed file, and all that depend on them, have their outputs removed first. Make has no choice but
to run them again. In any doubt, before or after, the folder is emptied instead.
"""

import logging
import os
from collections.abc import Collection
from typing import NamedTuple

from ..cache.areas import Area
from ..cache.conclusions import CHANGES, TIMES, Conclusions
from ..cache.digests import mark_of
from ..cache.inputs import describe, differences
from ..cache.steps import Step, Steps, affected_steps
from ..cache.watch import SYSTEM, Watch
from ..model import Facts, Job
from ..system import files, git
from .configure import CONFIGURE, Options
from .runner import BuildContext

_log = logging.getLogger(__name__)

INSTALL = "install"  # the name of its step, which is always run again

_FORMAT = 3
_STATE = ".state"  # absent while the folder changes, so a build that was killed starts afresh


class FolderState(NamedTuple):
    """What the files in a build folder were made from."""

    key: Facts
    options: Options
    steps: Steps
    mark: str = ""


def save_state(job: Job, state: FolderState) -> None:
    steps = {name: _fields(step) for name, step in state.steps.items()}
    record = [_FORMAT, state.key, state.options, steps, _mark(job, state.steps)]
    files.write_record(job.folder / _STATE, record)


def _fields(step: Step) -> list[object]:
    paths = (step.outputs, step.uses, step.misses, step.listed)
    return [step.facts, *map(sorted, paths), step.has_failed]


def take_state(job: Job) -> FolderState | None:
    """The folder's state, which is removed from it."""
    record = files.read_record(job.folder / _STATE)
    files.remove(job.folder / _STATE)
    if not isinstance(record, list) or record[0] != _FORMAT:
        return None
    _, key, options, steps, mark = record
    by_name = {name: Step(*fields) for name, fields in steps.items()}
    return FolderState(key, Options(*options), by_name, mark)


def prepare(job: Job, state: FolderState, context: BuildContext) -> Steps | None:
    """Remove what is out of date, and give the steps that still stand. None: start afresh."""
    steps = state.steps
    if state.key != job.key:
        return _start_afresh(job, describe(differences(state.key, job.key)))
    if state.mark != _mark(job, steps):
        return _start_afresh(job, "its folder was moved, or changed by someone else")
    observer = context.caches.observer(job.toolchain)
    changed = {name for name, step in steps.items() if observer.changed(step.facts)}
    failed = {name for name, step in steps.items() if step.has_failed and name != CONFIGURE}
    # A command that failed while CMake configured may be why the build failed, and may work now.
    if failed and not changed and steps[CONFIGURE].has_failed:
        return _start_afresh(job, "a command failed while it was configured")
    stale = affected_steps(steps, changed | failed | (steps.keys() & {INSTALL, TIMES}))
    if CONFIGURE in stale:
        return _start_afresh(job, "CMake read what has changed")
    if CHANGES in stale:
        return _start_afresh(job, "a folder that it wrote into the tree has been changed")
    if SYSTEM in stale:
        return _start_afresh(job, "a variable or an installed file has changed")

    outputs = {path for name in stale for path in steps[name].outputs}
    own = os.path.realpath(job.folder)
    in_folder = {path for path in outputs if files.is_inside(path, own)}
    # Those stay for now. Once Make is about to run, declared.py removes the ones that it may.
    elsewhere = set(filter(os.path.lexists, outputs - in_folder))
    if not all(map(context.caches.generated.get, elsewhere)) or git.tracked(elsewhere):
        return _start_afresh(job, "a command that must run again wrote a file of the user's")
    _log.debug(f"{job.label}: continues; to run again: {', '.join(sorted(stale)) or 'nothing'}")
    for path in sorted(in_folder, reverse=True):
        files.remove_output(path)
    facts = steps[CHANGES].facts
    standing = {fact: facts[fact] for fact in facts if fact.partition(":")[2] not in outputs}
    return {name: steps[name] for name in steps if name not in stale} | {CHANGES: Step(standing)}


def _start_afresh(job: Job, reason: str) -> Steps | None:
    _log.debug(f"{job.label}: starts afresh, as {reason}")
    return None


def is_in_doubt(
    kept: Steps, ran: Steps, watch: Watch, seen: Conclusions, *, has_failed: bool
) -> bool:
    """Whether a continued build may have gone otherwise than a clean one.

    Make runs a custom target every time. The second time, it meets what it left the first.
    """
    failed = {name for name, step in ran.items() if step.has_failed}
    if has_failed and (not failed or failed & kept.keys()):
        return True
    # An empty build folder would not change what it meets in the tree.
    built_upon = {path for path in seen.outputs.rewritten if watch.areas[path] is Area.OWN}
    left = {path for step in kept.values() for path in step.outputs}
    for name, step in ran.items():
        if any(not _is_bookkeeping(path) for path in built_upon.intersection(step.outputs)):
            return True
        if name in kept and name != SYSTEM:
            known = {*kept[name].uses, *kept[name].outputs, *step.outputs}
            if any(not _is_bookkeeping(path) for path in left.intersection(step.uses) - known):
                return True
    return False


def _is_bookkeeping(path: str) -> bool:
    return "/CMakeFiles/" in f"{path}/" and not path.endswith(".o")


def _mark(job: Job, steps: Steps) -> str:
    """Changes if the folder is moved, or if anyone else changes it or what it wrote elsewhere."""
    toolchain = job.toolchain
    own = os.path.realpath(job.folder)
    paths = {path for step in steps.values() for path in step.outputs}
    paths = {path for path in paths if not files.is_inside(path, own)}
    paths.update(_files_in(own, skip=(_STATE, job.log.name, job.result.name)))
    marks = [(path, mark_of(path)) for path in sorted(paths)]
    return files.hash_value(
        [toolchain.roots, toolchain.programs, toolchain.python.executable, marks]
    )


def _files_in(folder: str, skip: Collection[str] = ()) -> list[str]:
    paths = []
    with os.scandir(folder) as scan:
        for entry in scan:
            if entry.name not in skip:
                paths.append(entry.path)
                if entry.is_dir(follow_symlinks=False):
                    paths += _files_in(entry.path)
    return paths
