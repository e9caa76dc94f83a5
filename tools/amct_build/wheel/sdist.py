"""Write a source archive of the tree, from which the back end can build the wheel."""

import io
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..errors import TreeError
from ..generated import GeneratedFiles
from ..model import Metadata, Tree
from ..settings import Settings
from ..system import files, git
from .manifest import wheel_version
from .tar import header, new_archive


def write_sdist(
    tree: Tree, settings: Settings, metadata: Metadata, generated: GeneratedFiles, folder: Path
) -> Path:
    version = wheel_version(metadata, (), settings)
    stem = f"{metadata.name}-{version}"
    # torch's pin is known only once the wheel is built, which takes metadata 2.2 to say.
    core = metadata.core.with_value("Version", version)
    core = core.with_added([("Dynamic", "Requires-Dist"), ("Dynamic", "Provides-Extra")])
    if core.get("Metadata-Version") == "2.1":
        core = core.with_value("Metadata-Version", "2.2")
    information = core.to_bytes()

    temporary = files.fresh_folder(tree.scratch) / f"{stem}.tar.gz"
    with new_archive(temporary, level=9) as archive:
        archive.addfile(header(f"{stem}/PKG-INFO", len(information)), io.BytesIO(information))
        for path in sorted(_sources(tree, generated, (folder, settings.cache_dir, settings.out))):
            status = path.stat()
            name = f"{stem}/{path.relative_to(tree.root)}"
            with path.open("rb") as stream:
                archive.addfile(header(name, status.st_size, status.st_mode), stream)
    files.copy(temporary, folder / temporary.name)
    files.remove(temporary.parent)
    return folder / temporary.name


def _sources(
    tree: Tree, generated: GeneratedFiles, outputs: Iterable[Path | None]
) -> Iterator[Path]:
    """Yield every tracked file, and the untracked files that a user may have meant to add."""
    root = tree.root
    tracked = git.tracked_below(root)
    tracked |= {folder for path in tracked for folder in files.folders_above(path)}
    old_folders = (operator.folder / "build" for operator in tree.operators)
    apart = {*outputs, *tree.outputs, *old_folders, root / "staging"}
    starts_apart = tuple(f"{folder}/" for folder in apart if folder and root in folder.parents)

    def is_meant(path: str) -> bool:
        parts = path.removeprefix(f"{root}/").split("/")
        if any(map(files.is_hidden_or_leftover, parts)) or f"{path}/".startswith(starts_apart):
            return False
        if os.path.isdir(path):
            return not os.path.exists(f"{path}/pyvenv.cfg")
        return not generated.get(path)  # it may be for another SOC, and the build writes it anew

    # One level at a time, so that an ignored folder is never entered.
    folders = [str(root)]
    while folders:
        paths: list[str] = []
        untracked: list[str] = []
        for folder in folders:
            real = os.path.realpath(folder)
            for name in os.listdir(folder):
                (paths if f"{real}/{name}" in tracked else untracked).append(f"{folder}/{name}")
        meant = set(filter(is_meant, untracked))
        paths += meant - git.ignored(meant, root)
        folders = [path for path in paths if _is_folder_to_enter(path)]
        for path in set(paths) - {*folders, f"{root}/PKG-INFO"}:
            if not os.path.isfile(path):
                problem = "an sdist cannot hold a broken link, a loop, a pipe or a socket"
                raise TreeError(problem, where=path, fix="mend or remove it, or have git ignore it")
            yield Path(path)


def _is_folder_to_enter(path: str) -> bool:
    is_loop = os.path.islink(path) and files.leads_back(path, files.folders_above(path))
    return os.path.isdir(path) and not is_loop
