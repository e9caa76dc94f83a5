"""In staging/, build/ and dist/, only what builds wrote is ever replaced or removed."""

import shutil

import pytest

from trees import SETUP_PY, members, snapshot


@pytest.fixture
def acme(solo):
    solo.write("pyproject.toml", '[tool.ops_build]\npackage = "acme"')
    return solo


@pytest.mark.parametrize("has_setup_py", [False, True])
def test_users_folder_in_staging_stops_a_build_and_outlives_clean(acme, has_setup_py):
    if has_setup_py:
        acme.write("setup.py", SETUP_PY.replace("amct_ops", "acme"))
    acme.build()
    shutil.rmtree(acme / "staging/acme")
    mine = acme.write("staging/acme/values.yaml", "mine")
    assert "staging/acme/values.yaml is in the way" in acme.fails()
    acme.run("clean")
    assert mine.read_text() == "mine"


def test_staged_files_are_known_without_the_build_folder(acme):
    acme.add("a", "install(FILES a.c DESTINATION .)")
    acme.write("a/op.toml", 'install_to = "extra"')
    for _ in range(2):
        acme.build()
        shutil.rmtree(acme / "build")
    assert (acme / "staging/extra/a.c").exists()
    acme.run("clean")
    assert not (acme / "staging").exists()


def test_other_tools_files_in_build_stay(solo):
    names = ("docker/arm/build.log", "cpu/mine/build.log", "compile_commands.json")
    mine = {solo.write(f"build/{name}", "mine"): b"mine" for name in names}
    solo.build("--soc", "cpu")
    solo.build("--soc", "cpu", "--debug")
    solo.run("clean")
    assert snapshot(solo / "build") == mine


def test_dist_loses_only_our_older_wheel_for_this_machine(solo):
    solo.build("--strip", "--wheel-version", "0.9")
    old = solo.wheel
    other_machine = shutil.copy(old, old.with_name("amct_ops-0.9-cp311-cp311-linux_riscv64.whl"))
    foreign = solo.write(f"dist/{old.name.replace('0.9', '0.8')}", "not ours")
    (archive,) = (solo / "dist").glob("*.debug.tar.gz")
    other_project = shutil.copy(old, old.with_name(old.name.replace("amct_ops", "amct_ops_extra")))
    solo.build()
    new = solo / solo.last["wheel"]
    assert set((solo / "dist").iterdir()) == {other_machine, other_project, foreign, archive, new}
    solo.build("--wheel-version", "2", "--out", "dist")
    assert new.exists()


def test_testing_leaves_dist_alone(solo):
    solo.write("a/tests/test_a.py", "def test(): import amct_ops.a")
    solo.build("--soc", "ascend950")
    before = snapshot(solo / "dist")
    for soc in ("ascend910b", "cpu"):
        solo.run("test", "--soc", soc)
    assert snapshot(solo / "dist") == before
    assert len(list((solo / "build").rglob("*.whl"))) == 1


@pytest.mark.parametrize("between", ["", "clean", "--soc cpu", "--clean a"])
def test_naming_an_operator_keeps_those_of_the_last_wheel(tree, between):
    tree.build()
    if between:
        tree.run(*between.split())
    tree.append("b/b.c", "int edited_later;")
    assert "b is built too: the last wheel held it" in tree.run("a").stderr
    assert b"edited_later" in members(tree.wheel)["amct_ops/b/libb.so"]


def test_only_asks_for_a_part(tree):
    tree.build()
    tree.append("b/b.c", "int edited;")
    tree.build("a", "--only")
    assert tree.build("a") == {"a": "current", "b": "skipped"}
    assert tree.files == {"a/__init__.py", "a/liba.so"}


@pytest.mark.parametrize("name", ["__init__.py", "b.py"])
def test_python_folder_with_no_package_is_refused(tree, name):
    (tree / "b/python/b/__init__.py").rename(tree / f"b/python/{name}")
    (tree / "b/python/b").rmdir()
    assert "b/python/b/__init__.py" in tree.fails()
