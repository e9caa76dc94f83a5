"""Which tree, which operators and which SOC a command line means."""

import json
import sys

import pytest

from amct_build.errors import SettingsError
from amct_build.socs import SOCS, find_soc
from trees import REPOSITORY, Tree, run


def test_one_command_gives_a_working_wheel(tree):
    done = tree.run("--soc", "ascend950")
    python = f"cp{sys.version_info[0]}{sys.version_info[1]}"
    assert tree.wheel.name.startswith(f"amct_ops-1.0.0-{python}-{python}-linux_")
    assert (tree.value("a"), tree.value("b")) == ("dav-3510", "dav-3510")
    assert f"pip install dist/{tree.wheel.name}" in done.stdout
    assert "liba.so" in done.stdout
    assert "a: built in" in done.stderr
    assert "\x1b" not in done.stdout + done.stderr


def test_wheel_never_mixes_archs(tree):
    tree.build("--soc", "ascend910b")
    done = tree.run("--soc", "ascend950", "a")
    assert tree.files == {"a/__init__.py", "a/liba.so"}
    assert tree.value("a") == "dav-3510"
    assert "b: left out (not named, and it has not been built for ascend950)" in done.stderr


def test_unnamed_operator_ships_only_while_it_is_current(tree):
    assert tree.build("a") == {"a": "built", "b": "skipped"}
    assert "b/__init__.py" not in tree.files
    tree.build()
    assert tree.build("a") == {"a": "current", "b": "current"}
    assert "b/libb.so" in tree.files
    assert tree.build("a", "--only") == {"a": "current", "b": "skipped"}
    tree.append("b/b.c", "int more;")
    assert "b/b.c changed" in tree.run("a").stderr
    assert "b/libb.so" not in tree.files


@pytest.mark.parametrize(
    "line",
    [
        "from . import b",
        "from .b import value",
        "import amct_ops.b",
        "from amct_ops import b as other",
        "import importlib; b = importlib.import_module('.b', __name__)",
    ],
)
def test_what_ops_init_imports_is_built_too(tree, line):
    tree.write("ops_init.py", line)
    assert "b is built too: ops_init.py imports it" in tree.run("a").stderr
    assert tree.value("b") == "dav-2201"


def test_what_ops_init_can_do_without_is_left_out(tree):
    tree.write("ops_init.py", "try:\n    from . import b\nexcept ImportError:\n    pass\n")
    assert tree.build("a")["b"] == "skipped"
    assert tree.value("a") == "dav-2201"


def test_operators_are_named_by_name_or_path(empty):
    ops = Tree(empty / "ops", empty.env)
    for name in "abc":
        ops.add(name)

    def planned(*words):
        found = empty.json("build", "--dry-run", *words)["operators"]
        return [operator["name"] for operator in found if operator["status"] == "built"]

    assert planned("a", "b") == ["a", "b"]
    for word in ("a/", "./a", "ops/a", str(ops / "a")):
        assert planned(word) == ["a"]
    assert [path.name for path in empty.root.iterdir()] == ["ops"]


@pytest.mark.parametrize("word", ["hifloat8_cats", "../a", "", "a/python"])
def test_unknown_operator_is_refused_with_the_nearest(tree, word):
    tree.add("hifloat8_cast")
    keep = tree.write("../a/build/precious", "mine")
    tree.write("../a/CMakeLists.txt", "")
    error = tree.fails(word)
    assert f"there is no operator {word!r}" in error
    assert {"hifloat8_cats": "mean hifloat8_cast?", "../a": "mean a?"}.get(word, "mean") in error
    assert keep.read_text() == "mine"


@pytest.mark.parametrize(
    ("word", "name"),
    [
        ("ASCEND910B1", "ascend910b"),
        ("Ascend910B4-1", "ascend910b"),
        ("910B3", "ascend910b"),
        ("Ascend910_9382", "ascend910_93"),
        ("Ascend950PR_9599", "ascend950"),
        ("910b", "ascend910b"),
        ("A3", "ascend910_93"),
        ("CPU", "cpu"),
    ],
)
def test_chip_names_mean_their_soc(word, name):
    assert find_soc(word, SOCS).name == name


@pytest.mark.parametrize("word", ["ascend", "910", "ascend910b5", "ascend950x", " "])
def test_part_of_a_name_means_no_soc(word):
    with pytest.raises(SettingsError):
        find_soc(word, SOCS)


@pytest.mark.parametrize(
    "args", [["--soc", "ascend310b1"], ["--soc"], ["--soc="], ["--soc", "cpu,"], ["--soc", "-v"]]
)
def test_bad_soc_lists_the_choices(tree, args):
    assert "ascend910b, ascend910_93, ascend950, ascend310p, cpu" in tree.fails(*args)


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["--sock", "cpu"], "--sock"),
        (["-j", "0"], "whole number"),
        (["-j", "many"], "'many'"),
        (["-D", "KEY"], "KEY=VALUE"),
        (["-D", "NPU_ARCH=dav-2201"], "--soc"),
        (["-C", "nowhere"], "nowhere is not a folder"),
        (["--python", "/bin/true"], "cannot run /bin/true"),
        (["--python", "python0"], "cannot run python0"),
        (["--wheel-version", "one"], "a version such as"),
        (["-v", "-q"], "together"),
        (["--out", "a/python/a/wheels"], "cannot go inside a"),
        (["--cache-dir", "staging/amct_ops"], "cannot go inside staging/amct_ops"),
    ],
)
def test_bad_flag_names_its_cause(tree, args, cause):
    assert cause in tree.fails(*args)
    assert cause in json.loads(tree.run("--json", *args, check=False).stdout)["error"]


def test_operator_named_like_a_command(tree):
    tree.add("list")
    assert tree.build("list")["list"] == "built"
    done = tree.run("list")
    assert ["list", "list", "current"] in [line.split() for line in done.stdout.splitlines()]
    assert "ops_build build list" in done.stderr


def test_list_shows_each_state_and_needs_no_toolkit(tree):
    tree.add("c")
    tree.write("c/op.toml", 'socs = ["ascend950"]')
    tree.add("d")
    tree.build("a", "b")
    tree.append("b/b.c", "int more;")
    states = {op["name"]: (op["packages"], op["state"]) for op in tree.json("list")["operators"]}
    assert states == {
        "a": (["a"], "current"),
        "b": (["b"], "stale"),
        "c": (["c"], "skipped"),
        "d": (["d"], "not built"),
    }
    done = tree.run("--soc", "ascend950", "list", env={"ASCEND_HOME_PATH": ""})
    assert done.stdout.count("not built") == 4
    assert "no usable toolkit" in done.stderr


def test_either_half_makes_an_operator(tree):
    tree.write("tool/CMakeLists.txt", "project(tool C)\nadd_library(tool SHARED ../a/a.c)\n")
    tree.append("tool/CMakeLists.txt", "add_definitions(-DARCH=0)")
    tree.write("pure/python/pure/__init__.py", "def value(): return 'pure'")
    tree.write("pure/python/_private/__init__.py", "")
    assert tree.build()["tool"] == "built"
    assert tree.value("pure") == "pure"
    assert {name.split("/")[0] for name in tree.files} == {"a", "b", "pure"}


def test_folder_of_unrelated_projects_is_no_tree(empty):
    empty.write("zlib/CMakeLists.txt", "project(zlib C)")
    error = empty.fails()
    for words in ("<op>/CMakeLists.txt", "<op>/python/<pkg>/", "ops_build new", "--bundled"):
        assert words in error
    assert "if zlib is one, add zlib/python/<pkg>/" in error
    assert [path.name for path in empty.root.iterdir()] == ["zlib"]
    empty.write("ops_init.py", "")
    (empty / "zlib/CMakeLists.txt").unlink()
    assert "found no operators" in empty.fails()


def test_tree_is_found_from_inside_and_by_flag(tree, tmp_path):
    tree.run("--soc", "cpu", cwd=tree / "a/python")
    assert tree.value("b") == "cpu"
    assert tree.wheel.name.startswith("amct_ops-1.0.0+cpu-")
    tree.run("-C", tree.root, "--out", "wheels", cwd=tmp_path)
    assert len(list(tmp_path.glob("wheels/amct_ops-1.0.0-*.whl"))) == 1


def test_output_of_a_tree_named_ops_goes_beside_it(empty):
    Tree(empty / "ops", empty.env).add("a")
    empty.build()
    assert empty.value("a") == "dav-2201"
    assert [path.name for path in (empty / "ops").iterdir()] == ["a"]


def test_launcher_falls_back_to_its_own_tree(tree, tmp_path):
    def listed(folder):
        command = [sys.executable, REPOSITORY / "ops_build.py", "list", "--soc", "cpu", "--json"]
        return json.loads(run(command, cwd=folder, env=tree.env).stdout)["tree"]

    assert listed(tree.root) == str(tree.root)
    assert listed(tmp_path) == str(REPOSITORY / "ops")


def test_socs_and_needs_decide_what_ships(tree):
    tree.add("c")
    tree.write("b/op.toml", 'socs = ["A5"]')
    tree.write("c/op.toml", 'needs = ["b"]')
    done = tree.run()
    assert "b: left out (it is for ascend950 only)" in done.stderr
    assert "c: left out (it needs b" in done.stderr
    assert "b cannot be built for ascend910b" in tree.fails("b")
    assert "c cannot be built for ascend910b" in tree.fails("c")
    assert tree.build("--soc", "950", "--only", "c") == {"a": "skipped", "b": "built", "c": "built"}
    tree.write("ops_init.py", "from . import b")
    assert "ops_init.py" in tree.fails()


def test_operator_that_is_near_no_other_gets_no_guess(tree):
    error = tree.fails("softmax")
    assert "did you mean" not in error
    assert "ops_build list" in error
