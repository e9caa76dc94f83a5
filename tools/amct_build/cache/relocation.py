"""Restate a build's inputs so that they can be checked in any checkout.

A path in a named root moves with that root. For a path in none, such as a header beside the tree,
the trace cannot say whether the project reached it as `../inc` or by its full name. The likelier
reading becomes the input. Another checkout also checks the other reading, if it leads anywhere.
"""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from ..action import Environment, Input, Inputs, Kind
from ..system import files
from ..system.digests import ABSENT, LINK_TO
from ..system.safe_paths import cmake_safe
from ..system.scripts import read_text
from ..tracing.areas import is_installed
from ..tracing.fingerprints import MODIFIED_DURING_BUILD, Fingerprints
from ..tracing.variables import VOLATILE

_BESIDE_TREE = "{tree}/.."


class _Mentions(NamedTuple):
    """The texts in which a project can have been given an absolute path."""

    scripts: str
    values: str  # of variables, definitions and links

    def include(self, folder: str) -> bool:
        return folder in self.values or folder in self.scripts


def relocate(
    inputs: Inputs, arguments: Iterable[str], fingerprints: Fingerprints
) -> tuple[dict[Input, str], dict[Input, str]]:
    """Return the inputs on the user's files, and the others, which many operators share."""
    if not inputs:
        return {}, {}
    environment, roots = fingerprints.environment, fingerprints.roots
    tree = roots.folders["tree"]
    mentions = _find_mentions(inputs, arguments, environment)
    # Such as /usr/local/Ascend/cann
    links_to_roots = {folder for folder, name in roots.spellings if folder != roots.folders[name]}
    users, others = {}, {}
    for input, fingerprint in inputs.items():
        kind, path = input
        if path in links_to_roots and fingerprint.startswith(LINK_TO):
            # A root's name stands for where the link leads, unless a script has the link's path.
            if path in mentions.scripts:
                users[input] = fingerprint
        elif not path.startswith("/"):
            others[input] = fingerprint
        elif is_installed(path, roots):
            others[Input(kind, roots.shorten(path))] = fingerprint
        elif kind is not Kind.CHANGE and (name := _from_home(path, mentions, environment)):
            users[Input(kind, name)] = fingerprint
        elif roots.name_of(path) or _is_mentioned(path, tree, mentions, environment):
            users[Input(kind, roots.shorten(path))] = fingerprint
        else:
            users[Input(kind, f"{{tree}}/{os.path.relpath(path, tree)}")] = fingerprint
    if f"{tree}/" in mentions.scripts:  # a copy of the tree would still read this one
        location = Input(Kind.LOCATION, "{tree}")
        users[location] = fingerprints[location]
    return dict(sorted(users.items())), dict(sorted(others.items()))


def with_movable_texts(
    inputs: Inputs, is_generated: Callable[[str], bool], fingerprints: Fingerprints
) -> Inputs:
    """Let a generated text that names a root, as in `#include "/a/k.cpp"`, fit in any checkout."""
    movable = dict(inputs)
    for input, fingerprint in inputs.items():
        is_file = input.kind is Kind.FILE and fingerprint != MODIFIED_DURING_BUILD
        text = read_text(input.subject) if is_file and is_generated(input.subject) else ""
        if fingerprints.roots.shorten_text(text) != text:
            del movable[input]
            as_text = Input(Kind.TEXT, input.subject)
            movable[as_text] = fingerprints.take(as_text)
    return movable


def other_readings(inputs: Inputs, old_tree: str, fingerprints: Fingerprints) -> list[Input]:
    """Return the inputs whose other reading leads to something else than the build saw."""
    tree = str(fingerprints.workspace.root)
    if old_tree == tree:
        return []
    changed = []
    for input, fingerprint in inputs.items():
        kind, subject = input
        if subject.startswith(_BESIDE_TREE):
            path = os.path.normpath(old_tree + subject.removeprefix("{tree}"))
        elif subject.startswith("/"):
            path = os.path.normpath(f"{tree}/{os.path.relpath(subject, old_tree)}")
        else:
            continue
        is_above_trees = files.is_inside(tree, path) or files.is_inside(old_tree, path)
        if kind in (Kind.LOCATION, Kind.VARIABLES_IN) or is_above_trees:
            continue
        is_there = fingerprints[Input(Kind.EXISTS, path)] != ABSENT
        if is_there and fingerprints.changed({Input(kind, path): fingerprint}):
            changed.append(input)
    return changed


def locations_held(
    outputs: Iterable[Path], inputs: Inputs, fingerprints: Fingerprints
) -> dict[Input, str]:
    """Return the inputs that tie a result to each folder whose path stands in one of its files."""
    roots = fingerprints.roots
    subjects = {folder: f"{{{name}}}" for folder, name in roots.spellings}
    for _, subject in inputs:
        if subject.startswith(_BESIDE_TREE):
            above = "{tree}" + "/.." * subject.split("/").count("..")
            subjects.setdefault(os.path.normpath(roots.expand(above)), above)
    subjects.pop("/", None)
    spelled = {cmake_safe(folder): subject for folder, subject in subjects.items()}
    held = {spelled[folder] for folder in files.words_in(outputs, spelled)}
    locations = [Input(Kind.LOCATION, subject) for subject in sorted(held)]
    return {input: fingerprints[input] for input in locations}


def _find_mentions(inputs: Inputs, arguments: Iterable[str], environment: Environment) -> _Mentions:
    scripts = [input.subject for input in inputs if input.kind is Kind.VARIABLES_IN]
    # A generated script has the paths of the checkout that it is in.
    given = (path for path in scripts if Input(Kind.TEXT, path) not in inputs)
    texts = [read_text(path) for path in given if not is_installed(path, environment.roots)]
    values = [value for name, value in environment.variables.items() if name not in VOLATILE]
    values += arguments
    values += (value for value in inputs.values() if value.startswith(f"{LINK_TO}/"))
    return _Mentions("\n".join(texts), "\n".join(values))


def _from_home(path: str, mentions: _Mentions, environment: Environment) -> str:
    """Return `~/.gitconfig` for a user's setting that a program found through HOME, else ""."""
    home = environment.variables.get("HOME", "")
    if (
        not home
        or environment.roots.name_of(path)
        or not (path == home or path.startswith(f"{home}/."))
    ):
        return ""
    folder = f"{home}/{path[len(home) + 1 :].partition('/')[0]}"
    is_given = path != home and mentions.include(folder)
    return "" if is_given else f"~{path.removeprefix(home)}"


def _is_mentioned(path: str, tree: str, mentions: _Mentions, environment: Environment) -> bool:
    """Tell whether a text has the first folder on the way to `path` that is not above the tree."""
    common = os.path.commonpath([path, tree]).rstrip("/")
    first = path[len(common) + 1 :].partition("/")[0]
    if not first:
        return False
    is_users_setting = common == environment.variables.get("HOME") and first.startswith(".")
    folder = f"{common}/{first}"
    return is_users_setting or mentions.include(folder)
