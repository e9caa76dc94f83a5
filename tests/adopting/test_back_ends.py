"""A project that pip can build needs no settings, and gets its own wheel."""

import json
import shlex
import sys

import pytest

from trees import backdate, codes, device_code, follow_page, git, library, members, run, script

MODULE = """
    #include <Python.h>
    static PyObject *chip(PyObject *self, PyObject *none) { return PyUnicode_FromString(CHIP); }
    static PyMethodDef methods[] = {{"chip", chip, METH_NOARGS}, {0}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_C", 0, -1, methods};
    PyMODINIT_FUNC PyInit__C(void) { return PyModule_Create(&definition); }
"""
SETUP_PY = """
    import os
    from setuptools import Extension, setup
    from setuptools.command.build_py import build_py

    chip = os.environ.get("SOC_VERSION", "none")

    class WithInfo(build_py):
        def run(self):
            with open("acme/_info.py", "w") as stream:
                stream.write(f"CHIP = {chip!r}")
            super().run()

    module = Extension("acme._C", ["module.c"], define_macros=[("CHIP", f'"{chip}"')])
    setup(name="acme", version="1.2", packages=["acme"], ext_modules=[module],
          cmdclass={"build_py": WithInfo}, scripts=["acme-run"], py_modules=["single"],
          data_files=[("share/acme", ["module.c"])])
"""
PROJECT = '[project]\nname = "acme"\nversion = "1.2"\n'
SYSTEM = '[build-system]\nrequires = ["{}"]\nbuild-backend = "{}"\n'
BACK_ENDS = {
    "setuptools": {"setup.py": SETUP_PY, "acme-run": "#!python", "single.py": ""},
    "scikit-build-core": {
        "pyproject.toml": SYSTEM.format("scikit-build-core", "scikit_build_core.build")
        + PROJECT
        + '[tool.scikit-build]\nbuild-dir = "build/{wheel_tag}"\n'
        + 'cmake.define.CHIP = { env = "SOC_VERSION" }',
        "CMakeLists.txt": """
            cmake_minimum_required(VERSION 3.18)
            project(acme C)
            find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
            Python_add_library(_C MODULE module.c WITH_SOABI)
            set(FIRST_CHIP ${CHIP} CACHE STRING "It would outlive a change of chip")
            target_compile_definitions(_C PRIVATE CHIP="${FIRST_CHIP}")
            install(TARGETS _C DESTINATION acme)
        """,
    },
    "meson-python": {
        "pyproject.toml": SYSTEM.format("meson-python", "mesonpy") + PROJECT,
        "meson.build": """
            project('acme', 'c')
            python = import('python').find_installation(pure: false)
            chip = run_command('sh', 'chip.sh', check: true).stdout().strip()
            python.extension_module('_C', 'module.c', c_args: f'-DCHIP="@chip@"',
                                    subdir: 'acme', install: true)
            install_subdir('acme', install_dir: python.get_install_dir())
        """,
        "chip.sh": "echo $SOC_VERSION",
    },
}
ADDITIONS = ("/_ops_build/", "/_manifest.json")


def with_back_end(tree, name):
    files = {"module.c": MODULE, "acme/__init__.py": "from acme._C import chip", "acme/old.py": ""}
    for path, text in (files | BACK_ENDS[name]).items():
        tree.write(path, text)
    return tree


def pure(tree, code="", arguments="", settings=None):
    """A setuptools project with no library, whose setup.py first runs `code`."""
    tree.write("acme/__init__.py", "")
    start = "import os, pathlib, setuptools\nchip = os.environ.get('SOC_VERSION')\n"
    call = "setuptools.setup(name='acme', version='1', packages=['acme'], package_data={'': ['**']}"
    tree.write("setup.py", f"{start}{code}\n{call}, {arguments})")
    if settings is not None:
        tree.write("pyproject.toml", settings)
    return tree


def own_files(wheel):
    return {name for name in members(wheel) if not any(word in name for word in ADDITIONS)}


def shown(tree, code="print(acme.chip())", soc="ascend910b"):
    return tree.python("-c", f"import acme; {code}", env={"AMCT_OPS_SOC": soc}).stdout.strip()


def statuses(tree, *args, **options):
    tree.build(*args, **options)
    return [operator["status"] for operator in tree.last["operators"]]


def test_page_on_adopting_can_be_followed(empty):
    assert follow_page("adopting.md", empty) == 5


@pytest.mark.parametrize("name", BACK_ENDS)
def test_wheel_has_the_files_of_the_projects_own(empty, tmp_path, name):
    tree = with_back_end(empty, name)
    plain = tree.checkout(tmp_path / "plain")
    env = plain.env | {"SOC_VERSION": "Ascend910B1"}
    run([sys.executable, "-m", "build", "--no-isolation", "--wheel"], cwd=plain.root, env=env)
    assert statuses(tree) == ["built"]
    assert tree.wheel.name == plain.wheel.name
    assert own_files(tree.wheel) == {path for path in members(plain.wheel) if path[-1] != "/"}
    assert shown(tree) == "Ascend910B1"
    assert statuses(tree) == ["current"]

    (tree / "acme/old.py").unlink()
    assert statuses(tree, "--soc", "ascend950") == ["built"]
    assert "acme/old.py" not in members(tree.wheel)
    assert shown(tree, soc="ascend950") == "Ascend950PR_9599"


def test_one_wheel_for_two_chips_imports_rightly_on_each(empty):
    tree = with_back_end(empty, "setuptools")
    assert statuses(tree, "--soc", "910B3,ascend950", "--strip") == ["built", "built"]
    code = "import single; from acme._info import CHIP; print(CHIP, acme.chip())"
    assert shown(tree, code) == "Ascend910B3 Ascend910B3"
    assert shown(tree, code, "ascend950") == "Ascend950PR_9599 Ascend950PR_9599"
    assert "acme-1.2.data/scripts/acme-run" in members(tree.wheel)
    assert statuses(tree, "--soc", "910B3,ascend950") == ["current", "current"]


def test_other_commands_work_and_leave_the_project_as_it_was(empty):
    tree = pure(empty)
    tree.write("test/test_it.py", "import acme\ndef test_it():\n    assert acme._MANIFEST")
    git(tree.root, "init")
    before = git(tree.root, "status", "--short")
    assert "would build" in tree.run("--dry-run").stdout
    assert "not built" in tree.run("list").stdout
    assert tree.json("doctor", "--soc", "cpu")["error"] is None
    assert "1 passed" in tree.run("test", "--soc", "cpu", "--", "-p", "no:cacheprovider").stdout
    assert git(tree.root, "status", "--short") == before
    tree.write("pyproject.toml", "[tool.ops_build.backend]")
    assert "one project" in tree.fails("new", "more")
    tree.run("clean")
    assert not (tree / ".ops_build").exists()


def test_fresh_checkout_takes_the_result_from_the_cache(empty, tmp_path):
    tree = pure(empty, "pathlib.Path('acme/chip.txt').write_text(chip)")
    other = tree.checkout(tmp_path / "elsewhere/other")
    tree.build()
    assert statuses(other) == ["cached"]
    assert other.last["sha256"] == tree.last["sha256"]


def test_project_may_remove_its_own_build_folder_and_search_for_packages(empty):
    empty.write("acme/__init__.py", "")
    empty.write("setup.py", "import os, setuptools\nos.system('rm -rf build')\nsetuptools.setup()")
    empty.write("pyproject.toml", PROJECT)
    for name in ("one", "two"):
        empty.write(f"acme/{name}.py", "")
        assert empty.build() == {"acme": "built"}
    assert empty.metadata("top_level.txt").split() == ["acme"]


def test_search_for_namespace_packages_does_not_make_the_second_wheel_differ(empty):
    empty.write("acme/a.py", "")
    empty.write(
        "setup.py", "from setuptools import *\nsetup(name='a', packages=find_namespace_packages())"
    )
    empty.assert_as_clean()


def test_nested_setup_py_does_not_fill_the_projects_wheel(empty):
    empty.write("helper/setup.py", "import setuptools\nsetuptools.setup(py_modules=['helper'])")
    empty.write("helper/helper.py", "")
    pure(empty, "assert not os.system('cd helper && python3 setup.py build')").build()
    assert "helper.py" not in members(empty.wheel)


WRITE = "pathlib.Path(f'acme/{}').write_text(chip)"
# What setup.py does first, and the data files that a fresh clone's wheel for the 950 then has.
HABITS = {
    "a file for each chip": (WRITE.format("{chip}.bin"), {"Ascend950PR_9599.bin"}),
    "a file for one chip": ("if '910' in chip: " + WRITE.format("old.bin"), set()),
    "only if it is absent": (
        "if not os.path.exists('acme/t.bin'): " + WRITE.format("t.bin"),
        {"t.bin"},
    ),
    "behind a folder": (
        "if not os.path.isdir('acme/d'):\n  os.mkdir('acme/d'); open('acme/d/t.bin', 'w')",
        {"d/t.bin"},
    ),
    "every chip's, behind a stamp": (
        "if not os.path.exists('.done'):\n"
        "  for name in 'acme/ascend910b.bin', 'acme/ascend950.bin', '.done': open(name, 'w')",
        {"ascend910b.bin", "ascend950.bin"},
    ),
    "behind a stamp": (
        "if not os.path.exists('.done'):\n  open('acme/t.bin', 'w'); open('.done', 'w')",
        {"t.bin"},
    ),
}


@pytest.mark.parametrize("habit", HABITS)
def test_second_chip_gets_the_wheel_of_a_fresh_clone(empty, tmp_path, habit):
    code, expected = HABITS[habit]
    tree = pure(empty, code)
    fresh = tree.checkout(tmp_path / "fresh")
    tree.build()
    tree.build("--soc", "ascend950")
    assert {name[5:] for name in members(tree.wheel) if name.endswith(".bin")} == expected
    fresh.build("--soc", "ascend950", "--clean")
    assert members(tree.wheel) == members(fresh.wheel)
    assert statuses(tree, "--soc", "ascend950") == ["current"]


@pytest.mark.parametrize("act", ["edit", "track"])
def test_another_chips_file_ships_once_it_is_the_users(empty, act):
    tree = pure(empty, HABITS["a file for each chip"][0])
    git(tree.root, "init")
    tree.build()
    if act == "edit":
        tree.write("acme/Ascend910B1.bin", "mine")
    else:
        git(tree.root, "add", "acme")
    tree.build("--soc", "ascend950")
    assert "acme/Ascend910B1.bin" in members(tree.wheel)


def test_device_code_for_several_archs_imports_on_each(empty):
    tree = pure(empty)
    tree.write("acme/vendors/acme/op_impl/tbe/kernel/ascend950/k.o", device_code(0x990000))
    assert "dav-3510 device code, and none for ascend910b" in tree.fails()
    tree.write("acme/a5.o", device_code(0x990000))
    for name in ("one", "two"):
        library(tree, f"acme/vendors/{name}/libsame.so")
    tree.write("acme/vendors/acme/op_impl/a2.o", device_code(0x940000))
    tree.build()
    assert codes(tree) == []
    code = "import os; print(os.environ.get('ASCEND_CUSTOM_OPP_PATH'))"
    assert shown(tree, code) == shown(tree, code, "ascend950") == "None"
    assert tree.json("inspect", tree.wheel)["findings"] == []


def test_single_module_gets_a_wheel(empty):
    empty.write("acme.py", "")
    empty.write("setup.py", "import setuptools\nsetuptools.setup(name='a-b', version='1')")
    empty.build("--soc", "ascend950,cpu")
    assert shown(empty, "print(acme.__name__)", "cpu") == "acme"


def test_settings_reach_the_back_end(empty):
    hook = """
        import json, os, setuptools.build_meta
        def build_wheel(folder, config_settings, metadata_directory=None):
            names = ("SOC_VERSION", "NPU_ARCH", "LEVEL", "MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL")
            with open("acme/given.json", "w") as stream:
                json.dump([config_settings, *map(os.environ.get, names)], stream)
            return setuptools.build_meta.build_wheel(folder)
    """
    empty.write("own.py", hook)
    settings = """
        [build-system]
        requires = []
        build-backend = "own"
        backend-path = ["."]
        [tool.ops_build.backend]
        config_settings = { a.b = "{soc}", list = ["x", true] }
        environment = { SOC_VERSION = "{chip_lower}", LEVEL = 1 }
        for.ascend950.environment = { LEVEL = 2 }
    """
    pure(empty, settings=settings).build("--soc", "ascend950", "-j", "3")
    config = {"a.b": "ascend950", "list": ["x", "true"]}
    given = json.loads(members(empty.wheel)["acme/given.json"])
    assert given == [config, "ascend950pr_9599", "dav-3510", "2", "3", "3"]


@pytest.mark.parametrize("name", ["scikit-build-core", "meson-python"])
def test_job_budget_holds_inside_the_back_end(empty, tmp_path, name):
    tree = with_back_end(empty, name)
    sources = [tree.write(f"more{number}.c", "").name for number in range(3)]
    file = "meson.build" if name == "meson-python" else "CMakeLists.txt"
    listed = "', '".join(sources) if name == "meson-python" else " ".join(sources)
    gap = "', '" if name == "meson-python" else " "
    tree.write(file, (tree / file).read_text().replace("module.c", f"module.c{gap}{listed}"))
    busy = tmp_path / "busy"
    body = f'case "$*" in *-c*more*) mkdir {busy} || exit; sleep 0.2; rmdir {busy};; esac; cc "$@"'
    tree.build("-j", "1", env={"CC": str(script(tmp_path / "cc-alone", body))})
    assert shown(tree) == "Ascend910B1"


@pytest.mark.needs("ccache")
def test_doubtful_hit_of_the_projects_own_ccache_costs_one_second_run(empty):
    empty.write("a.c", 'asm(".include \\"a.inc\\"");')
    empty.write("a.inc", "")
    pure(empty, "assert not os.system('mkdir -p build && ccache cc -c a.c -o build/a.o')")
    # setup.py runs twice in a build, so even the first build has a hit.
    for name, expected in (("one", 1), ("two", 0)):
        empty.write(f"acme/{name}.py", "")
        assert empty.run().stderr.count("runs again") == expected


@pytest.mark.parametrize(("label", "version"), [("", "1+cpu"), ("label_soc = false", "1")])
def test_label_can_be_dropped(empty, label, version):
    pure(empty, settings=f"[tool.ops_build]\n{label}").build("--soc", "cpu")
    assert empty.wheel.name == f"acme-{version}-py3-none-any.whl"


def test_missing_requirements_are_named_with_the_line_that_installs_them(empty):
    requires = '["setuptools<1", "absent-tool>=2", "other; python_version < \'3\'"]'
    pure(empty, settings=f"[build-system]\nrequires = {requires}")
    line = shlex.join([sys.executable, "-m", "pip", "install", "absent-tool>=2", "setuptools<1"])
    assert line in empty.fails()
    assert line in empty.run("doctor", check=False).stdout
    allow = 'allow = ["build-requirement:setuptools", "build-requirement:absent-tool"]'
    empty.append("pyproject.toml", f"\n[tool.ops_build]\n{allow}")
    empty.build()
    pure(empty, arguments="setup_requires=['late']")
    assert "pip install late" in empty.fails()


def test_failure_shows_the_first_error_and_the_log_and_keeps_the_last_wheel(empty):
    tree = with_back_end(empty, "setuptools")
    tree.build()
    tree.append("module.c", "#error first\n" + "#warning noise\n" * 50)
    said = tree.fails()
    assert "#error first" in said
    assert "log: .ops_build/ascend910b/project/build.log" in said


@pytest.mark.parametrize(
    ("settings", "args", "words"),
    [
        ("", ["-DA=1"], "defines cannot be set"),
        ("", ["--debug"], "debug cannot be set"),
        ("[tool.ops_build.backend]\ntargets = ['a']", [], "the back end decides that"),
        ("[tool.ops_build]\nenvironment = {}", [], "or in [tool.ops_build.backend]"),
        ("\ufeff[tool.other]", [], "byte order mark"),
        (
            '[build-system]\nrequires = []\nbuild-backend = "absent"',
            [],
            "'absent' is not available",
        ),
        ('[build-system]\nbuild-backend = "absent"', [], "requires"),
    ],
)
def test_what_cannot_work_is_refused(empty, settings, args, words):
    assert words in pure(empty, settings=settings).fails(*args)


def test_chips_whose_wheels_have_different_names_cannot_share_one(empty):
    pure(empty)
    empty.write("setup.py", (empty / "setup.py").read_text().replace("'acme', v", "chip, v"))
    assert "different names" in empty.fails("--soc", "ascend910b,ascend950")


@pytest.mark.slow
def test_torch_extension_imports_and_pins_its_torch(empty, tmp_path):
    for wrapper in ("ccache", "sccache"):  # torch would put either before its compiler
        script(tmp_path / "wrappers" / wrapper, "exit 1")
    empty.env["PATH"] = f"{tmp_path / 'wrappers'}:{empty.env['PATH']}"
    source = """
        #include <Python.h>
        #include <c10/core/Device.h>
        static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_C"};
        PyMODINIT_FUNC PyInit__C() {
          PyObject* module = PyModule_Create(&definition);
          PyModule_AddStringConstant(module, "DEVICE", c10::Device("cpu").str().c_str());
          return module;
        }
    """
    empty.write("module.cpp", source)
    arguments = """
        ext_modules=[CppExtension('acme._C', ['module.cpp'], py_limited_api=True)],
        cmdclass={'build_ext': BuildExtension}, options={'bdist_wheel': {'py_limited_api': 'cp39'}}
    """
    pure(empty, "from torch.utils.cpp_extension import *", arguments).build("--soc", "cpu")
    assert "-cp39-abi3-linux_" in empty.wheel.name
    assert "Requires-Dist: torch==2." in empty.metadata()
    assert shown(empty, "import torch, acme._C; print(acme._C.DEVICE)", "cpu") == "cpu"
    assert statuses(empty, "--soc", "cpu", "--portable") == ["current"]
    assert "-cp39-abi3-manylinux_" in empty.wheel.name


def test_fresh_clone_with_a_version_from_git_is_current_and_shared(empty, tmp_path):
    settings = """
        [project]
        name = "acme"
        dynamic = ["version"]
        [tool.setuptools_scm]
        version_file = "acme/_version.py"
    """
    empty.write("pyproject.toml", settings)
    empty.write("setup.py", "import setuptools\nsetuptools.setup(packages=['acme'])")
    empty.write("acme/__init__.py", "")
    git(empty.root, "init")
    git(empty.root, "add", "--all")
    git(empty.root, "commit", "--message", "All")
    git(empty.root, "tag", "0.6.0")
    other = empty.checkout(tmp_path / "other")
    backdate(empty / "setup.py")  # so that git rewrites its index, as in a fresh clone
    assert [*statuses(empty), *statuses(empty), *statuses(other)] == ["built", "current", "cached"]
    assert other.wheel.name.startswith("acme-0.6.0-")
    git(empty.root, "rm", "--cached", "acme/__init__.py")
    assert statuses(empty) == ["built"]
