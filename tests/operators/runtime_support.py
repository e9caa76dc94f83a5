"""Shared by the tests of tensor and graph_session."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run(*command, cwd, env=os.environ):
    """Return a command's output, with ONNX Runtime's telemetry off."""
    env = {**env, "ORT_DISABLE_TELEMETRY": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def ops_build(folder, *arguments, env=os.environ):
    """Build a copy of the operators in `folder`, and return the wheel."""
    shutil.copytree(ROOT / "ops", folder / "ops")
    # In this environment, the developer's cache has what `tools/dev test` has just built.
    cache = [] if env is os.environ else ["--cache-dir", folder / "cache"]
    command = [sys.executable, "-m", "amct_build", "-C", "ops", *cache]
    run(*command, *arguments, cwd=folder, env=env)
    (wheel,) = folder.glob("dist/*.whl")
    return wheel
