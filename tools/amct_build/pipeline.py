"""Lead a tree from its operator folders to one wheel. `make_wheel` has the steps."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from .action import Actions
from .cache.action_cache import ActionCache
from .cache.store import Store
from .cache.team import TeamStore
from .errors import ToolchainError, file_errors
from .model import (
    Contents,
    Declared,
    Job,
    Metadata,
    Note,
    Outcome,
    Planned,
    Progress,
    Python,
    Report,
    Selection,
    Target,
    Toolchain,
    Tree,
    Wheel,
)
from .plan import NOT_TRIED, decide_again, plan, restore, warnings_about
from .project.discover import check_outputs, discover, locate, select
from .project.metadata import read_metadata, unused_options
from .project.query import Query
from .settings import COMMAND_LINE, Settings, load_settings
from .socs import Soc
from .system import files
from .system.jobserver import Launcher
from .system.limits import default_jobs
from .system.lock import locked, tag_of
from .toolchain.cann import find_toolkits
from .toolchain.programs import READ_BY_PROGRAMS, find_toolchain
from .toolchain.python import find_pythons, find_socs
from .tracing.fingerprints import variables_of
from .wheel import editable, own_wheel
from .wheel.audit import audit, errors_of, without_allowed
from .wheel.contents import Sources, source_files
from .wheel.earlier import last_held
from .wheel.manifest import describe
from .wheel.pack import EDITABLE, pack, pack_aside
from .wheel.recipe import recipe_for
from .wheel.shipped import files_to_stage
from .wheel.stage import by_variant, stage


class Request(NamedTuple):
    tree: Tree
    settings: Settings
    operators: Sequence[str] = ()
    only: bool = False
    clean: bool = False
    is_editable: bool = False  # whether it is for a new editable install
    editable_folder: Path | None = None  # of the install whose import asks; then no wheel is packed
    flags: Mapping[str, object] = {}  # the settings that were given for this run


def open_tree(
    start: Path,
    flags: Mapping[str, object],
    *,
    origin: str = COMMAND_LINE,
    bundled: bool = False,
    fallback: Path | None = None,
) -> Request:
    """Find the tree that is meant from `start`, and return the request to build all of it."""
    tree = locate(start, bundled=bundled, fallback=fallback)
    settings = load_settings(tree.root, flags, origin)
    tree = discover(tree, settings)
    check_outputs(tree, (settings.out, settings.cache_dir))
    return Request(tree, settings, flags=flags)


@contextlib.contextmanager
def open_cache(request: Request, report: Report) -> Iterator[ActionCache]:
    """Lock the tree, and yield a cache that can run commands."""
    tree, settings = request.tree, request.settings
    store = Store(settings.cache_dir, settings.cache_size)
    with file_errors(tree.build), lock_tree(tree, report) as started_ns:
        if tree.has_back_end and not (tree.build / ".gitignore").exists():
            files.write_atomically(tree.build / ".gitignore", b"*\n")
        launcher = Launcher(settings.jobs or default_jobs(), tag_of(tree.home))
        with contextlib.closing(launcher):
            cache = ActionCache(
                tree.workspace,
                store,
                lambda text: report(Note(text)),
                team_store=team_store(settings, report),
                launcher=launcher,
                started_ns=started_ns,
                clean=request.clean,
            )
            yield cache
            cache.close()
    store.trim()
    if store.problem:
        report(Note(f"the cache in {store.folder} cannot be written: {store.problem.strerror}"))


def read_only_cache(
    tree: Tree, settings: Settings | None = None, report: Report = lambda event: None
) -> ActionCache:
    """Return a cache that runs no command and saves nothing, so it needs no lock."""
    team = team_store(settings, report) if settings else None
    store = Store(settings.cache_dir, settings.cache_size) if settings else Store(None, 0)
    return ActionCache(tree.workspace, store, lambda text: None, team_store=team)


def team_store(settings: Settings, report: Report) -> TeamStore | None:
    if not settings.cache_url:
        return None
    return TeamStore(
        settings.cache_url, lambda text: report(Note(text)), uploads=settings.cache_upload
    )


def lock_tree(tree: Tree, report: Report) -> contextlib.AbstractContextManager[int]:
    return locked(tree.lock_file, tree.home, tree.scratch, lambda text: report(Note(text)))


def make_wheel(request: Request, cache: ActionCache, report: Report) -> Outcome:
    """Build the operators, and ship them. The outcome has the errors of builds and of the audit."""
    environments = find_targets(request, cache)
    selection = _select(request, environments[0])
    jobs: list[Job] = []
    # In turn, as all environments share the folder that says what `python` is.
    for targets in environments:
        if request.settings.keep_going or not any(job.error for job in jobs):
            planned = _plan(request, selection, targets, cache, report)
            jobs += _build(request, planned, cache, report)
    built = _outcome_of(jobs, cache)
    return built if built.errors else _ship(request, built, cache, report)


def preview(request: Request, report: Report) -> Outcome:
    """Tell what `make_wheel` would do. Write nothing."""
    cache = read_only_cache(request.tree, request.settings, report)
    environments = find_targets(request, cache)
    selection = _select(request, environments[0])
    jobs: list[Job] = []
    for targets in environments:
        jobs += _plan(request, selection, targets, cache, report)
    return _outcome_of(jobs, cache)


def make_sdist(request: Request, folder: Path, report: Report) -> Path:
    from .wheel.sdist import write_sdist

    tree, settings = request.tree, request.settings
    with open_cache(request, report) as cache:
        toolchain = find_toolchain(tree, find_pythons(settings.python)[0], None, settings, cache)
        found = (source_files(operator) for operator in tree.operators)
        sources = {name: file.path for by_name in found for name, file in by_name.items()}
        query = Query("sdist", tree, toolchain, lambda: sources, is_for_wheel=False)
        return write_sdist(tree, settings, read_metadata(query, cache), cache.generated, folder)


def find_targets(
    request: Request, actions: Actions, on_no_toolkit: Callable[[Soc], None] | None = None
) -> list[list[Target]]:
    """Return, for each Python environment, each chosen SOC with each of its toolchains.

    `cpu` never sees a toolkit, so its results are the same without one. A missing toolkit is an
    error, unless `on_no_toolkit` is there to be told of it.
    """
    tree, settings = request.tree, request.settings
    pythons = find_pythons(settings.python)
    toolkits = functools.cache(lambda: find_toolkits(settings.cann, pythons[0].machine))
    socs = find_socs(settings, lambda: toolkits()[-1], tree.operators)

    def for_python(python: Python) -> Iterator[Target]:
        @functools.cache
        def toolchains(has_toolkit: bool) -> list[Toolchain]:
            found = toolkits() if has_toolkit else [None]
            return [find_toolchain(tree, python, one, settings, actions) for one in found]

        for soc in socs:
            try:
                its_toolchains = toolchains(not soc.is_cpu)
            except ToolchainError:
                if not on_no_toolkit:
                    raise
                on_no_toolkit(soc)
                its_toolchains = toolchains(False)
            yield from (Target(soc, toolchain) for toolchain in its_toolchains)

    return [list(for_python(python)) for python in pythons]


def _select(request: Request, targets: Iterable[Target]) -> Selection:
    """Choose the operators. Naming some never shrinks the wheel, unless --only asks for that."""
    tree, settings = request.tree, request.settings
    if request.only or not request.operators or not settings.is_for_release:
        return select(tree, request.operators)
    held = last_held(tree, [soc.name for soc, _ in targets], settings.out or tree.dist)
    return select(tree, request.operators, held)


def _plan(
    request: Request,
    selection: Selection,
    targets: Sequence[Target],
    cache: ActionCache,
    report: Report,
) -> tuple[Job, ...]:
    tree, settings = request.tree, request.settings
    jobs = plan(tree, selection, targets, settings, cache, only=request.only, clean=request.clean)
    to_build = {job.operator.name for job in jobs if job.status == "to build"}
    for name, reason in selection.wanted.items():
        if reason and name in to_build:
            report(Note(f"{name} is built too: {reason}"))
    report(Planned(jobs))
    return jobs


def _build(
    request: Request, planned: Sequence[Job], cache: ActionCache, report: Report
) -> Sequence[Job]:
    """Restore or build the planned jobs of one environment."""
    if not cache.generated and not any(job.result and job.result.tree_changes for job in planned):
        return _run(request, [restore(job, cache) for job in planned], cache, report)

    # Builds write into this tree, so each job must be judged by what those before it have left.
    jobs: list[Job] = []
    for variant in dict.fromkeys(job.variant for job in planned):
        waiting = [job for job in planned if job.variant == variant]
        if any(job.error for job in jobs) and not request.settings.keep_going:
            jobs += (job._replace(status="skipped", reason=NOT_TRIED) for job in waiting)
            continue
        restored = [restore(decide_again(job, cache), cache) for job in waiting]
        jobs += _run(request, restored, cache, report)
    return jobs


def _run(
    request: Request, jobs: Sequence[Job], cache: ActionCache, report: Report
) -> Sequence[Job]:
    for job in jobs:
        if job.status != "to build":
            report(Progress(job, "done"))
    if all(job.status != "to build" for job in jobs):
        return jobs

    from .builder.context import Context
    from .schedule import run_jobs

    assert cache.launcher
    context = Context(request.tree, request.settings, cache.generated, report, cache.launcher.jobs)
    return run_jobs(jobs, context, cache)


def _outcome_of(jobs: Sequence[Job], cache: ActionCache) -> Outcome:
    socs = dict.fromkeys(job.soc for job in jobs)
    warnings = tuple(dict.fromkeys(warnings_about(jobs, cache)))
    errors = tuple(job.error for job in jobs if job.error)
    return Outcome(tuple(socs), tuple(jobs), warnings, errors=errors)


def _ship(request: Request, built: Outcome, cache: ActionCache, report: Report) -> Outcome:
    """Choose the wheel's files, audit them, and pack them."""
    tree, settings = request.tree, request.settings
    jobs = built.jobs
    if tree.has_back_end and any(job.result for job in jobs):
        tree, jobs = own_wheel.with_packages(tree, jobs, cache)
    sources = Sources(tree, cache.generated, cache)
    groups = by_variant(jobs)
    metadata, declared = _read_metadata(groups, sources, settings)
    variants = stage(groups, declared, sources, strip=settings.strip)
    contents = describe(tree, variants, metadata, settings, cache)

    found = (*built.findings, *audit(tree, variants, contents, cache), *contents.warnings)
    findings = without_allowed(found, settings.allow)
    if errors := errors_of(findings):
        return built._replace(findings=findings, errors=errors)

    if request.editable_folder:
        editable.refresh_one(request.editable_folder, tree, built.jobs, contents)
        return built
    if settings.sanitizer:
        wheel = pack_aside(contents, tree, settings.out, cache)
        # It needs the sanitizer's runtime, and never leaves this machine.
        findings = tuple(found for found in findings if found.code != "system-library")
    else:
        wheel = pack(contents, tree, settings, cache, clean=request.clean)
        _serve_editable_installs(request, built.jobs, contents)
    if settings.is_for_release:
        _tell_of_removed_wheels(wheel, report)
    if not (settings.portable or tree.has_back_end):
        findings += tuple(unused_options(tree))
    return built._replace(findings=findings, wheel=wheel)


def _read_metadata(
    groups: Mapping[str, Sequence[Job]], sources: Sources, settings: Settings
) -> tuple[Metadata, dict[str, Declared]]:
    """Return the wheel's metadata, and what setup.py declares for each variant."""
    if sources.tree.has_back_end:
        built = {name: job for name, (job,) in groups.items() if job.result}
        own = {name: own_wheel.read_metadata(job, sources.actions) for name, job in built.items()}
        return own_wheel.common_metadata(own, settings), dict.fromkeys(groups, Declared())
    found = {name: _metadata_for(jobs, sources) for name, jobs in groups.items()}
    return next(iter(found.values())), {name: found[name].declared for name in groups}


def _metadata_for(jobs: Sequence[Job], sources: Sources) -> Metadata:
    first = jobs[0]
    shipped = [job for job in jobs if job.status != "skipped"]
    list_staged = functools.partial(files_to_stage, shipped, sources)
    toolchain = first.own_toolchain if sources.tree.is_root_project else first.toolchain
    query = Query(first.variant, sources.tree, toolchain, list_staged)
    return read_metadata(query, sources.actions)


def _serve_editable_installs(request: Request, jobs: Sequence[Job], contents: Contents) -> None:
    tree = request.tree
    if request.is_editable or (tree.staging / EDITABLE).is_dir():
        if request.is_editable:
            editable.create(tree, jobs, contents)
        names = {name for job in jobs if job.result for name in variables_of(job.result.inputs)}
        recipe = recipe_for(request.flags, request.settings, jobs, {*names, *READ_BY_PROGRAMS})
        editable.refresh(tree, jobs, contents, recipe)


def _tell_of_removed_wheels(wheel: Wheel, report: Report) -> None:
    """Name the removed wheels for another Python, which the user may have meant to keep."""
    for path in wheel.removed:
        if _python_tags(path) != _python_tags(wheel.path):
            hint = (
                "--python A,B makes one wheel for several Pythons, and --out DIR keeps them apart"
            )
            report(Note(f"removed {path.name}; {hint}"))


def _python_tags(wheel: Path) -> list[str]:
    """Return cp311 and abi3 for a-1.0-cp311-abi3-linux_x86_64.whl."""
    return wheel.name.split("-")[-3:-1]
