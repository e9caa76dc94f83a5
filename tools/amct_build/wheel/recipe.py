"""Describe how a build was asked for, so that an editable install's import can ask the same."""

import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ..model import TOOL, Job
from ..settings import Settings
from ..system.secrets import is_secret_name

# Not `out`, `portable` and the like, which only concern the wheel.
_FLAGS = ("defines", "debug", "jobs", "ccache", "precompile", "allow", "cache_url", "cache_upload")
_VARIABLES = ("PATH", "ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME", "SOC_VERSION", "XDG_CACHE_HOME")
_PREFIXES = ("CMAKE_", "OPS_BUILD_")
_FOR_ONE_RUN = ("OPS_BUILD_LOG",)


def recipe_for(
    flags: Mapping[str, object], settings: Settings, jobs: Sequence[Job], names: Collection[str]
) -> dict[str, Any]:
    """Return what resources/scripts/editable.py reads. `names` are variables that builds read."""
    repeated = {name: flags[name] for name in _FLAGS if name in flags}
    repeated["soc"] = list(dict.fromkeys(job.soc.named_chip or job.soc.name for job in jobs))
    if settings.cann:
        repeated["cann"] = list(settings.cann)
    if settings.cache_dir:
        repeated["cache_dir"] = str(settings.cache_dir)
    declared = (name for job in jobs for name in job.operator.settings.env)
    prefixed = (name for name in os.environ if name.startswith(_PREFIXES))
    kept = {*names, *declared, *prefixed, *_VARIABLES}.difference(_FOR_ONE_RUN)
    return {
        "tool": str(TOOL.parent),
        "flags": repeated,
        "variables": {
            name: os.environ.get(name) for name in sorted(kept) if not is_secret_name(name)
        },
    }
