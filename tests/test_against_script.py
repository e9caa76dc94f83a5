"""The shell script that ops_build replaces, and ops_build, on the same trees.

The script is not part of this project: give its path in BASELINE_SCRIPT.
"""

import os
import shutil
from email.parser import BytesParser

import pytest

from trees import SETUP_PY, members, returning, run, script

SCRIPT = os.environ.get("BASELINE_SCRIPT")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not SCRIPT, reason="BASELINE_SCRIPT is not set")]


def plain(tree):
    tree.append(
        "a/CMakeLists.txt", 'add_definitions(-DMORE="${ASCEND_ARCH_DIR}${CMAKE_BUILD_TYPE}")'
    )
    tree.write("a/a.c", returning("ARCH MORE"))


def with_habits(tree):
    tree.add("a", "add_library(second MODULE ../b/b.c)\nadd_definitions(-DARCH=0)")
    tree.add("b", "add_custom_target(sub ALL COMMAND $(MAKE) --version)")
    tree.write("a/python/twin/__init__.py", "")
    tree.write("a/python/_skipped/__init__.py", "")
    tree.write("pure/python/pure/__init__.py", "")
    tree.write("tool/CMakeLists.txt", "project(tool NONE)")


def with_a_project_table(tree):
    tree.write("setup.py", SETUP_PY.replace('version="1.0.0"', 'version="3.2"'))
    fields = '["version", "description", "dependencies"]'
    tree.write("pyproject.toml", f'[project]\nname = "amct_ops"\ndynamic = {fields}')


@pytest.mark.parametrize(
    ("shape", "args"),
    [
        (plain, []),
        (with_habits, ["--soc", "ascend950"]),
        (with_a_project_table, ["--soc=ascend910_93"]),
    ],
)
def test_both_make_the_same_wheel(tree, tmp_path, shape, args):
    tree.write("setup.py", SETUP_PY)
    # The script runs under `set -e`, which the stand-in toolkit's set_env.sh does not survive.
    tree.env["ASCEND_HOME_PATH"] = str(tree.write("../cann/set_env.sh", "").parent)
    tree.env["PATH"] = f"{tmp_path}/bin:{tree.env['PATH']}"
    script(tmp_path / "bin/cmake", f'exec {shutil.which("cmake", path=os.defpath)} "$@"')
    shape(tree)
    old = tree.checkout(tmp_path / "old")
    run(["bash", shutil.copy(SCRIPT, old / "ops_build.sh"), *args], env=old.env)
    tree.build(*args)

    assert tree.wheel.name == old.wheel.name
    ours, theirs = members(tree.wheel), members(old.wheel)
    assert tree.files == old.files
    # Libraries too, byte for byte: so the flags and definitions were the same.
    assert all(ours[f"amct_ops/{name}"] == theirs[f"amct_ops/{name}"] for name in old.files)
    assert theirs.keys() <= ours.keys()
    (name,) = (name for name in theirs if name.endswith("/METADATA"))
    assert (
        BytesParser().parsebytes(ours[name]).items()
        == BytesParser().parsebytes(theirs[name]).items()
    )
    for name in old.files:
        assert (tree / "staging/amct_ops" / name).read_bytes() == (
            old / "staging/amct_ops" / name
        ).read_bytes()
