"""Run the `ops_build` command.

Every expected failure ends here, as one message and an exit status. With --json it also ends as one
object that has the command's usual keys, so that scripts need no second way to read it.
"""

import contextlib
from pathlib import Path

from ..console import views
from ..errors import Error, Interrupted, file_errors
from ..model import Outcome
from ..system import signals
from .actions import Session
from .grammar import dispatch


def run(args: list[str], fallback: Path | None = None) -> int:
    """Run a command line. `fallback` is where to look for a tree if there is none here."""
    session = Session(fallback)
    console = session.console
    own_args = args[: args.index("--")] if "--" in args else args  # the rest are for pytest
    console.as_json = "--json" in own_args
    status = 1
    try:
        with signals.raised(), file_errors():
            return dispatch(session, args)
    except Interrupted as interrupted:
        error, status = Error("interrupted"), 128 + interrupted.signal
    except Error as failure:
        if isinstance(failure.__cause__, BrokenPipeError):  # as under `head`: nobody is listening
            return status
        error = failure
    finally:
        console.stop_drawing()
    with contextlib.suppress(OSError):  # the terminal or the pipe may have gone too
        console.problem(error)
        console.result({**(session.blank or views.build_data(Outcome())), "error": str(error)})
    return status
