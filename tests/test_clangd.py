"""The real clangd, on Ascend C, through build/compile_commands.json."""

import json
import re
import shutil

import pytest

from trees import REPOSITORY, run

CMAKE = """
    cmake_minimum_required(VERSION 3.18)
    find_package(ASC REQUIRED)
    project(a LANGUAGES ASC C)
    add_library(a SHARED a.c npu.asc)
    target_include_directories(a PRIVATE "$<$<COMPILE_LANGUAGE:ASC>:${CMAKE_SOURCE_DIR}/my inc>")
    target_compile_definitions(a PRIVATE ARCH="" $<$<COMPILE_LANGUAGE:ASC>:TILE=8>)
    target_compile_options(a PRIVATE $<$<COMPILE_LANGUAGE:ASC>:--npu-arch=${NPU_ARCH}>)
"""
TEMPLATE = REPOSITORY / "tools/amct_build/resources/templates/my_op/op_kernel"


def errors_in(tree, name):
    done = run(["clangd", f"--check={name}", "--check-lines=1"], cwd=tree.root, check=False)
    assert "All checks completed" in done.stderr
    return re.findall(r"(?m)^E\[.*?\] (.*)", done.stderr)


@pytest.mark.needs("clangd")
@pytest.mark.parametrize("generator", ["Unix Makefiles", "Ninja"])
def test_clangd_understands_a_kernel_and_finds_its_mistakes(solo, tmp_path, generator):
    solo.env["CMAKE_GENERATOR"] = generator
    solo.write("a/CMakeLists.txt", CMAKE)
    solo.write("a/python/a/__init__.py", "")
    shutil.copytree(TEMPLATE, solo / "a/my inc")
    solo.write("a/npu.asc", (TEMPLATE / "npu.asc").read_text() + "static_assert(TILE == 8);\n")
    solo.build()
    tree = solo.checkout(tmp_path / "other")
    assert tree.build() == {"a": "cached"}
    assert errors_in(tree, "a/npu.asc") == []

    tree.append("a/npu.asc", "void Wrong(AscendC::TPipe pipe) { pipe.InitBufer(); }")
    assert "no member named 'InitBufer' in 'AscendC::TPipe'" in errors_in(tree, "a/npu.asc")[0]
    commands = json.loads((tree / "build/compile_commands.json").read_text())
    (host,) = (command for command in commands if command["file"].endswith("a.c"))
    assert "-fPIC" in host["arguments"]
