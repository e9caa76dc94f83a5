"""Decide, for each operator and SOC, whether to keep, restore, build or skip it, and why."""

import os
import re
from collections.abc import Mapping, Sequence

from ..errors import SettingsError, TreeError
from ..model import Job, Operator, Selection, Toolchain, Tree
from ..settings import Settings
from ..socs import Soc
from .inputs import describe, is_passive
from .store import Cache, load_entry


def plan(
    tree: Tree,
    selection: Selection,
    toolchains: Mapping[Soc, Toolchain],
    settings: Settings,
    cache: Cache,
    *,
    only: bool = False,
    clean: bool = False,
) -> tuple[Job, ...]:
    jobs = []
    for soc, toolchain in toolchains.items():
        planned = {}
        for operator in tree.operators:
            job = Job(operator, soc, toolchain, tree.build / soc.name / operator.name, "skipped")
            socs = operator.settings.socs
            if socs is not None and soc.name not in socs:
                job = job._replace(reason=f"it is for {', '.join(socs)} only")
            elif operator.name in selection.wanted:
                job = _decide(_with_key(job, tree, settings), cache, clean=clean)
            elif only or clean:
                job = job._replace(reason=f"--{'only' if only else 'clean'} keeps nothing unnamed")
            else:
                job = _keep_if_current(_with_key(job, tree, settings))
            planned[operator.name] = job
        jobs += _without_unmet_needs(planned)
    _check(jobs, selection, tree)
    return tuple(jobs)


def _with_key(job: Job, tree: Tree, settings: Settings) -> Job:
    """The job with its definitions, and all the facts that are known before it is built."""
    operator, toolchain, observer = job.operator, job.toolchain, job.toolchain.observer
    if not operator.source:
        return job
    fields = {
        "soc": job.soc.name,
        "npu_arch": job.soc.arch,
        "cann": str(toolchain.toolkit.home) if toolchain.toolkit else "",
    }
    defines = {
        "CMAKE_BUILD_TYPE": "Debug" if settings.debug else "Release",
        "NPU_ARCH": job.soc.arch,
        "ASCEND_ARCH_DIR": toolchain.arch_dir,
        "AMCT_SOC": job.soc.name,
        **{
            name: re.sub(r"\{(soc|npu_arch|cann)\}", lambda found: fields[found[1]], value)
            for name, value in operator.settings.defines.items()
        },
        **settings.defines,
    }
    paths = [path for path in observer.walk(str(operator.folder)) if not is_passive(path)]
    watched = [f"file:{observer.subject(path)}" for path in paths] + _inputs(operator, toolchain)
    key = {
        **toolchain.identity,
        "tool:the operator": operator.name,
        "tool:the place of the build folder": os.path.relpath(tree.build, tree.root),
        **{f"define:{name}": observer.portable(value) for name, value in defines.items()},
        **{fact: observer[fact] for fact in watched},
    }
    if not tree.root.is_relative_to(tree.home):  # the bundled operators, built from anywhere
        del key["tool:the place of the build folder"]
    return job._replace(defines=defines, key=key)


def _inputs(operator: Operator, toolchain: Toolchain) -> list[str]:
    observer = toolchain.observer
    facts = []
    for pattern in operator.settings.inputs:
        start = "" if os.path.isabs(pattern) else f"{observer.subject(str(operator.folder))}/"
        paths = observer.matches(start + pattern)
        if not paths and not re.search(r"[*?[]", pattern):
            problem = f"the input {pattern!r} of {operator.name} does not exist"
            raise SettingsError(problem, where=operator.folder / "op.toml")
        facts += [f"folder:{observer.subject(path)}" for path in paths]
    return facts


def _assess(job: Job) -> Job:
    """The job as `current` if its last result holds, else as `built` with the reason."""
    if not job.operator.source:
        return job._replace(status="current", reason="pure Python")
    observer = job.toolchain.observer
    entry = load_entry(job.result)
    if not entry:
        return job._replace(status="built", reason=f"it has not been built for {job.soc.name}")
    if doubt := entry.notes["uncacheable_reason"]:
        reason = str(doubt)
    elif changes := entry.changes(job.key, observer):
        reason = describe(changes)
    elif not entry.is_whole(observer.digest_cache):
        reason = "its last result is damaged"
    else:
        return job._replace(status="current", entry=entry)
    return job._replace(status="built", reason=reason, seconds=entry.notes["seconds"])


def _decide(job: Job, cache: Cache, *, clean: bool) -> Job:
    if clean and job.operator.source:
        last = load_entry(job.result)
        return job._replace(
            status="built", reason="--clean was given", seconds=last.notes["seconds"] if last else 0
        )
    job = _assess(job)
    if job.status == "built" and (entry := cache.find(job.key, job.toolchain.observer)):
        return job._replace(status="cached", entry=entry)
    return job


def _keep_if_current(job: Job) -> Job:
    job = _assess(job)
    if job.status == "current":
        return job
    return job._replace(status="skipped", reason=f"not named, and {job.reason}", seconds=0.0)


def _without_unmet_needs(jobs: dict[str, Job]) -> list[Job]:
    while True:
        unmet = [
            (name, jobs[needed])
            for name, job in jobs.items()
            for needed in job.operator.settings.needs
            if job.status != "skipped" and jobs[needed].status == "skipped"
        ]
        if not unmet:
            return list(jobs.values())
        for name, needed in unmet:
            reason = f"it needs {needed.operator.name} ({needed.reason})"
            jobs[name] = jobs[name]._replace(status="skipped", reason=reason, seconds=0.0)


def _check(jobs: Sequence[Job], selection: Selection, tree: Tree) -> None:
    shipped = {job.operator.name for job in jobs if job.status != "skipped"}
    owners: dict[tuple[Soc, str], Operator] = {}
    for job in jobs:
        name = job.operator.name
        if job.status == "skipped":
            problem = f"{name} cannot be built for {job.soc.name}: {job.reason}"
            if name in selection.named and name not in shipped:
                raise TreeError(problem, fix="choose another --soc")
            if name in selection.imported:
                fix = f"import {name} there only when it is used, or under try/except ImportError"
                raise TreeError(problem, where=tree.root / "ops_init.py", fix=fix)
            continue
        if job.operator.settings.source:
            _check_vendor_paths(job)
        for package in job.operator.packages:
            if (other := owners.setdefault((job.soc, package), job.operator)) != job.operator:
                raise TreeError(
                    f"the operators {other.name} and {name} both have a package {package}",
                    where=job.operator.folder / "python" / package,
                    fix="rename one of the two package folders",
                )


def _check_vendor_paths(job: Job) -> None:
    for path in (job.operator.source, job.folder):
        if re.search(r"[\s*?$;&|`]", str(path)):
            raise TreeError(
                f"{job.operator.name} is a vendor project, and its path holds white space or one "
                "of * ? $ ; & | `",
                where=str(path),
                fix="move the tree: such projects pass their path to `rm -rf` unquoted",
            )
