"""What `import amct_ops` checks and chooses, with a stand-in libascendcl.so for the chip."""

import os
import subprocess
import sys

import pytest

from trees import REPOSITORY, device_code, embedding, requirements, returning, run

OUR_INIT = (REPOSITORY / "ops/ops_init.py").read_text()


@pytest.fixture
def on(runtime):
    """The environment of a machine with this chip."""

    def machine(chip=None, **variables):
        found = {"STANDIN_CHIP": chip} if chip else {}
        return {"LD_LIBRARY_PATH": f"{runtime}/lib64", **found, **variables}

    return machine


def refusal(tree, env):
    done = tree.python("-c", "import amct_ops", env=env, check=False)
    last = done.stderr.splitlines()[-1]
    assert last.startswith("ImportError: "), done.stderr
    return last


def test_wheel_for_one_soc_refuses_only_another_arch(tree, on):
    tree.build("a")
    for chip in ("Ascend910B3", "Ascend910_9382", "Ascend9000X", None):
        assert tree.value("a", env=on(chip)) == "dav-2201"
    for chip in ("Ascend910B", "Ascend910ProB", "Ascend310B4"):
        assert f"the older chip {chip} cannot run" in refusal(tree, on(chip))
    error = refusal(tree, on("Ascend950PR_9599"))
    for words in (
        "ascend910b (dav-2201)",
        "dav-3510",
        "Ascend950PR_9599",
        "ops_build --soc ascend950",
    ):
        assert words in error
    assert tree.value("a", env=on("Ascend950PR_9599", AMCT_OPS_SKIP_CHECKS="1")) == "dav-2201"
    assert tree.value("a", env=on("Ascend950PR_9599", AMCT_OPS_SOC="A2")) == "dav-2201"
    assert "AMCT_OPS_SOC=potato names no SOC" in refusal(tree, on(AMCT_OPS_SOC="potato"))


def test_310p_is_built_only_when_named_and_is_chosen_at_import(solo, on):
    assert "ascend310p" not in solo.json("build", "--dry-run", "--soc", "all")["socs"]
    solo.write("a/a.c", returning("ARCH", embedding(device_code(0x8A0000))))
    assert "holds dav-2002 device code, but ascend910b needs" in solo.fails()
    solo.build("--soc", "310P3")
    assert "was built for ascend310p (dav-2002)" in refusal(solo, on("Ascend910B3"))
    solo.write("a/a.c", returning("ARCH"))
    solo.build("--soc", "all,ascend310p")
    for chip in ("Ascend310P1", "Ascend310P3Vir02"):
        assert solo.value("a", env=on(chip)) == "dav-2002"
    assert solo.value("a", env=on("Ascend910B3")) == "dav-2201"


def test_cpu_wheel_warns_beside_an_npu(tree, on):
    tree.build("a", "--soc", "cpu")
    assert tree.python("-c", "import amct_ops", env=on()).stderr == ""
    assert "CPU-only" in tree.python("-c", "import amct_ops", env=on("Ascend910B3")).stderr


def test_wheel_for_several_socs_picks_its_libraries(tree, on):
    tree.write("ops_init.py", "from . import a")
    tree.write("b/op.toml", 'socs = ["ascend950"]')
    tree.build("--soc", "ascend950,cpu,ascend910b")
    for chip, arch in (
        ("Ascend910B4", "dav-2201"),
        ("Ascend910_9382", "dav-2201"),
        ("Ascend950DT_1", "dav-3510"),
        (None, "cpu"),
    ):
        assert tree.value("a", env=on(chip)) == arch
    assert tree.value("a") == "cpu"
    assert tree.value("b", env=on("Ascend910B4", AMCT_OPS_SOC="ascend950")) == "dav-3510"
    assert tree.python("-c", "import amct_ops.b", env=on("Ascend910B4"), check=False).returncode
    error = refusal(tree, on("Ascend9000X"))
    assert "Ascend9000X is unknown" in error
    assert "AMCT_OPS_SOC" in error


def test_own_soc_beats_its_arch_and_cpu_is_no_way_out(tree, on):
    tree.append("a/CMakeLists.txt", 'target_compile_definitions(a PRIVATE SOC="${AMCT_SOC}")')
    tree.write("a/a.c", "const char *value(void) { return SOC; }")
    tree.build("a", "--soc", "all")
    assert tree.last["socs"] == ["ascend910b", "ascend910_93", "ascend950"]
    assert tree.value("a", env=on("Ascend910_9382")) == "ascend910_93"
    assert "no NPU was found. Set AMCT_OPS_SOC" in refusal(tree, on())
    tree.build("a", "--soc", "ascend910b,cpu")
    assert "ops_build --soc ascend910b,cpu,ascend950" in refusal(tree, on("Ascend950PR_1"))


def test_soc_that_the_tree_adds_is_known_everywhere(tree, on):
    table = (
        '[[tool.ops_build.socs]]\nname = "ascend310p"\narch = "dav-2002"\nchips = ["Ascend310P*"]'
    )
    tree.write("pyproject.toml", table)
    tree.build("a", "--soc", "auto,ascend950", env=on("Ascend310P3"))
    assert tree.value("a", env=on("Ascend310P1")) == "dav-2002"
    assert "--soc auto found no NPU" in tree.fails("--soc", "auto", env=on())
    assert "does not know the chip X1" in tree.fails("--soc", "auto", env=on("X1"))


@pytest.fixture
def linked(tree):
    """A tree whose `a` links small libraries that are named and placed like torch's."""

    def install(name, version):
        tree.write(f"../site/{name}/__init__.py", "raise SystemExit('imported')")
        tree.write(f"../site/{name}/version.py", f"__version__ = '{version}'")

    for name, version, library in (
        ("torch", "2.7.1+cpu", "c10"),
        ("torch_npu", "2.7.1.post2", "torch_npu"),
    ):
        install(name, version)
        path = tree.write(f"../site/{name}/lib/lib{library}.so", "")
        run(["cc", "-shared", f"-Wl,-soname,{path.name}", "-xc", "/dev/null", "-o", path])
        condition = 'NOT NPU_ARCH STREQUAL "cpu"' if name == "torch_npu" else "ON"
        tree.append(
            "a/CMakeLists.txt",
            f"if({condition})\ntarget_link_libraries(a -Wl,--no-as-needed {path})\nendif()",
        )
    tree.env["PYTHONPATH"] = str(tree.root.parent / "site")
    tree.install = install
    return tree


def test_wheel_requires_and_checks_the_versions_that_it_links(linked):
    linked.build("a")
    assert requirements(linked) == ["torch==2.7.*", "torch_npu==2.7.*"]
    linked.install("torch", "2.7.9")
    linked.python("-c", "import amct_ops")
    linked.install("torch_npu", "2.8.0")
    assert "torch_npu 2.7.1.post2, but torch_npu 2.8.0 is installed" in refusal(linked, {})
    linked.install("torch", "2.70.0")
    error = refusal(linked, {})
    assert "torch 2.7.1+cpu, but torch 2.70.0 is installed" in error
    assert "ops_build --soc ascend910b" in error
    linked.python("-c", "import amct_ops", env={"AMCT_OPS_SKIP_CHECKS": "1"})

    done = linked.python("-Bm", "amct_ops", check=False)
    assert (done.returncode, done.stderr) == (1, "")
    assert "2.70.0 is installed" in done.stdout


def test_only_what_is_linked_is_required(linked):
    linked.build("--soc", "ascend910b,cpu")
    assert requirements(linked) == ["torch==2.7.*", 'torch_npu==2.7.*; extra == "npu"']
    linked.build("--only", "b")
    assert requirements(linked) == []


def test_checks_import_next_to_nothing(linked, on):
    linked.write("ops_init.py", OUR_INIT)
    linked.build("a")
    code = "import os, sys; old = set(sys.modules); import amct_ops; print(*set(sys.modules) - old)"
    added = linked.python("-S", "-c", code, env=on("Ascend910B3")).stdout.split()
    assert not {"torch", "json", "re", "typing", "subprocess", "pathlib", "pkgutil"} & set(added)


def test_module_reports_the_wheel_and_the_machine(tree, on):
    tree.build("--soc", "all")
    lines = [
        line.split()
        for line in tree.python("-m", "amct_ops", env=on("Ascend950PR_1")).stdout.splitlines()
    ]
    assert ["ascend910_93", "a,", "b", "(dav-2201)"] in lines
    assert ["chip", "Ascend950PR_1", "(ascend950)"] in lines
    assert ["uses", "ascend950"] in lines
    tree.write("b/python/b/__main__.py", "print('mine')")
    tree.build("b")
    assert tree.python("-m", "amct_ops.b").stdout == "mine\n"


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_report_is_quiet_when_its_reader_has_gone(solo, unbuffered):
    solo.build("--soc", "cpu")
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        done = subprocess.run(
            [sys.executable, "-m", "amct_ops"],
            cwd=solo / "staging",
            env=solo.env | {"PYTHONUNBUFFERED": unbuffered},
            stdout=pipe,
            stderr=subprocess.PIPE,
        )
    assert (done.returncode, done.stderr) == (0, b"")


def test_our_package_lists_its_operators_without_importing_them(tree, on):
    tree.write("ops_init.py", OUR_INIT)
    tree.write("b/op.toml", 'socs = ["ascend950"]')
    code = """if True:
        import sys, amct_ops
        print(*(name for name in dir(amct_ops) if not name.startswith("_")))
        print("amct_ops.a" in sys.modules)
    """
    tree.build("--soc", "ascend950")
    assert tree.python("-c", code).stdout == "a b\nFalse\n"
    tree.build("--soc", "ascend950,ascend910b")
    assert tree.python("-c", code, env=on("Ascend950PR_1")).stdout == "a b\nFalse\n"
    assert tree.python("-c", code, env=on("Ascend910B3")).stdout == "a\nFalse\n"


def test_our_package_has_the_wheels_version(solo):
    solo.write("ops_init.py", OUR_INIT)
    solo.write("pyproject.toml", "[project]\nname = 'amct_ops'\nversion = '2.5'")
    solo.build("--soc", "cpu")
    assert solo.wheel.name.startswith("amct_ops-2.5+cpu-")
    assert solo.python("-c", "import amct_ops; print(amct_ops.__version__)").stdout == "2.5+cpu\n"
