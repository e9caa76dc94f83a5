"""`ops_build doctor`."""

import pytest

import standin
from trees import script


def checks(tree, *args, **options):
    report = tree.json("doctor", *args, check=False, **options)
    found = {check["name"]: check for check in report["checks"]}
    assert all(check["fix"] for check in found.values() if check["status"] != "ok")
    assert bool(report["error"]) == any(check["status"] == "problem" for check in found.values())
    return found


def test_sound_machine_is_ready(empty, runtime):
    env = {
        "ASCEND_HOME_PATH": str(runtime),
        "PYTHONPATH": str(standin.NPU_SITE),
        "STANDIN_CHIP": "Ascend950PR_1",
    }
    found = checks(empty, "--soc", "auto", env=env)
    assert {check["status"] for name, check in found.items() if name != "ccache"} == {"ok"}
    assert "CANN 9.0.0" in found["toolkit"]["detail"]
    assert "ready to build for ascend950" in empty.run("doctor", "--soc", "auto", env=env).stdout
    assert "--soc ascend950" in checks(empty, env=env)["chip"]["fix"]
    assert not list(empty.root.iterdir())


def test_missing_toolkit_stops_only_an_npu_build(tree):
    env = {"ASCEND_HOME_PATH": ""}
    done = tree.run("doctor", env=env, check=False)
    assert done.returncode == 1
    assert "--soc cpu" in done.stdout
    tree.run("doctor", "--soc", "cpu", env=env)


@pytest.mark.parametrize("compiler", ["no-such-compiler", "broken"])
def test_compiler_must_really_work(tree, tmp_path, compiler):
    script(tmp_path / "bin/broken", '[ "$1" = --version ] || { echo no cc1plus; exit 1; }')
    found = checks(tree, env={"CXX": compiler, "PATH": f"{tmp_path}/bin:{tree.env['PATH']}"})
    assert (found["C++ compiler"]["status"], found["C compiler"]["status"]) == ("problem", "ok")


def test_torch_npu_is_a_problem_only_where_an_operator_needs_it(tree):
    tree.write("../site/torch_npu/__init__.py", "")
    tree.write("../site/torch_npu/version.py", "__version__ = '2.7.1.post2'")
    env = {"PYTHONPATH": str(tree.root.parent / "site")}
    assert checks(tree, env=env)["torch_npu"]["status"] == "warning"
    tree.run("new", "fresh")
    found = checks(tree, env=env)["torch_npu"]
    assert found["status"] == "problem"
    assert "torch-npu==2.13.0.*" in found["fix"]


@pytest.mark.parametrize(
    ("banner", "words"),
    [
        ("g++ (Ubuntu 7.5.0-3ubuntu1~18.04) 7.5.0", "GCC 7.5.0 is too old for torch"),
        ("c++ (GCC) 8.5.0 20210514 (Red Hat 8.5.0-20)", "GCC 8.5.0 is too old for torch"),
        ("clang version 8.0.1 (tags/RELEASE_801/final)", "Clang 8.0.1 is too old for torch"),
    ],
)
def test_old_compiler_is_a_problem_only_where_torch_is_needed(tree, tmp_path, banner, words):
    body = f'[ "$1" = --version ] && exec echo "{banner}"\nexec g++ "$@"'
    tree.env["CXX"] = str(script(tmp_path / "old", body))
    assert checks(tree, "--soc", "cpu")["C++ compiler"]["status"] == "warning"
    tree.run("new", "fresh")
    found = checks(tree, "--soc", "cpu")["C++ compiler"]
    assert found["status"] == "problem"
    assert words in found["detail"]


@pytest.mark.parametrize(
    ("banner", "variables", "words"),
    [
        ("4.3", {}, None),
        ("4.7", {"CCACHE_REMOTE_STORAGE": "file:/shared"}, None),
        ("4.3", {"CCACHE_REMOTE_STORAGE": "file:/shared"}, "install ccache 4.7"),
        ("4.6.3", {"CCACHE_REMOTE_STORAGE": "file:/shared"}, "ignores CCACHE_REMOTE_STORAGE"),
        ("4.3", {"CCACHE_SECONDARY_STORAGE": "file:/shared"}, "install ccache 4.4"),
        ("4.8\nFeatures: file-storage", {"CCACHE_REMOTE_STORAGE": "redis+unix:x"}, "without Redis"),
        ("4.8", {"CCACHE_REMOTE_STORAGE": "file:/shared", "OPS_BUILD_CCACHE": "0"}, "ignored"),
    ],
)
def test_ccache_must_be_able_to_do_what_is_asked(tree, tmp_path, banner, variables, words):
    script(tmp_path / "bin/ccache", f"echo 'ccache version {banner}'")
    tree.env["PATH"] = f"{tmp_path}/bin:{tree.env['PATH']}"
    found = checks(tree, "--soc", "cpu", env=variables)["ccache"]
    assert found["status"] == ("warning" if words else "ok")
    assert (words or "") in found["detail"] + found["fix"]


def install(tree, name, version):
    """Make a package that has only its version."""
    tree.write(f"../site/{name}/__init__.py", "")
    tree.write(f"../site/{name}/version.py", f"__version__ = '{version}'")
    tree.env["PYTHONPATH"] = str(tree.root.parent / "site")


def test_newer_torch_needs_a_newer_compiler(empty, tmp_path):
    body = '[ "$1" = --version ] && exec echo "g++ (GCC) 10.3.1"\nexec g++ "$@"'
    empty.env["CXX"] = str(script(tmp_path / "old", body))
    assert checks(empty, "--soc", "cpu")["C++ compiler"]["status"] == "ok"
    install(empty, "torch", "2.14.0")
    assert "install GCC 11" in checks(empty, "--soc", "cpu")["C++ compiler"]["fix"]


def test_torch_npu_without_cann_is_named_as_what_breaks_torch(empty):
    install(empty, "torch_npu", "2.13.0")
    assert "import torch" not in checks(empty, "--soc", "cpu")
    empty.env["ASCEND_HOME_PATH"] = ""
    found = checks(empty, "--soc", "cpu")["import torch"]
    assert found["status"] == "problem"
    assert "no CANN" in found["detail"]
    empty.env["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
    assert "import torch" not in checks(empty, "--soc", "cpu")
