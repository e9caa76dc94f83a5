"""`ops_build list`: each operator's state, which needs no toolkit to tell."""

import functools

from ..errors import ToolchainError
from ..memo import Memo
from ..model import Job, Note, Report, Selection
from ..pipeline import Request
from ..steps.plan import plan
from ..steps.target import find_python, find_socs
from ..steps.toolchain import find_toolchain
from ..steps.toolkit import find_toolkit
from ..store import Cache


def list_operators(request: Request, report: Report) -> tuple[Job, ...]:
    tree, settings = request.tree, request.settings
    python, memo = find_python(settings.python), Memo(tree.memo)
    load_toolkit = functools.cache(lambda: find_toolkit(python.machine))
    toolchains = {}
    for soc in find_socs(settings, load_toolkit):
        try:
            toolkit = None if soc.is_cpu else load_toolkit()
        except ToolchainError:
            report(Note(f"there is no usable toolkit for {soc.name}; see `ops_build doctor`"))
            toolkit = None
        toolchains[soc] = find_toolchain(tree, python, toolkit, settings, memo)
    everything = Selection({op.name: "" for op in tree.operators}, frozenset(), frozenset())
    return plan(
        tree, everything, toolchains, settings, Cache(settings.cache_dir, settings.cache_size)
    )
