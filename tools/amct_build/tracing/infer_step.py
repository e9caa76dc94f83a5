"""Infer what one step depends on, and what it made.

A step starts in the middle of a build, so all that it finds is an input, in the build folder too.
If repeating its outputs might not be all that it would do, it is not kept.
"""

import hashlib
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from ..action import Input, Inputs, Kind
from ..system import files
from ..system.compilers import DRIVER_NAME, LINKER_NAME
from ..system.digests import ABSENT, FOLDER
from . import log
from .areas import Area, Areas
from .fingerprints import Fingerprints
from .infer import Inference
from .outputs import state_now
from .steps import Step
from .tasks import CHANGES, merge_inputs
from .trace import Trace

_WRITES = log.CHANGES - {log.TOUCH}
_TASK = "step"
_EMPTY = hashlib.sha256().hexdigest()
_WRITES_REGARDLESS = re.compile(r"(.+-)?as|rm|mkdir")  # as compilers and linkers do


class NotAStepError(Exception):
    """The command cannot be stood in for. The message says why."""


class Effects(NamedTuple):
    inputs: Inputs
    outputs: Collection[str]  # files, links and folders
    programs: Collection[str]  # among the inputs


def infer_effects(
    step: Step,
    areas: Areas,
    fingerprints: Fingerprints,
    started_ns: int,
    may_write: Callable[[str], bool],
) -> Effects:
    """Infer the effects of a step that is about to exit. Raise `NotAStepError` in any doubt."""
    records = step.records
    if step.problem or step.descendants:
        raise NotAStepError(step.problem or "one of its processes outlives it")
    if not any(kind in (log.REPLACE, log.UPDATE) for kind, *_ in records):
        raise NotAStepError("it writes no file")
    trace = _trace_of(records, areas)
    inference = Inference(trace, fingerprints, started_ns)
    if inference.has_unsafe_ccache_hit():
        raise NotAStepError("ccache may have hidden a read")

    changed = inference.outputs.paths - trace.private
    lasting = {path for path in changed if not inference.outputs.is_temporary(path)}
    _check_changes(step, records, trace, changed, lasting, may_write)

    # A folder that it makes without a look may be there already, from a neighbour.
    seen = _seen_before_change(records) | trace.activities[_TASK].listings.keys()
    made = {path for kind, _, _, path in records if kind == log.MAKE_FOLDER}
    folders = {path for path in made - seen if may_write(path) and state_now(path) == "d"}
    outputs = lasting | (folders - trace.private)

    tasks = inference.tasks()
    inputs = merge_inputs(
        [*(tasks[name].inputs for name in tasks.keys() - {CHANGES}), step.inherited]
    )
    for folder in folders:
        inputs.pop(Input(Kind.EXISTS, folder), None)
    inputs.update(_states_of_outputs(trace, outputs, seen))
    absent = [*_probed_in_new_folders(trace, inference), *(changed - lasting)]
    absent += (path for kind, _, _, path in records if kind == log.DELETE and path not in changed)
    inputs.update({Input(Kind.EXISTS, path): ABSENT for path in absent if may_write(path)})
    return Effects(inputs, outputs, trace.run_code)


def _trace_of(records: Iterable[log.Record], areas: Areas) -> Trace:
    trace = Trace(areas)
    trace.start_command(_TASK)
    for record in records:
        trace.add(record)
    if reason := trace.uncacheable_reason or trace.untraceable_reason:
        raise NotAStepError(reason)
    return trace


def _check_changes(
    step: Step,
    records: Iterable[log.Record],
    trace: Trace,
    changed: set[str],
    lasting: set[str],
    may_write: Callable[[str], bool],
) -> None:
    for path in lasting:
        if not may_write(path):
            raise NotAStepError(f"it writes {path}, outside the build folder and the tree")
        if state_now(path) in (log.NOTHING, "o"):
            raise NotAStepError(f"it leaves no file at {path}")
    # At Ctrl-C, Make removes the output of a command that may have just succeeded.
    removed = _removed_by_itself(records)
    for path in filter(may_write, changed - lasting):
        if removed.isdisjoint((path, *files.folders_above(path))):
            raise NotAStepError(f"it wrote {path}, which is gone")
    for path in changed & step.shared_paths:
        raise NotAStepError(f"another command writes {path} too")
    for path in filter(may_write, trace.touched - changed):
        raise NotAStepError(f"it changes the mode or the times of {path}")
    if all(state_now(path) == "d" for path in lasting):
        raise NotAStepError("it writes no file")


def _removed_by_itself(records: Iterable[log.Record]) -> set[str]:
    last_changes = {path: kind for kind, _, _, path in records if kind in _WRITES}
    return {path for path, kind in last_changes.items() if kind == log.DELETE}


def _seen_before_change(records: Iterable[log.Record]) -> set[str]:
    """Return the paths whose earlier state may have made a difference to the step."""
    indifferent: set[str] = set()  # processes that only look at an output in order to replace it
    changed: set[str] = set()
    seen: set[str] = set()
    for kind, pid, _, subject in records:
        if kind == log.BECAME:
            name = os.path.basename(subject)
            is_tool = DRIVER_NAME.fullmatch(name) or LINKER_NAME.fullmatch(name)
            indifferent.discard(pid)
            if is_tool or _WRITES_REGARDLESS.fullmatch(name):
                indifferent.add(pid)
        elif kind in (log.REPLACE, log.DELETE, log.MAKE_FOLDER):
            changed.add(subject)
        elif subject not in changed and not (kind in (log.STAT, log.PROBE) and pid in indifferent):
            seen.add(subject)
    return seen


def _states_of_outputs(
    trace: Trace, outputs: Collection[str], seen: Collection[str]
) -> Iterator[tuple[Input, str]]:
    """Yield what must be at the outputs' paths, and above them, for the step to go the same way."""
    for path in outputs:
        if os.path.dirname(path) not in outputs:
            yield Input(Kind.EXISTS, os.path.dirname(path)), FOLDER
        old = trace.old_states.get(path, log.NOTHING)
        is_moved_folder = path in trace.replaced and state_now(path) == "d"
        if path not in seen and not is_moved_folder:
            continue
        if old == log.NOTHING:
            yield Input(Kind.EXISTS, path), ABSENT
        elif old.startswith("f0 "):  # as mktemp leaves it
            yield Input(Kind.FILE, path), _EMPTY
        else:
            raise NotAStepError(f"it uses what was at {path} before it wrote there")


def _probed_in_new_folders(trace: Trace, inference: Inference) -> Iterator[str]:
    outputs = inference.outputs
    for path in trace.activities[_TASK].accesses.keys() - outputs.paths:
        if trace.areas[path] is not Area.INSTALLED and outputs.is_in_new_folder(path):
            if trace.first_states[path] != log.NOTHING:
                raise NotAStepError(f"it uses {path}, which another command put into its folder")
            yield path
