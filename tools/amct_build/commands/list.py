"""`ops_build list`: each operator's state, which needs no toolkit to tell."""

from ..model import Job, Note, Report, Selection
from ..pipeline import Request, find_targets, read_only_cache
from ..plan import plan
from ..socs import Soc


def plan_all(request: Request, report: Report) -> tuple[Job, ...]:
    def say_no_toolkit(soc: Soc) -> None:
        report(Note(f"there is no usable toolkit for {soc.name}; see `ops_build doctor`"))

    tree, settings = request.tree, request.settings
    cache = read_only_cache(tree, settings, report)
    everything = Selection({op.name: "" for op in tree.operators}, frozenset(), frozenset())
    jobs: list[Job] = []
    for targets in find_targets(request, cache, say_no_toolkit):
        jobs += plan(tree, everything, targets, settings, cache)
    return tuple(jobs)
