"""Build one operator for one SOC."""

import contextlib
import functools
from collections.abc import Iterator, Sequence

from ..action import Action, Input, Keep, Kind, Outputs, Phase, Sandbox
from ..model import Job, Progress
from ..settings import placeholders
from . import cmake, diagnose, fragment, script_compat, workarounds
from .artifacts import collect_outputs
from .ccache import ccache_variables
from .context import Build, Context
from .definitions import config_settings_for, placeholder_values
from .precompiled.choice import Precompiler

# The parts of a job's key that no trace shows: variables, and the setting `inputs`.
_UNTRACED = ("$", "the input ")


def build_operator(build: Build, precompiler: Precompiler) -> Outputs:
    """Run one operator's commands, CMake and Make. Return the files to ship."""
    with _reviewed(build):  # it may ask for a second run, with a work-around
        script_compat.lay_out_folders(build)

        if not build.sandbox.is_incremental:
            build.context.report(Progress(build.job, "configuring"))
            _run_commands(build)
            cmake.configure(build)

        if build.job.operator.source:
            with precompiler.applied_to(build):  # and so may this
                cmake.make(build)
                cmake.install(build)

    return collect_outputs(build)


class Builder:
    """Makes the action for each job of one run."""

    def __init__(self, jobs: Sequence[Job], context: Context, precompiler: Precompiler) -> None:
        self._context = context
        self._precompiler = precompiler
        toolchains = {job.own_toolchain.environment: job.own_toolchain for job in jobs}
        report = functools.cache(context.report)  # say each thing once
        self._ccache = {
            environment: ccache_variables(toolchain, report)
            for environment, toolchain in toolchains.items()
        }

    def action_for(self, job: Job) -> Action:
        job = job._replace(toolchain=job.own_toolchain)
        operator, environment = job.operator, job.toolchain.environment

        def run(sandbox: Sandbox) -> Outputs:
            chosen = {*workarounds.foreseen(job), *sandbox.workarounds}
            build = Build(job, self._context, sandbox, chosen, self._ccache[environment])
            if operator.has_back_end:
                from .back_end import build_project

                return build_project(build)
            return build_operator(build, self._precompiler)

        is_off = f"its {operator.settings_file.name} says cache = false"
        return Action(
            name=job.label,
            key=job.key,
            run=run,
            folder=job.folder,
            environment=environment,
            keep=Keep.SHARED,
            owner=job.owner,
            uncacheable_reason="" if operator.settings.cache else is_off,
            arguments=[
                *job.defines.values(),
                *operator.settings.commands,
                repr(config_settings_for(job)),
            ],
            key_of_steps={name: job.key[name] for name in job.key if name.startswith(_UNTRACED)},
        )


def _run_commands(build: Build) -> None:
    """Run the `commands` of the operator's settings. They count as a part of configuring."""
    operator = build.job.operator
    values = placeholder_values(build.job, operator.settings.commands) | {
        "build": str(build.folder)
    }
    variables = {placeholders.shell_variable(name): value for name, value in values.items()}
    variables["PWD"] = str(operator.folder)
    for line in operator.settings.commands:
        # The line is a script too, though no traced program reads it from a file.
        build.sandbox.declare_input(Input(Kind.VARIABLES_IN, str(operator.settings_file)))
        command = ["bash", "-c", placeholders.fill_shell_line(line, values)]
        done = build.run(command, Phase.CONFIGURE, variables, operator.folder)
        diagnose.check(build.job, done, f"run `{line}`")


@contextlib.contextmanager
def _reviewed(build: Build) -> Iterator[None]:
    """Check what the commands did, whether they succeeded or not."""
    job, tree = build.job, build.context.tree
    failure = None
    try:
        yield
    except diagnose.FailedCommandError as error:
        failure = error

    observed = build.sandbox.observe()
    workarounds.check(build, observed, failure)
    script_compat.refuse_use_of_neighbours(build, observed, has_failed=bool(failure))
    script_compat.declare_inputs_through_view(build, observed)
    if failure and failure.doing == diagnose.CONFIGURE and fragment.is_fragment(job.operator, tree):
        raise fragment.failure(job, tree)
    if failure:
        raise failure
