"""Run a hook of a Python build back end, as a command of an action."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from .action import Sandbox
from .system import files
from .system.process import Logged


def run_hook(
    sandbox: Sandbox,
    command: Sequence[str],
    wrapper: Sequence[str],
    variables: Mapping[str, str],
    *,
    project: Path,
    scratch: Path,
) -> Logged:
    """Run a `command` of pyproject_hooks. `wrapper` is a script of ours and its arguments."""
    python, script, hook, exchange = command
    # The hook's arguments and its answer are in a folder of /tmp, which would become an input.
    files.remove(scratch)
    shutil.copytree(exchange, scratch)
    wrapped = [python, *wrapper, script, hook, str(scratch)]
    done = sandbox.run(wrapped, project, {**variables, "PWD": str(project)})
    if not done.code:
        shutil.copytree(scratch, exchange, dirs_exist_ok=True)
    files.remove(scratch)
    return done
