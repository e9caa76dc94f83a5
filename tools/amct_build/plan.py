"""Decide, for each operator and SOC, whether to keep, restore, build or skip it, and why."""

import logging
import os
import re
from collections.abc import Iterator, Sequence

from .action import Input, Keep, Kind
from .builder.definitions import config_settings_for, defines_for, filled, variables_for
from .cache.action_cache import ActionCache, Lookup
from .errors import SettingsError, TreeError
from .model import Finding, Job, Operator, Selection, Target, Tree, variant_name
from .settings import Settings
from .system.scripts import read_text
from .tracing.fingerprints import Fingerprints, describe

_log = logging.getLogger(__name__)

NOT_TRIED = "another operator failed"
_CLEAN = "--clean was given"

_VENDOR_SIGN = re.compile(r"npu_op_package|ASCEND_COMPUTE_UNIT")  # npu_op_package(...)
_WILDCARD = re.compile(r"[*?[]")  # specs/*.json
_SHELL_SPECIAL = re.compile(r"[\s*?$;&|`]")  # my tree, or a;b


def plan(
    tree: Tree,
    selection: Selection,
    targets: Sequence[Target],
    settings: Settings,
    cache: ActionCache,
    *,
    only: bool = False,
    clean: bool = False,
) -> tuple[Job, ...]:
    """Return a job for each operator and SOC. Change nothing."""
    jobs = []
    for soc, toolchain in targets:
        fingerprints = cache.fingerprints(toolchain.environment)
        folder = tree.build / variant_name(soc, toolchain)
        for operator in tree.operators:
            job = Job(
                operator.for_soc(soc), soc, toolchain, toolchain, folder / operator.name, "skipped"
            )
            socs = operator.settings.socs
            is_wanted = operator.name in selection.wanted
            if socs is not None and soc.name not in socs:
                job = job._replace(reason=f"it is for {', '.join(socs)} only")
            elif only and not is_wanted:
                job = job._replace(reason="--only keeps nothing unnamed")
            else:
                job = _decide(_with_key(job, tree, settings, fingerprints), cache, is_wanted)
            if clean and job.status != "skipped" and job.operator.has_build:
                job = job._replace(status="to build", reason=_CLEAN, result=None)
            _log.debug(f"{job.label}: {job.status}: {job.reason or 'nothing it read has changed'}")
            jobs.append(job)
    return _leave_out_unfit(jobs, selection, tree)


def decide_again(job: Job, cache: ActionCache) -> Job:
    """Judge a job by the tree as it is now. Jobs before it may have written there."""
    if job.status == "skipped" or job.reason == _CLEAN:
        return job
    return _decide(job, cache, is_wanted=True)


def restore(job: Job, cache: ActionCache) -> Job:
    """Put a kept result in place. If it is damaged, return the job as one to build."""
    if not job.result:
        return job
    result = cache.restore(job.result, job.folder, job.own_toolchain.environment, job.owner)
    if not result:
        return job._replace(status="to build", result=None, reason="its cached result is damaged")
    return job._replace(result=result)


def _decide(job: Job, cache: ActionCache, is_wanted: bool) -> Job:
    """Give a job its status. One that is not wanted ships only if it needs no new build."""
    if not job.operator.has_build:
        return job._replace(status="current", reason="pure Python")
    found = cache.look_up(job.key, job.folder, job.own_toolchain.environment, Keep.SHARED)
    is_new = found.status != "current" and not found.reason
    reason = f"it has not been built for {job.soc.name}" if is_new else found.reason
    if not is_wanted and not _is_as_last_built(found):
        return job._replace(status="skipped", reason=f"not named, and {reason}")
    job = job._replace(status=found.status, result=found.result, reason=reason, cache=found.cache)
    return job._replace(last_seconds=found.last.seconds if found.last else 0.0)


def _is_as_last_built(found: Lookup) -> bool:
    if found.result and found.last and found.status == "cached":
        # A build in another configuration, such as a test with a sanitizer, replaced its result.
        return found.last.key != found.result.key
    return found.status == "current"


def _leave_out_unfit(jobs: Sequence[Job], selection: Selection, tree: Tree) -> tuple[Job, ...]:
    """Skip what needs a skipped operator. Raise if the wheel needs one of them."""
    by_variant: dict[str, dict[str, Job]] = {}
    for job in jobs:
        by_variant.setdefault(job.variant, {})[job.operator.name] = job
    fit = [job for planned in by_variant.values() for job in _without_unmet_needs(planned)]
    _check(fit, selection, tree)
    return tuple(fit)


def warnings_about(jobs: Sequence[Job], cache: ActionCache) -> Iterator[Finding]:
    """Report what is amiss in the operators' settings, though they may build."""
    yield from _unused_definitions(jobs)
    for job in jobs:
        operator = job.operator
        where = str(operator.settings_file)
        for pattern in operator.settings.inputs if job.key else ():
            if not _matches(operator, pattern, cache.fingerprints(job.toolchain.environment)):
                message = f"the input {pattern!r} of {operator.name} matches no file"
                yield Finding("warning", "settings", message, where, "correct or remove it")


def _unused_definitions(jobs: Sequence[Job]) -> Iterator[Finding]:
    """Warn of a definition that no build read. It may be for an operator that is not built."""
    built = [job for job in jobs if job.result and job.operator.source]
    for name in sorted({name for job in built for name in job.info.unused_defines}):
        given = (job for job in built if any(key.partition(":")[0] == name for key in job.defines))
        if all(name in job.info.unused_defines for job in given):
            message = f"no operator's CMake files read the definition {name}"
            yield Finding("warning", "settings", message, "", "check its spelling, or remove it")


def _with_key(job: Job, tree: Tree, settings: Settings, fingerprints: Fingerprints) -> Job:
    """Give a job its definitions, and the inputs that are known before it is built."""
    operator, toolchain = job.operator, job.toolchain
    if not operator.has_build:
        return job
    own = operator.settings
    defines = defines_for(job, settings)
    own_toolchain = toolchain.with_variables(variables_for(job, defines))
    variables = [Input(Kind.VARIABLE, name) for name in own.env]
    paths = _listed_inputs(operator, fingerprints)
    source = operator.source and os.path.relpath(operator.source, operator.folder)
    packages = {name: os.path.relpath(p, operator.folder) for name, p in operator.packages.items()}
    how = (source, own.generator, own.targets, own.preset, own.install, own.install_to, own.cache)
    hash_text = toolchain.environment.hash_text  # results are shared, and a text may be a password
    key = {
        "the operator": operator.name,
        "the name of its environment": toolchain.name,
        "a setting of its build": repr(how),
        "its list of commands": hash_text(repr([filled(job, line) for line in own.commands])),
        "its config settings": hash_text(repr(config_settings_for(job))),
        "its list of packages": repr((operator.wheel_folder, packages)),
        **{f"the definition of {name}": hash_text(text) for name, text in defines.items()},
        **{describe(input): fingerprints[input] for input in variables},
        **{f"the input {describe(input)}": fingerprints[input] for input in paths},
        **own_toolchain.key,
    }
    if tree.root.is_relative_to(tree.home):  # the bundled operators are built from anywhere
        key["the location of the build folder"] = os.path.relpath(tree.build, tree.root)
    return job._replace(own_toolchain=own_toolchain, defines=defines, key=key)


def _matches(operator: Operator, pattern: str, fingerprints: Fingerprints) -> list[str]:
    if not os.path.isabs(pattern):
        pattern = f"{fingerprints.roots.shorten(str(operator.folder))}/{pattern}"
    return fingerprints.matches(pattern)


def _listed_inputs(operator: Operator, fingerprints: Fingerprints) -> list[Input]:
    """Return the files that the operator's `inputs` setting names."""
    inputs = []
    for pattern in operator.settings.inputs:
        paths = _matches(operator, pattern, fingerprints)
        if not paths and not _WILDCARD.search(pattern):
            problem = f"the input {pattern!r} of {operator.name} does not exist"
            raise SettingsError(problem, where=operator.settings_file)
        inputs += [Input(Kind.CONTENT, fingerprints.roots.shorten(path)) for path in paths]
    return inputs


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
            jobs[name] = jobs[name]._replace(status="skipped", reason=reason, result=None)


def _check(jobs: Sequence[Job], selection: Selection, tree: Tree) -> None:
    shipped = {job.operator.name for job in jobs if job.status != "skipped"}
    owners: dict[tuple[str, str], Operator] = {}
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
            if (other := owners.setdefault((job.variant, package), job.operator)).name != name:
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
