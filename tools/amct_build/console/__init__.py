"""Show progress and problems on standard error, and results on standard output."""

import json
import sys
import threading
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from ..errors import Error
from ..model import Finding, Job, Note, Outcome, Planned, Progress
from ..system import logs
from . import debug_log
from .stream import Part, Stream, counted, on_github, short

if TYPE_CHECKING:
    from .follow import Follower
    from .live import Board

_LOOKS = {
    "built": ("✓", "green"),
    "cached": ("✓", "green"),
    "current": ("✓", "dim"),
    "skipped": ("-", "yellow"),
    "failed": ("✗", "red"),
}


class Console:
    def __init__(self) -> None:
        self.out = Stream(sys.stdout)
        self.err = Stream(sys.stderr)
        debug_log.start_if_wanted()
        self.as_json = False
        self.verbosity = 0  # -1 for -q, 1 for -v
        self._board: Board | None = None
        self._follower: Follower | None = None
        self._several_socs = False
        self._width = 0
        self._to_build = 0
        self._started: set[str] = set()
        self._turn = threading.RLock()

    def report(self, event: Note | Planned | Progress) -> None:
        with self._turn:
            if isinstance(event, Note):
                self.note(event.text)
            elif isinstance(event, Planned):
                self.stop_drawing()  # the last environment's builds
                self._several_socs = len({job.soc for job in event.jobs}) > 1
                self._width = max(len(self.label(job)) for job in event.jobs)
                self._to_build = sum(job.status == "to build" for job in event.jobs)
            elif event.phase == "done":
                self._finish(event.job)
            else:
                self._advance(event.job, event.phase)

    def label(self, job: Job) -> str:
        is_one_of_several = self._several_socs or job.toolchain.name
        return f"{job.operator.name} ({job.variant})" if is_one_of_several else job.operator.name

    def note(self, text: str) -> None:
        if self.verbosity >= 0:
            self.err.say(("note: ", "cyan"), text)

    def stop_drawing(self) -> None:
        if self._follower:
            with self._turn:
                self._follower.close()
            self._follower = None
        if self._board:
            self._board.close()
            self._board = None

    def problem(self, error: Error, severity: str = "error", stream: Stream | None = None) -> None:
        self.stop_drawing()
        stream = stream or self.err
        style = "bold red" if severity == "error" else "bold yellow"
        stream.say((f"{severity}: ", style), error.message)
        stream.block(f"    {short(line)}".rstrip() for line in error.output.splitlines())
        for label, text in (
            ("in", short(error.where)),
            ("log", short(error.log or "")),
            ("fix", error.fix),
        ):
            if text:
                stream.say((f"  {label}: ", "cyan"), text)
        if on_github():
            from .github import annotate

            annotate(self.err, severity, error)

    def findings(self, findings: Iterable[Finding], stream: Stream | None = None) -> None:
        for found in findings:
            error = Error(found.message, where=found.where, fix=found.fix)
            self.problem(error, found.severity, stream)

    def conclude(self, outcome: Outcome) -> None:
        """Show a build's warnings and errors."""
        self.stop_drawing()
        self.findings(found for found in outcome.findings if found.severity == "warning")
        for error in outcome.errors:
            self.problem(error)

    def result(self, data: Mapping[str, object], lines: Iterable[Iterable[Part]] = ()) -> None:
        """Print a command's result: `data` with --json, else the lines."""
        self.stop_drawing()
        if self.as_json:
            # The same JSON, but `say` finds no workflow command in it to change.
            self.out.say(json.dumps(data).replace("##[", r"##\u005b"))
        else:
            for line in lines:
                self.out.say(*line)

    def _advance(self, job: Job, phase: str) -> None:
        label = self.label(job)
        if self.verbosity < 0:
            return
        if label not in self._started:
            self._started.add(label)
            if self.verbosity > 0:
                self.err.say(f"{label}: building", f", as {job.reason}")
            elif not self.err.is_terminal:
                self.err.say(f"{label}: building")
        if self.verbosity > 0:
            from .follow import Follower

            self._follower = self._follower or Follower(self.err, self._turn, self._width)
            self._follower.follow(label, job.log)
        if self.err.is_terminal:
            from .live import Board

            self._board = self._board or Board(self.err.rich, self._to_build, self._width)
            self._board.show(label, job, phase)

    def _finish(self, job: Job) -> None:
        label = self.label(job)
        if self._board:
            self._board.hide(label)
        if self._follower:
            self._follower.finish(label)
        if self.verbosity < 0:
            return
        detail = f"({job.reason})" if job.status == "skipped" else ""
        if job.status == "cached" and job.cache == "team":
            detail = "(from the team's cache)"
        if label in self._started:
            detail = detail or f"in {job.seconds:.1f} s{_steps(job.steps)}"
        if label in self._started and job.log.is_file():
            if warnings := logs.count_warnings(job.log):
                detail += f", {counted(warnings, 'warning')} in {short(job.log)}"
            if on_github():
                from .github import fold

                fold(self.err, f"{label}: build log", logs.lines(job.log))
        mark, colour = _LOOKS[job.status]
        status = "left out" if job.status == "skipped" else job.status
        if self.err.is_terminal:
            mark = mark if self.err.rich.encoding.startswith("utf") else " "
            self.err.say(
                (mark, colour), f" {label:{self._width}}  ", (status, colour), (f" {detail}", "dim")
            )
        else:
            self.err.say(f"{label}: {status} {detail}".rstrip())


def _steps(counts: Mapping[str, int]) -> str:
    """Say, for example, ` (40 steps: 1 ran, 39 from the cache)`."""
    words = {"ran": "ran", "local": "from the cache", "team": "from the team's cache"}
    parts = [f"{counts[source]} {words[source]}" for source in words if counts.get(source)]
    return f" ({counted(sum(counts.values()), 'step')}: {', '.join(parts)})" if parts else ""
