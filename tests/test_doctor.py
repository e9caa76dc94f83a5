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
