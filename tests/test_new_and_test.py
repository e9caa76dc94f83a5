"""`ops_build new` and `ops_build test`. The tutorial's test builds what `new` writes."""

import json
import sys

import pytest

from trees import returning, run, snapshot

TEST = """
    import amct_ops.{0}, helper_{0}
    def test_value():
        assert "staging" not in amct_ops.__file__
        assert amct_ops.{0}.value() == helper_{0}.EXPECTED
"""


def test_new_makes_a_tree_once_and_overwrites_nothing(empty):
    empty.write(".gitignore", "mine")
    created = empty.json("new", "first")["created"]
    assert {
        str(empty / name) for name in ("ops_init.py", "pyproject.toml", "first/README.md")
    } < set(created)
    assert not any(b"my_op" in data for data in snapshot(empty.root).values())
    before = snapshot(empty.root)
    assert "first exists already" in empty.fails("new", "first")
    empty.run("new", "second", cwd=empty / "first")
    assert before.items() < snapshot(empty.root).items()
    assert (empty / ".gitignore").read_text() == "mine"
    assert [op["name"] for op in empty.json("list")["operators"]] == ["first", "second"]


def test_new_keeps_out_of_another_projects_metadata(empty):
    empty.write("pyproject.toml", "[project]\nname = 'service'")
    empty.run("new", "first")
    assert empty.json("list")["tree"] == str(empty / "ops")


@pytest.mark.parametrize("name", ["", "My-Op", "1st", "_x", "class", "../x", "a b", "build"])
def test_new_refuses_a_name_that_would_not_import(empty, name):
    assert "cannot be an operator's name" in empty.fails("new", name)
    assert not list(empty.root.iterdir())


@pytest.fixture
def tested(tree):
    for name, expected in (("a", "cpu"), ("b", "something else")):
        tree.write(f"{name}/tests/test_basic.py", TEST.format(name))
        tree.write(f"{name}/tests/helper_{name}.py", f"EXPECTED = {expected!r}")
    return tree


def test_tests_run_against_the_wheel(tested):
    assert "1 passed" in tested.run("test", "--soc", "cpu", "a").stdout
    done = tested.run("test", "--soc", "cpu", check=False)
    assert done.returncode == 1
    assert "1 failed, 1 passed" in done.stdout
    report = tested.json("test", "--soc", "cpu", "--", "-k", "nothing", check=False)
    assert report["pytest"] == 5
    assert report["error"]


def test_it_says_for_which_socs_no_kernel_ran(solo, runtime):
    solo.write("a/tests/test_a.py", "def test_it(): import amct_ops.a")
    assert solo.run("test", "-q").stderr.endswith("ran for ascend910b: this machine has no NPU\n")
    assert solo.json("test", "--soc", "cpu")["no_kernel_ran_for"] == []
    report = solo.json("test", "--soc", "all,cpu")
    assert (report["chip"], len(report["no_kernel_ran_for"])) == (None, 3)
    on_a2 = {"ASCEND_HOME_PATH": str(runtime), "STANDIN_CHIP": "Ascend910B3"}
    report = solo.json("test", "--soc", "all,cpu", env=on_a2)
    assert (report["chip"], report["no_kernel_ran_for"]) == ("Ascend910B3", ["ascend950"])


def test_what_is_missing_for_a_test_is_named(tree, tmp_path):
    tree.build()
    assert "no tests to run" in tree.fails("test")
    run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"])
    assert "pip install pytest" in tree.fails("test", "--python", tmp_path / "bare/bin/python")


@pytest.mark.parametrize(
    ("fault", "told"),
    [
        ("*(volatile int *)0 = 1", "was killed by SIGSEGV (Segmentation fault)"),
        ("abort()", "was killed by SIGABRT (Aborted)"),
        ("exit(0)", "ended early, with status 0,"),
    ],
)
def test_crash_names_the_signal_and_the_test(solo, fault, told):
    solo.write("a/a.c", returning(f'({fault}, "")', "#include <stdlib.h>"))
    tests = """
        from amct_ops import a
        def test_before(): pass
        def test_value(): a.value()
    """
    solo.write("a/tests/test_a.py", tests)
    done = solo.run("test", "--soc", "cpu", "--json", check=False)
    message = f"the interpreter {told} in a/tests/test_a.py::test_value"
    assert done.returncode == 1
    assert f"\nerror: {message}" in done.stderr
    assert json.loads(done.stdout)["error"].startswith(message)


def test_crash_outside_a_test_is_not_blamed_on_one(solo):
    solo.write("a/tests/test_a.py", "import os; os.abort()")
    error = solo.json("test", "--soc", "cpu", check=False)["error"]
    assert "SIGABRT (Aborted) while importing a/tests/test_a.py" in error
    solo.write("a/tests/test_a.py", "import atexit, os\ndef test_a(): atexit.register(os.abort)")
    assert "or after the last" in solo.json("test", "--soc", "cpu", check=False)["error"]
