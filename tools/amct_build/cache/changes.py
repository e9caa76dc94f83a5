"""What a build changed outside its own folder, and the `made` facts that say so.

Such a fact holds a path's state before the build and after it. A result is good while all of these
paths are as the build left them. It is also good while all are as the build found them, and then
restore.py repeats the changes.
"""

import os
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from ..model import Facts
from .digests import ABSENT

MADE = "made:"
# Two further states before a build.
NOT_SEEN = "not seen"  # it did not look, so an older output there would have made no difference
USERS = "the user's"  # unknown content, which it patched or removed; no other checkout can match


class Change(NamedTuple):
    before: str
    after: str

    @classmethod
    def of(cls, value: str) -> "Change":
        return cls(*value.split("\0"))

    @property
    def value(self) -> str:
        return f"{self.before}\0{self.after}"


def changes_in(facts: Facts, expand: Callable[[str], str] = str) -> dict[str, Change]:
    """Return the changes among the facts, by their paths."""
    return {
        os.path.normpath(expand(fact.removeprefix(MADE))): Change.of(value)
        for fact, value in facts.items()
        if fact.startswith(MADE)
    }


def has_changed_users_files(facts: Facts) -> bool:
    return any(change.before == USERS for change in changes_in(facts).values())


def unmet(
    changes: Mapping[str, Change], states: Mapping[str, str], is_generated: Callable[[str], bool]
) -> Collection[str]:
    """Return the facts that do not hold, given each one's present state."""
    if all(states[fact] == change.after for fact, change in changes.items()):
        return []

    def is_as_before(fact: str) -> bool:
        before, after = changes[fact]
        if before == NOT_SEEN:
            return states[fact] in (ABSENT, after) or is_generated(fact)
        return states[fact] == (after if before == USERS else before)

    others = [fact for fact in changes if not is_as_before(fact)]
    # A file that is in neither state, as after an edit, is the best reason to show.
    return sorted(others, key=lambda fact: states[fact] == changes[fact].after)
