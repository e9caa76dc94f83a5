"""One wheel for several releases of CANN, and what its import makes of the machine's."""

import json

import pytest

import standin
from trees import codes, library, members, returning

SHOW = "from amct_ops import a; print(a.value())"


@pytest.fixture(scope="module")
def cann(tmp_path_factory):
    versions = ("8.1.RC1", "8.5.0", "9.0.0", "9.0.1", "9.1.0")
    return {one: standin.make_toolkit(tmp_path_factory.mktemp("Ascend"), one) for one in versions}


@pytest.fixture
def told(solo):
    """An operator that compiles in its arch and its toolkit's version."""
    solo.write("a/op.toml", 'defines = { CANN = "{cann_version}" }')
    solo.append("a/CMakeLists.txt", 'target_compile_definitions(a PRIVATE CANN="${CANN}")')
    solo.write("a/a.c", returning('ARCH " " CANN'))
    return solo


def imported(tree, **variables):
    done = tree.python(
        "-c", SHOW, env={"ASCEND_HOME_PATH": "", **{k: str(v) for k, v in variables.items()}}
    )
    return done.stdout.strip(), done.stderr


def test_import_takes_the_newest_build_that_is_not_newer(told, cann, tmp_path):
    told.build("--cann", f"{cann['9.0.0']},{cann['8.5.0']}", "--soc", "ascend910b,ascend950,cpu")
    built = [(job["soc"], job["environment"]) for job in told.last["operators"]]
    labels = ["cann8.5", "cann9.0"]
    assert built == [
        *((soc, one) for soc in ("ascend910b", "ascend950") for one in labels),
        ("cpu", None),
    ]
    assert "cann: 8.5.0, 9.0.0" in told.run("inspect", told.wheel).stdout

    for machine, wanted in {"8.5.0": "8.5.0", "9.0.0": "9.0.0", "9.1.0": "9.0.0"}.items():
        found = imported(told, ASCEND_HOME_PATH=cann[machine], AMCT_OPS_SOC="A5")
        assert found == (f"dav-3510 {wanted}", "")
    value, warning = imported(told, ASCEND_HOME_PATH=cann["8.1.RC1"], AMCT_OPS_SOC="A2")
    assert value == "dav-2201 8.5.0"
    assert "built with CANN 8.5.0, but this machine has the older CANN 8.1.RC1" in warning
    assert imported(told, ASCEND_HOME_PATH=cann["8.1.RC1"]) == ("cpu", "")
    assert imported(told, AMCT_OPS_SOC="A2") == ("dav-2201 8.5.0", "")
    assert imported(told, AMCT_OPS_SOC="A2", AMCT_OPS_CANN="9.0") == ("dav-2201 9.0.0", "")

    # Machines with only the runtime. The library that would be loaded beats a stale variable.
    for name, record, lib in (
        ("nnrt", f"{standin.ARCH_DIR}/ascend_nnrt_install.info", "lib64"),
        ("nnae", "ascend_nnae_install.info", "runtime/lib64"),
        ("runtime", "share/info/runtime/version.info", "lib64"),
    ):
        told.write(tmp_path / name / record, "name=x\r\nVersion=9.0.0\r\n")
        folder = told.write(tmp_path / name / lib / "libascendcl.so", "").parent
        machine = {"LD_LIBRARY_PATH": folder, "ASCEND_HOME_PATH": cann["8.5.0"]}
        assert imported(told, AMCT_OPS_SOC="A2", **machine) == ("dav-2201 9.0.0", "")


def test_wheel_for_one_toolkit_warns_on_an_older_machine(told, cann):
    told.build("--cann", cann["9.0.1"])
    assert told.json("inspect", told.wheel)["manifest"]["format"] == 1
    assert imported(told, ASCEND_HOME_PATH=cann["9.0.0"]) == ("dav-2201 9.0.1", "")
    older = {"ASCEND_HOME_PATH": cann["8.5.0"]}
    assert "older CANN 8.5.0" in imported(told, **older)[1]
    assert imported(told, **older, AMCT_OPS_SKIP_CHECKS=1)[1] == ""
    report = told.python("-m", "amct_ops", env={"ASCEND_HOME_PATH": str(cann["8.5.0"])}).stdout
    assert "cann          8.5.0" in report.partition("This machine")[2]


def test_equal_builds_are_stored_once_and_no_build_sees_the_shells_toolkit(solo, cann):
    solo.env = standin.npu_environment(cann["9.1.0"]) | {
        "XDG_CACHE_HOME": solo.env["XDG_CACHE_HOME"]
    }
    solo.append("a/CMakeLists.txt", "execute_process(COMMAND env)")
    solo.write(
        "pyproject.toml",
        f"[tool.ops_build]\ncann = {json.dumps([str(cann[v]) for v in ('8.1.RC1', '9.0.0')])}",
    )
    solo.build()
    assert len([name for name in members(solo.wheel) if name.endswith("liba.so")]) == 1
    for label in ("cann8.1", "cann9.0"):
        log = (solo / f"build/ascend910b-{label}/a/build.log").read_text()
        assert "LD_LIBRARY_PATH=" in log
        assert str(cann["9.1.0"]) not in log
    details = [
        c["detail"] for c in solo.json("doctor", check=False)["checks"] if c["name"] == "toolkit"
    ]
    assert [detail.split()[1] for detail in details] == ["8.1.RC1,", "9.0.0,"]
    solo.run("clean", "--soc", "ascend910b")
    assert not list(solo.root.glob("build/ascend*"))


def test_toolkit_behind_a_link_is_cached_until_the_link_moves(solo, tmp_path):
    link = tmp_path / "current"
    solo.write("a/a.c", '#include "release.h"\n' + returning("RELEASE"))
    solo.append("a/CMakeLists.txt", f"target_include_directories(a PRIVATE {link}/include)")
    for version in ("8.5.0", "9.0.0"):
        home = standin.make_toolkit(tmp_path / version, version)
        solo.write(home / "include/release.h", f'#define RELEASE "{version}"')
        link.unlink(missing_ok=True)
        link.symlink_to(home)
        for status in ("built", "current"):
            solo.build("--cann", link)
            assert [job["status"] for job in solo.last["operators"]] == [status]
        assert imported(solo, AMCT_OPS_SOC="A2")[0] == version
    # The CMake file has the link's path, whichever toolkit is chosen.
    link.unlink()
    link.symlink_to(tmp_path / "8.5.0/cann")
    solo.build("--cann", home)
    assert imported(solo, AMCT_OPS_SOC="A2")[0] == "8.5.0"


def test_what_is_no_toolkit_is_refused_before_any_build(solo, cann, tmp_path):
    runtime = solo.write(tmp_path / f"nnrt/latest/{standin.ARCH_DIR}/ascend_nnrt_install.info", "")
    solo.write(tmp_path / "nnrt/set_env.sh", "")
    for folder, cause in (
        (tmp_path / "absent", "it is not a folder"),
        (solo.root, "it has no set_env.sh"),
        (cann["9.0.0"] / "opp", "it has no version"),
        (runtime.parents[1], "it has no version"),
    ):
        assert f"{folder} is no CANN toolkit: {cause}" in solo.fails(
            "--cann", f"{cann['8.5.0']},{folder}"
        )
    assert "are both CANN 9.0" in solo.fails("--cann", cann["9.0.0"], "--cann", cann["9.0.1"])
    assert not list(solo.root.glob("build/ascend*"))


def test_tests_run_with_each_toolkit(told, cann, tmp_path):
    note = f"print(a.value(), file=open({str(tmp_path / 'seen')!r}, 'a'))"
    told.write("a/tests/test_a.py", f"from amct_ops import a\ndef test_it(): {note}")
    told.run("test", "--cann", f"{cann['8.5.0']},{cann['9.0.0']}")
    assert (tmp_path / "seen").read_text() == "dav-2201 8.5.0\ndav-2201 9.0.0\n"


def looking_up(*names):
    strings = ", ".join(f'"{name}", "{name}GetWorkspaceSize"' for name in names)
    return returning("ARCH", f'const char *names[] = {{{strings}, "aclnnAlone"}};')


def defining(*names):
    return "".join(
        f"void {name}(void) {{}} void {name}GetWorkspaceSize(void) {{}}" for name in names
    )


def test_audit_names_each_aclnn_function_that_nothing_has(solo, tmp_path):
    old, new = (standin.make_toolkit(tmp_path / version, version) for version in ("8.5.0", "9.0.0"))
    library(solo, old / "lib64/libopapi.so", defining("aclnnAdd") + "void aclnnHalf(void) {}")
    library(solo, new / "lib64/libopapi_nn.so", defining("aclnnAdd", "aclnnNew", "aclnnHalf"))
    library(solo, "a/python/a/vendors/acme/op_api/lib/libcust_opapi.so", defining("aclnnOwn"))
    solo.write("a/a.c", looking_up("aclnnAdd", "aclnnHalf", "aclnnNew", "aclnnOwn"))
    # As in torch_npu's own library, the strings get a section of their own.
    solo.append("a/CMakeLists.txt", 'target_link_options(a PRIVATE "LINKER:--unique=.rodata.*")')
    solo.build("--cann", f"{old},{new}")
    wanted = "liba.so looks up aclnnHalf, aclnnNew, which neither the wheel nor CANN 8.5.0 has"
    assert [found["message"] for found in solo.last["findings"]] == [wanted]
    assert wanted in solo.run("inspect", solo.wheel, env={"ASCEND_HOME_PATH": str(old)}).stdout

    library(solo, old / "lib64/libopapi.so", defining("aclnnAdd", "aclnnNew", "aclnnHalf"))
    solo.build("--cann", old)
    assert codes(solo) == []
    solo.build()
    assert "has no libopapi.so" in solo.last["findings"][0]["fix"]
