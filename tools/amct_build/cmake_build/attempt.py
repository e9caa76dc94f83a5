"""Run an operator's build once, with given options, and say what it read and wrote."""

import os
from collections.abc import Collection, Mapping
from typing import NamedTuple

from ..cache.conclusions import Conclusions
from ..cache.definitions import placeholder_values, variables_for
from ..cache.generated import mark_of
from ..cache.processes import SCHEDULER
from ..cache.steps import Step, Steps, merge_facts
from ..cache.watch import SYSTEM
from ..model import Facts, Job, Progress
from ..settings import placeholders
from ..system import files, process
from ..system.safe_paths import cmake_safe
from . import continuing, script_compat, switching
from .configure import CONFIGURE, PROGRAMS, Options, amend_rules, configure
from .installed import INSTALLED
from .precompiled.offers import Precompiler, may_have_failed_by
from .runner import Runner, Workspace

BUILD = "build"


class _Ending(NamedTuple):
    done: process.Logged
    doing: str


class Attempt(NamedTuple):
    space: Workspace
    options: Options
    done: process.Logged  # the first command that failed, or the last
    doing: str  # what that command was for, as in "failed to configure"
    written: Collection[str]  # the user's paths, outside the build folder
    seen: Conclusions | None = None  # None, and no steps, if it was not watched
    steps: Mapping[str, Step] = {}
    is_in_doubt: bool = False  # whether continuing may have gone otherwise than starting afresh
    returned: Collection[str] = ()  # generated files that were set aside, and not written again
    has_doubtful_header: bool = False  # whether it may have gone otherwise with none precompiled


def attempt(
    job: Job, options: Options, runner: Runner, precompiler: Precompiler, kept: Steps | None = None
) -> Attempt:
    """Start afresh, or with `kept` continue after those steps."""
    generated = runner.context.caches.generated
    name = job.operator.name
    if kept is None and not options.keeps_generated:
        generated.set_aside(name, generated.of(name))
    try:
        if options.is_watched:
            made = _watched(_workspace(job, options, runner), options, runner, precompiler, kept)
        else:
            made = _unwatched(_workspace(job, options, runner), options, runner)
    finally:
        returned = generated.put_back(name)
    return made._replace(returned=returned)


def _workspace(job: Job, options: Options, runner: Runner) -> Workspace:
    build_dir = script_compat.view_build_dir(job) if options.is_in_view else job.folder
    variables = variables_for(job)
    if not options.is_watched:  # then nothing can tell whether what these two keep is right
        variables |= {"CCACHE_DISABLE": "1", "PYTHONDONTWRITEBYTECODE": "1"}
        return Workspace(job, build_dir, None, variables)
    if options.recompiles:
        variables["CCACHE_RECACHE"] = "1"
    return Workspace(job, build_dir, runner.new_watch(job), variables)


def _watched(
    space: Workspace, options: Options, runner: Runner, precompiler: Precompiler, kept: Steps | None
) -> Attempt:
    job, context, watch = space.job, runner.context, space.watch
    assert watch
    ending = None
    unlogged: Facts = {}
    if kept is None:
        ending, unlogged = _set_up(space, options, runner)
    elif options.is_in_view:
        script_compat.lay_out_view(job, context.tree)
    with runner.hashing_ahead(watch):
        offers = [] if ending else precompiler.offer(space, options, is_continued=kept is not None)
        done, doing = ending or _build(space, options, runner)
    watch.remove_byte_code()

    has_doubtful_header = may_have_failed_by(offers, done)
    for offer in offers:
        has_doubtful_header |= not offer.held(watch)
        offer.add_looks(watch)

    observer = context.caches.observer(job.toolchain)
    earlier = {path for step in (kept or {}).values() for path in step.outputs}
    seen = Conclusions(watch, observer, context.started_ns, earlier)
    packages = tuple(f"{folder.resolve()}/" for folder in job.operator.packages.values())
    if not watch.unseen:  # what it downloaded is an input of the next build
        context.caches.generated.add(
            job.operator.name, seen.generated_files(), seen.products(packages)
        )
    ran = seen.steps()
    if options.is_in_view:
        through_view = script_compat.facts_through_view(job, context.tree, ran)
        unlogged = {**unlogged, **{fact: observer.look_up(fact) for fact in through_view}}
    ran[SYSTEM] = Step(
        merge_facts([ran[SYSTEM].facts, unlogged, *(offer.facts for offer in offers)])
    )

    steps = {CONFIGURE: Step({}), **(kept or {})}
    for name, step in ran.items():
        steps[name] = steps[name].merged(step) if name in steps else step
    own = os.path.realpath(job.folder)
    outputs = {path for step in steps.values() for path in step.outputs} | seen.rewritten
    written = {path for path in outputs if not files.is_inside(path, own) and os.path.lexists(path)}
    written.update(seen.generated_files())
    is_in_doubt = kept is not None and continuing.is_in_doubt(
        kept, ran, seen, has_failed=bool(done.code)
    )
    made = Attempt(space, options, done, doing, written, seen, steps, is_in_doubt)
    return made._replace(has_doubtful_header=has_doubtful_header)


def _unwatched(space: Workspace, options: Options, runner: Runner) -> Attempt:
    before = _marks_of_shipped_places(space.job)
    ending, _ = _set_up(space, options, runner)
    done, doing = ending or _build(space, options, runner)
    after = _marks_of_shipped_places(space.job)
    written = {path for path, mark in after.items() if before.get(path) != mark}
    return Attempt(space, options, done, doing, written)


def _marks_of_shipped_places(job: Job) -> dict[str, str]:
    paths = [*map(str, job.operator.folder.glob("build/*.so")), *package_files(job)]
    return {os.path.realpath(path): mark_of(path) for path in paths}


def package_files(job: Job) -> list[str]:
    folders = job.operator.packages.values()
    return [path for folder in folders if folder.is_dir() for path in files.walk(folder.resolve())]


def _set_up(space: Workspace, options: Options, runner: Runner) -> tuple[_Ending | None, Facts]:
    """Empty the folder, run the commands and configure. There is no ending if Make is to follow.

    The facts are those of reused compiler detection.
    """
    job = space.job
    runner.context.report(Progress(job, "configuring"))
    for path in job.folder.iterdir():
        if path not in (job.log, switching.label_of(job.folder)):
            files.remove(path)
    if options.is_in_view:
        script_compat.lay_out_view(job, runner.context.tree)

    for line in job.operator.settings.commands:
        done = _run_command(line, space, runner)
        if done.code:
            return _Ending(done, f"run `{line}`"), {}
    if not job.operator.source:
        return _Ending(done, BUILD), {}
    done, facts = configure(space, options, runner)
    if done.code:
        return _Ending(done, CONFIGURE), facts
    amend_rules(space, options, runner)
    return None, facts


def _run_command(line: str, space: Workspace, runner: Runner) -> process.Logged:
    """What it reads counts as read while configuring, so a change to that starts afresh."""
    values = placeholder_values(space.job) | {"build": str(space.build_dir)}
    variables = {placeholders.shell_variable(name): value for name, value in values.items()}
    command = ["bash", "-c", placeholders.fill_shell_line(line, values)]
    return runner.run(space, command, CONFIGURE, space.job.operator.folder, **variables)


def _build(space: Workspace, options: Options, runner: Runner) -> _Ending:
    job = space.job
    settings = job.operator.settings
    runner.context.report(Progress(job, "compiling"))
    # No -j: with it, Ninja and Make would leave the job server.
    program = job.toolchain.programs[PROGRAMS[options.generator]]
    for target in settings.targets or ("all",):
        done = runner.run(space, [program, "--", target], SCHEDULER)
        if done.code:
            return _Ending(done, BUILD)
    if settings.install:
        # Unlike a prefix, DESTDIR also catches the files that have an absolute destination.
        folder = files.fresh_folder(space.build_dir / INSTALLED)
        command = [options.cmake, "--install", "."]
        done = runner.run(space, command, continuing.INSTALL, DESTDIR=cmake_safe(folder))
    return _Ending(done, BUILD)
