"""Build one operator: as little of it as is sure to give what a clean build would."""

import contextlib
from pathlib import Path

from ..cache.digests import ABSENT
from ..cache.store import Entry, gather, load_entry
from ..model import Job, Progress
from ..system import files
from ..system.process import Finished
from . import artifacts, script_compat
from .cmake_reads import watch_cmake
from .collect import aliases, collect, compile_commands, package_files
from .compile_reads import watch_compilers
from .configure import MAKE, NINJA, PROGRAMS, configure, first_generator
from .diagnose import failure, ninja_rejected
from .file_api import Command, read_commands, read_project
from .paths import cmake_safe
from .runner import Runner
from .watch import UNSETTLED, Watch

# An entry without files, which says what the objects in the build folder were made from.
# It is absent while they change, so a build that was killed starts afresh.
_STATE = ".state"


Configured = tuple[Job, str, list[Command]]  # with its generator, and the commands that CMake ran


class _NinjaRejectedError(Exception):
    pass


def build_operator(job: Job, runner: Runner) -> Entry:
    state = None if runner.context.clean else _trusted_state(job)
    files.remove(job.folder / _STATE)
    files.remove(job.result)
    job.folder.mkdir(parents=True, exist_ok=True)
    job.log.write_bytes(b"")

    # An operator's builds for several SOCs take turns, until one is known to keep to its folder.
    with contextlib.ExitStack() as turn:
        turn.enter_context(runner.turn(job.operator.name))
        try:
            entry = _compile(*_prepare(job, runner, state), runner, turn)
        except _NinjaRejectedError:
            turn.close()
            turn.enter_context(runner.turn(job.operator.name))
            entry = _compile(*_configure(job, runner, MAKE), runner, turn)

    seconds = max(runner.seconds(job), job.seconds)  # a part built alone says little
    entry = entry._replace(notes={**entry.notes, "seconds": seconds})
    entry.save()
    if not entry.notes["uncacheable_reason"] and UNSETTLED not in entry.reads.values():
        runner.context.cache.add(entry)
    return entry


def _prepare(job: Job, runner: Runner, state: Entry | None) -> Configured:
    """Ready the build folder: drop the stale objects from it, or configure it anew."""
    changes = state.changes(job.key, job.toolchain.observer) if state else []
    cmake_changed = any(fact.endswith((".txt", ".cmake", "GENERATOR", ".toml")) for fact in changes)
    if not state or cmake_changed:
        return _configure(job, runner, first_generator(job))
    job, generator = job._replace(inner=state.notes["inner"]), state.notes["generator"]
    if not _can_continue(job, state, changes):
        return _configure(job, runner, generator)
    _drop_objects(job, changes, generator)
    return job, generator, read_commands(job.build_dir)


def _trusted_state(job: Job) -> Entry | None:
    """A result shares its files with the build folder, so damage to one is damage to both."""
    last = load_entry(job.result)
    damaged = (
        not last.is_whole(job.toolchain.observer.digest_cache) if last else job.result.exists()
    )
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
    for depfile in artifacts.survey(job.build_dir).depfiles:
        paths = artifacts.compiler_reads(depfile, job.build_dir, ninja=generator == NINJA)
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


def _configure(job: Job, runner: Runner, generator: str) -> Configured:
    runner.context.report(Progress(job, "configuring"))
    done, commands = configure(job, runner, generator)
    if not job.inner and script_compat.climbs_out(commands, job):
        return _configure(script_compat.in_a_view(job), runner, generator)
    _check_ninja(job, generator, done)
    if done.code:
        raise failure(job, "configure", done)
    return job, generator, commands


def _compile(
    job: Job,
    generator: str,
    commands: list[Command],
    runner: Runner,
    turn: contextlib.ExitStack,
) -> Entry:
    runner.context.report(Progress(job, "compiling"))
    project = read_project(job.build_dir, commands)
    own_build = job.operator.folder / "build"
    strays = [path for path in project.libraries if not files.is_inside(path, job.folder)]
    if spelt_out := script_compat.mentions(commands, own_build):
        own_build.mkdir(exist_ok=True)
    tidy = not (strays or spelt_out)
    shares = not tidy or script_compat.may_write_sources(commands, job, runner.context.tree)
    if not shares:
        turn.close()
    for path in strays:
        files.remove(Path(path))
    before = _stamps(own_build)

    done = _run_targets(job, runner, generator)
    _check_ninja(job, generator, done)
    left = artifacts.survey(job.build_dir)
    watch = Watch(job)
    watch_cmake(watch, project)
    only_compiled = watch_compilers(watch, project, left, ninja=generator == NINJA)
    reads = watch.observe(runner.context.started_ns)
    if done.code >= 0 and b"No space left" not in done.output:
        sure = tidy and not watch.uncacheable_reason
        notes = {
            "generator": generator,
            "inner": job.inner,
            "place": _place(job),
            "failed": bool(done.code and sure),
            "only_compiled": sorted(only_compiled) if sure else [],
        }
        Entry(job.folder / _STATE, job.key, reads, {}, notes).save()
    if done.code:
        raise failure(job, "build", done)

    # What the script, or a build for another SOC, left in <op>/build is not ours to ship.
    made = collect(job, project, left, sorted(path for path, _ in _stamps(own_build) - before))
    if shares:
        made |= package_files(job, [*job.key, *reads, *(f"file:{path}" for path in strays)])
    entry = gather(job.result, made, watch.observer.digest_cache, link=not shares)
    places = watch.places(map(entry.path, entry.digests))
    return entry._replace(
        key=job.key,
        reads=reads | {fact: watch.observer[fact] for fact in places},
        notes={
            "uncacheable_reason": watch.uncacheable_reason,
            "libraries": sorted(left.libraries),
            "aliases": aliases(job, made),
            "compile_commands": compile_commands(job),
        },
    )


def _stamps(folder: Path) -> set[tuple[Path, int]]:
    return {(path, path.lstat().st_ctime_ns) for path in folder.glob("*.so")}


def _run_targets(job: Job, runner: Runner, generator: str) -> Finished:
    """The outcome of the first command that failed, or of the last."""
    programs, settings = job.toolchain.programs, job.operator.settings
    # No -j: with it, Ninja and Make would leave the job server.
    tool = [programs[PROGRAMS[generator]], *(["-d", "keepdepfile"] if generator == NINJA else [])]
    for target in settings.targets or ("all",):
        if (done := runner.run(job, [*tool, "--", target])).code:
            return done
    if settings.install:
        # DESTDIR also catches the files that have an absolute destination.
        folder = cmake_safe(files.fresh_folder(job.build_dir / artifacts.INSTALLED))
        command = [programs["cmake"], "--install", ".", "--prefix", "/"]
        done = runner.run(job, command, DESTDIR=folder)
    return done
