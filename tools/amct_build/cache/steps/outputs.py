"""Record the files that a step wrote, and put them in place again."""

import os
import shutil
import stat
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ...action import ActionResult, Input, Kind
from ...roots import TEMPORARY, Roots
from ...system import files
from ...system.secrets import is_secret_name
from ...tracing import log
from ...tracing.infer_step import NotAStepError
from ...tracing.outputs import state_now

# Copying more than this would take about as long as running the step.
_BYTES_A_SECOND = 20 << 20
_FILES_A_SECOND = 500
_SHORTEST_SECRET = 8


class Output(NamedTuple):
    path: str  # from a root
    mode: int  # with the kind of file
    target: str  # of a link


def describe(paths: Collection[str], roots: Roots, seconds: float) -> list[Output]:
    """List the outputs: the folders, and then the others in the order of their times."""
    statuses = {path: os.lstat(path) for path in paths}
    size = sum(status.st_size for status in statuses.values())
    if max(size / _BYTES_A_SECOND, len(paths) / _FILES_A_SECOND) > max(seconds, 0.2):
        raise NotAStepError("copying its outputs would take too long")
    folders = sorted(path for path in paths if stat.S_ISDIR(statuses[path].st_mode))
    others = sorted({*paths} - {*folders}, key=lambda path: (statuses[path].st_mtime_ns, path))
    outputs = []
    for path in (*folders, *others):
        target = roots.shorten_text(os.readlink(path)) if os.path.islink(path) else ""
        outputs.append(Output(roots.shorten(path), statuses[path].st_mode, target))
    return outputs


def files_of(outputs: Sequence[Output], roots: Roots) -> dict[str, Path]:
    """Return the regular files, by their names in a result."""
    return {
        str(number): Path(roots.expand(output.path))
        for number, output in enumerate(outputs)
        if stat.S_ISREG(output.mode)
    }


def is_dependency_file(path: Path | str) -> bool:
    """Recognise a compiler's list of headers. It is the one output whose paths are rewritten."""
    return str(path).endswith(".d")


def check_nothing_private(
    paths: Collection[Path],
    text: str,
    variables: Mapping[str, str],
    is_in_tree: Callable[[str], bool],
) -> None:
    """Refuse outputs and printed `text` that must not reach a cache that others can read."""
    values = (value for name, value in variables.items() if is_secret_name(name))
    secrets = {value for value in values if len(value) >= _SHORTEST_SECRET}
    if _held(secrets, paths, text):
        raise NotAStepError("it writes or prints the value of a secret variable")
    for path in paths:
        if is_in_tree(str(path)) and files.is_private(path):
            raise NotAStepError(f"{path} is private")


def roots_in_names(outputs: Sequence[Output], roots: Roots) -> list[Input]:
    """Tie a result to each root whose path is a part of an output's name, as in obj$PWD/k.o."""
    names = (name for folder, name in roots.spellings if any(folder in one.path for one in outputs))
    return [Input(Kind.LOCATION, f"{{{name}}}") for name in names]


def temporary_names_held(roots: Roots, paths: Collection[Path], text: str) -> list[Input]:
    """Tie a result to each temporary name that it holds, as `cc -c /tmp/x8f.c` makes x8f.o."""
    temporary = (name for name in roots.folders if name.startswith(TEMPORARY))
    stems = {name: Path(roots.folders[name]).name.split(".")[0] for name in temporary}
    # mktemp's names are like tmp.x8f.
    stems |= {name: Path(roots.folders[name]).name[:7] for name in stems if len(stems[name]) < 4}
    held = _held(stems.values(), paths, text)
    return [Input(Kind.LOCATION, f"{{{name}}}") for name in stems if stems[name] in held]


def check_room(
    outputs: Sequence[Output],
    roots: Roots,
    may_write: Callable[[str], bool],
    may_replace: Callable[[str], bool],
) -> None:
    """Refuse to write outside the step's folders, through a link, or over a file of the user's."""
    folders = {roots.expand(output.path) for output in outputs if stat.S_ISDIR(output.mode)}
    if len({output.path for output in outputs}) < len(outputs):
        raise NotAStepError("its result names a path twice")
    for output in outputs:
        path = roots.expand(output.path)
        above = os.path.dirname(path)
        has_real_folder = above in folders or (
            os.path.isdir(above) and os.path.realpath(above) == above
        )
        if os.path.normpath(path) != path or not may_write(path) or not has_real_folder:
            raise NotAStepError(f"its result names {path}, outside the build folder and the tree")
        state = state_now(path)
        is_replaceable = state[0] in "fx" and may_replace(path)
        if state != log.NOTHING and not (state == "d" if path in folders else is_replaceable):
            raise NotAStepError(f"{path} is in the way")


def changes(outputs: Sequence[Output], roots: Roots, pid: str) -> Iterator[log.Record]:
    """Yield the records that writing the outputs would give."""
    for output in outputs:
        path = roots.expand(output.path)
        kind = log.MAKE_FOLDER if stat.S_ISDIR(output.mode) else log.REPLACE
        yield kind, pid, state_now(path), path


def put_in_place(
    result: ActionResult, outputs: Sequence[Output], roots: Roots, old_roots: Roots
) -> None:
    """Move the files out of a copy of a result. Undo that if it fails."""
    done = []
    try:
        for number, output in enumerate(outputs):
            path = Path(roots.expand(output.path))
            if stat.S_ISDIR(output.mode):
                path.mkdir(exist_ok=True)
                continue
            done.append(path)
            path.unlink(missing_ok=True)
            if stat.S_ISLNK(output.mode):
                path.symlink_to(roots.expand_text(output.target))
                continue
            kept = result.path(str(number))
            if is_dependency_file(path):
                rules = old_roots.moved_text(os.fsdecode(kept.read_bytes()), roots, _for_make)
                kept.write_bytes(os.fsencode(rules))
            shutil.move(kept, path)
            path.chmod(output.mode & 0o777)
            os.utime(path)
    except OSError:
        files.remove_outputs(map(str, done))
        raise


def _for_make(path: str) -> str:
    return path.replace(" ", "\\ ").replace("#", "\\#").replace("$", "$$")


def _held(words: Collection[str], paths: Collection[Path], text: str) -> set[str]:
    return files.words_in(paths, words) | {word for word in words if word in text}
