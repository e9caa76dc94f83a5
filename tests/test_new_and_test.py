"""`ops_build new` and `ops_build test`. The tutorial's test builds what `new` writes."""

import sys

import pytest

from trees import run, snapshot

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


def test_what_is_missing_for_a_test_is_named(tree, tmp_path):
    tree.build()
    assert "no tests to run" in tree.fails("test")
    run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"])
    assert "pip install pytest" in tree.fails("test", "--python", tmp_path / "bare/bin/python")
