"""What the compilers and linkers read, and what could have made them read something else."""

import os
import re
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

from ..system import files
from . import artifacts
from .file_api import Project
from .paths import absolute
from .watch import Watch

_UNREPORTED = re.compile(r"""(incbin|__has_include)[\s(\\]*["<]([^"<>\\\n\0]+)""")


def watch_compilers(
    watch: Watch, project: Project, left: artifacts.Artifacts, *, ninja: bool
) -> set[str]:
    """Add their facts. Gives those of the files that nothing but a compiler read."""
    folder = watch.job.build_dir
    if left.nested:
        watch.distrust("it has a nested project, whose reads are not reported")
    if silent := {f"{path}.d" for path in left.objects} - set(left.depfiles):
        watch.distrust(f"no dependencies were reported for {os.path.basename(min(silent))[:-2]}")
    linked = list(artifacts.linker_reads(folder))
    if not linked and any(map(os.path.exists, project.libraries)):
        watch.distrust("its linker's reads were not reported")
    for path in linked:
        watch.add("file", path)
    for flag in project.flags:
        if flag.endswith("=native"):
            watch.facts.add("processor:")
        elif os.path.isfile(path := absolute(re.split("[=@,]", flag)[-1], folder)):
            watch.add("file", path)

    compiled = set(project.sources)
    for depfile in left.depfiles:
        compiled.update(artifacts.compiler_reads(depfile, folder, ninja=ninja))
    compiled = set(filter(os.path.isfile, compiled))
    includes = [*project.includes, *_flagged_includes(watch, project)]
    _watch_search_path(watch, includes, compiled)
    for path in compiled:
        if not watch.observer.is_installed(path):
            _watch_unreported(watch, path, includes)
    read = {path: watch.facts_of("file", path) for path in compiled}
    alone = project.sources if watch.trial_compiles else compiled
    only_compiled = {fact for path in alone for fact in read.get(path, ())} - watch.facts
    watch.facts.update(*read.values())
    return only_compiled


def _watch_unreported(watch: Watch, path: str, includes: list[str]) -> None:
    """Compilers report neither the assembler's reads nor a header that was only asked after."""
    text = os.fsdecode(Path(path).read_bytes())
    found = _UNREPORTED.findall(text)
    unnamed = text.count(".incbin") > sum(how == "incbin" for how, _ in found)
    if unnamed and not watch.job.operator.settings.inputs:
        watch.distrust(
            "it has an .incbin of a computed name; list the file under inputs in op.toml"
        )
    for how, name in found:
        for start in (os.path.dirname(path), str(watch.job.build_dir), *includes):
            if not watch.observer.is_installed(start) or os.path.isabs(name):
                watch.add("file" if how == "incbin" else "exists", absolute(name, start))


def _flagged_includes(watch: Watch, project: Project) -> Iterable[str]:
    for flag, after in pairwise([*project.flags, ""]):
        if found := re.fullmatch(r"-(?:I|isystem|iquote|idirafter)(.*)", flag):
            yield absolute(found[1] or after, watch.job.build_dir)
    for name in ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"):
        yield from map(absolute, filter(None, watch.job.toolchain.env.get(name, "").split(":")))


def _watch_search_path(watch: Watch, includes: list[str], compiled: set[str]) -> None:
    """A new header can hide one that was read, so watch the folders where it could appear."""
    folders = {os.path.dirname(path) for path in compiled}
    parts = {part for folder in folders for part in folder.split("/")}
    own = str(watch.job.operator.folder)
    queue, seen = [*includes, *folders], set()
    for folder in queue:
        # The operator's own files are all watched already, but for the hidden ones.
        covered = files.is_inside(folder, own) and "/." not in folder[len(own) :]
        covered |= watch.observer.is_output(folder)
        if covered or watch.observer.is_installed(folder) or os.path.realpath(folder) in seen:
            continue
        seen.add(os.path.realpath(folder))
        watch.add("names", folder)
        queue += [
            f"{folder}/{part}" for part in parts if part and os.path.isdir(f"{folder}/{part}")
        ]
