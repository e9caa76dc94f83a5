"""What a root project's setup.py declares is in the wheel, or the build fails and names it."""

import pytest

from trees import codes, git, members

COMMAND_CLASS = """
from setuptools.command.build_py import build_py
class Own(build_py):
    pass
"""
LACKING = {
    "extra": "packages=['acme', 'extra']",
    "single.py": "py_modules=['single']",
    "tool": "scripts=['tool']",
    "table.txt": "data_files=[('share', ['table.txt'])]",
    "acme._C": "ext_modules=[Extension('acme._C', ['csrc/acme.c'])]",
    "build_py": "cmdclass={'build_py': Own}",
}


def declare(project, arguments):
    start = f"from setuptools import Extension, setup\n{COMMAND_CLASS}"
    project.write("setup.py", f"{start}setup(package_dir={{'': 'python'}}, {arguments})")


@pytest.mark.parametrize("name", LACKING)
def test_part_that_does_not_ship_is_refused_until_it_is_allowed(project, name):
    project.adopt()
    for path in ("python/extra/__init__.py", "python/single.py", "tool", "table.txt"):
        project.write(path, "")
    packages = "" if name == "extra" else "packages=['acme'], "
    declare(project, packages + LACKING[name])
    assert f'allow = ["not-shipped:{name}"]' in project.fails()
    project.append("pyproject.toml", f'\n[tool.ops_build]\nallow = ["not-shipped:{name}"]')
    project.build()
    assert codes(project) == []


def test_sub_package_from_another_folder_is_refused(project):
    project.adopt()
    project.write("contrib/__init__.py", "")
    folders = "package_dir={'': 'python', 'acme.more': 'contrib'}"
    project.write("setup.py", f"__import__('setuptools').setup(packages=['acme.more'], {folders})")
    assert "declares acme/more" in project.fails()


def test_extension_that_stands_for_cmake_is_no_finding(project):
    project.adopt()
    declare(project, "ext_modules=[Extension('acme._C', [])], cmdclass={'build_ext': Own}")
    project.build()
    assert codes(project) == []


def test_data_and_exclusions_are_obeyed(project):
    project.adopt()
    project.write(".gitignore", "*.bin\n.env")
    git(project.root, "init")
    for name in ("w.bin", "kernel.cpp", ".config", ".env"):
        project.write(f"python/acme/{name}", "")
    data = "package_data={'acme': ['*.bin', '.*']}, exclude_package_data={'': ['*.cpp', '*.so']}"
    declare(project, f"packages=['acme'], {data}")
    project.build()
    names = {name for name in members(project.wheel) if not name.endswith((".py", ".json"))}
    assert {name.removeprefix("acme/") for name in names if name.startswith("acme/")} == {
        "w.bin",
        ".config",
        "libacme.so",
        "libkernels.so",
    }


def test_setup_py_beside_the_package_gives_the_version(project):
    project.write("pyproject.toml", '[tool.ops_build.project]\npackages = ["python/acme"]')
    project.write(
        "python/setup.py", "import setuptools\nsetuptools.setup(name='acme', version='7')"
    )
    project.build()
    assert project.wheel.name.startswith("acme-7-")


def test_setup_py_that_cannot_run_is_refused_until_it_is_allowed(project):
    project.adopt()
    project.write("setup.py", "import absent_module")
    error = project.fails()
    assert "absent_module" in error
    assert 'allow = ["not-shipped:setup.py"]' in error
    project.append("pyproject.toml", '\n[tool.ops_build]\nallow = ["not-shipped:setup.py"]')
    project.build()
    assert codes(project) == []
