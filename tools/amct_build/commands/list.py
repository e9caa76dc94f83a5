"""`ops_build list`: each operator's state, which needs no toolkit to tell."""

from ..cache.caches import Caches
from ..cache.plan import plan
from ..model import Job, Note, Report, Selection
from ..pipeline import Request, find_toolchains
from ..socs import Soc


def plan_all(request: Request, report: Report) -> tuple[Job, ...]:
    def say_no_toolkit(soc: Soc) -> None:
        report(Note(f"there is no usable toolkit for {soc.name}; see `ops_build doctor`"))

    tree, settings = request.tree, request.settings
    caches = Caches(tree, settings, report)
    everything = Selection({op.name: "" for op in tree.operators}, frozenset(), frozenset())
    jobs: list[Job] = []
    for toolchains in find_toolchains(request, caches, say_no_toolkit):
        jobs += plan(tree, everything, toolchains, settings, caches)
    return tuple(jobs)
