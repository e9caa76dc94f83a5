"""Declare the commands to click.

Each command only hands its options to `actions`. click's own errors become ours, so that they have
the same form and exit status as any other.
"""

from pathlib import Path
from typing import Any

import click
from click.shell_completion import CompletionItem

from .. import __version__
from ..errors import SettingsError
from ..socs import SOCS, choices
from . import actions, options
from .actions import Session

_EXAMPLES = """\b
Examples:
  ops_build                              all operators, for ascend910b
  ops_build --soc ascend950 my_op        one operator, for another chip
  ops_build --soc ascend910b,ascend950   one wheel for both
  ops_build --soc cpu                    no toolkit needed
  ops_build new my_op && ops_build test --soc cpu -- -x
"""


def dispatch(session: Session, args: list[str]) -> int:
    try:
        return int(commands.main(args, "ops_build", obj=session, standalone_mode=False))
    except click.ClickException as wrong:
        problem, context = wrong.format_message(), getattr(wrong, "ctx", None)
        command = context.command_path if context else "ops_build build"
        fix = choices(SOCS) if "'--soc' requires" in problem else f"see `{command} --help`"
        raise SettingsError(problem, fix=fix) from None


class _BuildByDefault(click.Group):
    """`ops_build --soc cpu a` is `ops_build build --soc cpu a`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_for_the_group = args[:1] in (["--help"], ["-h"], ["--version"])
        is_completing_first_word = ctx.resilient_parsing and not args
        if is_for_the_group or is_completing_first_word:
            return super().parse_args(ctx, args)
        command = "build"
        at = self._first_argument(args)
        if at is not None and args[at] in self.commands:
            command = args.pop(at)
        return super().parse_args(ctx, [command, *args])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        build = self.commands["build"]
        flags = build.shell_complete(
            build.make_context("build", [], resilient_parsing=True), incomplete
        )
        operators = map(CompletionItem, options.complete_operators(ctx, None, incomplete))
        return [*super().shell_complete(ctx, incomplete), *flags, *operators]

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def _first_argument(self, args: list[str]) -> int | None:
        params = (p for p in self.commands["build"].params if isinstance(p, click.Option))
        with_value = {name for option in params if not option.is_flag for name in option.opts}
        at = 0
        while at < len(args) and args[at].startswith("-") and args[at] != "--":
            at += 2 if args[at] in with_value else 1
        return at if at < len(args) else None


class _PassesOn(click.Command):
    """A command that keeps what follows `--` apart from its own arguments."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        at = args.index("--") if "--" in args else len(args)
        ctx.meta["passed_on"] = args[at + 1 :]
        return super().parse_args(ctx, args[:at])


@click.group(
    cls=_BuildByDefault, epilog=_EXAMPLES, context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(__version__, message="ops_build %(version)s")
def commands() -> None:
    """Build Ascend NPU operator folders into one wheel.

    With no command it builds: `ops_build build --help` has the options.
    """


@commands.command(epilog=_EXAMPLES)
@options.build_options
@click.option("--dry-run", is_flag=True, help="Say what would be built, and why.")
@click.pass_obj
def build(session: Session, /, **given: Any) -> int:
    """Build the operators (all, if none is named) into a wheel.

    The wheel keeps the operators that it had, unless --only is given.
    """
    return actions.build(session, given)


@commands.command("list")
@options.tree_options
@options.json_option
@click.pass_obj
def list_(session: Session, /, **given: Any) -> int:
    """Show each operator, its packages and its state for a SOC."""
    return actions.list_operators(session, given, list(commands.commands))


@commands.command()
@click.argument("name")
@click.option(
    "--package", metavar="NAME", help="The import name and torch namespace of a new tree."
)
@options.folder_option
@options.json_option
@click.pass_obj
def new(session: Session, name: str, folder: Path | None, package: str | None) -> int:
    """Write a small, complete torch operator to start from."""
    return actions.new(session, name, folder, package)


@commands.command(cls=_PassesOn)
@options.build_options
@options.sanitize_option
@click.pass_context
def test(ctx: click.Context, /, **given: Any) -> int:
    """Build, then run the operators' tests against the wheel.

    The wheel goes into build/, unless --out is given. Arguments after `--` go to pytest.
    """
    return actions.test(ctx.obj, given, ctx.meta["passed_on"])


@commands.command()
@options.tree_options
@options.json_option
@click.pass_obj
def doctor(session: Session, /, **given: Any) -> int:
    """Check that this machine can build for a SOC."""
    return actions.doctor(session, given)


@commands.command()
@click.argument("wheel", type=click.Path(path_type=Path, readable=False))
@options.python_option
@options.json_option
@click.pass_obj
def inspect(session: Session, wheel: Path, python: str | None) -> int:
    """Audit any wheel: its archs, needed libraries and RUNPATHs."""
    return actions.inspect(session, wheel, python)


@commands.command()
@options.tree_options
@options.json_option
@click.pass_obj
def clean(session: Session, /, **given: Any) -> int:
    """Remove the build folders and staging/.

    With --soc, only that SOC's build folders. dist/ and the cache stay.
    """
    return actions.clean(session, given)
