"""`ops_build list`: each operator's state, which needs no toolkit to tell."""

import functools

from ..cache.digests import DigestCache
from ..cache.plan import plan
from ..cache.store import Cache
from ..errors import ToolchainError
from ..model import Job, Note, Report, Selection
from ..pipeline import Request
from ..toolchain.cann import find_toolkit
from ..toolchain.programs import find_toolchain
from ..toolchain.python import find_python, find_socs


def plan_all(request: Request, report: Report) -> tuple[Job, ...]:
    tree, settings = request.tree, request.settings
    python, digest_cache = find_python(settings.python), DigestCache(tree.digest_cache)
    load_toolkit = functools.cache(lambda: find_toolkit(python.machine))
    toolchains = {}
    for soc in find_socs(settings, load_toolkit):
        try:
            toolkit = None if soc.is_cpu else load_toolkit()
        except ToolchainError:
            report(Note(f"there is no usable toolkit for {soc.name}; see `ops_build doctor`"))
            toolkit = None
        toolchains[soc] = find_toolchain(tree, python, toolkit, settings, digest_cache)
    everything = Selection({op.name: "" for op in tree.operators}, frozenset(), frozenset())
    return plan(
        tree, everything, toolchains, settings, Cache(settings.cache_dir, settings.cache_size)
    )
