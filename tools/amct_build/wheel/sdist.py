"""A source archive of the tree, from which the back end can build the wheel."""

import gzip
import io
import os
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..cache.digests import DigestCache
from ..cache.store import Cache
from ..errors import TreeError
from ..model import Report
from ..pipeline import Request
from ..project.metadata import read_metadata
from ..system import files
from ..system.lock import locked
from ..toolchain.programs import find_toolchain
from ..toolchain.python import find_python
from .manifest import amend, wheel_version
from .zip import timestamp


def write_sdist(request: Request, folder: Path, report: Report) -> Path:
    tree, settings = request.tree, request.settings
    toolchain = find_toolchain(tree, find_python(settings.python), None, settings, DigestCache())
    with locked(tree, report):
        metadata = read_metadata(tree, toolchain, Cache(settings.cache_dir, settings.cache_size))
        version = wheel_version(metadata, (), settings)
        stem = f"{metadata.name}-{version}"
        # torch's pin is known only once the wheel is built, which takes metadata 2.2 to say.
        information = amend(
            metadata.files["METADATA"],
            version,
            ["Dynamic: Requires-Dist", "Dynamic: Provides-Extra"],
        )
        information = information.replace(b"Metadata-Version: 2.1\n", b"Metadata-Version: 2.2\n", 1)

        draft = files.fresh_folder(tree.scratch) / f"{stem}.tar.gz"
        with (
            gzip.GzipFile(draft, "wb", mtime=0) as packed,
            tarfile.open(fileobj=packed, mode="w") as archive,
        ):
            archive.addfile(_header(f"{stem}/PKG-INFO", len(information)), io.BytesIO(information))
            for path in _sources(request, toolchain.observer.walk(str(tree.root)), folder):
                status = path.stat()
                name = f"{stem}/{path.relative_to(tree.root)}"
                with path.open("rb") as stream:
                    archive.addfile(_header(name, status.st_size, status.st_mode), stream)
        files.copy(draft, folder / draft.name)
        files.remove(draft.parent)
    return folder / draft.name


def _sources(request: Request, paths: Iterable[str], out: Path) -> Iterator[Path]:
    """The tree's files, less environments, caches and earlier output."""
    root, cache = request.tree.root, request.settings.cache_dir
    apart = [path.parent for path in root.glob("*/pyvenv.cfg")] + [root / "PKG-INFO"]
    apart += [
        folder for folder in (out, cache, request.settings.out) if folder and root in folder.parents
    ]
    for path in paths:
        if not any(files.is_inside(path, folder) for folder in apart):
            if not os.path.isfile(path):
                raise TreeError("a link dangles or loops", where=path, fix="mend or remove it")
            yield Path(path)


def _header(name: str, size: int, mode: int = 0) -> tarfile.TarInfo:
    header = tarfile.TarInfo(name)
    header.size, header.mtime, header.mode = size, timestamp(), 0o755 if mode & 0o100 else 0o644
    return header
