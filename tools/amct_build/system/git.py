"""Ask git which files it tracks, and which it ignores."""

import functools
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from ..errors import ToolchainError
from . import files, process

_NOT_INSTALLED = 127


def tracked(paths: Iterable[str]) -> set[str]:
    """Return those of the paths that a repository or one of its submodules tracks."""
    found: set[str] = set()
    for repository, group in _by_repository(paths).items():
        if repository:
            found |= group.intersection(_ask(repository, ["ls-files", "-z"]))
    return found


def tracked_below(top: Path) -> set[str]:
    """Return all that is tracked in a folder, in submodules too."""
    (repository,) = _by_repository([f"{top}/."])
    listed = _ask(repository, ["ls-files", "-z", "--recurse-submodules"]) if repository else set()
    return {path for path in listed if files.is_inside(path, top)}


def ignored(paths: Iterable[str], top: Path) -> set[str]:
    """Return those of the paths that are ignored.

    Without a repository, the .gitignore files from the folder `top` down decide.
    """
    by_link = _by_first_link(paths, top)
    plain = by_link.pop("", set())
    found: set[str] = set()
    for repository, group in _by_repository({*plain, *by_link}).items():
        if repository:
            found |= _ignored_in(repository, group, top)
        else:
            found |= _ignored_by_files(group, top)
    behind_links = (
        group if link in found else _ignored_behind(link, group, top)
        for link, group in by_link.items()
    )
    return (found & plain).union(*behind_links)


def _by_first_link(paths: Iterable[str], top: Path) -> dict[str, set[str]]:
    """Group paths by the first linked folder on their way; "" for those with none."""

    @functools.cache
    def first_link(folder: str) -> str:
        return next(filter(os.path.islink, _steps_down(folder, top)), "")

    groups = defaultdict(set)
    for path in paths:
        groups[first_link(os.path.dirname(path))].add(path)
    return groups


def _ignored_behind(link: str, paths: Collection[str], top: Path) -> set[str]:
    """Judge files where they really lie, as git does not look behind a link."""
    target = os.path.realpath(link)
    by_real = {target + path.removeprefix(link): path for path in paths}
    if files.is_inside(target, top):
        return {by_real[path] for path in ignored(by_real, top)}
    # Outside the tree, its rules also hold for the files that nobody tracks.
    untracked = [by_real[path] for path in by_real.keys() - tracked(by_real)]
    theirs = {by_real[path] for path in ignored(by_real, Path(target))}
    return theirs | _ignored_by_files(untracked, top)


def _ignored_in(repository: str, paths: Collection[str], top: Path) -> set[str]:
    is_above = files.is_inside(str(top.parent), repository)
    asked = [*paths, str(top)] if is_above else paths
    # With ./ before it, a name that starts with a colon is no pathspec.
    names = "".join(f".{path.removeprefix(repository)}\0" for path in asked)
    found = _ask(repository, ["check-ignore", "-z", "--stdin"], names)
    # A tree that is ignored as a whole, as in a scratch folder, is not that repository's.
    return _ignored_by_files(paths, top) if str(top) in found else found


def _ignored_by_files(paths: Collection[str], top: Path) -> set[str]:
    if (top / "PKG-INFO").is_file():  # an unpacked sdist, whose files were all chosen to be in it
        return set()
    folders = {os.path.dirname(step) for path in paths for step in _steps_down(path, top)}
    lists = sorted(filter(os.path.isfile, (f"{folder}/.gitignore" for folder in folders)), key=len)
    if not lists:
        return set()
    from pathspec import GitIgnoreSpec

    rules = {
        os.path.dirname(path): GitIgnoreSpec.from_lines(_lines_of(path)) for path in reversed(lists)
    }

    def is_ignored(path: str) -> bool:
        ending = "/" if os.path.isdir(path) and not os.path.islink(path) else ""
        for folder, spec in rules.items():  # the nearest list that has a word on it decides
            if path.startswith(f"{folder}/"):
                verdict = spec.check_file(path[len(folder) + 1 :] + ending).include
                if verdict is not None:
                    return verdict
        return False

    return {path for path in paths if any(map(is_ignored, _steps_down(path, top)))}


def may_be_ignored(paths: Collection[str], top: Path) -> bool:
    """Tell from the .gitignore files alone, for when git cannot be asked."""
    return bool(_ignored_by_files(paths, top))


def _lines_of(path: str) -> list[str]:
    return Path(path).read_text("utf-8-sig", "surrogateescape").splitlines()


def _steps_down(path: str, top: Path) -> Iterator[str]:
    """Yield each folder between `top` and the path, and then the path."""
    if path.startswith(f"{top}/"):
        step = str(top)
        for name in path[len(step) + 1 :].split("/"):
            step = f"{step}/{name}"
            yield step


def _by_repository(paths: Iterable[str]) -> dict[str, set[str]]:
    """Group paths by the nearest folder above them that has a .git; "" for those with none."""
    known = {"/": ""}

    def repository_of(folder: str) -> str:
        if folder not in known:
            is_top = os.path.isfile(f"{folder}/.git") or os.path.exists(f"{folder}/.git/HEAD")
            known[folder] = folder if is_top else repository_of(os.path.dirname(folder))
        return known[folder]

    groups = defaultdict(set)
    for path in paths:
        groups[repository_of(os.path.dirname(path))].add(path)
    return groups


def _ask(repository: str, arguments: list[str], given: str = "") -> set[str]:
    # A git hook sets these for its own repository, which need not be this one.
    dropped = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    env = {name: value for name, value in os.environ.items() if name not in dropped}
    done = process.capture(["git", *arguments], env, Path(repository), os.fsencode(given))
    has_no_match = done.code == 1 and not done.errors and arguments[0] == "check-ignore"
    if done.code and not has_no_match:
        raise ToolchainError(
            "git cannot say which files are tracked or ignored",
            output=process.decode(done.errors),
            where=repository,
            fix="install git" if done.code == _NOT_INSTALLED else "see that `git status` works",
        )
    names = os.fsdecode(done.output).split("\0")[:-1]
    return {f"{repository}/{name.removeprefix('./')}" for name in names}
