"""Ask the tree's setup.py, or another back end, for the metadata and for what it declares.

It runs in the tree as it is, under the tracer. In a tree of operators it builds its wheel from
staging/, as under the script, and we take what that wheel has beyond the staged files.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..action import Input, Kind, Outputs, Sandbox
from ..core_metadata import CoreMetadata
from ..errors import TreeError
from ..model import Tree
from ..staged import names_in, tops_of
from ..system import files
from ..system.clock import IMPORTS_CLOCK, has_todays_date
from ..system.scripts import may_be_script, read_text
from .hook import Answer, Hook
from .query import ADDED, DIST_INFO, Query
from .temporary_staging import staged_for_now


def ask_back_end(
    query: Query,
    folder: Path,
    staged: Mapping[str, Path] | None,
    sandbox: Sandbox,
    *,
    is_static: bool,
) -> Outputs:
    """Run the back end in `folder`. With `is_static`, the metadata is known already."""
    tree = query.tree
    scratch = tree.scratch / "metadata"
    hook = Hook(query, folder, scratch, sandbox)
    if is_static and not hook.is_setuptools:
        return Outputs()
    builds = staged is not None and hook.is_setuptools and query.is_for_wheel
    sources = _with_init(staged, tree)
    out = files.fresh_folder(query.folder / "answer")
    try:
        files.fresh_folder(scratch)
        with staged_for_now(tree, sources) as digests:
            declared = _save(hook.call(builds=builds), out, tree, digests)
    except TreeError as error:
        # It may need torch_npu, say, which the project's CMake build for this SOC does not.
        if not (is_static and tree.is_root_project):
            raise
        failure = {"failure": error.output.rpartition("\n")[2], "where": hook.source}
        return Outputs(value=failure, uncacheable_reason=error.message)
    finally:
        files.remove(scratch)

    if has_todays_date(CoreMetadata.read(out / DIST_INFO / "METADATA").get("Version")):
        sandbox.declare_input(Input(Kind.DAY))
    reason = _declare_staged_inputs(sources, digests, tree, sandbox)
    return Outputs(files.by_name(out), {**declared, "where": hook.source}, reason)


def _declare_staged_inputs(
    sources: Mapping[str, Path], digests: Mapping[str, str], tree: Tree, sandbox: Sandbox
) -> str:
    """Declare the source of each staged file that was read. Return any reason not to cache."""
    observed = sandbox.observe()
    scripts = dict(observed.scripts)
    start = os.path.realpath(tree.root / "staging") + "/"
    for name in (path.removeprefix(start) for path in observed.read if path.startswith(start)):
        if name not in digests:  # it is a file that the user keeps there
            sandbox.declare_input(Input(Kind.FILE, start + name))
        elif name in sources:
            path = str(sources[name])
            sandbox.declare_input(Input(Kind.CONTENT, path))
            if sandbox.digest(path) != digests[name]:
                return f"{path} changed meanwhile"
            if may_be_script(path) and (text := read_text(path)):
                scripts[path] = text
                sandbox.declare_input(Input(Kind.VARIABLES_IN, path))
    python_texts = (text for path, text in scripts.items() if path.endswith(".py"))
    return "it may read the clock" if any(map(IMPORTS_CLOCK.search, python_texts)) else ""


def _with_init(staged: Mapping[str, Path] | None, tree: Tree) -> dict[str, Path]:
    """Add ops_init.py. A broken link is left for the wheel's own list of files to judge."""
    if staged is None:
        return {}
    sources = {**staged, f"{tree.package}/__init__.py": tree.root / "ops_init.py"}
    return {name: path for name, path in sources.items() if os.path.isfile(path)}


def _save(answer: Answer, out: Path, tree: Tree, staged: Mapping[str, str]) -> dict[str, Any]:
    """Copy the answer's files into `out`, and return the other fields of `Declared`.

    `staged` has the digests of the files that setup.py found in staging/.
    """
    for name, path in files.by_name(answer.information).items():
        if name not in ("WHEEL", "RECORD"):
            files.copy(path, out / DIST_INFO / name)
    description = answer.description
    names = {name for name, path in description.get("files", {}).items() if _is_source(path, tree)}
    excluded = set(description.get("excluded", ()))
    if answer.wheel:
        staging = tree.root / "staging"
        now = {name: staging / name for top in tops_of(staged) for name in names_in(staging, top)}
        packed = files.by_name(answer.wheel)
        excluded |= staged.keys() - now.keys()
        if not description.get("only_copies"):
            excluded = (excluded | names) - packed.keys()  # as for sources that it has compiled
        names |= packed.keys()
        for name, path in (now | packed).items():
            if name not in excluded and files.hash_file(path) != staged.get(name):
                files.copy(path, out / ADDED / name)
    declared = {"names": sorted(names), "excluded": sorted(excluded)}
    if tree.is_root_project:
        declared |= {key: description.get(key, {}) for key in ("others", "command_classes")}
    return declared


def _is_source(path: str, tree: Tree) -> bool:
    """Tell a root project's own file from what a search for packages finds in our output."""
    return not tree.is_root_project or not any(files.is_inside(path, top) for top in tree.outputs)
