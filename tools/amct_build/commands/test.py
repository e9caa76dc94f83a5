"""`ops_build test`: run operators' tests against the wheel, as its users will have it."""

import os
import sys
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path

from ..errors import Error, ToolchainError, TreeError
from ..model import Note, Outcome, Report, Toolchain
from ..pipeline import Request
from ..project.discover import find_operator
from ..system import process

_RUN_PYTEST = """
import sys
sys.path[:] = filter(None, sys.path)
import pytest
sys.exit(pytest.main())
"""


def run_tests(
    request: Request, outcome: Outcome, arguments: Sequence[str], report: Report, *, to_stderr: bool
) -> int:
    """pytest's exit status, on the named operators or on all that the wheel holds.

    It runs in each environment, until it fails in one.
    """
    environments: dict[str, Toolchain] = {}
    for job in outcome.jobs:
        environments.setdefault(job.toolchain.python.environment, job.toolchain)
    for name, toolchain in environments.items():
        if name:
            report(Note(f"testing in {name}"))
        if status := _run_in(toolchain, request, outcome, arguments, report, to_stderr=to_stderr):
            return status
    return 0


def _run_in(
    toolchain: Toolchain,
    request: Request,
    outcome: Outcome,
    arguments: Sequence[str],
    report: Report,
    *,
    to_stderr: bool,
) -> int:
    assert outcome.wheel
    tree = request.tree
    python = toolchain.python.executable
    env = dict(toolchain.toolkit.env if toolchain.toolkit else os.environ)
    if process.capture(
        [python, "-c", "import importlib.util as u; u.find_spec('pytest').name"], env
    ).code:
        raise ToolchainError("pytest is not installed", fix=f"{python} -m pip install pytest")
    if not toolchain.toolkit:
        # A CPU test must not need the driver that an installed torch_npu would.
        env = {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0", "AMCT_OPS_SOC": "cpu", **env}

    shipped = {job.operator.name: job.operator for job in outcome.jobs if job.status != "skipped"}
    folders = []
    for operator in [find_operator(tree, word) for word in request.operators] or shipped.values():
        if (operator.folder / "tests").is_dir():
            folders.append(str(operator.folder / "tests"))
        else:
            report(Note(f"{operator.name} has no tests/ folder"))
    if not folders:
        raise TreeError("there are no tests to run", where=tree.root, fix="put them in <op>/tests/")

    with tempfile.TemporaryDirectory(prefix="ops_build-") as site:
        _unpack(outcome.wheel.path, Path(site))
        # In importlib mode two operators may each have a test_basic.py. Helpers need the path.
        env["PYTHONPATH"] = ":".join(filter(None, [site, env.get("PYTHONPATH"), *folders]))
        # `-m` puts the current folder first on the path, where a root project has its sources.
        pytest = ["-c", _RUN_PYTEST] if tree.is_root_project else ["-m", "pytest"]
        command = [python, *pytest, "--import-mode=importlib", "--rootdir", str(tree.root)]
        stdout = sys.stderr.fileno() if to_stderr else None
        return process.run_attached(
            [*command, *dict.fromkeys(folders), *arguments], env, stdout=stdout
        )


def verdict(status: int) -> tuple[Error, ...]:
    return (Error(f"the tests did not pass: pytest ended with status {status}"),) if status else ()


def _unpack(wheel: Path, site: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.infolist():
            os.chmod(archive.extract(member, site), member.external_attr >> 16 & 0o777)
