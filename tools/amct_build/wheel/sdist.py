"""A source archive of the tree, from which the back end can build the wheel."""

import gzip
import io
import os
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..errors import TreeError
from ..model import Metadata, Tree
from ..settings import Settings
from ..system import files
from ..system.clock import timestamp
from .manifest import amend, wheel_version


def write_sdist(
    tree: Tree, settings: Settings, metadata: Metadata, paths: Iterable[str], folder: Path
) -> Path:
    version = wheel_version(metadata, (), settings)
    stem = f"{metadata.name}-{version}"
    # torch's pin is known only once the wheel is built, which takes metadata 2.2 to say.
    dynamic = ["Dynamic: Requires-Dist", "Dynamic: Provides-Extra"]
    information = amend(metadata.files["METADATA"], version, dynamic)
    information = information.replace(b"Metadata-Version: 2.1\n", b"Metadata-Version: 2.2\n", 1)

    draft = files.fresh_folder(tree.scratch) / f"{stem}.tar.gz"
    with (
        gzip.GzipFile(draft, "wb", mtime=0) as packed,
        tarfile.open(fileobj=packed, mode="w") as archive,
    ):
        archive.addfile(_header(f"{stem}/PKG-INFO", len(information)), io.BytesIO(information))
        for path in _sources(tree.root, paths, (folder, settings.cache_dir, settings.out)):
            status = path.stat()
            name = f"{stem}/{path.relative_to(tree.root)}"
            with path.open("rb") as stream:
                archive.addfile(_header(name, status.st_size, status.st_mode), stream)
    files.copy(draft, folder / draft.name)
    files.remove(draft.parent)
    return folder / draft.name


def _sources(root: Path, paths: Iterable[str], outputs: Iterable[Path | None]) -> Iterator[Path]:
    """The tree's files, less environments, caches and earlier output."""
    apart = [path.parent for path in root.glob("*/pyvenv.cfg")] + [root / "PKG-INFO"]
    apart += [folder for folder in outputs if folder and root in folder.parents]
    for path in paths:
        if not any(files.is_inside(path, folder) for folder in apart):
            if not os.path.isfile(path):
                raise TreeError("a link dangles or loops", where=path, fix="mend or remove it")
            yield Path(path)


def _header(name: str, size: int, mode: int = 0) -> tarfile.TarInfo:
    header = tarfile.TarInfo(name)
    header.size, header.mtime, header.mode = size, timestamp(), 0o755 if mode & 0o100 else 0o644
    return header
