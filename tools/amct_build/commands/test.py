"""`ops_build test`: run operators' tests against the wheel, as its users will have it.

The wheel is unpacked into a temporary folder, so the tests see no file that it does not ship.
"""

import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..errors import Error, ToolchainError, TreeError
from ..model import Job, Note, Outcome, Report, Toolchain, Tree, Wheel
from ..pipeline import Request
from ..project.discover import find_operator
from ..socs import Soc, soc_of_chip
from ..system import files, process
from ..toolchain.python import ask_chip
from ..wheel.pack import is_sanitized
from . import crashes, sanitizing

_FIND_PYTEST = "import importlib.util as u; u.find_spec('pytest').name"
_RUN_PYTEST = """
import sys
sys.path[:] = filter(None, sys.path)
import pytest
sys.exit(pytest.main())
"""


class Verdict(NamedTuple):
    status: int  # pytest's; a signal that killed it is negative
    error: Error | None


class Untested(NamedTuple):
    socs: list[str]  # for which no kernel ran
    chip: str  # of this machine; "" if it has none


def run_tests(
    request: Request, outcome: Outcome, arguments: Sequence[str], report: Report, *, to_stderr: bool
) -> Verdict:
    """Test the named operators, or all that the wheel holds.

    pytest runs in each environment, until it fails in one.
    """
    wheel = outcome.wheel
    assert wheel
    sanitizer = request.settings.sanitizer
    has_sanitizer = bool(sanitizer) or is_sanitized(wheel.contents)  # a project may use one itself
    for name, jobs in _by_environment(outcome.jobs).items():
        if name:
            report(Note(f"testing in {name}"))
        env = _environment(jobs[0].toolchain)
        folders = _test_folders(request, outcome, report)
        command = [*_pytest(request.tree, jobs[0].toolchain), *folders, *arguments]
        if sanitizer:
            env |= sanitizing.preload_variables(sanitizer, jobs, wheel.contents.members, env)
        env["PYTHONPATH"] = ":".join(filter(None, [env.get("PYTHONPATH"), *folders]))
        verdict = _run(command, env, wheel, has_sanitizer=has_sanitizer, to_stderr=to_stderr)
        if verdict.error:
            return verdict
    return Verdict(0, None)


def find_untested(outcome: Outcome, known: Sequence[Soc]) -> Untested:
    """Tell for which of the wheel's NPU SOCs no test can have run a kernel on this machine."""
    assert outcome.wheel
    toolkits = [job.toolchain.toolkit for job in outcome.jobs if job.toolchain.toolkit]
    chip = ask_chip(toolkits[-1]) if toolkits else ""
    here = soc_of_chip(chip, known)
    records = [soc for soc in outcome.wheel.contents.manifest["socs"] if soc["name"] != "cpu"]
    # As the import does: the chip's own SOC, or else one of its arch.
    same = [soc for soc in records if here and soc["name"] == here.name]
    alike = [
        soc for soc in records if here and here.arch in (soc["arch"], *soc.get("other_archs", ()))
    ]
    loaded = same or [soc for soc in alike if soc["name"] == alike[0]["name"]]
    folders = {soc["folder"] for soc in loaded}
    names = (soc["name"] for soc in records if soc["folder"] not in folders)
    return Untested(list(dict.fromkeys(names)), chip)


def _by_environment(jobs: Sequence[Job]) -> dict[str, list[Job]]:
    """Group the jobs by their runs of pytest. `cpu` has no toolkit, and joins those that do."""
    has_toolkit = any(job.toolchain.toolkit for job in jobs)
    groups: dict[str, list[Job]] = {}
    for job in jobs:
        if job.toolchain.toolkit or not has_toolkit:
            groups.setdefault(job.toolchain.name, []).append(job)
        else:
            for group in groups.values():
                if group[0].toolchain.python == job.toolchain.python:
                    group.append(job)
    return groups


def _environment(toolchain: Toolchain) -> dict[str, str]:
    python = toolchain.python.executable
    env = dict(toolchain.toolkit.env if toolchain.toolkit else os.environ)
    if process.capture([python, "-c", _FIND_PYTEST], env).code:
        raise ToolchainError("pytest is not installed", fix=f"{python} -m pip install pytest")
    if not toolchain.toolkit:
        # A CPU test must not need the driver that an installed torch_npu would.
        env.setdefault("TORCH_DEVICE_BACKEND_AUTOLOAD", "0")
        env.setdefault("AMCT_OPS_SOC", "cpu")
    return env


def _test_folders(request: Request, outcome: Outcome, report: Report) -> list[str]:
    tree = request.tree
    named = [find_operator(tree, word) for word in request.operators]
    shipped = {job.operator.name: job.operator for job in outcome.jobs if job.status != "skipped"}
    folders = []
    for operator in named or shipped.values():
        names = ("tests", "test") if operator.has_back_end else ("tests",)
        if found := [
            str(operator.folder / name) for name in names if (operator.folder / name).is_dir()
        ]:
            folders += found
        else:
            report(Note(f"{operator.name} has no tests/ folder"))
    if not folders:
        raise TreeError("there are no tests to run", where=tree.root, fix="put them in <op>/tests/")
    return list(dict.fromkeys(folders))


def _pytest(tree: Tree, toolchain: Toolchain) -> list[str]:
    # `-m` puts the current folder first on the path, where a root project has its sources.
    start = ["-c", _RUN_PYTEST] if tree.is_root_project else ["-m", "pytest"]
    # In importlib mode two operators may each have a test_basic.py. Helpers then need PYTHONPATH.
    options = ["--import-mode=importlib", "--rootdir", str(tree.root), "-p", crashes.PLUGIN]
    options.append("-rfEs")  # the summary names the skipped tests too
    return [toolchain.python.executable, *start, *options]


def _run(
    command: Sequence[str],
    env: dict[str, str],
    wheel: Wheel,
    *,
    has_sanitizer: bool,
    to_stderr: bool,
) -> Verdict:
    with tempfile.TemporaryDirectory(prefix="ops_build-") as scratch:
        site = Path(scratch, "site")
        notes = Path(scratch, "notes")
        files.unpack_wheel(wheel.path, site)
        crashes.install_plugin(notes)
        env = env | {"PYTHONPATH": f"{site}:{env['PYTHONPATH']}:{notes}"}
        if has_sanitizer:
            env |= sanitizing.report_variables(env, notes / crashes.REPORT)
        stdout = sys.stderr.fileno() if to_stderr else None
        status = process.run_attached(command, env, stdout=stdout)
        return Verdict(status, crashes.explain(status, notes, has_sanitizer=has_sanitizer))
