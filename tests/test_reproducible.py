"""The same sources give the same bytes, in a wheel that every tool accepts."""

import os
import sys
import zipfile

import pytest

from amct_build.model import Member
from amct_build.system import files
from amct_build.wheel import zip as archive
from trees import SETUP_PY, returning, run


@pytest.mark.parametrize("args", [[], ["--debug"], ["--soc", "all"]])
def test_folder_time_and_umask_make_no_difference(tree, tmp_path, args):
    tree.write("setup.py", SETUP_PY)
    tree.write("common/word.h", "static const char *word = __FILE__ __DATE__ __TIME__;")
    tree.write("a/a.c", returning("*word ? word : __FILE__", '#include "../common/word.h"'))
    tree.add(
        "b",
        "add_library(helper SHARED b.c)\nadd_definitions(-DARCH=0)\n"
        "target_link_libraries(b helper)\ninstall(TARGETS b)",
    )
    tree.build(*args)
    other = tree.checkout(tmp_path / "a much longer/path/to the tree")
    for path in other.root.rglob("*"):
        os.utime(path, (1e9, 1e9))
        path.chmod(0o700 if path.is_dir() else 0o600)
    other.build(*args, "--clean", umask=0o077, env={"TZ": "Asia/Shanghai", "PYTHONHASHSEED": "7"})
    assert other.wheel.read_bytes() == tree.wheel.read_bytes()


@pytest.mark.parametrize("flags", ["-g", "-flto -g"])
@pytest.mark.parametrize("generator", ["Unix Makefiles", "Ninja"])
@pytest.mark.parametrize("settings", ["", "install = true", "cache = false"])
def test_folders_in_a_runpath_make_no_difference(solo, tmp_path, flags, generator, settings):
    solo.env |= {"CFLAGS": flags, "CMAKE_GENERATOR": generator}
    cmake = """
        add_subdirectory(helper)
        target_link_libraries(a helper)
        target_link_directories(a PRIVATE ../third_party)
        target_link_options(a PRIVATE -Wl,-rpath,${CMAKE_BINARY_DIR}/more,-z,now)
        install(TARGETS a helper DESTINATION .)
    """
    solo.add("a", cmake)
    solo.write("a/helper/CMakeLists.txt", "add_library(helper SHARED helper.c)")
    solo.write("a/helper/helper.c", "const char *helper(void) { return __FILE__; }")
    solo.write("a/a.c", returning("helper()", "const char *helper(void);"))
    solo.write("a/op.toml", settings)
    solo.build()
    assert solo.value("a") == "a/helper/helper.c"
    other = solo.checkout(tmp_path / "a/much/longer/path/to/the-tree")
    other.build("--clean")
    assert other.last["sha256"] == solo.last["sha256"]


def test_python_edit_does_not_compress_the_libraries_again(solo):
    solo.build()
    (packed,) = (solo / "build/.ops_build/large-files").rglob("files/*")
    before = packed.stat()
    solo.append("a/python/a/__init__.py", "edited = True")
    solo.build()
    assert packed.stat().st_mtime_ns == before.st_mtime_ns

    packed.write_bytes(packed.read_bytes().replace(b"liba", b"libx"))
    solo.append("a/python/a/__init__.py", "edited = 2")
    solo.assert_as_clean()


@pytest.mark.parametrize("size", [0, 1, 2, 17, files.CHUNK + 1])
def test_members_of_any_size_unpack(tmp_path, size):
    data = (b"abc" * size)[:size]
    path = tmp_path / "a"
    path.write_bytes(data)
    members = [Member.of("bytes", data), Member.of("file", data)._replace(content=path)]
    archive.add_members(tmp_path / "x.whl", members)
    with zipfile.ZipFile(tmp_path / "x.whl") as wheel:
        assert wheel.read("bytes") == wheel.read("file") == data


def test_source_date_epoch_is_honoured(tree):
    tree.write("a/a.c", returning("__DATE__"))
    tree.build("a", env={"SOURCE_DATE_EPOCH": "1700000000"})
    assert tree.value("a") == "Nov 14 2023"
    with zipfile.ZipFile(tree.wheel) as wheel:
        assert {info.date_time for info in wheel.infolist()} == {(2023, 11, 14, 22, 13, 20)}
    tree.build("a", env={"SOURCE_DATE_EPOCH": "0"})
    assert "SOURCE_DATE_EPOCH" in tree.fails(env={"SOURCE_DATE_EPOCH": "yesterday"})


@pytest.mark.slow
def test_wheel_passes_twine_and_installs_with_pip_and_uv(tree, tmp_path):
    tree.build("--soc", "ascend910_93,cpu", "--label-soc")
    run([sys.executable, "-m", "twine", "check", tree.wheel])
    run([sys.executable, "-m", "wheel", "unpack", tree.wheel, "-d", tmp_path / "unpacked"])
    for name, installer in (("pip", ["pip"]), ("uv", ["uv", "pip"])):
        command = [*installer, "install", "--no-index", "--target", tmp_path / name, tree.wheel]
        run([sys.executable, "-m", *command], env=tree.env)
        code = "from amct_ops import a; print(a.value())"
        assert run([sys.executable, "-c", code], cwd=tmp_path / name).stdout == "cpu\n"


def test_members_can_be_appended_past_the_limit_of_plain_zip(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    contents = {f"x/{number}": b"%d" % number * 40 * number for number in range(6)}
    members = list(map(Member.of, contents, contents.values()))
    archive.add_members(tmp_path / "x.whl", members[:4])
    archive.add_members(tmp_path / "x.whl", members[4:])
    with zipfile.ZipFile(tmp_path / "x.whl") as wheel:
        assert {name: wheel.read(name) for name in wheel.namelist()} == contents
