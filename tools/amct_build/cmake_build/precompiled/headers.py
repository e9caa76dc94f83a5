"""Make a precompiled header under the tracer, and keep it in the cache like any other result.

GCC never checks that the headers in it are unchanged, and a compile that uses it does not open
them. So its facts are checked here, and they become facts of each build that it is offered to.
"""

import contextlib
import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ...cache.conclusions import Conclusions
from ...cache.inputs import UNSETTLED, Observer
from ...cache.steps import merge_facts
from ...cache.store import common_facts, with_facts, with_files
from ...cache.watch import Watch
from ...model import Entry, Facts, Job
from ...system import files, logs
from ...system.clock import timestamp
from ...system.safe_paths import cmake_safe
from .. import path_maps
from ..runner import Runner, Workspace
from .includes import Includes

_TEXT = "first.h"
_BINARY = "first.h.gch"
_NAMES = "names.json"
_ERROR_IN_CODE = re.compile(rb":\d+: error: ")  # a.h:3:7: error: ...
_PROBES = {"-I": "first", "-isystem": "last"}
_HUGE_PAGES = f"glibc.malloc.hugetlb=1:glibc.malloc.top_pad={64 << 20}"
_VARIABLES = (
    "CPATH",
    "CPLUS_INCLUDE_PATH",
    "GCC_EXEC_PREFIX",
    "COMPILER_PATH",
    "SOURCE_DATE_EPOCH",
)


class Recipe(NamedTuple):
    command: tuple[str, ...]  # the compiler and its flags
    includes: Includes
    surroundings: tuple[str, ...]  # hashes of the variables that it reads, and of our own code

    @classmethod
    def of(cls, job: Job, compiler: str, flags: Sequence[str], includes: Includes) -> "Recipe":
        toolchain = job.toolchain
        facts = ("tool:ops_build", *(f"env:{name}" for name in _VARIABLES))
        surroundings = tuple(toolchain.identity.get(fact, "") for fact in facts)
        return cls(
            (compiler, *path_maps.flags_for_python(toolchain), *flags), includes, surroundings
        )

    @property
    def key(self) -> Facts:
        return {"tool:a precompiled header": files.hash_value(self)}


class Header(NamedTuple):
    text: bytes
    binary: Path
    facts: Facts
    names: Sequence[str]  # that the compiler looked for on its search path

    def lay_out(self, folder: Path) -> Path:
        """The file to include. If the cache drops the binary meanwhile, GCC reads this text."""
        identity = files.hash_value([str(self.binary), self.facts])
        path = folder / f"{identity[:16]}.h"
        if not path.exists():
            files.write_atomically(path, self.text)
            Path(f"{path}.gch").symlink_to(self.binary)
            # ccache hashes this in place of the binary, which has hundreds of megabytes.
            Path(f"{path}.gch.sum").write_text(identity)
        return path

    def places_in(self, folder: str) -> Iterator[str]:
        """Where a file in another folder of the search path would hide a header of this one."""
        real = os.path.realpath(folder)
        for name in self.names:
            top = f"{real}/{name.partition('/')[0]}"
            is_plain_folder = os.path.isdir(top) and not os.path.islink(top)
            yield f"{real}/{name}" if is_plain_folder else top


def find_entry(recipe: Recipe, space: Workspace, runner: Runner) -> Entry | None:
    caches = runner.context.caches
    return caches.store.lend(recipe.key, caches.observer(space.job.toolchain))


def header_in(entry: Entry) -> Header | None:
    """None if the entry only records that this header cannot be made."""
    if _BINARY not in entry.digests:
        return None
    try:
        names = json.loads(entry.path(_NAMES).read_bytes())
        text = entry.path(_TEXT).read_bytes()
        return Header(text, entry.path(_BINARY), common_facts(entry), names)
    except OSError:  # another process has just trimmed the cache
        return None


def make_entry(recipe: Recipe, space: Workspace, runner: Runner) -> None:
    """Put the header into the cache."""
    context = runner.context
    observer = context.caches.observer(space.job.toolchain)
    entry = Entry(files.fresh_folder(space.job.folder / ".precompiling"), recipe.key, {}, {})
    text = "".join(f"#include <{name}>\n" for name in recipe.includes)
    entry = with_files(entry, {_TEXT: text.encode()}, observer.digests)

    # What the compiler looks for in these two empty folders is what any other folder could hide.
    probes = {flag: files.fresh_folder(entry.folder / name) for flag, name in _PROBES.items()}
    compiler, *flags = recipe.command
    command = [compiler, f"-I{cmake_safe(probes['-I'])}", *flags]
    command.append(f"-isystem{cmake_safe(probes['-isystem'])}")
    command += ["-x", "c++-header", cmake_safe(entry.path(_TEXT))]
    watch = runner.new_watch(space.job)
    try:
        variables = _for_speed(space, runner)
        # The compiler may be a link to ccache, which must not keep a second copy.
        variables |= {"SOURCE_DATE_EPOCH": str(timestamp()), "CCACHE_DISABLE": "1"}
        done = runner.run(space._replace(watch=watch), command, "precompiling", **variables)
        steps = Conclusions(watch, observer, context.started_ns).steps()
        facts = merge_facts(step.facts for step in steps.values())
        # Any other failure may be of the moment, such as a full disk.
        is_settled = not done.code or logs.search(done, _ERROR_IN_CODE)
        if not is_settled or watch.unseen or watch.hindered or UNSETTLED in facts.values():
            return
        # Its warnings would be missing from the compiles that use it.
        is_quiet = done.log.stat().st_size == done.start
        if is_quiet and not _is_near_tree(facts, observer):
            names = json.dumps(_names_looked_for(watch, list(probes.values())))
            entry = with_files(entry, {_NAMES: names.encode()}, observer.digests)
            digest = observer.digests.digest(entry.path(_BINARY), ours=True)
            entry = entry._replace(digests={**entry.digests, _BINARY: digest})
        kept = context.caches.store.add(with_facts(entry, {}, facts, observer), link=True)
    finally:
        files.remove(entry.folder)
    # This spares hashing it again. It comes last, as removing the other link changed its ctime.
    if kept and _BINARY in kept.digests:
        with contextlib.suppress(OSError):  # another process may have trimmed the cache
            observer.digests.note(kept.path(_BINARY), kept.digests[_BINARY])


def _for_speed(space: Workspace, runner: Runner) -> dict[str, str]:
    """Variables that change nothing but the time that GCC takes."""
    variables = {}
    if preload := runner.preload_for_gcc(space):
        variables["LD_PRELOAD"] = preload
    # To write a header, GCC sorts millions of scattered records. Huge pages save a tenth in all.
    if "GLIBC_TUNABLES" not in space.job.toolchain.env:
        variables["GLIBC_TUNABLES"] = _HUGE_PAGES
    return variables


def _names_looked_for(watch: Watch, probes: Sequence[Path]) -> list[str]:
    starts = [f"{probe.resolve()}/" for probe in probes]
    paths = watch.first_states
    names = {path.removeprefix(top) for top in starts for path in paths if path.startswith(top)}
    return sorted(names)


def _is_near_tree(facts: Facts, observer: Observer) -> bool:
    """Whether it holds a file whose name in `__FILE__` depends on where the tree is."""
    roots = observer.roots
    parent = os.path.dirname(roots.folders["tree"])
    read = (fact.removeprefix("file:") for fact in facts if fact.startswith("file:"))
    near = (path for path in read if files.is_inside(path, parent))
    return any(roots.name_of(path) in ("", "tree", "build") for path in near)
