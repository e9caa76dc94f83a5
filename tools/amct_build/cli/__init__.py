"""The `ops_build` command."""

import contextlib
from pathlib import Path
from typing import Any

import click

from .. import __version__, pipeline, signals
from ..console import views
from ..errors import Error, Interrupted, SettingsError, TreeError, file_errors
from ..model import Outcome, Tree
from ..pipeline import Request
from ..settings import load_settings
from ..socs import SOCS, choices
from . import parsing
from .parsing import Session

_EXAMPLES = """\b
Examples:
  ops_build                              all operators, for ascend910b
  ops_build --soc ascend950 my_op        one operator, for another chip
  ops_build --soc ascend910b,ascend950   one wheel for both
  ops_build --soc cpu                    no toolkit needed
  ops_build new my_op && ops_build test --soc cpu -- -x
"""


@click.group(
    cls=parsing.BuildByDefault,
    epilog=_EXAMPLES,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, message="ops_build %(version)s")
def commands() -> None:
    """Build Ascend NPU operator folders into one wheel.

    With no command it builds: `ops_build build --help` has the options.
    """


@commands.command(epilog=_EXAMPLES)
@parsing.build_options
@click.option("--dry-run", is_flag=True, help="Say what would be built, and why.")
@click.pass_obj
def build(session: Session, /, dry_run: bool, **options: Any) -> int:
    """Build the operators (all, if none is named) into a wheel."""
    console = session.console
    session.blank = views.build_data(Outcome())
    request = _request(session, options)
    if dry_run:
        outcome = pipeline.preview(request, console.report)
        console.result(views.build_data(outcome), views.dry_run(outcome.jobs))
        return 0
    outcome = _make_wheel(session, request)
    console.result(views.build_data(outcome), views.summary(outcome, quiet=console.verbosity < 0))
    return 1 if outcome.errors else 0


@commands.command("list")
@parsing.tree_options
@parsing.json_option
@click.pass_obj
def list_(session: Session, /, **options: Any) -> int:
    """Show each operator, its packages and its state for a SOC."""
    from ..commands.listing import list_operators

    session.blank = {"tree": None, "operators": []}
    request = _request(session, options)
    jobs = list_operators(request, session.console.report)
    session.console.result(views.list_data(request.tree.root, jobs), views.listing(jobs))
    for operator in request.tree.operators:
        if operator.name in commands.commands:
            session.console.note(
                f"to build the operator {operator.name}: ops_build build {operator.name}"
            )
    return 0


@commands.command()
@click.argument("name")
@parsing.folder_option
@parsing.json_option
@click.pass_obj
def new(session: Session, name: str, folder: Path) -> int:
    """Write a small, complete torch operator to start from."""
    from ..commands.new import create

    session.blank = {"created": []}
    created = create(folder, name)
    session.console.result(
        {"created": list(map(str, created)), "error": None}, views.created(name, created)
    )
    return 0


@commands.command(cls=parsing.PassesOn)
@parsing.build_options
@click.pass_context
def test(ctx: click.Context, /, **options: Any) -> int:
    """Build, then run the operators' tests against the wheel.

    Arguments after `--` go to pytest.
    """
    from ..commands.testing import run_tests, verdict

    session, console = ctx.obj, ctx.obj.console
    session.blank = {**views.build_data(Outcome()), "pytest": None}
    request = _request(session, options)
    outcome, status = _make_wheel(session, request), None
    if outcome.wheel:
        session.blank |= views.build_data(outcome)
        status = run_tests(
            request, outcome, ctx.meta["passed_on"], console.report, to_stderr=console.as_json
        )
        outcome = outcome._replace(errors=verdict(status))
    console.result({**views.build_data(outcome), "pytest": status})
    return 1 if outcome.errors else 0


@commands.command()
@parsing.tree_options
@parsing.json_option
@click.pass_obj
def doctor(session: Session, /, **options: Any) -> int:
    """Check that this machine can build for a SOC."""
    from ..commands.doctor import examine

    session.blank = {"socs": [], "checks": []}
    try:
        request = _request(session, dict(options))
    except TreeError:  # the machine can be checked before there is a tree
        if not options["folder"].is_dir():
            raise
        flags = {name: options[name] for name in ("soc", "python") if options[name] is not None}
        request = Request(
            Tree(Path.cwd(), Path.cwd()), load_settings(None, flags, "the command line")
        )
    socs, checks = examine(request.tree, request.settings)
    names = [soc.name for soc in socs]
    problems = [check.name for check in checks if check.status == "problem"]
    error = f"cannot build for {', '.join(names)}: see {', '.join(problems)}" if problems else None
    verdict = (
        (error, "bold red") if error else (f"ready to build for {', '.join(names)}", "bold green")
    )
    data = {"socs": names, "checks": [check._asdict() for check in checks], "error": error}
    session.console.result(data, [*views.checks(checks), [verdict]])
    return 1 if problems else 0


@commands.command()
@click.argument("wheel", type=click.Path(path_type=Path, readable=False))
@parsing.python_option
@parsing.json_option
@click.pass_obj
def inspect(session: Session, wheel: Path, python: str | None) -> int:
    """Audit any wheel: its archs, needed libraries and RUNPATHs."""
    from ..commands import inspect as inspection
    from ..steps.target import find_python

    console = session.console
    session.blank = {
        "wheel": str(wheel.absolute()),
        "archs": [],
        "binaries": [],
        "findings": [],
        "manifest": None,
    }
    found = inspection.inspect(wheel, find_python(python))
    console.result(views.inspection_data(found), views.inspection(found))
    if not console.as_json:
        console.findings(found.findings, console.out)
    return 1 if found.errors else 0


@commands.command()
@parsing.tree_options
@parsing.json_option
@click.pass_obj
def clean(session: Session, /, **options: Any) -> int:
    """Remove the build folders and staging/; with --soc, that SOC's build folders."""
    from ..commands import clean as cleaning

    session.blank = {"removed": []}
    some = options["soc"] is not None
    removed = cleaning.clean(_request(session, options), session.console.report, every_soc=not some)
    session.console.result(
        {"removed": list(map(str, removed)), "error": None}, views.paths("removed", removed)
    )
    return 0


def _request(session: Session, options: dict[str, Any]) -> Request:
    folder, bundled = options.pop("folder"), options.pop("bundled")
    wishes = {name: options.pop(name) for name in ("operators", "only", "clean") if name in options}
    flags = {name: value for name, value in options.items() if value not in (None, ())}
    if "defines" in flags:
        flags["defines"] = list(flags["defines"])
    fallback = session.fallback if folder == Path() else None
    return pipeline.open_tree(folder, flags, bundled=bundled, fallback=fallback)._replace(**wishes)


def _make_wheel(session: Session, request: Request) -> Outcome:
    outcome = pipeline.make_wheel(request, session.console.report)
    session.console.conclude(outcome)
    return outcome


def run(args: list[str], fallback: Path | None = None) -> int:
    """Run the command line. `fallback` is where to look for a tree if there is none here."""
    session = Session(fallback)
    console = session.console
    console.as_json = "--json" in (args[: args.index("--")] if "--" in args else args)
    status = 1
    try:
        with signals.raised(), file_errors():
            return int(commands.main(args, "ops_build", obj=session, standalone_mode=False))
    except click.ClickException as wrong:
        fix = (
            choices(SOCS) if "'--soc'" in wrong.format_message() else "see `ops_build build --help`"
        )
        error: Error = SettingsError(wrong.format_message(), fix=fix)
    except Interrupted as interrupted:
        error, status = Error("interrupted"), 128 + interrupted.signal
    except Error as failure:
        error = failure
    finally:
        console.stop_drawing()
    with contextlib.suppress(OSError):  # the terminal or the pipe may have gone too
        console.problem(error)
        console.result({**(session.blank or views.build_data(Outcome())), "error": str(error)})
    return status
