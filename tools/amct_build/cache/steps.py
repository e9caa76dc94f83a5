"""The steps of a build, and which of them depend on which. processes.py says what a step is."""

import os
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from ..model import Facts
from .inputs import UNSETTLED


class Step(NamedTuple):
    """What one step depends on, and what it made. All paths are absolute."""

    facts: Facts  # on the user's files
    outputs: Collection[str] = ()
    uses: Collection[str] = ()  # other steps' outputs
    misses: Collection[str] = ()  # outputs, or paths in the build folder, that were not there yet
    listed: Collection[str] = ()  # folders in the build folder
    has_failed: bool = False

    def merged(self, later: "Step") -> "Step":
        """This step, after it has run once more."""
        return Step(
            merge_facts([self.facts, later.facts]),
            {*self.outputs, *later.outputs},
            {*self.uses, *later.uses},
            {*self.misses, *later.misses},
            {*self.listed, *later.listed},
            later.has_failed,
        )


Steps = Mapping[str, Step]  # by name. The facts of SYSTEM are those of no step in particular.


def merge_facts(groups: Iterable[Facts]) -> dict[str, str]:
    merged: dict[str, str] = {}
    for facts in groups:
        for fact, value in facts.items():
            merged[fact] = value if merged.get(fact, value) == value else UNSETTLED
    return merged


def affected_steps(steps: Steps, first: Iterable[str]) -> set[str]:
    """These steps, and all that must run again with them for each to see what it saw before."""
    affected = set(first)
    queue = list(affected)
    for name in queue:
        step = steps[name]
        outputs, misses, listed = set(step.outputs), set(step.misses), set(step.listed)
        for other_name, other in steps.items():
            if other_name in affected:
                continue
            is_downstream = not (
                outputs.isdisjoint(other.uses) and outputs.isdisjoint(other.outputs)
            )
            # What a later step made was not there in a clean build.
            is_in_sight = any(
                path in misses or (os.path.dirname(path) in listed and path not in step.uses)
                for path in other.outputs
            )
            if is_downstream or is_in_sight:
                affected.add(other_name)
                queue.append(other_name)
    return affected
