"""One CMake project with ordinary packages, adopted with one table."""

import re
import sys
import sysconfig

import pytest

import standin
from trees import SETUP_PY, device_code, embedding, follow_page, members, run

TORCH = f"{sysconfig.get_path('platlib')}/torch"


def libraries(project):
    return {name for name in members(project.wheel) if name.endswith(".so")}


def test_page_on_adopting_can_be_followed(empty):
    assert follow_page("cmake-projects.md", empty) == 6
    run([sys.executable, "-m", "build", "-n", "-w"], cwd=empty.root, env=empty.env)


# The CMake code, the table's further lines, where Python looks, and where the other library lies.
SHAPES = {
    "libraries at the top of the build folder": ("", "", "libacme.so", "libkernels.so"),
    "prefix is the package": (
        "install(TARGETS acme kernels DESTINATION ${CMAKE_INSTALL_PREFIX})",
        "install = true",
        "libacme.so",
        "libkernels.so",
    ),
    "prefix is forced": (
        'set(CMAKE_INSTALL_PREFIX ${CMAKE_SOURCE_DIR}/out CACHE PATH "" FORCE)\n'
        "install(TARGETS acme DESTINATION ${CMAKE_INSTALL_PREFIX}/ext)\ninstall(TARGETS kernels)",
        "install = true",
        "ext/libacme.so",
        "lib/libkernels.so",
    ),
    "prefix is the wheel's root": (
        "install(TARGETS acme DESTINATION acme)\ninstall(TARGETS kernels DESTINATION acme/lib)\n"
        "install(TARGETS kernels DESTINATION lib)\ninstall(FILES csrc/acme.c DESTINATION include)",
        'install = true\ninstall_to = "."\nexclude = ["lib/*", "include"]',
        "libacme.so",
        "lib/libkernels.so",
    ),
    "helper is not installed": (
        "install(TARGETS acme DESTINATION ext)",
        "install = true",
        "ext/libacme.so",
        "libkernels.so",
    ),
    "installs into its sources": (
        "install(TARGETS acme kernels DESTINATION ${CMAKE_SOURCE_DIR}/python/acme/lib)",
        "install = true",
        "lib/libacme.so",
        "lib/libkernels.so",
    ),
    "links into its sources": (
        "set_target_properties(acme kernels PROPERTIES\n"
        "  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_SOURCE_DIR}/python/acme/lib)",
        "",
        "lib/libacme.so",
        "lib/libkernels.so",
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_libraries_lie_where_its_python_looks(project, tmp_path, shape):
    cmake, settings, opened, other = SHAPES[shape]
    project.append("CMakeLists.txt", cmake)
    project.write("python/acme/where.py", f"NAME = {opened!r}")
    project.adopt(settings)
    fresh = project.checkout(tmp_path / "a/fresh/checkout")
    assert project.build() == {"acme": "built"}
    assert project.last["findings"] == []
    assert libraries(project) == {f"acme/{opened}", f"acme/{other}"}
    assert {name.split("/")[0] for name in members(project.wheel)} == {"acme", "acme-0.3.dist-info"}
    assert project.show() == "Ascend910B1"
    assert project.build() == {"acme": "current"}
    assert fresh.build() == {"acme": "cached"}
    assert fresh.last["sha256"] == project.last["sha256"]

    project.build("--soc", "ascend910b,ascend950")
    assert project.show(AMCT_OPS_SOC="ascend910b") == "Ascend910B1"
    assert project.show(AMCT_OPS_SOC="ascend950") == "Ascend950PR_9599"


def test_usual_variables_are_given_and_can_be_overridden(project, tmp_path):
    names = "SOC_VERSION ASCEND_COMPUTE_UNIT CMAKE_ASC_ARCHITECTURES ASCEND_CANN_PACKAGE_PATH"
    names += " ASCEND_HOME_PATH TORCH_PATH TORCH_NPU_PATH PYTHON_EXECUTABLE PYTHON_INCLUDE_PATH"
    project.write(tmp_path / "site/pybind11/share/cmake/pybind11/pybind11Config.cmake", "")
    cmake = f"""
        find_package(pybind11 REQUIRED)
        foreach(name {names} NPU_ARCH Torch_DIR)
          if(DEFINED ${{name}})
            file(APPEND ${{CMAKE_BINARY_DIR}}/seen "${{name}}=${{${{name}}}}\\n")
          endif()
        endforeach()
    """
    project.append("CMakeLists.txt", cmake)
    project.env["PYTHONPATH"] = str(tmp_path / "site")

    def seen(soc, folder):
        project.build("--soc", soc)
        lines = (project / f"build/{folder}/acme/seen").read_text().splitlines()
        return dict(line.split("=") for line in lines)

    project.adopt()
    assert seen("910_9391", "ascend910_93") == {
        "SOC_VERSION": "Ascend910_9391",
        "ASCEND_COMPUTE_UNIT": "ascend910_93",
        "CMAKE_ASC_ARCHITECTURES": "dav-2201",
        "NPU_ARCH": "dav-2201",
        "ASCEND_CANN_PACKAGE_PATH": project.env["ASCEND_HOME_PATH"],
        "ASCEND_HOME_PATH": project.env["ASCEND_HOME_PATH"],
        "TORCH_PATH": TORCH,
        "Torch_DIR": f"{TORCH}/share/cmake/Torch",
        "PYTHON_EXECUTABLE": sys.executable,
        "PYTHON_INCLUDE_PATH": sysconfig.get_path("include"),
    }
    assert "ASCEND_COMPUTE_UNIT" not in seen("cpu", "cpu")
    project.adopt('defines = { SOC_VERSION = "{chip_lower}", NPU_ARCH = "{soc}" }')
    project.env["PYTHONPATH"] += f":{standin.NPU_SITE}"
    found = seen("Ascend910B2C", "ascend910b")
    assert (found["SOC_VERSION"], found["NPU_ARCH"]) == ("ascend910b2c", "ascend910b")
    assert found["TORCH_NPU_PATH"] == f"{standin.NPU_SITE}/torch_npu"


@pytest.mark.parametrize("socs", ["ascend950", "ascend910b,ascend950"])
def test_each_package_and_module_gets_its_socs_files(project, socs):
    cmake = """
        install(TARGETS acme kernels DESTINATION acme)
        file(WRITE ${CMAKE_BINARY_DIR}/acme_chip.py "CHIP = '${SOC_VERSION}'")
        install(FILES ${CMAKE_BINARY_DIR}/acme_chip.py DESTINATION .)
    """
    project.append("CMakeLists.txt", cmake)
    own = {"__main__.py": "print('own main')", "_runtime.py": "", "_manifest.json": "[]"}
    for name, text in own.items():
        project.write(f"python/acme/{name}", text)
    project.write("extra/__init__.py", "from extra.soc import SOC")
    commands = """commands = ["echo SOC = \\\\'{soc}\\\\' > extra/soc.py"]"""
    project.adopt(f'install = true\ninstall_to = "."\n{commands}', '["python/acme", "extra"]')
    project.build("--soc", socs)
    project.env["AMCT_OPS_SOC"] = "ascend950"

    assert (
        project.show("import extra, sys; print(extra.SOC, 'acme' in sys.modules)")
        == "ascend950 False"
    )
    assert project.show("import acme_chip; print(acme_chip.CHIP)") == "Ascend950PR_9599"
    resource = "importlib.resources.files(acme).joinpath('_manifest.json').read_text()"
    assert (
        project.show(f"import acme, importlib.resources; print({resource}, acme.__doc__)")
        == "[] Acme."
    )
    assert project.python("-m", "acme").stdout == "own main\n"
    manifest = project.json("inspect", project.wheel)["manifest"]
    assert [soc["name"] for soc in manifest["socs"]] == socs.split(",")

    refused = project.python("-c", "import extra", env={"AMCT_OPS_SOC": "cpu"}, check=False)
    assert bool(refused.returncode) == ("," in socs)


def test_import_is_checked_and_the_wheel_is_audited(project):
    project.append(
        "CMakeLists.txt", f"target_link_libraries(acme -Wl,--no-as-needed {TORCH}/lib/libc10.so)"
    )
    project.append("csrc/kernels.c", embedding(device_code(0x940000)))
    project.adopt()
    project.build()
    refused = project.python("-c", "import acme", env={"AMCT_OPS_SOC": "950"}, check=False)
    assert re.search(r"ImportError: acme \S+ was built for ascend910b", refused.stderr)
    assert "holds dav-2201 device code, but ascend950 needs" in project.fails("--soc", "ascend950")

    project.build("--soc", "ascend910b,ascend910_93")
    (project / "staging/torch").symlink_to(TORCH)
    code = "import ctypes; ctypes.CDLL('acme/_socs/ascend910b/acme/libacme.so')"
    run([sys.executable, "-c", code], cwd=project / "staging")


def test_metadata_comes_from_its_own_setup_py(project):
    text = SETUP_PY.replace('"amct_ops"', '"acme"').replace('"staging"', '"python"')
    local = "'2+' + __import__('os').environ['SOC_VERSION']"
    project.write("setup.py", text.replace('"1.0.0"', local))
    project.write("pyproject.toml", '[tool.ops_build.project]\npackages = ["python/acme"]')
    project.build()
    assert project.wheel.name.startswith("acme-2+ascend910b1-")


def test_its_tests_run_against_the_wheel_and_clean_leaves_its_sources(project):
    (project / "python/acme").rename(project / "acme")
    project.adopt(packages='["acme"]')
    project.write("tests/test_it.py", "import acme\ndef test_it(): assert acme.value() == ''")
    before = set(project.root.rglob("*.*"))
    assert "1 passed" in project.run("test", "--soc", "cpu", cwd=project / "csrc").stdout
    assert (
        "1 passed" in project.run("test", "--soc", "cpu", "acme", "--", "-pno:cacheprovider").stdout
    )
    project.run("clean")
    assert not (project / "staging").exists()
    assert not (project / "build").exists()
    assert before <= set(project.root.rglob("*.*"))


def test_renamed_package_leaves_staging(project):
    project.write("extra/__init__.py", "")
    project.adopt(packages='["python/acme", "extra"]')
    project.build()
    project.adopt()
    project.build()
    assert [path.name for path in (project / "staging").iterdir()] == ["acme"]


def test_table_that_is_offered_has_the_packages_and_builds(project):
    project.append("CMakeLists.txt", "install(TARGETS acme kernels DESTINATION acme)")
    for name in ("tests", "third_party/dep", "python/acme/inner", "extra"):
        project.write(f"{name}/__init__.py", "")
    table = [line.strip() for line in project.fails().splitlines() if line.startswith("    ")]
    assert table[1:] == [
        'packages = ["extra", "python/acme"]',
        "install = true",
        'install_to = "."',
    ]
    project.write("pyproject.toml", "\n".join(table))
    project.build()
    assert project.show() == "Ascend910B1"


@pytest.mark.parametrize(
    ("settings", "packages", "cause"),
    [
        ("", '["python/acmee"]', "'python/acmee' is not a folder"),
        ("", '["."]', "cannot be a package's folder"),
        ("", '["python/acme", "csrc/acme"]', "'csrc/acme' is not a folder"),
        ('install = true\ninstall_to = "../out"', '["python/acme"]', "a folder inside the wheel"),
        ('install = true\ninstall_to = "/usr/lib"', '["python/acme"]', "a folder inside the wheel"),
        (
            'install = true\ninstall_to = "a/../../b"',
            '["python/acme"]',
            "a folder inside the wheel",
        ),
        ('preset = "fast"', '["python/acme"]', "presets"),
        ('commands = ["true", "echo no luck; exit 3"]', '["python/acme"]', "no luck"),
        ("package = 'acme'", '["python/acme"]', "belongs in [tool.ops_build]"),
    ],
)
def test_bad_table_names_its_cause_and_changes_nothing(project, settings, packages, cause):
    project.adopt()
    project.build()
    project.adopt(settings, packages)
    assert cause in project.fails()
