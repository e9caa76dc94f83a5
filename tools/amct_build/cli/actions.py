"""Run each command with its options, and return the exit status.

A command imports its own module when it runs, so that a build does not wait for the others.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .. import pipeline
from ..commands import build as building
from ..console import Console, views
from ..errors import TreeError
from ..model import Outcome, Tree
from ..pipeline import Request
from ..settings import TABLE, load_settings

Options = Mapping[str, Any]


class Session:
    def __init__(self, fallback: Path | None) -> None:
        self.console = Console()
        self.blank: dict[str, Any] = {}  # the command's JSON, should it fail early
        self._fallback = fallback

    def request(self, options: Options) -> Request:
        folder = options.get("folder")
        request = pipeline.open_tree(
            folder or Path.cwd(),
            _flags(options),
            bundled=options.get("bundled", False),
            fallback=None if folder else self._fallback,
        )
        chosen = {name: options[name] for name in ("operators", "only", "clean") if name in options}
        return request._replace(**chosen)

    def make_wheel(self, request: Request) -> Outcome:
        outcome = building.build(request, self.console.report)
        self.console.conclude(outcome)
        return outcome


def _flags(options: Options) -> dict[str, object]:
    given = {
        name: value for name, value in options.items() if name in TABLE and value not in (None, ())
    }
    return {
        name: list(value) if isinstance(value, tuple) else value for name, value in given.items()
    }


def build(session: Session, options: Options) -> int:
    console = session.console
    request = session.request(options)
    if options.get("dry_run"):
        outcome = pipeline.preview(request, console.report)
        console.conclude(outcome)
        lines = views.dry_run(outcome.jobs)
    else:
        outcome = session.make_wheel(request)
        lines = views.summary(request.tree, outcome, quiet=console.verbosity < 0)
    console.result(views.build_data(outcome), lines)
    return 1 if outcome.errors else 0


def list_operators(session: Session, options: Options, commands: Sequence[str]) -> int:
    from ..commands.list import plan_all

    session.blank = {"tree": None, "operators": []}
    request = session.request(options)
    jobs = plan_all(request, session.console.report)
    session.console.result(views.list_data(request.tree.root, jobs), views.listing(jobs))
    for name in (operator.name for operator in request.tree.operators):
        if name in commands:
            session.console.note(f"to build the operator {name}: ops_build build {name}")
    return 0


def new(session: Session, name: str, folder: Path | None, package: str | None) -> int:
    from ..commands.new import create

    session.blank = {"created": []}
    created = create(folder or Path.cwd(), name, package)
    data = {"created": list(map(str, created)), "error": None}
    session.console.result(data, views.created(name, created))
    return 0


def test(session: Session, options: Options, arguments: Sequence[str]) -> int:
    from ..commands import sanitizing
    from ..commands.test import Untested, find_untested, run_tests

    console = session.console
    untested = Untested([], "")
    session.blank = {**views.build_data(Outcome()), **views.test_data(None, untested)}
    request = session.request(options)
    # The tree's `out` is for releases, which a test must not replace.
    out = request.settings.out if options["out"] else None
    request = request._replace(settings=request.settings._replace(out=out, is_for_tests=True))
    if options["sanitize"]:
        request = sanitizing.with_sanitizer(request, options["sanitize"])
    outcome = session.make_wheel(request)
    status = None
    if outcome.wheel:
        warnings = tuple(sanitizing.unchecked_operators(request.settings.sanitizer, outcome))
        console.findings(warnings)
        outcome = outcome._replace(findings=outcome.findings + warnings)
        session.blank |= views.build_data(outcome)
        status, error = run_tests(
            request, outcome, arguments, console.report, to_stderr=console.as_json
        )
        if error:
            console.err.say()  # a crash leaves pytest's last line open
            console.problem(error)
            outcome = outcome._replace(errors=(error,))
        untested = find_untested(outcome, request.settings.socs)
        for line in views.untested(untested):
            console.err.say(*line)
    console.result({**views.build_data(outcome), **views.test_data(status, untested)})
    return 1 if outcome.errors else 0


def doctor(session: Session, options: Options) -> int:
    from ..commands.doctor import examine

    session.blank = {"socs": [], "checks": []}
    try:
        tree, settings, *_ = session.request(options)
    except TreeError:  # the machine can be checked before there is a tree
        if options["folder"] and not options["folder"].is_dir():
            raise
        tree = Tree(Path.cwd(), Path.cwd())
        settings = load_settings(None, _flags(options))
    diagnosis = examine(tree, settings)
    session.console.result(views.diagnosis_data(diagnosis), views.diagnosis(diagnosis))
    return 1 if diagnosis.error else 0


def inspect(session: Session, wheel: Path, python: str | None) -> int:
    from ..commands import inspect as inspection

    console = session.console
    session.blank = views.inspection_data(inspection.Inspection(wheel.absolute(), [], [], None, []))
    found = inspection.inspect(wheel, python)
    console.result(views.inspection_data(found), views.inspection(found))
    if not console.as_json:
        console.findings(found.findings, console.out)
    return 1 if found.errors else 0


def clean(session: Session, options: Options) -> int:
    from ..commands import clean as cleaning

    session.blank = {"removed": []}
    request = session.request(options)
    removed = cleaning.clean(request, session.console.report, every_soc=not options["soc"])
    data = {"removed": list(map(str, removed)), "error": None}
    session.console.result(data, views.paths("removed", removed))
    return 0
