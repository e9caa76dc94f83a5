"""`commands`, placeholders, `preset`, `install_to` and `exclude`."""

import json
import random
import sys

import pytest

from amct_build.settings import placeholders
from habits import DEFINE, HEADER, word_operator
from trees import members, returning, run

EXTENSION = """
    from setuptools import Extension, setup
    setup(name="binding", packages=[], ext_modules=[Extension("liba", ["a.c"], [".."])])
"""


def commands(*lines):
    return f"commands = {json.dumps(lines)}\n"


def test_commands_stand_in_for_cmake_and_are_watched_and_cached(solo, tmp_path):
    (solo / "a/CMakeLists.txt").unlink()
    solo.write("a/a.c", returning("WORD MORE", '#include "../word.h"'))
    compile_line = 'cc -shared -fPIC -DMORE=\\"{chip}$ENDING\\" a.c -o {build}/liba.so'
    solo.write("a/op.toml", commands(compile_line))
    for word, ending in (("one", "."), ("two", "."), ("two", "!")):
        solo.write("word.h", f'#define WORD "{word} "')
        solo.env["ENDING"] = ending
        assert solo.build("--soc", "910B3") == {"a": "built"}
        assert solo.value("a") == f"{word} Ascend910B3{ending}"
    assert solo.build("--soc", "910B3") == {"a": "current"}
    assert solo.build("--soc", "910B4") == {"a": "built"}
    assert solo.checkout(tmp_path / "other").build("--soc", "910B3") == {"a": "cached"}


def test_commands_run_in_order_before_cmake_with_the_targets_python(solo):
    word_operator(solo, HEADER)
    lines = [
        "python3 -c 'import sys; print(sys.executable)' > {build}/python",
        'echo "#define WORD \\"$(cat {build}/python) ${ASCEND_OPP_PATH##*/}\\"" > {build}/word.h',
    ]
    solo.write("a/op.toml", commands(*lines))
    solo.build()
    assert solo.value("a") == f"{sys.executable} opp"


@pytest.mark.parametrize("folders", ["--build-lib {build}/made --build-temp {build}/objects", ""])
def test_setup_py_extension_ships_and_follows_its_headers(solo, folders):
    (solo / "a/CMakeLists.txt").unlink()
    solo.write("a/setup.py", EXTENSION)
    solo.write("a/a.c", returning("WORD", "#include <word.h>"))
    made = "{build}/made" if folders else "build/lib*"
    lines = [f"python3 setup.py build_ext {folders}", f"cp {made}/liba.*.so {{build}}/liba.so"]
    solo.write("a/op.toml", commands(*lines))
    for word in ("one", "two"):
        solo.write("word.h", f'#define WORD "{word}"')
        solo.build()
        assert solo.value("a") == word
        assert solo.build() == {"a": "current"}


def test_second_project_and_a_generated_module_ship_for_each_soc(solo):
    solo.write("second/more.c", "int more;")
    second = (
        "cmake_minimum_required(VERSION 3.16)\nproject(more C)\nadd_library(more SHARED more.c)"
    )
    solo.write("a/second/CMakeLists.txt", second.replace("more.c", "../../second/more.c"))
    lines = [
        "cmake -S second -B {build}/second -DCMAKE_LIBRARY_OUTPUT_DIRECTORY={build}",
        "cmake --build {build}/second",
        "echo \"SOC = '{soc}'\" > python/a/info.py",
    ]
    solo.write("a/op.toml", commands(*lines))
    for status in ("built", "current"):
        assert solo.build("--soc", "ascend950,cpu") == {"a": status}
    files = members(solo.wheel)
    for soc in ("ascend950", "cpu"):
        assert files[f"amct_ops/_socs/{soc}/a/info.py"] == f"SOC = '{soc}'\n".encode()
        assert f"amct_ops/_socs/{soc}/a/libmore.so" in files


def test_failing_command_is_named(solo):
    solo.build()
    solo.write("a/op.toml", commands("echo no luck; exit 3", "touch ran-on"))
    error = solo.fails()
    assert "a failed to run `echo no luck; exit 3` for ascend910b" in error
    assert "\n    no luck" in error
    assert "in: a/op.toml" in error
    assert not (solo / "a/ran-on").exists()
    solo.write("a/op.toml", commands("ls {torch_npu}"))
    assert "torch_npu is not installed" in solo.fails()


# Each prints <VALUE/x>, as one word.
QUOTINGS = [
    "printf '<%s>' {build}/x",
    'printf "<%s>" "{build}/x"',
    "printf '<%s>' '{build}/x'",
    'printf %s "<$(printf %s {build}/x)>"',
    'printf %s "<$(printf %s "{build}")/x>"',
    "printf %s \"<`printf %s '{build}'`/x>\"",
    ": \"it's (\" '\\' \\\"; (printf '<%s>' {build}/x)",
]


@pytest.mark.parametrize("line", QUOTINGS)
def test_value_stays_one_word_of_text_however_it_is_quoted(tmp_path, line):
    chance = random.Random(0)
    parts = [*" \t'\"$`\\;&|*?(){}<>#!~", "$(touch ran)", "{soc}", "算"]
    for _ in range(20):
        value = "/" + "".join(chance.choices(parts, k=6)) + "."
        filled = placeholders.fill_shell_line(line, {"build": value, "soc": "cpu"})
        env = {placeholders.shell_variable("build"): value}
        assert run(["bash", "-c", filled], env=env, cwd=tmp_path).stdout == f"<{value}/x>"
    assert not list(tmp_path.iterdir())


def test_commands_work_under_an_odd_folder(solo, tmp_path):
    odd = solo.checkout(tmp_path / 'it\'s $(touch ran) ; "x"/tree')
    odd.write("a/op.toml", commands("cc -shared -DARCH='\"{npu_arch}\"' a.c -o {build}/liba.so"))
    (odd / "a/CMakeLists.txt").unlink()
    odd.build()
    assert odd.value("a") == "dav-2201"
    assert not list(tmp_path.rglob("ran"))


def test_only_a_known_word_in_braces_is_a_placeholder(solo):
    word_operator(solo, 'string(REPLACE "$" "S" word "${WORD} ${NPU_ARCH}${UNSET}")' + DEFINE)
    defines = (
        'WORD = "{chip_lower} ${soc} {{bulid}} {1}", NPU_ARCH = "{soc}", UNSET = "{torch_npu}/x"'
    )
    solo.write("a/op.toml", f"defines = {{ {defines} }}")
    solo.run("--soc", "ascend950")
    assert solo.value("a") == "ascend950pr_9599 S{soc} {bulid} {1} ascend950"


def test_preset_gives_its_variables_but_not_its_folders(solo):
    word_operator(solo, 'set(word "${ONE} ${TWO} ${CMAKE_BUILD_TYPE} ${NPU_ARCH}")' + DEFINE)
    base = {"name": "base", "hidden": True, "cacheVariables": {"ONE": "base", "NPU_ARCH": "old"}}
    preset = {"name": "default", "inherits": "base", "binaryDir": "${sourceDir}/build_out"}
    solo.write("a/op.toml", 'preset = "default"\ndefines = { TWO = "define" }')
    for variables, build_type in (({}, "Release"), ({"CMAKE_BUILD_TYPE": "Debug"}, "Debug")):
        preset["cacheVariables"] = {"TWO": "preset", **variables}
        presets = {"version": 3, "configurePresets": [base, preset]}
        solo.write("a/CMakePresets.json", json.dumps(presets))
        solo.build()
        assert solo.value("a") == f"base define {build_type} dav-2201"
    assert not (solo / "a/build_out").exists()
    solo.write("a/op.toml", 'preset = "fast"')
    error = solo.fails()
    assert '"fast"' in error
    assert "fix: set preset to a name" in error


def test_install_to_and_exclude_choose_what_ships(solo):
    cmake = """
        install(FILES a.c DESTINATION include)
        install(FILES a.c DESTINATION share RENAME table.txt)
        install(FILES a.c DESTINATION share RENAME notes.md)
    """
    solo.add("a", cmake)
    for name in ("csrc/x.cpp", "deep/er/notes.md", "deep/tests/x.py", "tests/y.py", "deep/kept.py"):
        solo.write(f"a/python/a/{name}", "")
    exclude = 'exclude = ["include/", "*.md", "csrc/*", "**/tests/**"]'
    solo.write("a/op.toml", f'install = true\ninstall_to = "amct_ops/a/data"\n{exclude}')
    solo.build()
    assert solo.files == {"a/__init__.py", "a/liba.so", "a/deep/kept.py", "a/data/share/table.txt"}


def test_file_outside_the_package_cannot_differ_between_socs(solo):
    cmake = 'file(WRITE ${CMAKE_BINARY_DIR}/chip.txt "${WHAT}")\n'
    solo.add("a", cmake + "install(FILES ${CMAKE_BINARY_DIR}/chip.txt DESTINATION share)")
    settings = 'install = true\ninstall_to = "."\ndefines = {{ WHAT = "{}" }}'
    solo.write("a/op.toml", settings.format("same"))
    solo.build("--soc", "all")
    assert members(solo.wheel)["share/chip.txt"] == b"same"
    solo.write("a/op.toml", settings.format("{soc}"))
    assert "share/chip.txt differs between SOCs" in solo.fails("--soc", "all")
