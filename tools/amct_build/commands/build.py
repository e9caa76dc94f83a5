"""`ops_build build`: make the wheel, and the compilation database for editors."""

from .. import pipeline
from ..model import Note, Outcome, Report
from ..pipeline import Request
from . import clangd


def build(request: Request, report: Report) -> Outcome:
    with pipeline.open_cache(request, report) as cache:
        outcome = pipeline.make_wheel(request, cache, report)
        if outcome.wheel and not (request.settings.sanitizer or request.tree.has_back_end):
            try:
                clangd.write_database(request.tree, outcome.jobs)
            except OSError as error:  # the wheel is right, and in place
                report(Note(f"{error.filename} cannot be written: {error.strerror}"))
    return outcome
