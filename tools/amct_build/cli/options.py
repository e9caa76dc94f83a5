"""Declare the options that commands share, and their completion.

An option for a setting has no default and no check here. The table of settings has both, so a flag,
a variable and a key in a file behave alike.
"""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from ..errors import Error
from ..pipeline import Request, open_tree
from ..socs import SOCS

F = TypeVar("F", bound=Callable[..., Any])


def _tree_for(ctx: click.Context) -> Request | None:
    with contextlib.suppress(Error, OSError):
        return open_tree(
            ctx.params.get("folder") or Path.cwd(), {}, bundled=bool(ctx.params.get("bundled"))
        )
    return None


def complete_operators(ctx: click.Context, param: object, incomplete: str) -> list[str]:
    request = _tree_for(ctx)
    return [
        op.name
        for op in (request.tree.operators if request else ())
        if op.name.startswith(incomplete)
    ]


def _complete_socs(ctx: click.Context, param: object, incomplete: str) -> list[str]:
    request = _tree_for(ctx)
    before, comma, last = incomplete.rpartition(",")
    names = [*(soc.name for soc in (request.settings.socs if request else SOCS)), "all", "auto"]
    return [before + comma + name for name in names if name.startswith(last)]


def _together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


def _switch(*names: str, help: str) -> Callable[[Any], Any]:
    """Declare a setting's flag. When it is not given, the environment and the tree decide."""
    return click.option(*names, is_flag=True, default=None, help=help)


def _list(*names: str, **attributes: Any) -> Callable[[Any], Any]:
    """Make an option whose values add up when it is repeated."""
    return click.option(*names, multiple=True, **attributes)


def _set_verbosity(ctx: click.Context, param: click.Parameter, value: bool) -> None:
    if value and ctx.obj:
        if ctx.obj.console.verbosity:
            raise click.UsageError("-v and -q cannot be given together")
        ctx.obj.console.verbosity = 1 if param.name == "verbose" else -1


_PATH = click.Path(path_type=Path, readable=False)

json_option = click.option(
    "--json", is_flag=True, expose_value=False, help="Print the result as JSON."
)
folder_option = click.option(
    "-C",
    "folder",
    type=_PATH,
    metavar="DIR",
    help="Start from DIR, not the current folder.",
)
python_option = click.option(
    "--python", metavar="EXE", help="The interpreter whose torch to judge by."
)
sanitize_option = click.option(
    "--sanitize",
    type=click.Choice(["address", "undefined"]),
    help="Build and test the host code with this sanitizer.",
)
operators_argument = click.argument(
    "operators", nargs=-1, metavar="[OP]...", shell_complete=complete_operators
)

tree_options = _together(
    _list(
        "--soc",
        metavar="SOC[,SOC]...",
        shell_complete=_complete_socs,
        help="ascend910b (default), ascend910_93, ascend950, ascend310p, cpu, all or auto.",
    ),
    folder_option,
    click.option("--bundled", is_flag=True, help="Take the operators that come with the tool."),
    _list("--python", metavar="EXE[,EXE]...", help="The interpreters to build for."),
    _list("--cann", metavar="DIR[,DIR]...", help="The CANN toolkits to build with."),
)

build_options = _together(
    operators_argument,
    tree_options,
    click.option("-j", "--jobs", metavar="N", help="Most compilers at once, over all operators."),
    _list("-D", "defines", metavar="KEY=VALUE", help="A CMake definition."),
    click.option(
        "--out",
        type=click.Path(readable=False),
        metavar="DIR",
        help="Put the wheel here, not in dist/ (for test, not in build/).",
    ),
    _switch("--label-soc", help="Add the SOC to the version: 1.0.0+ascend950."),
    click.option("--wheel-version", metavar="V", help="Give the wheel this version."),
    _switch("--portable", help="Use the most compatible tags that the libraries allow."),
    _switch("--strip", help="Strip the libraries, and put their symbols beside the wheel."),
    click.option(
        "--only",
        is_flag=True,
        help="Ship only the named operators. Else the wheel keeps its others.",
    ),
    click.option("--clean", is_flag=True, help="Build from scratch, without the cache."),
    _switch("--debug", help="Build for a debugger."),
    click.option(
        "--cache-dir",
        type=click.Path(readable=False),
        metavar="DIR",
        help="Keep results for other checkouts here.",
    ),
    _switch("--keep-going", help="Report every failing operator."),
    json_option,
    *(
        click.option(*names, is_flag=True, expose_value=False, callback=_set_verbosity, help=text)
        for *names, text in (
            ("-v", "--verbose", "Say why operators are built, and show output live."),
            ("-q", "--quiet", "Print only problems and the wheel's path."),
        )
    ),
)
