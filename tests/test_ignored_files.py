"""What git ignores ships only if a build wrote it, the project declares it, or a file needs it."""

import pytest

from trees import SETUP_PY, codes, git, library, link, script, snapshot

SECRET = "not-a-real-password"
OWN = {"a/__init__.py", "a/liba.so"}
HERE = "import os, glob\nfrom pathlib import Path\nhere = Path(__file__).parent\n"


def ignoring(tree, *patterns):
    tree.write(".gitignore", "\n".join(["/build", "/dist", "/staging", *patterns]))
    git(tree.root, "init")
    git(tree.root, "add", ".")


def in_package(tree, *names):
    return [tree.write(f"a/python/a/{name}", SECRET) for name in names]


@pytest.mark.parametrize("where", ["repository", "no repository", "exclude file", "ignored tree"])
def test_ignored_file_is_left_out_and_named(solo, tmp_path, where):
    solo.write("setup.py", SETUP_PY)
    solo.write(".gitignore", "*.pem\nlocal/\n_version.py")
    if where == "ignored tree":
        solo.write("../.gitignore", "tree/")
        git(solo.root.parent, "init")
    elif where != "no repository":
        git(solo.root, "init")
    if where == "exclude file":
        (solo / ".gitignore").rename(solo / ".git/info/exclude")
    in_package(solo, "key.pem", "local/notes.txt", "data.txt")
    solo.write("a/python/a/_version.py", "")
    assert "a/python/a/key.pem, a/python/a/local/notes.txt" in solo.run().stderr
    assert solo.files == {*OWN, "a/data.txt", "a/_version.py"}
    kept = snapshot(solo / "staging", solo / "build", tmp_path / "cache")
    assert {path.name for path in kept if SECRET.encode() in kept[path]} == {"data.txt"}


def test_tracked_included_and_excluded_files_give_no_warning(solo):
    ignoring(solo, "*.bin", ".config")
    tracked, *_ = in_package(solo, "tracked.bin", "weights/w.bin", "scratch.bin", ".config", ".env")
    git(solo.root, "add", "--force", tracked)
    solo.write("a/op.toml", 'include = ["weights/*.bin", ".config"]\nexclude = ["scratch.bin"]')
    solo.build()
    assert solo.files == {*OWN, "a/tracked.bin", "a/weights/w.bin", "a/.config"}
    assert codes(solo) == []


def test_files_behind_links_are_judged_too(solo):
    ignoring(solo, "*.pem", "/common/local.txt", "gone")
    for folder in ("common", "../outside"):
        for name in ("key.pem", "local.txt"):
            solo.write(f"{folder}/{name}", SECRET)
    link(solo / "a/python/a/near", "../../../common")
    link(solo / "a/python/a/far", solo / "../outside")
    link(solo / "a/python/a/gone", "nowhere")
    solo.build()
    assert solo.files == {*OWN, "a/far/local.txt"}


def test_declared_data_ships_but_a_wildcard_declares_no_old_library(solo):
    solo.write("setup.py", SETUP_PY.replace('["*.so"]', '["*.so", "*.bin", "libnamed.so"]'))
    ignoring(solo, "*.so", "*.bin")
    in_package(solo, "weights.bin")
    library(solo, "a/python/a/libold.so", "int old;")
    library(solo, "a/python/a/libnamed.so", "int named;")
    library(solo, "a/python/a/liba.so", "int stale;")
    solo.build()
    assert solo.files == {*OWN, "a/weights.bin", "a/libnamed.so"}
    assert solo.value("a") == "dav-2201"


def test_data_that_python_needs_ships_and_optional_data_does_not(solo):
    code = """
        def table(soc):
            if not CACHE:
                CACHE.append((here / "lazy.dat").read_bytes())
            return open(os.path.join(here, "tiles", f"{soc}.dat")), os.listdir(here / "kernels")
        def settings():
            local = here / "local.dat"
            if local.exists():
                return local.read_text()
            try:
                return open(here / "token.dat").read()
            except OSError:
                return None
        CACHE = []
    """
    solo.write("a/python/a/use.py", HERE)
    solo.append("a/python/a/use.py", code)
    ignoring(solo, "*.dat", "kernels/")
    needed = ("lazy.dat", "tiles/950.dat", "kernels/k.json")
    in_package(solo, *needed, "local.dat", "token.dat", "logs/run.dat")
    solo.build()
    assert solo.files == {*OWN, "a/use.py", *(f"a/{name}" for name in needed)}


def test_libraries_that_are_opened_or_linked_ship(solo):
    solo.append("a/python/a/__init__.py", HERE + 'ctypes.CDLL(str(here / "libvendor.so"))')
    ignoring(solo, "*.so")
    base = library(solo, "a/python/a/libbase.so", "int base;")
    library(solo, "a/python/a/libvendor.so", "int vendor;", base)
    library(solo, "a/python/a/libold.so", "int old;")
    solo.build()
    assert solo.files == {*OWN, "a/libvendor.so", "a/libbase.so"}
    assert solo.value("a") == "dav-2201"


def test_needed_file_that_only_its_owner_may_read_takes_a_decision(solo):
    solo.write("a/python/a/use.py", HERE + 'KEY = here / "key.pem"')
    ignoring(solo, "*.pem")
    solo.root.joinpath("a").chmod(0o755)
    in_package(solo, "key.pem")[0].chmod(0o600)
    assert 'include = ["key.pem"] or exclude' in solo.fails()
    solo.write("a/op.toml", 'include = ["key.pem"]')
    solo.build()
    assert "a/key.pem" in solo.files


def test_output_that_plain_cmake_left_ships_as_in_a_fresh_clone(solo):
    cmake = """
        set(here ${CMAKE_SOURCE_DIR}/python/a)
        add_custom_command(OUTPUT ${here}/rule.bin COMMAND touch ${here}/rule.bin)
        add_custom_target(tables ALL DEPENDS ${here}/rule.bin)
        if(NOT EXISTS ${here}/once.bin)
          file(TOUCH ${here}/once.bin)
        endif()
    """
    solo.add("a", cmake)
    ignoring(solo, "*.bin")
    in_package(solo, "rule.bin", "once.bin", "other.bin")
    solo.build()
    assert solo.files == {*OWN, "a/rule.bin", "a/once.bin"}


def test_git_that_fails_stops_the_build_only_if_a_file_may_be_ignored(solo, tmp_path):
    ignoring(solo, "*.pem")
    script(tmp_path / "bin/git", "echo 'fatal: dubious ownership' >&2; exit 128")
    solo.env["PATH"] = f"{tmp_path}/bin:{solo.env['PATH']}"
    in_package(solo, "data.txt")
    solo.build()
    in_package(solo, "key.pem")
    assert "dubious ownership" in solo.fails()
