"""Draw a line for each operator that is being built, and keep it up to date.

Only a terminal gets this. The progress is read from the end of each log, so builds report nothing.
"""

import os
import re
import time

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from ..model import Job
from .stream import harmless

# Ninja's "[3/8]" or Make's "[ 37%]"
_COUNT = re.compile(rb"^\[ *(?P<done>\d+)(?:/(?P<total>[1-9]\d*)|%)\]", re.MULTILINE)
_LAST_BYTES = 8192


class Board:
    def __init__(self, console: Console, waiting: int, width: int) -> None:
        self._running: dict[str, tuple[Job, str, float]] = {}
        self._waiting = waiting
        self._width = width
        self._spinner = Spinner("dots" if console.encoding.startswith("utf") else "line")
        self._live = Live(
            console=console, get_renderable=self._draw, transient=True, redirect_stdout=False
        )
        self._live.start()

    def show(self, label: str, job: Job, phase: str) -> None:
        if label in self._running:
            _, _, start = self._running[label]
        else:
            start = time.monotonic()
            self._waiting -= 1
        self._running[label] = (job, phase, start)

    def hide(self, label: str) -> None:
        self._running.pop(label, None)

    def close(self) -> None:
        self._live.stop()

    def _draw(self) -> RenderableType:
        table = Table.grid(padding=(0, 1))
        for label, (job, phase, start) in list(self._running.items()):
            bar = ProgressBar(total=1, completed=_fraction(job), width=20)
            seconds = Text(f"{time.monotonic() - start:.0f} s", "dim")
            name = Text(harmless(label).ljust(self._width + 1))
            table.add_row(self._spinner, name, Text(f"{phase:11}", "cyan"), bar, seconds)
        if self._waiting > 0:
            table.add_row("", Text(f"{self._waiting} waiting", "dim"))
        return table


def _fraction(job: Job) -> float:
    """Tell how far the build is, by the last count that Ninja or Make logged."""
    try:
        with job.log.open("rb") as log:
            size = log.seek(0, os.SEEK_END)
            log.seek(max(0, size - _LAST_BYTES))
            counts = _COUNT.findall(log.read())
    except OSError:
        return 0.0
    if not counts:
        return 0.0
    done, total = counts[-1]
    return int(done) / int(total or 100)
