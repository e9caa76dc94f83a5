"""Restate a build's facts so that they can be checked in any checkout.

A path in a named root moves with that root. For a path in none, such as a header beside the tree,
the log cannot say whether the project reached it as `../inc` or by its full name. The likelier
reading becomes the fact. Another checkout also checks the other reading, if it leads anywhere.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from ..model import Facts, Toolchain
from ..system import files
from ..system.safe_paths import cmake_safe
from . import variables
from .areas import is_installed
from .digests import ABSENT
from .inputs import Observer

_BESIDE_TREE = "{tree}/.."


class _Spelt(NamedTuple):
    """Where a project can have been given a full path."""

    texts: str  # of its scripts
    values: str  # of variables, definitions and links


def relocate(
    facts: Facts, toolchain: Toolchain, given: Iterable[str], observer: Observer
) -> tuple[dict[str, str], dict[str, str]]:
    """The facts on the user's files, and the others, which many operators have in common.

    `given` are the build's definitions and commands.
    """
    roots = toolchain.roots
    tree = roots.folders["tree"]
    spelt = _spelt_text(facts, toolchain, given)
    users, others = {}, {}
    for fact, value in facts.items():
        kind, _, path = fact.partition(":")
        if not path.startswith("/"):
            others[fact] = value
        elif is_installed(path, toolchain):
            others[f"{kind}:{roots.shorten(path)}"] = value
        elif roots.name_of(path) or _is_spelt_out(path, tree, spelt, toolchain):
            users[f"{kind}:{roots.shorten(path)}"] = value
        else:
            users[f"{kind}:{{tree}}/{os.path.relpath(path, tree)}"] = value
    if f"{tree}/" in spelt.texts:  # a copy of the tree would still read this one
        users["place:{tree}"] = observer["place:{tree}"]
    return dict(sorted(users.items())), dict(sorted(others.items()))


def other_readings(facts: Facts, old_tree: str, observer: Observer) -> list[str]:
    """The facts whose other reading leads to something else than the build saw."""
    tree = observer.roots.folders["tree"]
    if old_tree == tree:
        return []
    doubtful = []
    for fact, value in facts.items():
        kind, _, subject = fact.partition(":")
        if subject.startswith(_BESIDE_TREE):
            path = os.path.normpath(old_tree + subject.removeprefix("{tree}"))
        elif subject.startswith("/"):
            path = os.path.normpath(f"{tree}/{os.path.relpath(subject, old_tree)}")
        else:
            continue
        is_above_trees = files.is_inside(tree, path) or files.is_inside(old_tree, path)
        if kind in ("place", "named") or is_above_trees or observer[f"exists:{path}"] == ABSENT:
            continue
        if observer.changed({f"{kind}:{path}": value}):
            doubtful.append(fact)
    return doubtful


def places_held(made: Iterable[Path], facts: Facts, observer: Observer) -> dict[str, str]:
    """The facts that tie a result to each folder whose path stands in one of its files."""
    roots = observer.roots
    places = {folder: f"{{{name}}}" for folder, name in roots.spellings}
    for fact in facts:
        subject = fact.partition(":")[2]
        if subject.startswith(_BESIDE_TREE):
            above = "{tree}" + "/.." * subject.split("/").count("..")
            places.setdefault(os.path.normpath(roots.expand(above)), above)
    places.pop("/", None)
    needles = {os.fsencode(cmake_safe(folder)): subject for folder, subject in places.items()}
    held = {needles[needle] for path in made for needle in _found_in(path, needles)}
    return {f"place:{subject}": observer[f"place:{subject}"] for subject in sorted(held)}


def _found_in(path: Path, needles: Mapping[bytes, str]) -> Iterator[bytes]:
    overlap = max(map(len, needles))
    tail = b""
    with path.open("rb") as stream:
        for chunk in files.chunks(stream):
            window = tail + chunk
            yield from (needle for needle in needles if needle in window)
            tail = chunk[-overlap:]


def _spelt_text(facts: Facts, toolchain: Toolchain, given: Iterable[str]) -> _Spelt:
    scripts = [fact.removeprefix("named:") for fact in facts if fact.startswith("named:")]
    texts = [variables.read_text(path) for path in scripts if not is_installed(path, toolchain)]
    values = [value for name, value in toolchain.env.items() if name not in variables.VOLATILE]
    values += given
    values += (value for value in facts.values() if value.startswith("link to /"))
    return _Spelt("\n".join(texts), "\n".join(values))


def _is_spelt_out(path: str, tree: str, spelt: _Spelt, toolchain: Toolchain) -> bool:
    """Whether the first folder on the way to `path` that does not hold the tree is spelt out."""
    common = os.path.commonpath([path, tree]).rstrip("/")
    first = path[len(common) + 1 :].partition("/")[0]
    if not first:
        return False
    is_users_setting = common == toolchain.env.get("HOME") and first.startswith(".")
    turning = f"{common}/{first}"
    return is_users_setting or turning in spelt.values or turning in spelt.texts
