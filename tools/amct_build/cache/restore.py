"""Do to the tree what a result's build did, without running it.

For that, a result keeps the files that its build wrote into the tree, as `tree/PATH`.
"""

import os
from pathlib import Path

from ..action import ActionResult, Input, Inputs, Kind, Owner
from ..generated import Generated, new_build_id
from ..roots import Roots
from ..system import files
from ..system.digests import ABSENT, FOLDER, LINK_TO
from ..tracing.changes import USERS, Change, changes_in
from ..tracing.fingerprints import Fingerprints
from .relocation import locations_held

_MOST_BYTES = 64 << 20  # above this, it is an unpacked dependency or a build folder


def with_tree_changes(
    result: ActionResult, owner: Owner, inputs: Inputs, fingerprints: Fingerprints
) -> ActionResult:
    """Add to a new result what is needed to repeat its build's changes to the tree."""
    root, folder = fingerprints.workspace.root, owner.folder.resolve()
    in_tree = {
        path: change
        for path, change in changes_in(inputs).items()
        if (files.is_inside(path, root) or files.is_inside(path, folder)) and "/.git/" not in path
    }
    names = {path: os.path.relpath(path, root) for path in in_tree}
    rows = {names[path]: fingerprints.generated.get(path) for path in names}
    tasks = {name: row.task if row else "" for name, row in rows.items()}
    result = result._replace(tree_changes=tasks)

    is_file = (path for path in in_tree if os.path.isfile(path) and not os.path.islink(path))
    needed = [path for path in is_file if in_tree[path].before not in (USERS, in_tree[path].after)]
    # All or none of them, since a stamp without what it stands for would break the next build.
    if not all(files.is_inside(path, root) for path in needed):
        return result
    if not _may_be_shared(needed, fingerprints):
        is_for_others = any(not files.is_inside(path, folder) for path in needed)
        if not is_for_others or owner.builds_another_folder:
            return result
        result = result._replace(is_local=True)
    digests = dict(result.digests)
    for path in needed:
        name = f"tree/{names[path]}"
        files.copy(Path(path), result.path(name))
        digests[name] = fingerprints.digests.digest(result.path(name), ours=True)
    return result._replace(digests=digests, has_tree_files=True)


def repeat_tree_changes(
    result: ActionResult, owner: Owner, fingerprints: Fingerprints, *, is_current: bool
) -> bool:
    """Write and remove what the build would have, but never a file of the user's.

    Return whether the tree or the list of generated files may have changed.
    """
    root, generated = fingerprints.workspace.root, fingerprints.generated
    recorded = changes_in(result.inputs, fingerprints.roots.expand)
    names = {os.path.normpath(f"{root}/{name}"): name for name in result.tree_changes}
    changes = {path: recorded[path] for path in sorted(names) if recorded[path].before != USERS}

    def is_done(path: str) -> bool:
        return fingerprints.take(Input(Kind.FILE, path)) == changes[path].after

    to_do = [path for path in changes if not is_done(path)] if result.has_tree_files else []
    for path in reversed(to_do):  # in this order, a folder comes after all that is in it
        if generated.get(path):
            files.remove_output(path)
    for path in to_do:
        if not os.path.lexists(path):
            kept = result.path(f"tree/{names[path]}")
            _write(Path(path), changes[path], kept, fingerprints.roots)
    if not to_do and is_current:
        return False

    # A copy of the tree may have had these files already, and has no list of them.
    build = new_build_id()
    rows = {}
    for path in filter(is_done, changes):
        content = fingerprints.digests.fingerprint(path)
        task = result.tree_changes[names[path]]
        rows[path] = Generated(content, owner.operator, owner.soc_names, build, task)
    generated.add(rows)
    return True


def _may_be_shared(paths: list[str], fingerprints: Fingerprints) -> bool:
    """Tell whether the files are small, not private, and the same in any checkout."""
    if any(map(files.is_private, paths)) or sum(map(os.path.getsize, paths)) > _MOST_BYTES:
        return False
    return not locations_held(map(Path, paths), {}, fingerprints)


def _write(path: Path, change: Change, kept: Path, roots: Roots) -> None:
    if change.after == FOLDER:
        path.mkdir(parents=True)
    elif change.after.startswith(LINK_TO):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(roots.expand_text(change.after.removeprefix(LINK_TO)))
    elif change.after != ABSENT:
        files.copy(kept, path)
