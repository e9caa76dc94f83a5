"""The tool as users get it: installed elsewhere, as a command and as pip's back end."""

import json
import os
import re
import shutil
import sys
import tarfile
from pathlib import Path

import pytest

from trees import (
    REPOSITORY,
    SETUP_PY,
    Tree,
    empty_environment,
    environment_seeing_ours,
    git,
    index_environment,
    members,
    returning,
    run,
)

pytestmark = pytest.mark.slow

PYPROJECT = (REPOSITORY / "tools/amct_build/resources/templates/tree/pyproject.toml").read_text()
PIP = [sys.executable, "-m", "pip"]
SHOW = "from amct_ops import a; print(a.value())"


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the project as it is now, committed or not."""
    folder = tmp_path_factory.mktemp("repository")
    ignored = [line.strip("/") for line in (REPOSITORY / ".gitignore").read_text().split()]

    def ignore(parent, names):
        return [".git", *ignored] if Path(parent) == REPOSITORY else ["__pycache__"]

    shutil.copytree(REPOSITORY, folder, dirs_exist_ok=True, ignore=ignore)
    git(folder, "init")
    git(folder, "add", "--all")
    git(folder, "commit", "--message", "All")
    return folder


@pytest.fixture(scope="module")
def links(repository, tmp_path_factory):
    """A folder with a wheel of the tool, built from its sdist."""
    folder = tmp_path_factory.mktemp("links")
    run([sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, repository])
    return folder


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_tool_needs_no_activation(tree, tmp_path, repository, links, source):
    python = empty_environment(tmp_path / "tool")
    requirement = next(links.glob("*.whl")) if source == "wheel" else f"git+file://{repository}"
    run([*PIP, "--python", python, "install", requirement], env=index_environment(tree.env))
    tree.env |= {"PATH": os.defpath, "CMAKE_GENERATOR": "Ninja"}
    tool = python.with_name("ops_build")
    run([tool, "--soc", "ascend950"], cwd=tree.root, env=tree.env)
    assert tree.value("a") == "dav-3510"
    log = (tree / "build/ascend950/a/build.log").read_text()
    assert f"$ {tmp_path}/tool/bin/ninja" in log
    assert re.search(rf"\$ {tmp_path}/tool/lib/.*/cmake/data/bin/cmake", log)

    elsewhere = Tree(tmp_path / "elsewhere", tree.env)
    bundled = [tool, "--bundled", "--soc", "cpu", "--only", "hifloat8_cast"]
    lacking = run(bundled, cwd=elsewhere.root, env=tree.env, check=False)
    assert f"{python} -m pip install torch" in lacking.stderr
    run([*bundled, "--python", sys.executable], cwd=elsewhere.root, env=tree.env)
    assert "round trip" in elsewhere.python(REPOSITORY / "examples/hifloat8_round_trip.py").stdout
    assert (
        b"amct-ops-build" not in members(elsewhere.wheel)["amct_ops-1.0.0+cpu.dist-info/METADATA"]
    )


@pytest.fixture
def project(tree, tmp_path):
    tree.write("pyproject.toml", PYPROJECT)
    tree.target = environment_seeing_ours(tmp_path / "user")

    def use(code, **options):
        return run([tree.target, "-Bc", code], cwd=tmp_path, env=tree.env, **options)

    tree.use = use
    return tree


def install(project, installer, *args, check=True):
    command = {
        "pip": [project.target, "-m", "pip", "install"],
        "uv": [sys.executable, "-m", "uv", "pip", "install", "--python", project.target],
    }[installer]
    return run(
        [*command, "--no-build-isolation", "--no-index", *args],
        cwd=project.root,
        env=project.env,
        check=check,
    )


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_install_takes_the_commands_settings(project, installer):
    project.append("a/CMakeLists.txt", 'target_compile_definitions(a PRIVATE MORE="${ONE}${TWO}")')
    project.write("a/a.c", returning("ARCH MORE"))
    install(
        project, installer, ".", "-C", "soc=ascend950", "-C", "defines=ONE=+", "-C", "defines=TWO=2"
    )
    assert project.use(SHOW).stdout == "dav-3510+2\n"
    assert not (project / "dist").exists()
    failed = install(
        project,
        installer,
        ".",
        "--reinstall" if installer == "uv" else "-I",
        "-C",
        "sco=cpu",
        check=False,
    )
    assert "did you mean soc?" in failed.stderr
    assert "Traceback" not in failed.stderr


@pytest.mark.parametrize(("installer", "socs"), [("pip", "ascend950"), ("uv", "ascend950,cpu")])
def test_editable_install_follows_python_at_once_and_libraries_after_a_build(
    project, installer, socs
):
    project.env["AMCT_OPS_SOC"] = "ascend950"
    project.append(
        "a/python/a/__init__.py",
        "assert os.path.exists(os.path.realpath(__file__)[:-11] + 'liba.so')",
    )
    install(project, installer, "-e", ".", "-C", f"soc={socs}")
    assert project.use(SHOW).stdout == "dav-3510\n"
    resource = (
        "import importlib.resources as r; print((r.files('amct_ops.a') / 'liba.so').exists())"
    )
    assert project.use(resource).stdout == "True\n"

    project.write("a/python/a/sub/new.py", "WORD = 'new'")
    project.append("a/python/a/__init__.py", "from .sub.new import WORD")
    project.append("ops_init.py", "TOP = 'top'")
    assert (
        project.use("import amct_ops.a; print(amct_ops.a.WORD, amct_ops.TOP)").stdout == "new top\n"
    )

    project.write("a/a.c", returning('"rebuilt"'))
    shown = project.run("--soc", socs, "--python", project.target).stdout
    assert shown.endswith("the editable install is up to date\n")
    assert project.use(SHOW).stdout == "rebuilt\n"
    assert "is unchanged" in project.run("--soc", "cpu", "--python", project.target).stdout
    project.run("clean")
    next(project.target.parents[1].rglob("ours.pth")).unlink()  # which may have an amct_ops too
    project.env["AMCT_OPS_REBUILD"] = "0"
    assert "run ops_build there" in project.use(SHOW, check=False).stderr


def test_editable_install_outlives_builds_that_it_cannot_use(project):
    show_both = "from amct_ops import a, b; print(a.value(), b.value())"
    project.env["AMCT_OPS_REBUILD"] = "0"
    install(project, "uv", "-e", ".", "-C", "soc=cpu")
    project.write("a/a.c", returning('"second " ARCH'))
    project.run("--soc", "ascend950")
    project.run("--soc", "cpu", env={"CFLAGS": "-fsanitize=address"})
    assert project.use(show_both).stdout == "cpu cpu\n"

    shutil.rmtree(project / "build")
    project.run("--soc", "cpu", "--only", "a")
    assert project.files == {"a/__init__.py", "a/liba.so"}
    assert project.use(show_both).stdout == "second cpu cpu\n"

    project.run("clean")
    assert not list((project / "staging").rglob("*.so"))
    project.run("--soc", "cpu")
    project.run("--soc", "ascend950")
    assert project.use(show_both).stdout == "second cpu cpu\n"

    shutil.rmtree(project / "staging")
    assert "is up to date" not in project.run("--soc", "cpu").stdout
    assert "install it again" in project.use(show_both, check=False).stderr


@pytest.mark.parametrize("metadata", ["project", "setup.py"])
def test_sdist_builds_the_same_wheel(project, metadata):
    if metadata == "setup.py":
        project.write("pyproject.toml", PYPROJECT.partition("[project]")[0])
        project.write("setup.py", SETUP_PY)
    project.build("--soc", "ascend950")
    direct = project.wheel.read_bytes()
    project.wheel.unlink()
    for name in ("a/build/liba.so", "env/pyvenv.cfg", ".env", "a/.config/x.h"):
        project.write(name, "")
    run([sys.executable, "-m", "build", "-n", "-Csoc=ascend950"], cwd=project.root, env=project.env)
    assert project.wheel.read_bytes() == direct
    sdist = project / "dist/amct_ops-1.0.0.tar.gz"
    run([sys.executable, "-m", "twine", "check", sdist])
    with tarfile.open(sdist) as archive:
        tops = {name.split("/")[1] for name in archive.getnames()}
        assert tops - {"setup.py"} == {"PKG-INFO", "a", "b", "ops_init.py", "pyproject.toml"}
        assert "amct_ops-1.0.0/a/build/liba.so" not in archive.getnames()


def test_isolated_build_works_from_links_and_says_when_it_hides_torch(project, links):
    command = [project.target, "-m", "pip", "install", "--find-links", links, ".", "-C", "soc=cpu"]
    env = index_environment(project.env) | {"PATH": os.defpath}
    run(command, cwd=project.root, env=env)
    assert project.use(SHOW).stdout == "cpu\n"

    project.append("a/CMakeLists.txt", "include(AmctOps)\namct_find_python_package(torch torch)")
    shutil.rmtree(project.target.parents[1])
    empty_environment(project.target.parents[1])
    failed = run(
        [*PIP, "--python", *command[:1], *command[3:]], cwd=project.root, env=env, check=False
    )
    assert "build isolation hides your torch: pass --no-build-isolation" in failed.stderr


def test_our_own_operators_build_from_their_sdist(repository, tmp_path):
    # `tools/dev test` has just filled the developer's caches, and they fit only this environment.
    env = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
    command = [sys.executable, "-m", "build", "-n", "-Csoc=cpu", "--outdir", tmp_path / "out/dist"]
    run([*command, repository / "ops"], env=env)
    built = Tree(tmp_path / "out", env)
    manifest = json.loads(members(built.wheel)["amct_ops/_manifest.json"])
    operators = {path.parent.name for path in REPOSITORY.glob("ops/*/python")}
    assert manifest["socs"][0]["operators"].keys() == operators
    built.python("-c", f"from amct_ops import {', '.join(operators)}")


@pytest.mark.needs("gdb")
def test_tutorial_from_an_empty_folder_to_an_installed_wheel(empty, repository, runtime):
    page = (REPOSITORY / "docs/tutorial.md").read_text()
    blocks = re.findall(r"^```(sh|text)\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    commands = "".join(text for kind, text in blocks if kind == "sh")
    env = index_environment(empty.env) | {
        "CHECKOUT": str(repository),
        "ASCEND_HOME_PATH": str(runtime),
        "PATH": f"{Path(sys.base_prefix, 'bin')}:{os.defpath}",
    }
    shown = run(["bash", "-euc", f"exec 2>&1\n{commands}"], cwd=empty.root, env=env).stdout
    for output in (text for kind, text in blocks if kind == "text"):
        assert re.search(".*".join(map(re.escape, output.split("..."))), shown), output
    (wheel,) = empty.root.glob("*/dist/*.whl")
    assert empty.json("inspect", wheel)["archs"] == ["dav-2201", "dav-3510"]
