"""List, hash and write files."""

import contextlib
import hashlib
import json
import os
import shutil
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from pathlib import Path
from typing import IO, Any

CHUNK = 1 << 20

_SPARE_ROWS = 5000
_LEFTOVER_NAMES = {
    *("__pycache__", ".hypothesis", ".mypy_cache", ".pytest_cache", ".ruff_cache"),
    *(".DS_Store", "Thumbs.db", "desktop.ini"),
}
_LEFTOVER_ENDINGS = ("~", ".pyc", ".pyo", ".swp", ".orig", ".rej", ".bak", ".egg-info")
_NOT_COMPILED = ("build", "dist", "staging", "test", "tests", "examples", "docs")


def is_leftover(name: str) -> bool:
    """Tell whether a file or folder was left by an editor, a file manager or a Python tool."""
    is_from_emacs = "#" in name and (name.startswith(".#") or name[0] == name[-1] == "#")
    return name in _LEFTOVER_NAMES or name.endswith(_LEFTOVER_ENDINGS) or is_from_emacs


def is_hidden_or_leftover(name: str) -> bool:
    return name.startswith(".") or is_leftover(name)


def is_private(path: Path | str) -> bool:
    """Tell whether a file is for its owner alone, or is like .env and unlike an empty .done."""
    status = os.stat(path)
    is_hidden = os.path.basename(path).startswith(".") and status.st_size > 0
    return is_hidden or not status.st_mode & 0o044


def is_python_or_text(name: str) -> bool:
    """Tell whether a file's name shows that it is no binary."""
    return name.endswith((".py", ".pyi", ".md", "py.typed"))


def default_cache_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(home, "ops_build").absolute()


def make_default_cache_folder() -> None:
    """Make it for its owner alone, as the XDG specification asks: it holds private libraries."""
    folder = default_cache_folder()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if folder.stat().st_mode & 0o007:  # a group may share it on purpose, but not everyone
        with contextlib.suppress(OSError):
            folder.chmod(0o700)


def can_write(folder: Path) -> bool:
    """Tell whether a folder can be written, or can be made."""
    nearest = next(filter(os.path.exists, (folder, *folder.absolute().parents)))
    return nearest.is_dir() and os.access(nearest, os.W_OK)


def walk(
    folder: Path | str,
    skip: Callable[[os.DirEntry[str]], bool] = lambda entry: False,
    _above: tuple[str, ...] = (),
) -> Iterator[str]:
    """Yield every path below `folder` that is not a folder, sorted, with links followed.

    A link that dangles or loops is given as a path too, for the caller to judge.
    """
    above = (*_above, os.fspath(folder))
    with os.scandir(folder) as scan:
        entries = sorted((entry for entry in scan if not skip(entry)), key=lambda e: e.name)
    for entry in entries:
        if entry.is_symlink():
            enter = os.path.isdir(entry.path) and not leads_back(entry.path, above)
        else:
            enter = entry.is_dir()
        if enter:
            yield from walk(entry.path, skip, above)
        else:
            yield entry.path


def by_name(folder: Path) -> dict[str, Path]:
    """Return the files below a folder, by their paths from it."""
    return {os.path.relpath(path, folder): Path(path) for path in walk(folder)}


def walk_sources(folder: Path) -> Iterator[str]:
    """Yield the files of an operator that its build is likely to compile or include."""
    return walk(folder, lambda e: is_hidden_or_leftover(e.name) or e.name in _NOT_COMPILED)


def leads_back(link: str, above: Iterable[str]) -> bool:
    """Tell whether a link leads to one of the folders that it was reached through."""
    target = os.path.realpath(link)
    return any(Path(folder).resolve().is_relative_to(target) for folder in above)


def is_inside(path: str, folder: Path | str) -> bool:
    """Do what `Path.is_relative_to` does, for normalised strings and many times faster."""
    return f"{path}/".startswith(f"{folder}/")


def folders_above(path: str) -> Iterator[str]:
    """Yield the folders that hold a normalised path, the nearest first, and then `/`."""
    while path := path.rpartition("/")[0]:
        yield path
    yield "/"


def chunks(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: stream.read(CHUNK), b"")


def hash_file(path: Path | str) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as stream:
        for chunk in chunks(stream):
            digest.update(chunk)
    return digest.hexdigest()


def hash_value(value: object) -> str:
    """Hash anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def write_atomically(path: Path, data: bytes, mode: int = 0o666) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f"{path.name}.tmp")
    with open(temporary, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as stream:
        stream.write(data)
    temporary.replace(path)


def words_in(paths: Iterable[Path], words: Iterable[str]) -> set[str]:
    """Return the words that any of the files holds. A large file is read a piece at a time."""
    needles = {os.fsencode(word): word for word in words}
    overlap = max(map(len, needles), default=0)
    found: set[str] = set()
    for path in paths if needles else ():
        tail = b""
        with path.open("rb") as stream:
            for chunk in chunks(stream):
                window = tail + chunk
                found.update(word for needle, word in needles.items() if needle in window)
                tail = chunk[-overlap:]
    return found


def write_record(path: Path, value: object) -> None:
    write_atomically(path, pack_record(value))


def read_record(path: Path) -> Any:
    """Return what `write_record` kept, or None if it is missing or damaged."""
    try:
        return unpack_record(path.read_bytes())
    except OSError:
        return None


def without_surplus(rows: Mapping[str, Any], used: Set[str]) -> dict[str, Any]:
    """Copy a table that is kept between runs. Drop the unused rows once they are far too many."""
    copy = dict(rows)
    if len(copy) > 2 * len(used) + _SPARE_ROWS:
        return {name: copy[name] for name in used & copy.keys()}
    return copy


def pack_record(value: object) -> bytes:
    """Put `value` as JSON behind its checksum, so that damage is never taken for data."""
    body = json.dumps(value, separators=(",", ":")).encode()
    return hashlib.sha256(body).hexdigest().encode() + b"\n" + body


def unpack_record(data: bytes) -> Any:
    checksum, _, body = data.partition(b"\n")
    return json.loads(body) if hashlib.sha256(body).hexdigest().encode() == checksum else None


def copy(source: Path, target: Path, *, link: bool = False) -> None:
    """Copy a file with its mode; with `link`, by a hard link where the file system can."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if link:
        try:
            return os.link(source.resolve() if source.is_symlink() else source, target)
        except OSError:
            pass
    shutil.copy(source, target)
    return None


def unpack_wheel(wheel: Path, folder: Path) -> None:
    """Unpack with the files' modes, which `zipfile` alone drops."""
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.infolist():
            path = archive.extract(member, folder)
            if member.external_attr >> 16 & 0o100:
                os.chmod(path, 0o755)


def remove(path: Path) -> None:
    """Remove a file or folder if it is there. A link is removed, never followed."""
    if path.is_dir() and not path.is_symlink():
        try:
            shutil.rmtree(path)
        except PermissionError:  # CMake's file(COPY) keeps the mode of a read-only folder
            _make_writable(path)
            shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _make_writable(folder: Path) -> None:
    folder.chmod(folder.stat().st_mode | 0o700)
    for path in folder.iterdir():
        if path.is_dir() and not path.is_symlink():
            _make_writable(path)


def remove_output(path: str) -> None:
    """Remove a file, or a folder if it is empty."""
    if os.path.isdir(path) and not os.path.islink(path):
        with contextlib.suppress(OSError):
            os.rmdir(path)
    else:
        Path(path).unlink(missing_ok=True)


def remove_outputs(paths: Iterable[str]) -> None:
    """Call `remove_output` for each path, and for a folder after all that is in it."""
    for path in sorted(paths, reverse=True):
        remove_output(path)


def fresh_folder(path: Path) -> Path:
    remove(path)
    path.mkdir(parents=True)
    return path
