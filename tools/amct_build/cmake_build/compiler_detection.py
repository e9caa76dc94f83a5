"""Detect the compilers once, and give the outcome to each build folder: 0.03 s instead of 0.3.

That is safe only for a project that does nothing before its `project()` call. What detection read
counts for each operator that reuses it.
"""

import logging
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..cache.conclusions import Conclusions
from ..cache.inputs import UNSETTLED
from ..cache.steps import merge_facts
from ..system import files
from ..system.safe_paths import cmake_safe
from .runner import Runner, Workspace

_log = logging.getLogger(__name__)

_COMMENT = re.compile(r"^[ \t]*#(?!\[).*", re.M)  # a line, but not the start of #[[ a block ]]
_PLAIN_START = re.compile(
    r"""\s*(?P<minimum>cmake_minimum_required\s*\([\w\s.]*\))
        \s*project\s*\(\s*[\w.+-]+ (\s+VERSION\s+[\d.]+)?
        (\s+LANGUAGES)? (?P<languages>(\s+(C|CXX))*) \s*\)""",
    re.VERBOSE,
)
# CMAKE_AR:FILEPATH=/usr/bin/ar
_CACHE_ENTRY = re.compile(
    r"^CMAKE_(?!MAKE_PROGRAM)\w+:FILEPATH=.*|^CMAKE_(?:EXECUTABLE_FORMAT|UNAME):.*", re.M
)
_HARMLESS = ("CMAKE_BUILD_TYPE", "CMAKE_GENERATOR", "CMAKE_PREFIX_PATH")


class Detection(NamedTuple):
    files: Mapping[str, str] = {}
    entries: Sequence[str] = ()  # of CMake's cache
    facts: Mapping[str, str] = {}


def reuse(space: Workspace, runner: Runner, command: Sequence[str]) -> Detection:
    """Fill the empty build folder, if that is safe. `command` is CMake and its generator."""
    job = space.job
    assert job.operator.source
    text = (job.operator.source / "CMakeLists.txt").read_text(errors="replace")
    start = _PLAIN_START.match(_COMMENT.sub("", text))
    given = [name for name in (*job.defines, *job.toolchain.env) if name.startswith("CMAKE_")]
    is_steered = job.operator.settings.preset or set(given) - set(_HARMLESS)
    if not start or not space.watch or is_steered:
        _log.debug(f"{job.label}: detects its compilers itself")
        return Detection()

    languages = " ".join(start["languages"].split()) or "C CXX"
    project = f"{start['minimum']}\nproject(detection LANGUAGES {languages})\n"
    question = files.hash_value([project, command, job.toolchain.identity, job.toolchain.roots])
    with runner.turn(question):
        detection = _recall(question, space, runner) or _detect(project, space, runner, command)
        if detection.files and question not in runner.detections:
            runner.detections.add(question)
            files.write_record(_record(question, runner), detection)
    for name, content in detection.files.items():
        files.write_atomically(space.build_dir / name, os.fsencode(content))
    return detection


def _record(question: str, runner: Runner) -> Path:
    return runner.context.tree.private / "compilers" / question


def _recall(question: str, space: Workspace, runner: Runner) -> Detection | None:
    is_new = question in runner.detections
    record = files.read_record(_record(question, runner))
    if not record or (runner.context.clean and not is_new):
        return None
    detection = Detection(*record)
    observer = runner.context.caches.observer(space.job.toolchain)
    return detection if is_new or not observer.changed(detection.facts) else None


def _detect(project: str, space: Workspace, runner: Runner, command: Sequence[str]) -> Detection:
    """Nothing if it fails or is in doubt. The operator's own run will then show why."""
    job, context = space.job, runner.context
    source = files.fresh_folder(space.build_dir / ".detection")
    (source / "CMakeLists.txt").write_text(project)
    folder = source / "build"
    watch = runner.new_watch(job)
    try:
        command = [*command, "-S", cmake_safe(source), "-B", cmake_safe(folder)]
        done = runner.run(space._replace(watch=watch), command, "detection")
        seen = Conclusions(watch, context.caches.observer(job.toolchain), context.started_ns)
        facts = merge_facts(step.facts for step in seen.steps().values())
        is_in_doubt = watch.unseen or watch.hindered or UNSETTLED in facts.values()
        if done.code or is_in_doubt or seen.has_doubtful_hit():
            return Detection()
        found = folder.glob("CMakeFiles/[0-9]*/*.cmake")
        texts = {str(path.relative_to(folder)): os.fsdecode(path.read_bytes()) for path in found}
        entries = _CACHE_ENTRY.findall(os.fsdecode((folder / "CMakeCache.txt").read_bytes()))
        return Detection(texts, [*entries, "CMAKE_PLATFORM_INFO_INITIALIZED:INTERNAL=1"], facts)
    finally:
        files.remove(source)
