"""From operator folders to one wheel."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from .cache.caches import Caches
from .cache.definitions import variables_for
from .cache.plan import NOT_TRIED, decide_again, plan, warnings_about
from .cache.restore import restore
from .errors import ToolchainError, file_errors
from .model import (
    Contents,
    Job,
    Note,
    Outcome,
    Planned,
    Progress,
    Python,
    Report,
    Selection,
    Toolchain,
    Tree,
    Wheel,
)
from .project.discover import check_outputs, discover, locate, select
from .project.metadata import read_metadata, unused_options
from .project.question import Question
from .settings import COMMAND_LINE, Settings, load_settings
from .socs import Soc
from .system.lock import locked
from .toolchain.cann import find_toolkit
from .toolchain.programs import find_toolchain
from .toolchain.python import find_pythons, find_socs
from .wheel.audit import audit, errors_of, without_allowed
from .wheel.contents import source_files
from .wheel.earlier import last_held
from .wheel.manifest import describe
from .wheel.pack import EDITABLE, pack, pack_aside, write_compile_commands
from .wheel.shipped import files_to_stage
from .wheel.stage import by_variant, stage


class Request(NamedTuple):
    tree: Tree
    settings: Settings
    operators: Sequence[str] = ()
    only: bool = False
    clean: bool = False
    is_editable: bool = False  # whether it is for a new editable install


def open_tree(
    start: Path,
    flags: Mapping[str, object],
    *,
    origin: str = COMMAND_LINE,
    bundled: bool = False,
    fallback: Path | None = None,
) -> Request:
    """The request to build all of the tree that is meant from `start`."""
    tree = locate(start, bundled=bundled, fallback=fallback)
    settings = load_settings(tree.root, flags, origin)
    tree = discover(tree, settings)
    check_outputs(tree, (settings.out, settings.cache_dir))
    return Request(tree, settings)


def make_wheel(request: Request, report: Report) -> Outcome:
    """Raises what stops it from starting. The failures of builds and audits are in the outcome."""
    tree, settings = request.tree, request.settings
    with file_errors(tree.build), locked(tree, report) as started_ns:
        caches = Caches(tree, settings, report, clean=request.clean)
        environments = find_toolchains(request, caches)
        selection = _select(request, environments[0])
        jobs: list[Job] = []
        # In turn, as all environments share the folder that says what `python` is.
        for toolchains in environments:
            if settings.keep_going or not any(job.error for job in jobs):
                jobs += _build(request, selection, toolchains, caches, started_ns, report)
        outcome = _outcome_of(jobs, caches)
        if not outcome.errors:
            outcome = _ship(request, outcome, caches, started_ns)
        caches.save()
    if outcome.wheel and settings.is_for_release:
        _tell_of_removed_wheels(outcome.wheel, report)
    store = caches.store
    store.trim()
    if store.problem:
        report(Note(f"the cache in {store.folder} cannot be written: {store.problem.strerror}"))
    return outcome


def preview(request: Request, report: Report) -> Outcome:
    """What `make_wheel` would do. Nothing is written."""
    caches = Caches(request.tree, request.settings, report)
    environments = find_toolchains(request, caches)
    selection = _select(request, environments[0])
    jobs: list[Job] = []
    for toolchains in environments:
        jobs += _plan(request, selection, toolchains, caches, report)
    return _outcome_of(jobs, caches)


def make_sdist(request: Request, folder: Path, report: Report) -> Path:
    from .wheel.sdist import write_sdist

    tree, settings = request.tree, request.settings
    with locked(tree, report) as started_ns:
        caches = Caches(tree, settings, report)
        toolchain = find_toolchain(tree, find_pythons(settings.python)[0], None, settings, caches)
        found = (source_files(operator) for operator in tree.operators)
        sources = {name: file.path for by_name in found for name, file in by_name.items()}
        question = Question("sdist", toolchain, {}, lambda: sources, started_ns, is_for_wheel=False)
        metadata = read_metadata(question, caches)
        return write_sdist(tree, settings, metadata, folder)


def find_toolchains(
    request: Request, caches: Caches, on_no_toolkit: Callable[[Soc], None] | None = None
) -> list[dict[Soc, Toolchain]]:
    """For each environment, the chosen SOCs.

    `cpu` never sees the toolkit, so its results are the same without one. A missing toolkit is an
    error, unless `on_no_toolkit` is there to be told of it.
    """
    tree, settings = request.tree, request.settings
    pythons = find_pythons(settings.python)
    toolkit = functools.cache(lambda: find_toolkit(pythons[0].machine))
    socs = find_socs(settings, toolkit, tree.operators)

    def for_python(python: Python) -> dict[Soc, Toolchain]:
        @functools.cache
        def toolchain(has_toolkit: bool) -> Toolchain:
            found = toolkit() if has_toolkit else None
            return find_toolchain(tree, python, found, settings, caches)

        toolchains = {}
        for soc in socs:
            try:
                toolchains[soc] = toolchain(not soc.is_cpu)
            except ToolchainError:
                if not on_no_toolkit:
                    raise
                on_no_toolkit(soc)
                toolchains[soc] = toolchain(False)
        return toolchains

    return list(map(for_python, pythons))


def _select(request: Request, socs: Iterable[Soc]) -> Selection:
    """Naming operators never shrinks the wheel, unless --only asks for that."""
    tree, settings = request.tree, request.settings
    if request.only or not request.operators or not settings.is_for_release:
        return select(tree, request.operators)
    held = last_held(tree, [soc.name for soc in socs], settings.out or tree.dist)
    return select(tree, request.operators, held)


def _plan(
    request: Request,
    selection: Selection,
    toolchains: Mapping[Soc, Toolchain],
    caches: Caches,
    report: Report,
) -> tuple[Job, ...]:
    tree, settings = request.tree, request.settings
    jobs = plan(
        tree, selection, toolchains, settings, caches, only=request.only, clean=request.clean
    )
    to_build = {job.operator.name for job in jobs if job.status == "to build"}
    for name, reason in selection.wanted.items():
        if reason and name in to_build:
            report(Note(f"{name} is built too: {reason}"))
    report(Planned(jobs))
    return jobs


def _build(
    request: Request,
    selection: Selection,
    toolchains: Mapping[Soc, Toolchain],
    caches: Caches,
    started_ns: int,
    report: Report,
) -> tuple[Job, ...]:
    planned = _plan(request, selection, toolchains, caches, report)
    entries = (job.entry for job in planned if job.entry)
    if not caches.generated and not any(entry.tree_changes for entry in entries):
        restored = [restore(job, caches) for job in planned]
        return _run(restored, request, caches, started_ns, report)

    # Builds write into this tree, so each job must be judged by what those before it have left.
    jobs: list[Job] = []
    for soc in toolchains:
        waiting = [job for job in planned if job.soc == soc]
        if any(job.error for job in jobs) and not request.settings.keep_going:
            jobs += (job._replace(status="skipped", reason=NOT_TRIED) for job in waiting)
            continue
        restored = [restore(decide_again(job, caches), caches) for job in waiting]
        jobs += _run(restored, request, caches, started_ns, report)
    return tuple(jobs)


def _run(
    jobs: Sequence[Job], request: Request, caches: Caches, started_ns: int, report: Report
) -> tuple[Job, ...]:
    for job in jobs:
        if job.status != "to build":
            report(Progress(job, "done"))
    if all(job.status != "to build" for job in jobs):
        return tuple(jobs)

    from .cmake_build.runner import BuildContext
    from .cmake_build.schedule import run_jobs

    context = BuildContext(
        request.tree, request.settings, caches, request.clean, started_ns, report
    )
    built = run_jobs(jobs, context)
    caches.forget_tree()
    return built


def _outcome_of(jobs: Sequence[Job], caches: Caches) -> Outcome:
    socs = dict.fromkeys(job.soc for job in jobs)
    warnings = tuple(dict.fromkeys(warnings_about(jobs, caches)))
    errors = tuple(job.error for job in jobs if job.error)
    return Outcome(tuple(socs), tuple(jobs), warnings, errors=errors)


def _ship(request: Request, built: Outcome, caches: Caches, started_ns: int) -> Outcome:
    tree, settings, digests = request.tree, request.settings, caches.digests
    groups = by_variant(built.jobs)
    answers = {
        name: read_metadata(_question_for(jobs, caches, started_ns), caches, clean=request.clean)
        for name, jobs in groups.items()
    }
    declared = {name: metadata.declared for name, metadata in answers.items()}
    variants = stage(groups, declared, caches, strip=settings.strip)
    metadata = answers[built.jobs[0].variant]
    contents = describe(tree, variants, metadata, settings, digests)
    found = (*built.findings, *audit(tree, variants, contents, digests), *contents.warnings)
    findings = without_allowed(found, settings.allow)
    if errors := errors_of(findings):
        return built._replace(findings=findings, errors=errors)
    if settings.sanitizer:
        wheel = pack_aside(contents, tree, settings.out, digests)
        # It needs the sanitizer's runtime, and never leaves this machine.
        findings = tuple(found for found in findings if found.code != "system-library")
    else:
        write_compile_commands(tree, variants[0], digests)
        wheel = pack(contents, tree, settings, digests, clean=request.clean)
        _serve_editable_installs(request, built.jobs, contents)
    if not settings.portable:
        findings += tuple(unused_options(tree))
    return built._replace(findings=findings, wheel=wheel)


def _question_for(jobs: Sequence[Job], caches: Caches, started_ns: int) -> Question:
    first = jobs[0]
    shipped = [job for job in jobs if job.status != "skipped"]
    list_staged = functools.partial(files_to_stage, shipped, caches)
    return Question(first.variant, first.toolchain, variables_for(first), list_staged, started_ns)


def _serve_editable_installs(request: Request, jobs: Sequence[Job], contents: Contents) -> None:
    tree = request.tree
    if request.is_editable or (tree.staging / EDITABLE).is_dir():
        from .wheel import editable

        if request.is_editable:
            editable.create(tree, jobs, contents)
        editable.refresh(tree, jobs, contents)


def _tell_of_removed_wheels(wheel: Wheel, report: Report) -> None:
    """Those for another Python, which the user may have meant to keep."""
    for path in wheel.removed:
        if _python_tags(path) != _python_tags(wheel.path):
            hint = (
                "--python A,B makes one wheel for several Pythons, and --out DIR keeps them apart"
            )
            report(Note(f"removed {path.name}; {hint}"))


def _python_tags(wheel: Path) -> list[str]:
    """cp311 and abi3, of a-1.0-cp311-abi3-linux_x86_64.whl."""
    return wheel.name.split("-")[-3:-1]
