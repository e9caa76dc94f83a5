"""Build one operator: as little of it as is sure to give what a clean build would."""

import contextlib
from pathlib import Path

from ... import files
from ...memo import ABSENT
from ...model import Job, Progress
from ...process import Finished
from ...store import Entry, gather, load_entry
from . import leavings
from .cmake_reads import mentions, watch_cmake
from .collect import collect, compile_commands
from .compile_reads import watch_compilers
from .configure import MAKE, NINJA, PROGRAMS, configure, first_generator
from .failure import failure, ninja_rejected
from .paths import plain
from .trace import Command, read_commands, read_project
from .watch import UNSETTLED, Watch
from .workshop import Workshop

# An entry without files, which says what the objects in the build folder were made from.
# It is absent while they change, so a build that was killed starts afresh.
_STATE = ".state"


class _NinjaRejectedError(Exception):
    pass


def build_operator(job: Job, workshop: Workshop) -> Entry:
    state = None if workshop.order.clean else _trusted_state(job)
    files.remove(job.folder / _STATE)
    files.remove(job.result)
    job.folder.mkdir(parents=True, exist_ok=True)
    job.log.write_bytes(b"")

    changes = state.changes(job.key, job.toolchain.observer) if state else []
    generator = first_generator(job)
    if state and not any(
        fact.endswith((".txt", ".cmake", "GENERATOR", ".toml")) for fact in changes
    ):
        generator = state.notes["generator"]
    try:
        if state and generator == state.notes["generator"] and _can_continue(job, state, changes):
            _drop_objects(job, changes, generator)
            entry = _compile(job, workshop, generator, read_commands(job.folder))
        else:
            entry = _compile(job, workshop, generator, _configure(job, workshop, generator))
    except _NinjaRejectedError:
        entry = _compile(job, workshop, MAKE, _configure(job, workshop, MAKE))

    seconds = max(workshop.seconds(job), job.seconds)  # a part built alone says little
    entry = entry._replace(notes={**entry.notes, "seconds": seconds})
    entry.save()
    if not entry.notes["doubt"] and UNSETTLED not in entry.reads.values():
        workshop.order.cache.add(entry)
    return entry


def _trusted_state(job: Job) -> Entry | None:
    """A result shares its files with the build folder, so damage to one is damage to both."""
    last = load_entry(job.result)
    damaged = not last.is_whole(job.toolchain.observer.memo) if last else job.result.exists()
    return None if damaged else load_entry(job.folder / _STATE)


def _place(job: Job) -> str:
    """A build folder is full of absolute paths."""
    toolchain = job.toolchain
    return files.hash_value(
        [toolchain.observer.roots, toolchain.programs, toolchain.python.executable]
    )


def _can_continue(job: Job, state: Entry, changes: list[str]) -> bool:
    """Only edits to what compilers alone read can be left to Ninja or Make."""
    edited = (job.toolchain.observer[fact] != ABSENT for fact in changes)
    compiled = set(changes) <= set(state.notes["only_compiled"])
    unfinished = bool(changes) or state.notes["failed"]
    return bool(unfinished and compiled and all(edited) and state.notes["place"] == _place(job))


def _drop_objects(job: Job, changes: list[str], generator: str) -> None:
    """Ninja and Make go by timestamps, which an edit need not have moved forward."""
    watch = Watch(job)
    changed = set(changes)
    for depfile in leavings.survey(job.folder).depfiles:
        paths = leavings.compiler_reads(depfile, job.folder, ninja=generator == NINJA)
        if any(changed.intersection(watch.facts_of("file", path)) for path in paths):
            files.remove(Path(depfile.removesuffix(".d")))


def _check_ninja(job: Job, generator: str, done: Finished) -> None:
    if (
        done.code
        and generator == NINJA
        and not job.operator.settings.generator
        and ninja_rejected(done)
    ):
        raise _NinjaRejectedError


def _configure(job: Job, workshop: Workshop, generator: str) -> list[Command]:
    workshop.order.report(Progress(job, "configuring"))
    done, commands = configure(job, workshop, generator)
    _check_ninja(job, generator, done)
    if done.code:
        raise failure(job, "configure", done)
    return commands


def _compile(job: Job, workshop: Workshop, generator: str, commands: list[Command]) -> Entry:
    workshop.order.report(Progress(job, "compiling"))
    project = read_project(job.folder, commands)
    # Under the script this was the build folder, and some operators spell it out.
    own_build = job.operator.folder / "build"
    writes_there = mentions(project, own_build) or any(
        files.is_inside(path, own_build) for path in project.libraries
    )
    strays = not all(files.is_inside(path, job.folder) for path in project.libraries)
    # Its builds for other SOCs write to the same place.
    with workshop.turn(job.operator.name) if writes_there or strays else contextlib.nullcontext():
        if writes_there:
            own_build.mkdir(exist_ok=True)
        for path in project.libraries if strays else ():
            files.remove(Path(path))
        before = {path: path.lstat().st_ctime_ns for path in own_build.glob("*.so")}
        done = _run_targets(job, workshop, generator)
        _check_ninja(job, generator, done)

        left = leavings.survey(job.folder)
        watch = Watch(job)
        watch_cmake(watch, project)
        only_compiled = watch_compilers(watch, project, left, ninja=generator == NINJA)
        reads = watch.observe(workshop.order.started_ns)
        if done.code >= 0 and b"No space left" not in done.output:
            unsure = watch.doubt or writes_there or strays
            notes = {
                "generator": generator,
                "place": _place(job),
                "failed": bool(done.code and not unsure),
                "only_compiled": [] if unsure else sorted(only_compiled),
            }
            Entry(job.folder / _STATE, job.key, reads, {}, notes).save()
        if done.code:
            raise failure(job, "build", done)

        # What the script, or a build for another SOC, left there is not ours to ship.
        written = [
            p for p in sorted(own_build.glob("*.so")) if p.lstat().st_ctime_ns != before.get(p)
        ]
        made = collect(job, project, left, written)
        memo = job.toolchain.observer.memo
        entry = gather(job.result, made, memo, link=not (writes_there or strays))

    watch.facts.clear()
    watch.add_places(map(entry.path, entry.digests))
    return entry._replace(
        key=job.key,
        reads=reads | {fact: watch.observer[fact] for fact in sorted(watch.facts)},
        notes={
            "doubt": watch.doubt,
            "libraries": sorted(left.libraries),
            "compile_commands": compile_commands(job),
        },
    )


def _run_targets(job: Job, workshop: Workshop, generator: str) -> Finished:
    """The outcome of the first command that failed, or of the last."""
    programs, settings = job.toolchain.programs, job.operator.settings
    # No -j: with it, Ninja and Make would leave the job server.
    tool = [programs[PROGRAMS[generator]], *(["-d", "keepdepfile"] if generator == NINJA else [])]
    for target in settings.targets or ("all",):
        if (done := workshop.run(job, [*tool, "--", target])).code:
            return done
    if settings.install:
        # DESTDIR also catches the files that have an absolute destination.
        folder = plain(files.fresh_folder(job.folder / leavings.INSTALLED))
        command = [programs["cmake"], "--install", ".", "--prefix", "/"]
        done = workshop.run(job, command, DESTDIR=folder)
    return done
