"""Bring an editable install up to date. Its import hook runs this, in a process of its own.

It says on standard error what it builds, and on standard output why it failed.
"""

import contextlib
import gc
import json
import os
import sys
from pathlib import Path
from typing import NoReturn

from . import pipeline
from .errors import Error, Interrupted, file_errors
from .model import Note, Planned, Progress
from .system import lock, signals


def main(folder: str, flags: str) -> NoReturn:
    """Build the tree in the current folder for the install that reads `folder`."""
    gc.set_threshold(200_000)  # as in __main__.py
    status = 0
    try:
        with signals.raised(), file_errors():
            _rebuild(Path(folder), json.loads(flags))
    except Error as error:
        log = [f"The whole log is {error.log}."] if error.log else []
        print(*filter(None, [error.message, error.output, error.where, *log, error.fix]), sep="\n")
        status = 1
    except Interrupted as interrupted:
        status = 128 + interrupted.signal
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    os._exit(status)


def _rebuild(folder: Path, flags: dict[str, object]) -> None:
    request = pipeline.open_tree(Path.cwd(), flags)._replace(editable_folder=folder)
    tree = request.tree
    if lock.is_held_by_ancestor(tree.lock_file):  # a program of the build imports the package
        return

    def report(event: Note | Planned | Progress) -> None:
        jobs = event.jobs if isinstance(event, Planned) else ()
        if stale := [job for job in jobs if job.status in ("to build", "cached")]:
            names = ", ".join(dict.fromkeys(job.operator.name for job in stale))
            print(f"{tree.package}: rebuilding {names}, as {stale[0].reason}", file=sys.stderr)

    with pipeline.open_cache(request, report) as cache:
        outcome = pipeline.make_wheel(request, cache, report)
    if outcome.errors:
        raise outcome.errors[0]
