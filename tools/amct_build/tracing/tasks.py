"""Tell which tasks of a build depend on which. processes.py says what a task is."""

import os
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from ..action import Input, Inputs
from .fingerprints import MODIFIED_DURING_BUILD

# Three further tasks, which hold only inputs.
SYSTEM = "system"  # installed files, variables, and all else that is of no task in particular
TIMES = "times"  # the files whose times Make compared
CHANGES = "changes"  # what the build changed outside its folder


class Task(NamedTuple):
    """What one task depends on, and what it made. All paths are absolute."""

    inputs: Inputs  # on the user's files
    outputs: Collection[str] = ()
    uses: Collection[str] = ()  # other tasks' outputs
    probes: Collection[str] = ()  # outputs, or paths in the build folder, that were not there yet
    listed: Collection[str] = ()  # folders in the build folder
    has_failed: bool = False

    def merged(self, later: "Task") -> "Task":
        """Return this task, after it has run once more."""
        return Task(
            merge_inputs([self.inputs, later.inputs]),
            {*self.outputs, *later.outputs},
            {*self.uses, *later.uses},
            {*self.probes, *later.probes},
            {*self.listed, *later.listed},
            later.has_failed,
        )


Tasks = Mapping[str, Task]  # by name


def merge_inputs(groups: Iterable[Inputs]) -> dict[Input, str]:
    merged: dict[Input, str] = {}
    for inputs in groups:
        for input, fingerprint in inputs.items():
            is_same = merged.get(input, fingerprint) == fingerprint
            merged[input] = fingerprint if is_same else MODIFIED_DURING_BUILD
    return merged


def affected_tasks(tasks: Tasks, first: Iterable[str]) -> set[str]:
    """Return these tasks, and all that must run again for each to see what it saw before."""
    affected = set(first)
    queue = list(affected)
    for name in queue:
        task = tasks[name]
        outputs, probes, listed = set(task.outputs), set(task.probes), set(task.listed)
        for other_name, other in tasks.items():
            if other_name in affected:
                continue
            is_downstream = not (
                outputs.isdisjoint(other.uses) and outputs.isdisjoint(other.outputs)
            )
            # What a later task made was not there in a clean build.
            is_in_sight = any(
                path in probes or (os.path.dirname(path) in listed and path not in task.uses)
                for path in other.outputs
            )
            if is_downstream or is_in_sight:
                affected.add(other_name)
                queue.append(other_name)
    return affected
