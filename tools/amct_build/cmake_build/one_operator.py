"""Build one operator: as little of it as is sure to give what a clean build would.

Its build is run as it is. If an attempt shows that it needs other options, it is run again.
"""

import logging
import os
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from ..cache import variables
from ..cache.areas import is_installed
from ..cache.changes import changes_in
from ..cache.conclusions import CHANGES
from ..cache.relocation import places_held, relocate
from ..cache.restore import with_tree_changes
from ..cache.steps import merge_facts
from ..cache.store import save_entry, with_facts
from ..cache.watch import NATIVE, NATIVE_FLAG
from ..errors import BuildError, Error
from ..model import COMPILE_COMMANDS, Entry, Job, Tree
from ..system import files, git, logs
from . import artifacts, continuing, diagnose, fragment, script_compat, switching
from .attempt import BUILD, Attempt, attempt
from .compile_commands import with_compile_commands
from .configure import (
    CONFIGURE,
    MAKE,
    MODULE,
    NINJA,
    Options,
    find_cmake_3,
    first_options,
    unused_definitions,
)
from .continuing import FolderState
from .precompiled.offers import Precompiler
from .runner import Runner

_log = logging.getLogger(__name__)

_MODULE_IN_LOG = re.compile(MODULE.encode())


class Built(NamedTuple):
    """What a build gave. Nothing of it is saved until `keep` is called."""

    entry: Entry | None
    error: Error | None
    state: FolderState | None
    written: Collection[str]  # the user's paths, which another build may meet
    read: Collection[str]


def build_operator(
    job: Job, runner: Runner, precompiler: Precompiler, *, afresh: bool = False
) -> Built:
    context = runner.context
    switching.take_up_folder(job)
    job.folder.mkdir(parents=True, exist_ok=True)
    state = continuing.take_state(job)
    files.remove(job.result)
    job.log.write_bytes(b"")

    first = first_options(job, runner)
    kept = None
    if state and first.is_watched and not (afresh or context.clean):
        # This changes no result, and a build that needed it once will again.
        first = first._replace(recompiles=state.options.recompiles)
        kept = continuing.prepare(job, state, context)
    elif not state:
        _log.debug(f"{job.label}: starts afresh, as no earlier build has left a folder to go on in")
    made = attempt(job, state.options if state and kept else first, runner, precompiler, kept)
    while retry := next(_reasons_to_retry(made, runner), None):
        reason, options = retry
        _log.debug(f"{job.label}: building afresh, as {reason}")
        job.log.write_text(f"# Building afresh, as {reason}.\n", "utf-8", "surrogateescape")
        made = attempt(job, options, runner, precompiler)
    return _conclude(made, runner)


def keep(job: Job, built: Built, runner: Runner) -> None:
    if built.entry and built.entry.uncacheable_reason:
        _log.debug(f"{job.label}: is not kept, as {built.entry.uncacheable_reason}")
    switching.label(job)  # a script may have emptied the folder
    if built.state:
        continuing.save_state(job, built.state)
    if built.entry:
        save_entry(built.entry)
        runner.context.caches.store.add(built.entry)


def _reasons_to_retry(made: Attempt, runner: Runner) -> Iterator[tuple[str, Options]]:
    """Each with the options to use. None comes twice, since its option is then set."""
    job, watch, options, done = made.space.job, made.space.watch, made.options, made.done
    if done.code < 0 or (done.code and diagnose.is_disk_full(done)):
        return
    if made.is_in_doubt:
        yield "a command met what it had left the last time", options
    if watch and watch.hindered:
        yield watch.hindered, options._replace(is_watched=False, hindrance=watch.hindered)

    text = _cmake_text(made)
    has_missed_module = done.code and logs.search(done, _MODULE_IN_LOG)
    if not options.has_module and (MODULE in text or has_missed_module):
        yield f"it includes {MODULE}", options._replace(has_module=True)
    if not options.is_in_view and (
        script_compat.seems_to_climb(job, text, is_watched=bool(watch))
        or (watch and script_compat.has_climbed(job, watch, runner.context.tree))
    ):
        yield "it reaches its sources from the build folder", options._replace(is_in_view=True)

    if made.doing == CONFIGURE and logs.search(done, diagnose.TOO_OLD):
        cmake = find_cmake_3(job)
        if cmake and cmake != options.cmake:
            yield "CMake 4 refuses it", options._replace(cmake=cmake)
    may_use_make = "make" in job.toolchain.programs and not job.operator.settings.generator
    if done.code and options.generator == NINJA and may_use_make and diagnose.ninja_rejected(done):
        yield "Ninja refuses it", options._replace(generator=MAKE)

    if made.has_doubtful_header:
        yield "a precompiled header did not fit it", options._replace(precompiles=False)
    if not options.recompiles and made.seen and made.seen.has_doubtful_hit():
        yield "ccache cannot see all that it reads", options._replace(recompiles=True)


def _cmake_text(made: Attempt) -> str:
    """The user's CMake files that it read or, if it was not watched, those in its folder."""
    if made.seen:
        texts = made.seen.scripts.items()
        return "\n".join(text for path, text in texts if variables.is_cmake_file(path))
    paths = files.walk(made.space.job.operator.folder, lambda entry: entry.name == "build")
    return "\n".join(map(variables.read_text, filter(variables.is_cmake_file, paths)))


def _conclude(made: Attempt, runner: Runner) -> Built:
    job, done, written = made.space.job, made.done, made.written
    context = runner.context
    reason = _uncacheable_reason(made)
    facts = merge_facts(step.facts for step in made.steps.values())
    paths = (fact.partition(":")[2] for fact in facts)
    read = {path for path in paths if path[:1] == "/" and not is_installed(path, job.toolchain)}
    read.update(made.seen.used if made.seen else ())

    if made.seen:
        facts |= _variables_of_commands(job, runner)
    is_cut_short = done.code < 0 or (done.code and diagnose.is_disk_full(done))
    if error := _use_of_a_neighbours_folder(made, context.tree):
        return Built(None, error, None, written, ())
    state = None
    if made.doing == BUILD and job.operator.source and not reason and not is_cut_short:
        state = FolderState(job.key, made.options, made.steps)
    if done.code:
        has_configured = made.doing != CONFIGURE or is_cut_short
        if not has_configured and fragment.is_fragment(job.operator, context.tree):
            return Built(None, fragment.failure(job, context.tree), None, written, ())
        return Built(None, diagnose.failure(job, made.doing, done), state, written, read)

    observer = context.caches.observer(job.toolchain)
    entry = artifacts.gather(job, made.space.build_dir, context.tree, observer.digests, written)
    entry = with_compile_commands(entry, job, made.space.build_dir, facts, observer.digests)
    entry = with_tree_changes(entry, job, changes_in(made.steps[CHANGES].facts), context.caches)
    given = [*job.defines.values(), *job.operator.settings.commands]
    users, common = relocate(facts, job.toolchain, given, observer)
    users |= places_held(map(entry.path, entry.digests), users, observer)
    entry = with_facts(entry, users, common, observer)._replace(
        uncacheable_reason=reason,
        seconds=max(runner.seconds(job), job.seconds),  # a part built alone says little
        is_native=NATIVE in facts if made.seen else _seems_native(made, entry),
        unused_defines=unused_definitions(job),
        rule_outputs=_in_packages(made.declared, job, context.tree),
    )
    return Built(entry, None, state, written, read)


def _in_packages(paths: Collection[str], job: Job, tree: Tree) -> list[str]:
    starts = tuple(f"{folder.resolve()}/" for folder in job.operator.packages.values())
    return sorted(os.path.relpath(path, tree.root) for path in paths if path.startswith(starts))


def _seems_native(made: Attempt, entry: Entry) -> bool:
    """Look for -march=native in the commands of a build that was not watched."""
    job = made.space.job
    flags = [value for name, value in job.toolchain.env.items() if name.endswith("FLAGS")]
    compiles = os.fsdecode(entry.path(COMPILE_COMMANDS).read_bytes())
    return any(map(NATIVE_FLAG.search, [compiles, *flags, *job.operator.settings.commands]))


def _use_of_a_neighbours_folder(made: Attempt, tree: Tree) -> BuildError | None:
    """Under the script, an operator could use what an earlier one had left in `<op>/build`."""
    job, watch = made.space.job, made.space.watch
    others = [operator for operator in tree.operators if operator != job.operator]
    for other in filter(lambda operator: operator.has_build, others):
        if watch:
            folders = (other.folder.resolve() / "build", job.folder.resolve().with_name(other.name))
            starts = tuple(f"{folder}/" for folder in folders)
            # A build that failed may have found nothing there.
            looked = watch.asked if made.done.code else watch.read
            paths = {path for path in looked if path.startswith(starts)}
            is_used = bool(paths - git.tracked(paths))
        else:
            is_used = f"/{other.name}/build/" in _cmake_text(made)
        if is_used:
            return BuildError(
                f"{job.operator.name} reads {other.name}/build/, which may be missing or out of "
                "date: operators are built side by side",
                where=job.operator.folder,
                log=job.log,
                fix=f"compile the sources that it needs of {other.name} in its own CMakeLists.txt",
            )
    return None


def _variables_of_commands(job: Job, runner: Runner) -> dict[str, str]:
    """The commands are a script too, though no program reads them from a file."""
    if not job.operator.settings.commands:
        return {}
    fact = f"named:{job.operator.settings_file}"
    return {fact: runner.context.caches.observer(job.toolchain).look_up(fact)}


def _uncacheable_reason(made: Attempt) -> str:
    if made.space.watch:
        return made.space.watch.unseen
    if not made.space.job.operator.settings.cache:
        return f"its {made.space.job.operator.settings_file.name} says cache = false"
    return made.options.hindrance or "its last build could not be watched"
