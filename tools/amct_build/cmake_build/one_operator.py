"""Build one operator: as little of it as is sure to give what a clean build would.

Its build is run as it is. If an attempt shows that it needs other options, it is run again.
"""

import os
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from ..cache import variables
from ..cache.areas import is_installed
from ..cache.relocation import places_held, relocate
from ..cache.steps import merge_facts
from ..cache.store import save_entry, with_facts
from ..errors import Error
from ..model import Entry, Job
from ..regex import regex
from ..system import debug, files, logs
from . import artifacts, continuing, diagnose, script_compat, switching
from .attempt import BUILD, Attempt, attempt, package_files
from .configure import CONFIGURE, MAKE, MODULE, NINJA, Options, find_cmake_3, first_options
from .continuing import FolderState
from .precompiled.offers import Precompiler
from .runner import Runner

_PROJECT_CALL = regex(r"^\s*project\s*\(", re.IGNORECASE | re.MULTILINE)  # project(a C)
_MODULE_IN_LOG = regex(MODULE.encode())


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
        debug.say(f"{job.label}: starts afresh, as no earlier build has left a folder to go on in")
    made = attempt(job, state.options if state and kept else first, runner, precompiler, kept)
    while retry := next(_reasons_to_retry(made, runner), None):
        reason, options = retry
        debug.say(f"{job.label}: building afresh, as {reason}")
        job.log.write_text(f"# Building afresh, as {reason}.\n", "utf-8", "surrogateescape")
        made = attempt(job, options, runner, precompiler)
    return _conclude(made, runner)


def keep(job: Job, built: Built, runner: Runner) -> None:
    if built.entry and built.entry.uncacheable_reason:
        debug.say(f"{job.label}: is not kept, as {built.entry.uncacheable_reason}")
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
    if not options.keeps_generated and _has_missed_returned_file(made):
        reason = "it uses a file in the tree that it no longer writes"
        yield reason, options._replace(keeps_generated=True)


def _cmake_text(made: Attempt) -> str:
    """The user's CMake files that it read or, if it was not watched, those in its folder."""
    if made.seen:
        texts = made.seen.scripts.items()
        return "\n".join(text for path, text in texts if variables.is_cmake_file(path))
    paths = files.walk(made.space.job.operator.folder, lambda entry: entry.name == "build")
    return "\n".join(map(variables.read_text, filter(variables.is_cmake_file, paths)))


def _has_missed_returned_file(made: Attempt) -> bool:
    watch = made.space.watch
    if not watch:
        return bool(made.returned and made.done.code)
    looked = {path for step in watch.activities.values() for path in step.looks}
    listed = {path for step in watch.activities.values() for path in step.listings}
    return any(path in looked or os.path.dirname(path) in listed for path in made.returned)


def _conclude(made: Attempt, runner: Runner) -> Built:
    job, done = made.space.job, made.done
    context = runner.context
    reason = _uncacheable_reason(made)
    facts = merge_facts(step.facts for step in made.steps.values())
    paths = (fact.partition(":")[2] for fact in facts)
    read = {path for path in paths if path[:1] == "/" and not is_installed(path, job.toolchain)}
    read.update(made.seen.used if made.seen else ())

    if made.seen:
        facts |= _variables_of_commands(job, runner)
    is_cut_short = done.code < 0 or (done.code and diagnose.is_disk_full(done))
    state = None
    if made.doing == BUILD and job.operator.source and not reason and not is_cut_short:
        state = FolderState(job.key, made.options, made.steps)
    is_fragment = made.doing == CONFIGURE and not is_cut_short and _is_fragment(made, runner)
    if done.code and not is_fragment:
        error = diagnose.failure(job, made.doing, done)
        return Built(None, error, state, made.written, read)

    # What this build did not write again is the user's from now on.
    generated = context.caches.generated
    generated.forget([path for path in generated.of(job.operator.name) if path not in made.written])
    if is_fragment:
        entry = Entry(files.fresh_folder(job.result), job.key, {}, {}, is_fragment=True)
    else:
        contents = [fact.removeprefix("file:") for fact in facts if fact.startswith("file:")]
        entry = artifacts.gather(
            job,
            made.space.build_dir,
            context.tree,
            context.caches.digests,
            written=made.written,
            read=contents if made.seen else package_files(job),
        )

    observer = context.caches.observer(job.toolchain)
    given = [*job.defines.values(), *job.operator.settings.commands]
    users, common = relocate(facts, job.toolchain, given, observer)
    users |= places_held(map(entry.path, entry.digests), users, observer)
    seconds = max(runner.seconds(job), job.seconds)  # a part built alone says little
    entry = with_facts(entry, users, common, observer)
    entry = entry._replace(uncacheable_reason=reason, seconds=seconds)
    return Built(entry, None, state, made.written, read)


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


def _is_fragment(made: Attempt, runner: Runner) -> bool:
    """Whether a CMake file that did not configure is meant for the root project to include."""
    operator = made.space.job.operator
    has_root_project = (runner.context.tree.root / "CMakeLists.txt").is_file()
    if operator.settings.source or operator.is_root_project or not has_root_project:
        return False
    return not _PROJECT_CALL.search(variables.read_text(f"{operator.folder}/CMakeLists.txt"))
