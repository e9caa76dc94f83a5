"""A result is taken to another checkout only if it would be the same there."""

import shutil
import tempfile
from pathlib import Path

import standin
from habits import DEFINE, INCLUDE, TEXT, word_operator
from trees import Tree, backdate, returning, script


def test_change_of_toolchain_or_place_gives_a_clean_builds_wheel(tree, tmp_path):
    shutil.rmtree(tree / "b")
    compiler = script(tmp_path / "cc", 'exec cc "$@"')
    tree.write("../site/torch/__init__.py", "")
    tree.write("../site/torch/version.py", "__version__ = '2.7.1'")
    tree.build()
    for change in (
        {"CMAKE_GENERATOR": "Unix Makefiles"},
        {"CMAKE_GENERATOR": "Ninja", "CFLAGS": "-fstack-protector-all"},
        {"CC": str(compiler)},
        {"ASCEND_HOME_PATH": str(standin.make_toolkit(tmp_path / "Ascend", "9.1.0"))},
        {"PYTHONPATH": str(tree.root.parent / "site")},
    ):
        tree.env |= change
        assert tree.assert_as_clean() == {"a": "built"}
    backdate(script(compiler, 'exec cc -fno-plt -g1 "$@"'))
    assert tree.assert_as_clean() == {"a": "built"}
    moved = Tree(tree.root.rename(tmp_path / "moved"), tree.env)
    moved.write("a/a.c", returning('"moved"'))
    moved.assert_as_clean()
    assert moved.value("a") == "moved"


def test_library_that_holds_its_own_path_is_not_taken_elsewhere(tree, tmp_path):
    tree.add("a", "set(word ${CMAKE_SOURCE_DIR})" + DEFINE)
    tree.write("a/a.c", returning("WORD"))
    tree.build()
    other = tree.checkout(tmp_path / "other")
    assert other.build() == {"a": "built", "b": "cached"}
    assert other.value("a") == str(other / "a")


def test_checkouts_in_shared_memory_each_get_their_own_headers(solo):
    word_operator(solo, "include_directories(../../inc)" + INCLUDE)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as top:
        for word in ("one", "two"):
            checkout = solo.checkout(Path(top, word, "tree"))
            checkout.write("../inc/word.h", TEXT.format(word))
            checkout.build()
            assert checkout.value("a") == word


def test_file_named_in_full_is_not_taken_for_its_copy_beside_another_checkout(solo, tmp_path):
    """Nothing spells its folder out, so it seems to be reached from the tree."""
    solo.env["TOP"] = str(tmp_path)
    word_operator(solo, "include_directories($ENV{TOP}/work/inc)" + INCLUDE)
    solo.write("../inc/word.h", TEXT.format("one"))
    solo.build()
    other = solo.checkout(tmp_path / "copy/tree")
    other.write("../inc/word.h", TEXT.format("one"))
    solo.write("../inc/word.h", TEXT.format("two"))
    other.build()
    assert other.value("a") == "two"


def test_result_serves_a_checkout_at_another_depth_after_the_first_has_gone(solo, tmp_path):
    cmake = f"include_directories(../../beside {tmp_path}/sdk)"
    word_operator(solo, cmake, "#include <beside.h>\n#include <sdk.h>")
    solo.write("../beside/beside.h", TEXT.format("one"))
    solo.write(tmp_path / "sdk/sdk.h", "")
    solo.build()
    (tmp_path / "deep/er").mkdir(parents=True)
    moved = Tree(solo.root.parent.rename(tmp_path / "deep/er/work") / "tree", solo.env)
    shutil.rmtree(moved / "build")
    assert moved.build() == {"a": "cached"}


def test_cache_folder_may_have_an_odd_name_too(solo, tmp_path):
    odd = solo.checkout(tmp_path / "x\ty/tree")
    odd.env["XDG_CACHE_HOME"] = str(tmp_path / "x\ty/cache")
    word_operator(odd, "", '#include "../common/word.h"')
    for word in ("one", "two"):
        odd.write("common/word.h", TEXT.format(word))
        odd.build()
        assert odd.value("a") == word
