"""From operator folders to one wheel."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from .cache.digests import DigestCache
from .cache.plan import plan
from .cache.store import Cache
from .cmake_build.schedule import BuildContext, build
from .errors import SettingsError, file_errors
from .model import Finding, Job, Note, Outcome, Planned, Report, Toolchain, Tree
from .project.discover import check_outputs, discover, locate, select
from .project.metadata import read_metadata
from .settings import COMMAND_LINE, Settings, load_settings
from .socs import Soc
from .system.jobserver import Task
from .system.lock import locked
from .toolchain.cann import find_toolkit
from .toolchain.programs import find_toolchain
from .toolchain.python import find_python, find_socs
from .wheel.audit import audit, errors_of
from .wheel.manifest import describe
from .wheel.pack import pack, write_compile_commands
from .wheel.stage import stage


class Request(NamedTuple):
    tree: Tree
    settings: Settings
    operators: Sequence[str] = ()
    only: bool = False
    clean: bool = False
    warnings: tuple[Finding, ...] = ()  # about the settings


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
    mistakes: list[SettingsError] = []
    settings = load_settings(tree.root, flags, origin, mistakes.append)
    tree = discover(tree, settings.socs, mistakes.append)
    check_outputs(tree, (settings.out, settings.cache_dir))
    return Request(tree, settings, warnings=tuple(map(Finding.of_settings, mistakes)))


def make_wheel(request: Request, report: Report) -> Outcome:
    """Raises what stops it from starting. The failures of builds and audits are in the outcome."""
    tree, settings, clean = request.tree, request.settings, request.clean
    cache = Cache(settings.cache_dir, settings.cache_size)
    with file_errors(tree.build), locked(tree, report) as started_ns:
        digest_cache = DigestCache(tree.digest_cache, forget=clean)
        toolchains = find_toolchains(request, digest_cache)
        jobs = _plan(request, toolchains, cache, report)
        first = next(iter(toolchains.values()))
        metadata = Task(lambda: read_metadata(tree, first, cache, clean=clean))
        jobs = build(jobs, BuildContext(tree, settings, cache, clean, started_ns, report))
        outcome = Outcome(tuple(toolchains), jobs, errors=tuple(j.error for j in jobs if j.error))
        metadata.finished.wait()
        if not outcome.errors:
            variants = stage(tree, jobs, toolchains)
            findings = audit(variants)
            outcome = outcome._replace(findings=findings, errors=errors_of(findings))
        if not outcome.errors:
            contents = describe(tree, variants, metadata.result(), settings)
            write_compile_commands(tree, variants[0])
            outcome = outcome._replace(
                wheel=pack(contents, tree, settings.out, digest_cache, clean=clean)
            )
        with contextlib.suppress(OSError):
            digest_cache.save()
    cache.trim()
    if cache.problem:
        report(Note(f"the cache in {cache.folder} cannot be written: {cache.problem.strerror}"))
    return outcome


def preview(request: Request, report: Report) -> Outcome:
    """What `make_wheel` would do. Nothing is written."""
    toolchains = find_toolchains(request, DigestCache(request.tree.digest_cache))
    cache = Cache(request.settings.cache_dir, request.settings.cache_size)
    return Outcome(tuple(toolchains), _plan(request, toolchains, cache, report))


def find_toolchains(request: Request, digest_cache: DigestCache) -> dict[Soc, Toolchain]:
    """The chosen SOCs. `cpu` never sees the toolkit, so its results are the same without one."""
    tree, settings = request.tree, request.settings
    python = find_python(settings.python)
    toolkit = functools.cache(lambda: find_toolkit(python.machine))
    toolchain = functools.cache(
        lambda cpu: find_toolchain(tree, python, None if cpu else toolkit(), settings, digest_cache)
    )
    return {soc: toolchain(soc.is_cpu) for soc in find_socs(settings, toolkit)}


def _plan(
    request: Request, toolchains: Mapping[Soc, Toolchain], cache: Cache, report: Report
) -> tuple[Job, ...]:
    selection = select(request.tree, request.operators)
    for name, reason in selection.wanted.items():
        if reason:
            report(Note(f"{name} is built too: {reason}"))
    jobs = plan(
        request.tree,
        selection,
        toolchains,
        request.settings,
        cache,
        only=request.only,
        clean=request.clean,
    )
    report(Planned(jobs))
    return jobs
