"""A source archive of the tree, from which the back end can build the wheel."""

import io
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..errors import TreeError
from ..model import Metadata, Tree
from ..settings import Settings
from ..system import files, process
from .manifest import amend, wheel_version
from .tar import header, new_archive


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
    with new_archive(draft, level=9) as archive:
        archive.addfile(header(f"{stem}/PKG-INFO", len(information)), io.BytesIO(information))
        for path in _sources(tree.root, paths, (folder, settings.cache_dir, settings.out)):
            status = path.stat()
            name = f"{stem}/{path.relative_to(tree.root)}"
            with path.open("rb") as stream:
                archive.addfile(header(name, status.st_size, status.st_mode), stream)
    files.copy(draft, folder / draft.name)
    files.remove(draft.parent)
    return folder / draft.name


def _sources(root: Path, paths: Iterable[str], outputs: Iterable[Path | None]) -> Iterator[Path]:
    """The tree's files, less environments, caches, earlier output and what git ignores."""
    apart = [path.parent for path in root.glob("*/pyvenv.cfg")] + [root / "PKG-INFO"]
    apart += [folder for folder in outputs if folder and root in folder.parents]
    apart += _ignored_by_git(root)
    for path in paths:
        if not any(files.is_inside(path, folder) for folder in apart):
            if not os.path.isfile(path):
                raise TreeError("a link dangles or loops", where=path, fix="mend or remove it")
            yield Path(path)


def _ignored_by_git(root: Path) -> list[Path]:
    git = files.find_program("git")
    if not git:
        return []
    options = ["-z", "--others", "--ignored", "--exclude-standard", "--directory"]
    done = process.capture([git, "ls-files", *options], os.environ, root)
    names = os.fsdecode(done.output).split("\0")[:-1]
    # A tree that is ignored as a whole, as an unpacked sdist may be, is not that repository's.
    return [] if done.code or "./" in names else [root / name for name in names]
