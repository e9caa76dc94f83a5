"""Wheels for aarch64, built on x86_64 and run under qemu-user."""

import os
import platform
import re
import sys
from pathlib import Path

import pytest

from amct_build.system.elf import has_symbols_to_strip, read_binary
from trees import REPOSITORY, codes, run

TARGET = Path(sys.prefix, "aarch64")
PAGE = (REPOSITORY / "docs/cross-building.md").read_text()
_, WRITING, *USING = re.findall(r"^```sh\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="it builds on x86_64"),
    pytest.mark.needs("aarch64-linux-gnu-g++", "qemu-aarch64"),
]


@pytest.fixture
def crossing(empty):
    if not TARGET.is_dir():
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("needs a Python for aarch64; .ci/run says where to get it")
    run(["bash", "-euc", WRITING], cwd=empty.root, env=empty.env | {"TARGET": str(TARGET)})
    return empty


def test_page_gives_a_stripped_scaffold_that_computes(crossing):
    crossing.run("new", "squared_error")
    shown = run(["bash", "-euc", "".join(USING)], cwd=crossing.root, env=crossing.env).stdout
    assert shown.endswith("tensor([4., 9.])\n")
    assert f"`dist/{crossing.wheel.name}`" in PAGE
    (path,) = (crossing / "staging").rglob("*.so")
    assert read_binary(path, path.name).machine == "aarch64"
    assert not has_symbols_to_strip(path)


def test_audit_and_tags_follow_the_target(crossing):
    crossing.write("ops_init.py", "")
    crossing.add("a")
    python = ["--soc", "cpu", "--python", "./python-aarch64", "--portable"]
    assert "liba.so is x86_64 code, but the wheel is for aarch64" in crossing.fails(*python)

    flags = [*python, f"-DCMAKE_TOOLCHAIN_FILE={crossing / 'aarch64.cmake'}"]
    crossing.build(*flags)
    assert re.search(r"-py3-none-manylinux\w+_aarch64\.whl", crossing.wheel.name)
    assert codes(crossing) == []
    assert crossing.json("inspect", crossing.wheel)["manifest"]["compiler"] is None

    # This machine's libz is none for the target.
    stub = ["aarch64-linux-gnu-gcc", "-shared", "-Wl,-soname,libz.so.1", "-xc", os.devnull]
    run([*stub, "-o", crossing / "../libz.so.1"])
    crossing.append(
        "a/CMakeLists.txt",
        f"target_link_libraries(a -Wl,--no-as-needed {crossing.root.parent}/libz.so.1)",
    )
    assert f"liba.so needs {TARGET.resolve()}/lib/libz.so.1" in crossing.fails(
        *flags, "-DCMAKE_SKIP_RPATH=ON"
    )
