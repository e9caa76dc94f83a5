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


# Left to itself, isal compresses this text in three other ways, each at one address in 8,192.
AT_MANY_ADDRESSES = """
import io
from amct_build.model import Member
from amct_build.wheel.zip import _compress

member = Member.of("a", b"abcdefghijkl, cdefghijkl; bcdefgh: abcdefg." + bytes(range(256)))
fillings = []
for _ in range(1500):
    out = io.BytesIO()
    _compress(member, out)
    print(out.getvalue().hex())
    fillings.append(bytes(66_000))  # the next compressor lies after this
"""


def test_addresses_in_memory_make_no_difference():
    outputs = [run([sys.executable, "-c", AT_MANY_ADDRESSES]).stdout for _ in range(8)]
    assert len(set("".join(outputs).split())) == 1


def test_wheel_that_was_compressed_by_another_method_is_not_built_upon(solo):
    solo.build()
    record = solo.root / "build/.ops_build/packed"
    last = files.read_record(record)
    del last["method"]
    last["spans"] = dict.fromkeys(last["spans"], (0, 4, 0))
    files.write_record(record, last)
    solo.append("a/python/a/__init__.py", "edited = True")
    solo.build()
    assert zipfile.ZipFile(solo.last["wheel"]).testzip() is None


@pytest.mark.parametrize("size", [0, 1, 2, 17, files.CHUNK + 1])
def test_members_of_any_size_unpack(tmp_path, size):
    data = (b"abc" * size)[:size]
    path = tmp_path / "a"
    path.write_bytes(data)
    members = [Member.of("bytes", data), Member.of("file", data)._replace(content=path)]
    archive.write_wheel(tmp_path / "x.whl", members)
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


@pytest.mark.parametrize(("threshold", "count"), [(archive._ZIP64_FROM, 66_000), (100, 5)])
def test_large_wheels_use_zip64_rightly(tmp_path, monkeypatch, threshold, count):
    monkeypatch.setattr(archive, "_ZIP64_FROM", threshold)
    contents = {
        f"x-1.dist-info/{number}": b"%d" % number * (number % 5 * 40) for number in range(count)
    }
    archive.write_wheel(tmp_path / "x.whl", list(map(Member.of, contents, contents.values())))
    with zipfile.ZipFile(tmp_path / "x.whl") as wheel:
        assert len(wheel.namelist()) == count + 1
        assert all(wheel.read(name) == contents[name] for name in list(contents)[-5:])
