"""One wheel for several environments. Small libraries stand in for torch where that will do."""

import json
import os
import re
import shutil
import sys
import sysconfig
from pathlib import Path
from types import SimpleNamespace

import pytest

import standin
from amct_build.system.elf import read_binary
from amct_build.wheel.tags import plain_tag
from trees import (
    REPOSITORY,
    codes,
    empty_environment,
    library,
    requirements,
    returning,
    run,
)

LINK_TORCH = """
    include(AmctOps)
    amct_find_python_package(torch torch)
    target_include_directories(a PRIVATE ${torch})
    target_link_libraries(a -Wl,--no-as-needed ${torch}/lib/libc10.so)
"""
SHOW = "import ctypes, torch; ctypes.CDLL(torch.LIBRARY); from amct_ops import a; print(a.value())"


def install(tree, python, package, version, needed="c10"):
    (site,) = python.parents[1].glob("lib/python*/site-packages")
    path = library(tree, site / package / f"lib/lib{needed}.so")
    tree.write(site / package / "__init__.py", f"LIBRARY = {str(path)!r}")
    tree.write(site / package / "version.py", f"__version__ = '{version}'")
    tree.write(site / package / "version.h", f'#define TORCH "{version}"')
    return site


@pytest.fixture
def with_torch(tree, tmp_path):
    """Makes an environment with some version of torch, whose number operator `a` compiles in."""
    tree.append("a/CMakeLists.txt", LINK_TORCH)
    tree.write("a/a.c", returning('ARCH " " TORCH', '#include "version.h"'))

    def environment(version):
        python = empty_environment(tmp_path / f"torch{version}")
        install(tree, python, "torch", version)
        return python

    return environment


def test_import_takes_the_build_for_its_chip_and_its_torch(tree, with_torch, tmp_path):
    old, new, other = map(with_torch, ["2.7.1", "2.10.0", "2.9.0"])
    args = ["--soc", "ascend950,cpu", "--python", f"{new},{old}"]
    tree.build(*args)
    assert codes(tree) == []
    assert requirements(tree) == ["torch>=2.7,<2.11,!=2.8.*,!=2.9.*"]
    assert tree.python("-c", SHOW, python=old).stdout == "cpu 2.7.1\n"
    on_npu = {"AMCT_OPS_SOC": "ascend950"}
    assert tree.python("-c", SHOW, python=new, env=on_npu).stdout == "dav-3510 2.10.0\n"
    assert tree.value("b", python=empty_environment(tmp_path / "bare")) == "cpu"

    error = tree.python("-c", SHOW, python=other, check=False).stderr.splitlines()[-1]
    assert "was built for torch 2.7 or torch 2.10, but torch 2.9.0 is installed" in error
    assert "pip install 'torch==2.7.*'" in error

    inspected = tree.json("inspect", tree.wheel)
    assert (inspected["manifest"]["format"], inspected["manifest"]["torch"]) == (2, "2.7.1, 2.10.0")
    first = tree.last["sha256"]
    tree.build("--soc", "ascend950,cpu", "--python", f"{old},{new}")
    assert {job["status"] for job in tree.last["operators"]} == {"current"}
    assert tree.last["sha256"] == first
    assert len(tree.json("list", *args)["operators"]) == 8
    assert len(tree.json("clean", "--soc", "cpu")["removed"]) == 4


def test_page_on_releasing_can_be_followed(tree, with_torch, tmp_path):
    tree.env["ASCEND"] = str(tmp_path)
    for version in ("8.5.0", "9.0.0"):
        (tmp_path / f"cann-{version}").symlink_to(standin.make_toolkit(tmp_path / version, version))
    for name, version in (("env27", "2.7.1"), ("env29", "2.9.0")):
        (tree / f"../{name}").symlink_to(with_torch(version).parents[1])
    tree.write("README.md", "Operators.")
    tree.write("pyproject.toml", '[project]\nname="amct_ops"\nversion="0"\nreadme="README.md"')
    tree.append(
        "pyproject.toml", '\n[build-system]\nrequires=[]\nbuild-backend="amct_build.backend"'
    )
    tree.write("../../home/.gitconfig", "[user]\nname = test\nemail = test@example.invalid")

    page = (REPOSITORY / "docs/releasing.md").read_text()
    installing, *blocks = re.findall(r"^```sh\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    assert "../env27 ../env29" in installing  # which would download gigabytes
    commands = "".join(blocks).replace("twine upload", "ls")
    assert "pip install" not in commands
    shown = run(["bash", "-euc", commands], cwd=tree.root, env=tree.env).stdout
    assert "PASSED" in shown
    assert "-torch2.9-cann8.5: a, b (dav-3510)" in shown

    platform = re.compile(r"manylinux_\w+")  # depends on this machine
    written = {platform.sub("", f"dist/{path.name}") for path in (tree / "dist").iterdir()}
    assert written == set(re.findall(r"^dist/.*", platform.sub("", page), re.MULTILINE))
    assert requirements(tree) == ["torch>=2.7,<2.10,!=2.8.*"]


def test_environments_that_give_the_same_files_share_them(tree, with_torch):
    pythons = [with_torch("2.7.1"), with_torch("2.10.0")]
    tree.write(
        "pyproject.toml", f"[tool.ops_build]\npython = {json.dumps(list(map(str, pythons)))}"
    )
    tree.build("--only", "b")
    assert len([name for name in tree.files if name.endswith("libb.so")]) == 1
    assert tree.value("b", python=pythons[1]) == "dav-2201"


def test_every_python_of_an_abi3_wheel_gets_a_torch_requirement(tree, with_torch):
    pythons = [with_torch("2.7.1"), with_torch("2.10.0")]
    tree.write("a/native.c", "void *PyList_New(long); void *f(void) { return PyList_New(0); }")
    cmake = """
        add_library(_native MODULE native.c)
        set_target_properties(_native PROPERTIES PREFIX "" SUFFIX .abi3.so)
        if(torch MATCHES "torch2.7")
          target_compile_definitions(_native PRIVATE Py_LIMITED_API=0x03080000)
        else()
          target_compile_definitions(_native PRIVATE Py_LIMITED_API=0x030A0000)
        endif()
    """
    tree.append("a/CMakeLists.txt", cmake)
    tree.build("--portable", "--python", ",".join(map(str, pythons)))
    assert "-cp310-abi3-" in tree.wheel.name
    assert requirements(tree) == [
        'torch==2.7.*; python_version < "3.10"',
        'torch>=2.7,<2.11,!=2.8.*,!=2.9.*; python_version >= "3.10"',
    ]


def test_tests_run_in_each_environment(tree, with_torch, tmp_path):
    pythons = [with_torch("2.7.1"), with_torch("2.10.0")]
    for python in pythons:  # pytest is found after the environment's own torch
        (site,) = python.parents[1].glob("lib/python*/site-packages")
        tree.write(site / "ours.pth", sysconfig.get_path("platlib"))
    seen = tmp_path / "seen"
    test = f"def test_it():\n    {SHOW.replace('print(a.value())', '')}"
    tree.write("a/tests/test_a.py", f"{test} print(a.value(), file=open({str(seen)!r}, 'a'))")
    both = ",".join(map(str, pythons))
    tree.run("test", "--soc", "cpu", "--python", both)
    assert sorted(seen.read_text().splitlines()) == ["cpu 2.10.0", "cpu 2.7.1"]
    told = tree.run("doctor", "--soc", "cpu", "--python", both, check=False).stdout
    assert "2.7.1" in told
    assert "2.10.0" in told


def test_two_environments_that_no_import_could_tell_apart_are_refused(tree, with_torch):
    pythons = f"{with_torch('2.7.0')},{with_torch('2.7.1')}"
    assert "are both cp3" in tree.fails("--python", pythons)


def test_comma_in_the_path_of_one_interpreter_is_no_list(solo, tmp_path):
    assert solo.build("--python", empty_environment(tmp_path / "a,b")) == {"a": "built"}


def test_own_requirement_that_shuts_out_the_linked_torch_is_told(tree, with_torch):
    python = with_torch("2.10.0")
    project = '[project]\nname = "amct_ops"\nversion = "1"\ndependencies = ["%s", "torchao<1"]'
    tolerable = {
        "torch>=2.7": [],
        "torch==2.7.1; python_version<'3'": [],
        "torch>2.10.0": ["requirement"],
    }
    for requirement, expected in tolerable.items():
        tree.write("pyproject.toml", project % requirement)
        tree.build("--python", python)
        assert codes(tree) == expected
    for requirement in ("torch==2.7.1", "torch>=2.11; python_version>'3'"):
        tree.write("pyproject.toml", project % requirement)
        assert "was built against torch 2.10.0" in tree.fails("--python", python)


def test_tags_of_several_pythons_are_sorted_as_text():
    pythons = (SimpleNamespace(tag=f"cp{minor}-cp{minor}-linux_x86_64") for minor in (39, 310))
    variants = [SimpleNamespace(toolchain=SimpleNamespace(python=python)) for python in pythons]
    assert plain_tag(variants) == "cp310.cp39-cp310.cp39-linux_x86_64"


def test_openmp_counts_as_torchs_only_under_its_usual_name(tree, with_torch):
    python = with_torch("2.9.0")
    tree.append("a/CMakeLists.txt", "target_link_libraries(a gomp)")
    tree.build("a", "--portable", "--python", python)
    assert "liba.so needs libgomp.so.1" in tree.last["findings"][-1]["message"]
    (site,) = python.parents[1].glob("lib/python*/site-packages")
    library(tree, site / "torch/lib/libgomp.so.1")
    tree.build("a", "--portable", "--python", python)
    assert "manylinux" in tree.wheel.name


def test_printed_command_installs_beside_a_torch_npu_that_pins_a_label(tree, with_torch):
    python = with_torch("2.9.0")
    site = install(tree, python, "torch_npu", "2.9.0", "torch_npu")
    tree.append(
        "a/CMakeLists.txt", f"target_link_libraries(a {site}/torch_npu/lib/libtorch_npu.so)"
    )
    for name, more in (("torch", ""), ("torch_npu", "Requires-Dist: torch==2.9.0+cpu\n")):
        text = f"Metadata-Version: 2.1\nName: {name}\nVersion: 2.9.0\n{more}"
        tree.write(site / f"{name}-2.9.0.dist-info/METADATA", text)
    printed = tree.run("--python", python).stdout.partition(" -m pip ")[2].split()
    pip = [sys.executable, "-m", "pip", "--python", python]
    run([*pip, *printed, "--no-index"], cwd=tree.root, env=tree.env)
    assert (site / "amct_ops/a/liba.so").exists()


def test_removed_wheel_of_another_python_is_told(solo):
    solo.build()
    other = solo.wheel.rename(solo / "dist" / re.sub(r"cp3\d+", "cp38", solo.wheel.name))
    assert f"removed {other.name}; --python A,B" in solo.run().stderr
    assert "removed" not in solo.run("--wheel-version", "2").stderr


def test_older_glibc_than_the_wheel_needs_is_named(solo):
    source = "#include <sys/random.h>\nlong f(void *p) { return getrandom(p, 1, 0); }"
    library(solo, "a/python/a/libuser.so", source)
    solo.build()
    code = "import os; os.confstr = lambda name: 'glibc 2.17'; import amct_ops"
    error = solo.python("-c", code, check=False).stderr
    assert "ImportError: amct_ops 1.0.0 needs glibc 2.25, but this machine has 2.17" in error


@pytest.fixture
def others():
    """The Pythons of real environments with other torches, by their torch's version."""
    listed = os.environ.get("OTHER_TORCHES")
    if not listed:
        pytest.skip("OTHER_TORCHES names no environments; docs/architecture.md says how")
    code = "import importlib.metadata as m; print(m.version('torch'))"
    return {run([python, "-c", code]).stdout.strip(): python for python in listed.split(",")}


def user_of(python, folder):
    """A new environment that has the packages of another, as pip and uv judge it."""
    run([python, "-m", "venv", "--without-pip", folder])
    (site,) = folder.glob("lib/python*/site-packages")
    code = "import sysconfig; print(sysconfig.get_path('platlib'))"
    for path in Path(run([python, "-c", code]).stdout.strip()).iterdir():
        if "amct" in path.name:
            continue
        if path.suffix == ".dist-info":
            shutil.copytree(path, site / path.name)
        else:
            (site / path.name).symlink_to(path)
    return folder / "bin/python"


@pytest.mark.slow
def test_one_wheel_serves_real_torches_on_several_pythons(empty, others, tmp_path):
    pythons = [*others.values(), sys.executable]
    empty.run("new", "squares")
    empty.build("--soc", "cpu", "--portable", "--strip", "--python", ",".join(pythons))
    assert codes(empty) == []
    assert "-py3-none-manylinux_2_" in empty.wheel.name
    code = (
        "import torch; from amct_ops.squares import squares\n"
        "print(torch.__version__, squares(torch.tensor([5., 1.]), torch.tensor([2., 3.])).tolist())"
    )
    for number, python in enumerate(pythons):
        version = run([python, "-c", "import torch; print(torch.__version__)"]).stdout.strip()
        for installer in ("pip", "uv"):
            user = user_of(python, tmp_path / f"{installer}{number}")
            command = {
                "pip": ["pip", "--python", user, "install"],
                "uv": ["uv", "pip", "install", "--python", user],
            }[installer]
            # With no index, an installer that wanted another torch would fail.
            run([sys.executable, "-m", *command, "--no-index", empty.wheel], env=empty.env)
            shown = run([user, "-c", code], cwd=tmp_path, env=empty.env).stdout
            assert shown == f"{version} [9.0, 4.0]\n"

    empty.build("--soc", "cpu", "--portable", "--python", ",".join(pythons[:-1]))
    assert "but torch 2.13.0" in empty.python("-c", "import amct_ops", check=False).stderr


@pytest.mark.slow
def test_code_for_one_python_ties_its_torch_to_that_python(solo, others):
    solo.append("a/CMakeLists.txt", LINK_TORCH)
    solo.append("a/a.c", "void *PyList_New(long); void *make(void) { return PyList_New(0); }")
    solo.build("--soc", "cpu", "--portable", "--python", ",".join(others.values()))
    assert "-cp310.cp312-cp310.cp312-manylinux" in solo.wheel.name
    assert requirements(solo) == [
        'torch==2.7.*; python_version == "3.10"',
        'torch==2.10.*; python_version == "3.12"',
    ]
    code = "import torch; from amct_ops import a; print(a.value())"
    for python in others.values():
        assert solo.python("-c", code, python=python).stdout == "cpu\n"
    assert "Use Python 3.10" in solo.python("-c", code, check=False).stderr


STABLE_CMAKE = """
    cmake_minimum_required(VERSION 3.18)
    project(a CXX)
    include(AmctOps)
    amct_add_torch_library(a SOURCES a.cpp STABLE_ABI %s)
"""
STABLE_SOURCE = """
    #include <torch/csrc/stable/library.h>
    #include <torch/csrc/stable/tensor.h>
    int64_t count(const torch::stable::Tensor& x) { return x.numel(); }
    STABLE_TORCH_LIBRARY(acme, m) { m.def("count(Tensor x) -> int"); }
    STABLE_TORCH_LIBRARY_IMPL(acme, CPU, m) { m.impl("count", TORCH_BOX(&count)); }
"""
COUNT = """
import amct_ops, torch
torch.ops.load_library(amct_ops.__path__[0] + "/a/liba.so")
print(torch.ops.acme.count(torch.ones(2, 3)))
"""


@pytest.fixture
def stable(solo):
    solo.write("a/CMakeLists.txt", STABLE_CMAKE % "2.10")
    solo.write("a/a.cpp", STABLE_SOURCE)
    return solo


@pytest.mark.slow
def test_library_on_the_stable_abi_admits_every_later_torch(stable, tmp_path):
    stable.build("--soc", "cpu", "--strip")
    assert requirements(stable) == ["torch>=2.10"]
    assert read_binary(stable / "staging/amct_ops/a/liba.so", "").stable_torch == "2.10"
    assert stable.python("-c", COUNT).stdout == "6\n"
    python = empty_environment(tmp_path / "user")
    for version, code in (("2.9.1", 1), ("2.10.0", 0), ("3.0.0", 0)):
        install(stable, python, "torch", version)
        done = stable.python("-c", "import amct_ops", python=python, check=False)
        assert done.returncode == code
        assert ("built for torch 2.10 or later" in done.stderr) == bool(code)

    unstable = 'int threads() __asm__("_ZN2at15get_num_threadsEv"); int some = threads();'
    stable.append("a/a.cpp", unstable)
    stable.build("--soc", "cpu")
    assert requirements(stable) == ["torch==2.13.*"]


@pytest.mark.slow
def test_stable_library_runs_on_an_older_real_torch(stable, others):
    stable.build("--soc", "cpu")
    pythons = [python for version, python in others.items() if version.startswith("2.10.")]
    assert {stable.python("-c", COUNT, python=python).stdout for python in pythons} == {"6\n"}


@pytest.mark.parametrize(("version", "cause"), [("2.9", "2.10 or later"), ("9.0", "not 2.13")])
def test_stable_abi_that_cannot_be_kept_is_refused(stable, version, cause):
    stable.write("a/CMakeLists.txt", STABLE_CMAKE % version)
    assert cause in " ".join(stable.fails("--soc", "cpu").split())
