"""Versions, source archives and licence files, as installers and indexes judge them."""

import sys
import tarfile

import pytest

from trees import (
    SETUP_PY,
    empty_environment,
    environment_seeing_ours,
    git,
    index_environment,
    link,
    members,
    run,
)

BACK_END = '[build-system]\nrequires = ["amct-ops-build"]\nbuild-backend = "amct_build.backend"\n'
PROJECT = '[project]\nname = "amct_ops"\nversion = "1.0.0"\n'
FROM_GIT = """
    [build-system]
    requires = ["setuptools", "%s"]
    [project]
    name = "amct_ops"
    dynamic = ["version"]
"""


def make_sdist(tree, *args):
    run([sys.executable, "-m", "build", "-ns", *args], cwd=tree.root, env=tree.env)
    (sdist,) = (tree / "dist").glob("*.tar.gz")
    return sdist


def test_clean_tag_is_the_version(solo):
    solo.write("pyproject.toml", FROM_GIT % "setuptools-scm" + "[tool.setuptools_scm]")
    for command in (["init"], ["add", "."], ["commit", "-m", "All"], ["tag", "v0.6.0"]):
        git(solo.root, *command)
    for _ in range(2):
        solo.build()
        assert solo.wheel.name.startswith("amct_ops-0.6.0-")


def test_absent_plug_in_for_the_version_is_named(solo):
    solo.write("pyproject.toml", FROM_GIT % "setuptools-git-versioning>=2")
    assert "setuptools-git-versioning gives the version, and is not installed" in solo.fails()


@pytest.mark.slow
@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.parametrize("setting", ['soc = "cpu"', "label_soc = true"])
def test_installers_accept_the_wheel_that_an_sdist_gives(solo, tmp_path, installer, setting):
    solo.write("pyproject.toml", f"{BACK_END}{PROJECT}[tool.ops_build]\n{setting}")
    assert make_sdist(solo, "-Cwheel_version=2.5").name == "amct_ops-2.5.tar.gz"
    python = environment_seeing_ours(tmp_path / "user")
    command = {
        "pip": [python, "-m", "pip", "install", "--ignore-installed"],
        "uv": [sys.executable, "-m", "uv", "pip", "install", "--python", python],
    }[installer]
    options = ["--no-build-isolation", "--no-index", "--find-links", solo / "dist"]
    run([*command, *options, "amct_ops==2.5"], env=solo.env, cwd=tmp_path)
    assert list((tmp_path / "user").glob("lib/*/site-packages/amct_ops-2.5*.dist-info"))


def test_sdist_leaves_out_what_git_ignores(solo):
    solo.write("pyproject.toml", BACK_END + PROJECT)
    solo.write(".gitignore", "*.env\nprivate/\n")
    for name in ("notes.env", "a/private/key", "a/new.h"):
        solo.write(name, "")
    git(solo.root, "init")
    with tarfile.open(make_sdist(solo)) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert names & {"notes.env", "a/private/key", "a/new.h"} == {"a/new.h"}


def names_in_sdist(tree):
    with tarfile.open(make_sdist(tree)) as archive:
        return {name.partition("/")[2] for name in archive.getnames()}


@pytest.mark.parametrize("has_repository", [False, True])
def test_sdist_has_all_that_is_tracked_and_nothing_private(solo, has_repository):
    solo.write("pyproject.toml", BACK_END + PROJECT)
    solo.add("a", "file(TOUCH ${CMAKE_SOURCE_DIR}/${NPU_ARCH}.h)")
    solo.write(".gitignore", "*.pem\n/data")
    tracked = [".gitignore", "a/.config", "a/build/rules.cmake", "a/fix.orig", "a/test.pem"]
    for name in tracked[1:]:
        solo.write(name, "")
    if has_repository:
        git(solo.root, "init")
        git(solo.root, "add", "--force", *tracked)
    for name in ("key.pem", ".env", ".aws/credentials", "a/new.h", "../disk/set.bin"):
        solo.write(name, "")
    link(solo / "data", "../disk")
    link(solo / "gone.pem", "nowhere")
    solo.build()
    usual = {"PKG-INFO", "pyproject.toml", "ops_init.py", "a/new.h"}
    usual |= {"a/CMakeLists.txt", "a/a.c", "a/python/a/__init__.py"}
    assert names_in_sdist(solo) == usual.union(tracked if has_repository else ())


def test_sdist_fails_if_git_does(solo):
    solo.write("pyproject.toml", BACK_END + PROJECT)
    solo.write(".git", "gitdir: ../gone")
    command = [sys.executable, "-m", "build", "-ns"]
    done = run(command, cwd=solo.root, env=solo.env, check=False)
    assert "git cannot say" in done.stdout + done.stderr
    assert not list(solo.root.glob("dist/*"))


def test_sdist_of_a_tree_that_git_ignores_as_a_whole_has_its_files(solo):
    solo.write("pyproject.toml", BACK_END + PROJECT)
    solo.write("../.gitignore", "*")
    git(solo.root.parent, "init")
    with tarfile.open(make_sdist(solo)) as archive:
        assert "amct_ops-1.0.0/a/a.c" in archive.getnames()


@pytest.mark.parametrize(
    "metadata",
    [
        {},
        {"setup.py": SETUP_PY},
        {"pyproject.toml": PROJECT},
        {"pyproject.toml": PROJECT + 'license = "MIT"'},
        {"pyproject.toml": PROJECT + 'license = {file = "LICENSE"}\nimport-names = ["amct_ops"]'},
        {
            "pyproject.toml": '[project]\nname="amct_ops"\ndynamic=["version"]\nlicense="MIT"',
            "setup.py": "import setuptools; setuptools.setup(version='1.0.0', packages=[])",
        },
    ],
    ids=["none", "setup.py", "project", "expression", "file", "dynamic"],
)
def test_licence_ships_unasked_and_follows_its_file(solo, metadata):
    for name, text in metadata.items():
        solo.write(name, text)
    for terms in (b"Old terms.", b"New terms."):
        solo.write("LICENSE", terms)
        solo.build()
        shipped = members(solo.wheel)
        assert [shipped[name] for name in shipped if name.endswith("/LICENSE")] == [terms]
    assert str(solo.root) not in solo.metadata()
    run([sys.executable, "-m", "twine", "check", solo.wheel])


@pytest.mark.slow
def test_licence_expression_is_read_beside_an_old_setuptools(solo, tmp_path):
    python = empty_environment(tmp_path / "old")
    pip = [sys.executable, "-m", "pip", "--python", python]
    run([*pip, "install", "setuptools==70.1.0"], env=index_environment(solo.env))
    solo.write("pyproject.toml", '[project]\nname="amct_ops"\ndynamic=["version"]\nlicense="MIT"')
    solo.write("setup.py", "import setuptools; setuptools.setup(version='1.0.0', packages=[])")
    solo.build("--python", python)
    assert "\nLicense-Expression: MIT\n" in solo.metadata()


def test_empty_list_of_licence_files_is_obeyed(solo):
    solo.write("pyproject.toml", PROJECT + "license-files = []")
    solo.write("LICENSE", "Terms.")
    solo.build()
    assert not [name for name in members(solo.wheel) if "LICENSE" in name]
