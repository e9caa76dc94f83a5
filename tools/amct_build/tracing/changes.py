"""Describe what a build changed outside its own folder, as inputs of the kind CHANGE.

Such an input holds a path's state before the build and after it. A result is good while all of
these paths are as the build left them. It is also good while all are as the build found them, and
then cache/restore.py repeats the changes.
"""

import os
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from ..action import Input, Inputs, Kind
from ..system.digests import ABSENT

# Two further states before a build.
NOT_SEEN = "not seen"  # it did not look, so an older output there would have made no difference
USERS = "the user's"  # unknown content, which it patched or removed; no other checkout can match


class Change(NamedTuple):
    before: str
    after: str

    @classmethod
    def of(cls, fingerprint: str) -> "Change":
        return cls(*fingerprint.split("\0"))

    @property
    def fingerprint(self) -> str:
        return f"{self.before}\0{self.after}"


def changes_in(inputs: Inputs, expand: Callable[[str], str] = str) -> dict[str, Change]:
    """Return the changes among the inputs, by their paths."""
    return {
        os.path.normpath(expand(input.subject)): Change.of(fingerprint)
        for input, fingerprint in inputs.items()
        if input.kind is Kind.CHANGE
    }


def has_changed_users_files(inputs: Inputs) -> bool:
    return any(change.before == USERS for change in changes_in(inputs).values())


def unmet(
    changes: Mapping[Input, Change], states: Inputs, is_generated: Callable[[Input], bool]
) -> Collection[Input]:
    """Return the changes that do not hold, given the present state of each one's path."""
    if all(states[input] == change.after for input, change in changes.items()):
        return []

    def is_as_before(input: Input) -> bool:
        before, after = changes[input]
        if before == NOT_SEEN:
            return states[input] in (ABSENT, after) or is_generated(input)
        return states[input] == (after if before == USERS else before)

    others = [input for input in changes if not is_as_before(input)]
    # A file that is in neither state, as after an edit, is the best reason to show.
    return sorted(others, key=lambda input: states[input] == changes[input].after)
