"""`--portable` and `--strip`: tags that are wide but true, and symbols beside the wheel."""

import json
import platform
import re
import shutil
import sys
import sysconfig
import tarfile

import pytest

from trees import SETUP_PY, codes, device_code, embedding, library, members, returning, run

HERE = f"cp3{sys.version_info.minor}"
MODULE = """
    #include <Python.h>
    static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_native"};
    PyObject *PyInit__native(void) { %s return PyModule_Create(&module); }
"""


def tags(tree):
    return tree.wheel.stem.split("-")[2:]


def add_module(tree, name, source, ending, limit):
    tree.write(f"a/{name}.c", source)
    cmake = f"""
        add_library(for{name} MODULE {name}.c)
        set_target_properties(for{name} PROPERTIES OUTPUT_NAME {name} PREFIX "" SUFFIX {ending})
        target_include_directories(for{name} PRIVATE {sysconfig.get_path("include")})
        target_compile_definitions(for{name} PRIVATE {limit and f"Py_LIMITED_API={limit}"})
    """
    tree.append("a/CMakeLists.txt", cmake)


@pytest.mark.parametrize(
    ("source", "flags"),
    [
        ("int plain;", []),
        ("#include <sys/random.h>\nlong f(void *p) { return getrandom(p, 1, 0); }", []),
        ("void *dlopen(const char *, int); void *f(void) { return dlopen(0, 1); }", ["-ldl"]),
    ],
    ids=["nothing", "getrandom", "dlopen"],
)
def test_platform_is_the_one_that_auditwheel_finds(solo, source, flags):
    library(solo, "a/python/a/libuser.so", source, *flags)
    solo.build("--portable")
    shown = run([sys.executable, "-m", "auditwheel", "show", solo.wheel]).stdout
    assert tags(solo) == ["py3", "none", re.search(r'"(manylinux_\w+)"', shown)[1]]
    assert f"Tag: {'-'.join(tags(solo))}\n" in solo.metadata("WHEEL")


@pytest.mark.parametrize(
    "name", ["librare.so", "libruntime_utils.so", "libtorch_extra.so", "libacl.so.1"]
)
def test_library_that_not_every_linux_has_keeps_the_plain_platform(solo, name):
    library(solo, "a/python/a/libuser.so", "", library(solo, f"../{name}"))
    solo.build("--portable")
    assert tags(solo) == ["py3", "none", f"linux_{platform.machine()}"]
    assert f"PyPI refuses: libuser.so needs {name}" in solo.last["findings"][-1]["message"]
    assert "torch" not in solo.metadata()


@pytest.mark.parametrize(
    ("ending", "limit", "body", "expected"),
    [
        (".abi3.so", "0x03090000", "", ["cp39", "abi3"]),
        (".abi3.so", "0x03090000", "int Py_IsNone(void *); (Py_IsNone)(0);", ["cp310", "abi3"]),
        (".abi3.so", "", "", [HERE, "abi3"]),
        (".abi3.so", "", "PyInterpreterState_Main();", [HERE, HERE]),
        (".so", "", "", [HERE, HERE]),
    ],
    ids=["limited", "later symbol", "limit unknown", "unstable symbol", "not named abi3"],
)
def test_python_tag_is_as_wide_as_the_extension_allows(solo, ending, limit, body, expected):
    if "IsNone" in body:  # past the header, which would refuse it
        body = 'int later(void) __asm__("Py_IsNone"); later();'
    add_module(solo, "_native", MODULE % body, ending, limit)
    solo.build("--portable")
    assert tags(solo)[:2] == expected


def test_module_does_not_get_the_abi3_version_of_another(solo):
    add_module(solo, "_old", MODULE % "", ".abi3.so", "0x03090000")
    add_module(solo, "_new", "#define Py_LIMITED_API 0x030A0000" + MODULE % "", ".abi3.so", "")
    solo.build("--portable")
    assert tags(solo)[:2] == [HERE, "abi3"]


def test_setup_py_that_asks_for_abi3_is_told_of_the_flag(solo):
    options = 'options={"bdist_wheel": {"py_limited_api": "cp39"}}, distclass'
    solo.write("setup.py", SETUP_PY.replace("distclass", options))
    solo.build()
    assert [finding["fix"] for finding in solo.last["findings"]] == ["build with --portable"]
    solo.build("--portable")
    assert codes(solo) == []


@pytest.mark.slow
def test_npu_wheel_for_every_chip_is_fit_for_pypi(solo, runtime):
    solo.env["ASCEND_HOME_PATH"] = str(runtime)
    cmake = (
        "target_link_libraries(a -Wl,--no-as-needed $ENV{ASCEND_HOME_PATH}/lib64/libascendcl.so)"
    )
    solo.append("a/CMakeLists.txt", cmake)
    solo.write("README.md", "Operators.")
    solo.write("pyproject.toml", '[project]\nname="amct_ops"\nversion="1.0"\nreadme="README.md"')
    solo.build("--soc", "all", "--portable")
    assert re.fullmatch(r"amct_ops-1\.0-py3-none-manylinux_2_\d+_\w+\.whl", solo.wheel.name)
    run([sys.executable, "-m", "twine", "check", "--strict", solo.wheel])


def test_executable_stack_keeps_the_plain_platform(solo):
    library(solo, "a/python/a/libstack.so", "", "-Wl,-z,execstack")
    solo.build("--portable")
    assert codes(solo) == ["executable-stack", "not-portable"]
    assert tags(solo)[2] == f"linux_{platform.machine()}"


def test_code_for_this_machines_processor_keeps_the_plain_platform(solo):
    option = "-mcpu=native" if platform.machine() == "aarch64" else "-march=native"
    solo.append("a/CMakeLists.txt", f"target_compile_options(a PRIVATE {option})")
    solo.build("--portable")
    assert codes(solo) == ["not-portable"]
    assert tags(solo)[2] == f"linux_{platform.machine()}"


def test_strip_never_ships_a_library_that_objcopy_damaged(solo):
    path = library(solo, "a/python/a/libvendor.so", "int table[4000] = {5};", "-Wl,-soname,libv.so")
    edits = ["--set-soname libvendor.so", "--add-needed libm.so.6", "--set-rpath $ORIGIN/../x.libs"]
    for edit in edits:
        run(["patchelf", *edit.split(), path], env=solo.env)
    solo.append("a/python/a/__init__.py", "ctypes.CDLL(__path__[0] + '/libvendor.so')")
    done = solo.run("--strip", check=False)
    if done.returncode:  # it depends on the versions of patchelf and objcopy
        assert "libvendor.so cannot be stripped" in done.stderr
        solo.write("pyproject.toml", '[tool.ops_build]\nallow = ["not-stripped:libvendor.so"]')
        solo.build("--strip")
    assert solo.value("a") == "dav-2201"


def test_builds_that_come_out_the_same_are_stored_once(solo):
    solo.build("--soc", "all")
    assert {name.split("/")[1] for name in solo.files} == {"ascend910b", "ascend950"}
    assert solo.value("a", env={"AMCT_OPS_SOC": "A3"}) == "dav-2201"


def test_stripped_wheel_keeps_device_code_and_its_symbols_lie_beside_it(solo):
    kernel = device_code(0x940000)
    before = f"{embedding(kernel)}\nstatic const char *secret_name(void) {{ return ARCH; }}"
    solo.write("a/a.c", returning("secret_name()", before))
    solo.write("a/python/a/k.o", kernel)
    solo.append("a/CMakeLists.txt", "target_link_options(a PRIVATE -Wl,--build-id)")
    solo.build("--strip", "--debug")
    shipped = members(solo.wheel)
    assert b"secret_name" not in shipped["amct_ops/a/liba.so"]
    assert kernel in shipped["amct_ops/a/liba.so"]
    assert shipped["amct_ops/a/k.o"] == kernel
    assert solo.value("a") == "dav-2201"

    archive = solo.wheel.with_suffix(".debug.tar.gz")
    assert solo.last["debug_archive"] == str(archive)
    notes = run(["readelf", "-n", solo / "staging/amct_ops/a/liba.so"]).stdout
    build_id = re.search(r"Build ID: (\w+)", notes)[1]
    with tarfile.open(archive) as opened:
        part = opened.extractfile(f".build-id/{build_id[:2]}/{build_id[2:]}.debug")
        assert b"secret_name" in part.read()

    first = archive.read_bytes()
    archive.unlink()
    solo.build("--strip", "--debug")
    assert archive.read_bytes() == first
    solo.build()
    assert list((solo / "dist").iterdir()) == [solo.wheel]


@pytest.mark.needs("gdb")
def test_gdb_reads_the_debug_archive(solo, tmp_path):
    solo.append("a/CMakeLists.txt", "target_link_options(a PRIVATE -Wl,--build-id)")
    solo.build("--strip", "--debug")
    shutil.unpack_archive(solo.last["debug_archive"], tmp_path / "symbols")
    gdb = ["gdb", "-batch", "-nx", "-ex", "info line value", solo / "staging/amct_ops/a/liba.so"]
    assert "a.c" not in run(gdb).stdout
    assert "a.c" in run([*gdb, "-iex", f"set debug-file-directory {tmp_path}/symbols"]).stdout


@pytest.mark.parametrize(
    ("args", "flags", "said"),
    [([], "", None), (["--debug"], "", "debug"), ([], "-fsanitize=address", "address sanitizer")],
)
def test_wheel_that_is_no_release_says_so(solo, args, flags, said):
    solo.build(*args, env={"CFLAGS": flags})
    manifest = json.loads(members(solo.wheel)["amct_ops/_manifest.json"])
    assert manifest.get("not_a_release") == said
    assert (f"not a release: {said}" in solo.run("inspect", solo.wheel).stdout) == bool(said)
