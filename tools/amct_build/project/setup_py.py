"""Ask the tree's setup.py, or another back end, for the metadata and for what it declares.

It runs in the tree as it is, under the tracer. In a tree of operators it builds its wheel from
staging/, as under the script, and we take what that wheel has beyond the staged files.
"""

import json
import os
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ..cache.areas import Areas
from ..cache.caches import Caches
from ..cache.conclusions import CHANGES, Conclusions
from ..cache.inputs import Observer
from ..cache.steps import merge_facts
from ..cache.variables import may_be_script, read_text
from ..cache.watch import Watch
from ..errors import TreeError
from ..model import Facts, Toolchain, Tree
from ..system import files
from ..system.staged import names_in, tops_of
from .hook import Answer, Hook
from .question import DECLARED, DIST_INFO, MADE, Question
from .staged import staged_for_now

# from datetime import date
_IMPORTS_CLOCK = re.compile(r"^\s*(import|from)\b.*\b(date)?time\b", re.MULTILINE)
_VERSION_LINE = re.compile(r"^Version:.*", re.MULTILINE)


class Asked(NamedTuple):
    watch: Watch | None  # None if its log does not tell all
    sources: Mapping[str, Path]  # of the files in staging/, by their names
    digests: Mapping[str, str]  # of those files, as they were staged


def ask_back_end(
    out: Path,
    folder: Path,
    question: Question,
    staged: Mapping[str, Path] | None,
    caches: Caches,
    *,
    is_static: bool,
) -> Facts | None:
    """Write the answer's files into `out`. Return the facts behind them, if those are known.

    With `is_static`, the metadata is known already.
    """
    tree = caches.tree
    toolchain = question.toolchain._replace(env={**question.toolchain.env, **question.variables})
    scratch = tree.scratch / "metadata"
    hook = Hook(tree, folder, toolchain, scratch)
    if is_static and not hook.is_setuptools:
        return {}
    builds = staged is not None and hook.is_setuptools and question.is_for_wheel
    sources = _with_init(staged, tree)

    def ask(tracing: tuple[Path, Watch] | None) -> Asked:
        files.fresh_folder(scratch)
        with staged_for_now(tree, sources) as digests:
            _save(hook.call(tracing, builds=builds), out, tree, digests, hook.source)
        return Asked(tracing[1] if tracing else None, sources, digests)

    try:
        asked = _traced_if_possible(ask, toolchain, caches)
    except TreeError as error:
        # It may need torch_npu, say, which the project's CMake build for this SOC does not.
        if not (is_static and tree.is_root_project):
            raise
        failure = error.output.rpartition("\n")[2]
        files.write_atomically(out / DECLARED, _json({"failure": failure, "where": hook.source}))
        return None
    finally:
        files.remove(scratch)
        caches.forget_tree()
    return _facts_of(asked, out, tree, caches.observer(toolchain), question.started_ns)


def _traced_if_possible(
    ask: Callable[[tuple[Path, Watch] | None], Asked], toolchain: Toolchain, caches: Caches
) -> Asked:
    tree = caches.tree
    if tracer := caches.tracer.program():
        watch = Watch(Areas(tree, toolchain, tree.root / "staging", [caches.store.folder]))
        try:
            asked = ask((tracer, watch))
            if not watch.hindered:
                return asked
        except TreeError:
            if not watch.hindered:
                raise
    return ask(None)


def _facts_of(
    asked: Asked, out: Path, tree: Tree, observer: Observer, started_ns: int
) -> Facts | None:
    watch = asked.watch
    if not watch or watch.unseen:
        return None
    seen = Conclusions(watch, observer, started_ns)
    # A staged file stands for its source. Any other file in staging/ is the user's.
    start = os.path.realpath(tree.root / "staging") + "/"
    read = {path.removeprefix(start) for path in watch.read if path.startswith(start)}
    contents = {str(asked.sources[name]): asked.digests[name] for name in read & {*asked.sources}}
    users = [start + name for name in read - asked.digests.keys()]
    scripts = {
        **seen.scripts,
        **{path: read_text(path) for path in filter(may_be_script, contents)},
    }
    if any(_IMPORTS_CLOCK.search(scripts[path]) for path in scripts if path.endswith(".py")):
        return None

    # What it wrote into the tree, such as a _version.py, must be there for this to stand in for it.
    facts = [f"file:{path}" for path in (*users, *seen.outputs.in_tree())]
    facts += [f"named:{path}" for path in contents if scripts.get(path)]
    facts += ["day:"] if _has_todays_date(out) else []
    steps = (step.facts for name, step in seen.steps().items() if name != CHANGES)
    staged = {f"content:{path}": digest for path, digest in contents.items()}
    return merge_facts([*steps, staged, {fact: observer.look_up(fact) for fact in facts}])


def _with_init(staged: Mapping[str, Path] | None, tree: Tree) -> dict[str, Path]:
    """Add ops_init.py. A broken link is left for the wheel's own list of files to judge."""
    if staged is None:
        return {}
    sources = {**staged, f"{tree.package}/__init__.py": tree.root / "ops_init.py"}
    return {name: path for name, path in sources.items() if os.path.isfile(path)}


def _save(answer: Answer, out: Path, tree: Tree, staged: Mapping[str, str], source: str) -> None:
    """`staged` has the digests of the files that setup.py found in staging/."""
    files.remove(out)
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
                files.copy(path, out / MADE / name)
    declared = {"names": sorted(names), "excluded": sorted(excluded), "where": source}
    if tree.is_root_project:
        declared |= {key: description.get(key, {}) for key in ("others", "command_classes")}
    files.write_atomically(out / DECLARED, _json(declared))


def _is_source(path: str, tree: Tree) -> bool:
    """Tell a root project's own file from what a search for packages finds in our output."""
    return not tree.is_root_project or not any(files.is_inside(path, top) for top in tree.outputs)


def _json(value: Mapping[str, Any]) -> bytes:
    return json.dumps(value).encode()


def _has_todays_date(out: Path) -> bool:
    """Tell whether the version holds the date, as setuptools-scm's does for a changed tree."""
    lines = _VERSION_LINE.findall(read_text(str(out / DIST_INFO / "METADATA")))
    days = (time.strftime("%Y%m%d", now) for now in (time.localtime(), time.gmtime()))
    return any(day in lines[0] for day in days if lines)
