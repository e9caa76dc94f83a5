"""Each message that docs/troubleshooting.md quotes is one that users really get."""

import re

import pytest

from trees import OPS_BUILD, REPOSITORY, device_code, empty_environment, library, returning, run

MESSAGE_TABLE = re.compile(r"^\| Message \|.*\n((?:\|.*\n)+)", re.MULTILINE)
QUOTED = re.compile(r"^\| `(.+?)` \|", re.MULTILINE)  # | `unknown SOC` |


def in_an_empty_folder(tree):
    folder = tree.root.parent / "nothing"
    folder.mkdir()
    return tree.fails(cwd=folder)


def without_a_toolkit(tree):
    del tree.env["ASCEND_HOME_PATH"]
    return tree.fails()


def with_a_misspelled_key(tree):
    tree.write("pyproject.toml", "[tool.ops_build]\njbos = 2")
    return tree.fails()


def with_a_missing_python_package(tree):
    command = 'execute_process(COMMAND python3 -c "import absent" COMMAND_ERROR_IS_FATAL ANY)'
    tree.append("a/CMakeLists.txt", command)
    return tree.fails()


def with_a_killed_command(tree):
    tree.write("a/op.toml", "commands = ['kill -9 $$']")
    return tree.fails()


def without_a_library(tree):
    tree.write("a/CMakeLists.txt", "cmake_minimum_required(VERSION 3.16)\nproject(a C)")
    return tree.fails()


def with_a_fixed_arch(tree):
    tree.write("a/python/a/kernel.o", device_code(0x940000))
    return tree.fails("--soc", "ascend950")


def with_a_missing_source(tree):
    tree.write("a/a.c", returning("forgotten()", "const char *forgotten(void);"))
    return tree.fails()


def with_an_ignored_file(tree):
    tree.write(".gitignore", "*.pem")
    tree.write("a/python/a/key.pem", "")
    return tree.run().stderr


def with_a_folder_in_staging(tree):
    tree.write("pyproject.toml", '[tool.ops_build]\npackage = "acme"')
    tree.write("staging/acme/values.yaml", "")
    return tree.fails()


def with_a_missing_library(tree):
    library(tree, "a/python/a/libuser.so", "", library(tree, "../libelsewhere.so"))
    return tree.run().stderr


def under_strace(tree):
    strace = ["strace", "--follow-forks", "--output=/dev/null", "--trace=none"]
    return run([*strace, *OPS_BUILD], cwd=tree.root, env=tree.env).stderr


def on_another_chip(tree):
    tree.build()
    return tree.python("-c", "import amct_ops", env={"AMCT_OPS_SOC": "A5"}, check=False).stderr


def on_no_chip(tree):
    tree.build("--soc", "all")
    return tree.python("-c", "import amct_ops", check=False).stderr


def beside_another_torch(tree):
    python = empty_environment(tree.root.parent / "venv")
    (site,) = python.parents[1].glob("lib/python*/site-packages")
    c10 = library(tree, site / "torch/lib/libc10.so")
    tree.write(site / "torch/__init__.py", "")
    tree.write(site / "torch/version.py", "__version__ = '2.7.1'")
    tree.append("a/CMakeLists.txt", f"target_link_libraries(a -Wl,--no-as-needed {c10})")
    tree.build("--python", python)
    tree.write(site / "torch/version.py", "__version__ = '2.9.0'")
    return tree.python("-c", "import amct_ops", python=python, check=False).stderr


CAUSES = {
    "found no operators": in_an_empty_folder,
    "found no CANN toolkit": without_a_toolkit,
    "unknown SOC": lambda tree: tree.fails("--soc", "ascend999"),
    "there is no operator": lambda tree: tree.fails("b"),
    "unknown setting": with_a_misspelled_key,
    "No module named": with_a_missing_python_package,
    "a program was killed": with_a_killed_command,
    "its build made no library": without_a_library,
    "device code, but": with_a_fixed_arch,
    "which nothing that it links defines": with_a_missing_source,
    "is in the way": with_a_folder_in_staging,
    "left out what git ignores": with_an_ignored_file,
    "neither in the wheel nor on this machine": with_a_missing_library,
    "builds cannot be traced here": under_strace,
    "but this machine is": on_another_chip,
    "cannot choose its libraries": on_no_chip,
    "is installed. Run": beside_another_torch,
}


def quoted_messages():
    page = (REPOSITORY / "docs/troubleshooting.md").read_text()
    for message in QUOTED.findall("".join(MESSAGE_TABLE.findall(page))):
        needs = [pytest.mark.needs("strace")] if CAUSES.get(message) is under_strace else []
        yield pytest.param(message, marks=needs)


@pytest.mark.parametrize("message", list(quoted_messages()))
def test_quoted_message_is_shown(solo, message):
    assert message in CAUSES[message](solo)


def test_every_cause_is_on_the_page():
    assert [case.values[0] for case in quoted_messages()] == list(CAUSES)
