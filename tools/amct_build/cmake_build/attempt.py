"""Run an operator's build once, with given options, and say what it read and wrote."""

import os
from collections.abc import Collection, Mapping
from typing import NamedTuple

from ..cache.areas import Area
from ..cache.changes import changes_in
from ..cache.conclusions import CHANGES, Background, Conclusions
from ..cache.definitions import placeholder_values, variables_for
from ..cache.processes import SCHEDULER
from ..cache.steps import Step, Steps, merge_facts
from ..cache.watch import SYSTEM, Watch
from ..errors import Error
from ..model import Facts, Job, Progress
from ..settings import placeholders
from ..system import files, process
from ..system.safe_paths import cmake_safe
from . import continuing, declared, script_compat, switching
from .configure import CONFIGURE, NINJA, PROGRAMS, Options, amend_rules, configure
from .installed import INSTALLED
from .precompiled.offers import Precompiler, may_have_failed_by
from .runner import Runner, Workspace
from .tree_changes import TreeChanges, still_running

BUILD = "build"


class _Ending(NamedTuple):
    done: process.Logged
    doing: str


class Attempt(NamedTuple):
    space: Workspace
    options: Options
    done: process.Logged  # the first command that failed, or the last
    doing: str  # what that command was for, as in "failed to configure"
    steps: Mapping[str, Step]  # only CHANGES, if it was not watched
    seen: Conclusions | None = None
    is_in_doubt: bool = False  # whether continuing may have gone otherwise than starting afresh
    has_doubtful_header: bool = False  # whether it may have gone otherwise with none precompiled
    declared: Collection[str] = ()  # the outputs of its rules, outside the build folder

    @property
    def written(self) -> set[str]:
        """The paths outside the build folder that it changed, or took over from an older build."""
        own = os.path.realpath(self.space.job.folder)
        outputs = {path for step in self.steps.values() for path in step.outputs}
        outside = {path for path in outputs if not files.is_inside(path, own)}
        return {*filter(os.path.lexists, outside), *changes_in(self.steps[CHANGES].facts)}


def attempt(
    job: Job, options: Options, runner: Runner, precompiler: Precompiler, kept: Steps | None = None
) -> Attempt:
    """Start afresh, or with `kept` continue after those steps."""
    space = _workspace(job, options, runner)
    if options.is_watched:
        return _watched(space, options, runner, precompiler, kept)
    return _unwatched(space, options, runner)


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
    observer = context.caches.observer(job.toolchain)
    changes = TreeChanges(job, context)
    earlier = {path for step in (kept or {}).values() for path in step.outputs}
    background = Background(job.operator.name, earlier, changes.before)
    ending = None
    unlogged: Facts = {}
    offers = []
    try:
        if kept is None:
            ending, unlogged = _set_up(space, options, runner)
        elif options.is_in_view:
            script_compat.lay_out_view(job, context.tree)
        if not ending:
            background = background._replace(declared=_make_way(space, options, runner, earlier))
            with runner.hashing_ahead(watch):
                offers = precompiler.offer(space, options, is_continued=kept is not None)
                ending = _build(space, options, runner)
    except Error:  # as after Ctrl-C; the next build must know what this one has written
        seen = Conclusions(watch, observer, context.started_ns, background)
        changes.record(seen.changes, seen.writers())
        raise
    finally:
        watch.remove_byte_code()
    done = ending.done

    has_doubtful_header = may_have_failed_by(offers, done)
    for offer in offers:
        has_doubtful_header |= not offer.held(watch)
        offer.add_looks(watch)

    seen = Conclusions(watch, observer, context.started_ns, background)
    changes.record(seen.changes, seen.writers())
    if not done.code:
        _check_nothing_abandoned(job, watch)
    ran = seen.steps()
    if options.is_in_view:
        through_view = script_compat.facts_through_view(job, context.tree, ran)
        unlogged = {**unlogged, **{fact: observer.look_up(fact) for fact in through_view}}
    ran[SYSTEM] = Step(
        merge_facts([ran[SYSTEM].facts, unlogged, *(offer.facts for offer in offers)])
    )

    steps = {CONFIGURE: Step({}), CHANGES: Step({}), **(kept or {})}
    all_changes = {**steps[CHANGES].facts, **seen.changes}
    for name, step in ran.items():
        steps[name] = steps[name].merged(step) if name in steps else step
    builds = changes.builds_used(seen, merge_facts(step.facts for step in ran.values()))
    steps[CHANGES] = Step(changes.take_over(builds, all_changes))
    is_in_doubt = kept is not None and continuing.is_in_doubt(
        kept, ran, watch, seen, has_failed=bool(done.code)
    )
    return Attempt(
        space, options, *ending, steps, seen, is_in_doubt, has_doubtful_header, background.declared
    )


def _unwatched(space: Workspace, options: Options, runner: Runner) -> Attempt:
    changes = TreeChanges(space.job, runner.context)
    marks = changes.marks()
    outputs: set[str] = set()
    try:
        ending, _ = _set_up(space, options, runner)
        if not ending:
            outputs = _make_way(space, options, runner, ())
            ending = _build(space, options, runner)
    finally:
        facts = changes.compare(marks)
        changes.record(facts, {})
    # Nothing shows which older files it used.
    builds = {row.build for row in changes.before.values()}
    steps = {CHANGES: Step(changes.take_over(builds, facts))}
    return Attempt(space, options, *ending, steps, declared=outputs)


def _make_way(
    space: Workspace, options: Options, runner: Runner, keep: Collection[str]
) -> set[str]:
    """Remove the old outputs that rules declare in the tree. Return all that they declare."""
    rules = declared.read_rules(space.build_dir, is_ninja=options.generator == NINJA)
    declared.remove_outputs(rules, space.job.operator.name, runner.context.caches.generated, keep)
    return set().union(*rules)


def _check_nothing_abandoned(job: Job, watch: Watch) -> None:
    for path, program in watch.abandoned.items():
        is_output = watch.areas[path] is Area.OWN or watch.areas.is_in_tree(path)
        if not path or (is_output and path in watch.old_states):
            raise still_running(job, program, path)


def _set_up(space: Workspace, options: Options, runner: Runner) -> tuple[_Ending | None, Facts]:
    """Empty the folder, run the commands and configure. There is no ending if Make is to follow.

    The facts are those of reused compiler detection.
    """
    job = space.job
    runner.context.report(Progress(job, "configuring"))
    for path in job.folder.iterdir():
        if path not in (job.log, switching.label_of(job.folder)):
            files.remove(path)
    declared.empty_old_build_folders(job.operator, runner.context.caches.generated)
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
