"""Decide, for each operator and SOC, whether to keep, restore, build or skip it, and why."""

import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence

from ..errors import SettingsError, TreeError
from ..model import Entry, Finding, Job, Operator, Selection, Toolchain, Tree, variant_name
from ..settings import Settings
from ..socs import Soc
from ..system import files
from .caches import Caches
from .definitions import commands_for, defines_for
from .inputs import Observer, describe
from .store import changes_since, is_whole, load_entry
from .variables import read_text

_log = logging.getLogger(__name__)

NOT_TRIED = "another operator failed"
_CLEAN = "--clean was given"

_VENDOR_SIGN = re.compile(r"npu_op_package|ASCEND_COMPUTE_UNIT")  # npu_op_package(...)
_WILDCARD = re.compile(r"[*?[]")  # specs/*.json
_SHELL_SPECIAL = re.compile(r"[\s*?$;&|`]")  # my tree, or a;b


def plan(
    tree: Tree,
    selection: Selection,
    toolchains: Mapping[Soc, Toolchain],
    settings: Settings,
    caches: Caches,
    *,
    only: bool = False,
    clean: bool = False,
) -> tuple[Job, ...]:
    jobs = []
    for soc, toolchain in toolchains.items():
        observer = caches.observer(toolchain)
        folder = tree.build / variant_name(soc, toolchain.python)
        for operator in tree.operators:
            job = Job(operator, soc, toolchain, folder / operator.name, "skipped")
            socs = operator.settings.socs
            if socs is not None and soc.name not in socs:
                job = job._replace(reason=f"it is for {', '.join(socs)} only")
            elif operator.name in selection.wanted:
                job = _decide(_with_key(job, tree, settings, observer), caches, clean=clean)
            elif only:
                job = job._replace(reason="--only keeps nothing unnamed")
            else:
                job = _keep_if_current(_with_key(job, tree, settings, observer), caches)
                if clean and job.status != "skipped":
                    job = _decide(job._replace(entry=None), caches, clean=True)
            _log.debug(f"{job.label}: {job.status}: {job.reason or 'nothing it read has changed'}")
            jobs.append(job)
    return _leave_out_unfit(jobs, selection, tree)


def decide_again(job: Job, caches: Caches) -> Job:
    """Judge a job by the tree as it is now. Jobs before it may have written there."""
    if job.status == "skipped" or job.reason == _CLEAN:
        return job
    return _decide(job._replace(entry=None, reason=""), caches, clean=False)


def _leave_out_unfit(jobs: Sequence[Job], selection: Selection, tree: Tree) -> tuple[Job, ...]:
    """Skip what needs a skipped operator. Raises if the wheel needs one of them."""
    by_soc: dict[Soc, dict[str, Job]] = {}
    for job in jobs:
        by_soc.setdefault(job.soc, {})[job.operator.name] = job
    fit = [job for planned in by_soc.values() for job in _without_unmet_needs(planned)]
    _check(fit, selection, tree)
    return tuple(fit)


def warnings_about(jobs: Sequence[Job], caches: Caches) -> Iterator[Finding]:
    """What is amiss in the operators' settings, though they may build."""
    yield from _unused_definitions(jobs)
    for job in jobs:
        operator = job.operator
        where = str(operator.settings_file)
        for pattern in operator.settings.inputs if job.key else ():
            if not _matches(operator, pattern, caches.observer(job.toolchain)):
                message = f"the input {pattern!r} of {operator.name} matches no file"
                yield Finding("warning", "settings", message, where, "correct or remove it")


def _unused_definitions(jobs: Sequence[Job]) -> Iterator[Finding]:
    """It may be meant for an operator that is not built, so it is no error."""
    entries = [job.entry for job in jobs if job.entry and job.operator.source]
    for name in sorted({name for entry in entries for name in entry.unused_defines}):
        given = (entry for entry in entries if name in _defined_names(entry))
        if all(name in entry.unused_defines for entry in given):
            message = f"no operator's CMake files read the definition {name}"
            yield Finding("warning", "settings", message, "", "check its spelling, or remove it")


def _defined_names(entry: Entry) -> list[str]:
    return [fact.split(":")[1] for fact in entry.key if fact.startswith("define:")]


def _with_key(job: Job, tree: Tree, settings: Settings, observer: Observer) -> Job:
    """The job with its definitions, and all the facts that are known before it is built."""
    operator, toolchain = job.operator, job.toolchain
    if not operator.has_build:
        return job
    own = operator.settings
    defines = defines_for(job, settings)
    asked_for = [f"env:{name}" for name in own.env] + _input_facts(operator, observer)
    source = operator.source and os.path.relpath(operator.source, operator.folder)
    packages = {name: os.path.relpath(p, operator.folder) for name, p in operator.packages.items()}
    how = (source, own.generator, own.targets, own.preset, own.install, own.install_to, own.cache)

    def hidden(text: str) -> str:
        """Results are shared, and the text may hold a password."""
        return files.hash_value(toolchain.roots.shorten_text(text))

    key = {
        **toolchain.identity,
        "tool:the operator": operator.name,
        "tool:the name of its environment": toolchain.python.environment,
        "tool:a setting of its build": repr(how),
        "tool:its list of commands": hidden(repr(commands_for(job))),
        "tool:its list of packages": repr((operator.wheel_folder, packages)),
        **{f"define:{name}": hidden(text) for name, text in defines.items()},
        **{fact: observer[fact] for fact in asked_for},
    }
    if tree.root.is_relative_to(tree.home):  # the bundled operators are built from anywhere
        key["tool:the place of the build folder"] = os.path.relpath(tree.build, tree.root)
    return job._replace(defines=defines, key=key)


def _matches(operator: Operator, pattern: str, observer: Observer) -> list[str]:
    if not os.path.isabs(pattern):
        pattern = f"{observer.roots.shorten(str(operator.folder))}/{pattern}"
    return observer.matches(pattern)


def _input_facts(operator: Operator, observer: Observer) -> list[str]:
    facts = []
    for pattern in operator.settings.inputs:
        paths = _matches(operator, pattern, observer)
        if not paths and not _WILDCARD.search(pattern):
            problem = f"the input {pattern!r} of {operator.name} does not exist"
            raise SettingsError(problem, where=operator.settings_file)
        facts += [f"content:{observer.roots.shorten(path)}" for path in paths]
    return facts


def _assess(job: Job, observer: Observer) -> Job:
    """The job as current if its last result holds, else as one to build, with the reason."""
    if not job.operator.has_build:
        return job._replace(status="current", reason="pure Python")
    entry = load_entry(job.result)
    if not entry:
        return job._replace(status="to build", reason=f"it has not been built for {job.soc.name}")
    if entry.uncacheable_reason:
        reason = entry.uncacheable_reason
    elif not is_whole(entry, observer.digests):
        reason = "its last result is damaged"
    elif changes := changes_since(entry, job.key, observer):
        reason = describe(changes)
        for change in changes:
            _log.debug(f"{job.label}: {describe([change])}")
    else:
        return job._replace(status="current", entry=entry)
    return job._replace(status="to build", reason=reason, seconds=entry.seconds)


def _decide(job: Job, caches: Caches, *, clean: bool) -> Job:
    if clean and job.operator.has_build:
        last = load_entry(job.result)
        seconds = last.seconds if last else 0
        return job._replace(status="to build", reason=_CLEAN, seconds=seconds)
    observer = caches.observer(job.toolchain)
    job = _assess(job, observer)
    if job.status == "to build" and (entry := caches.store.find(job.key, observer)):
        return job._replace(status="cached", entry=entry)
    return job


def _keep_if_current(job: Job, caches: Caches) -> Job:
    observer = caches.observer(job.toolchain)
    job = _assess(job, observer)
    if job.status == "current":
        return job
    # A build in another configuration, such as a test with a sanitizer, has replaced its result.
    last = load_entry(job.result)
    if last and last.key != job.key and (entry := caches.store.find(job.key, observer)):
        return job._replace(status="cached", entry=entry)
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
        _check_vendor_paths(job)
        for package in job.operator.packages:
            if (other := owners.setdefault((job.soc, package), job.operator)) != job.operator:
                raise TreeError(
                    f"the operators {other.name} and {name} both have a package {package}",
                    where=job.operator.packages[package],
                    fix="rename one of the two package folders",
                )


def _is_vendor_project(operator: Operator) -> bool:
    if operator.settings.source:
        return True
    if not operator.source or not (operator.is_root_project or operator.settings.preset):
        return False
    names = ("CMakeLists.txt", "CMakePresets.json")
    return any(_VENDOR_SIGN.search(read_text(f"{operator.source}/{name}")) for name in names)


def _check_vendor_paths(job: Job) -> None:
    for path in (job.operator.source, job.folder):
        if _SHELL_SPECIAL.search(str(path)) and _is_vendor_project(job.operator):
            raise TreeError(
                f"{job.operator.name} is a vendor project, and its path holds white space or one "
                "of * ? $ ; & | `",
                where=str(path),
                fix="move the tree: such projects pass their path to `rm -rf` unquoted",
            )
