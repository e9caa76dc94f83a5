"""In a tree of operators, setup.py runs on staging/. It adds files, and may exclude some."""

import pytest

from trees import SETUP_PY, environment_seeing_ours, members, run

OWN = {"a/__init__.py", "a/liba.so"}
MODULE = """
    #include <Python.h>
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_fast", WORD};
    PyMODINIT_FUNC PyInit__fast(void) { return PyModule_Create(&definition); }
"""
COMMAND_CLASS = """
from setuptools.command.build_py import build_py

class Stamp(build_py):
    def run(self):
        super().run()
        with open(f"{self.build_lib}/amct_ops/a/stamp.txt", "w") as stream:
            stream.write(open("staging/amct_ops/a/word.txt").read().upper())
        __import__("os").remove(f"{self.build_lib}/amct_ops/a/secret.py")
"""


def with_setup_py(tree, arguments="", before="", packages='setuptools.find_packages("staging")'):
    text = SETUP_PY.replace("    distclass", f"    {arguments}\n    distclass")
    text = text.replace('setuptools.find_packages("staging")', packages)
    tree.write("setup.py", text.replace("import setuptools\n", f"import setuptools\n{before}\n"))


def test_further_packages_modules_scripts_and_data_files_ship(solo, tmp_path):
    solo.write("helpers/__init__.py", "def main(): print('hello')")
    solo.write("bin/tool", "#!/usr/bin/env python\nprint('tool')").chmod(0o755)
    solo.write("share/table.txt", "table")
    arguments = """scripts=["bin/tool"], data_files=[("share/ops", ["share/table.txt"])],
        entry_points={"console_scripts": ["hello=helpers:main"]},"""
    with_setup_py(solo, arguments, packages='setuptools.find_packages("staging") + ["helpers"]')
    text = (solo / "setup.py").read_text()
    solo.write("setup.py", text.replace('"": "staging"', '"": "staging", "helpers": "helpers"'))
    solo.build("--soc", "cpu")  # which gives the wheel another version than setup.py's
    python = environment_seeing_ours(tmp_path / "user")
    run([python, "-m", "pip", "install", "--no-deps", "--no-index", solo.wheel], env=solo.env)
    assert [run([python.with_name(name)]).stdout for name in ("hello", "tool")] == [
        "hello\n",
        "tool\n",
    ]
    assert (tmp_path / "user/share/ops/table.txt").read_text() == "table"

    solo.write("helpers/__init__.py", "def main(): pass")
    solo.run("clean")
    solo.build()
    assert members(solo.wheel)["helpers/__init__.py"] == b"def main(): pass"


def test_extension_is_built_and_follows_its_source_and_flags(solo):
    solo.write("fast.c", MODULE)
    with_setup_py(solo, 'ext_modules=[setuptools.Extension("amct_ops.a._fast", ["fast.c"])],')
    for word in ("one", "two"):
        solo.build(env={"CFLAGS": f'-DWORD=\\"{word}\\"'})
        shown = solo.python("-c", "from amct_ops.a import _fast; print(_fast.__doc__)")
        assert shown.stdout == f"{word}\n"
    assert {path.name for path in (solo / "build").iterdir()} == {
        ".ops_build",
        "ascend910b",
        "compile_commands.json",
    }


def test_command_class_adds_and_removes_files(solo):
    with_setup_py(solo, 'cmdclass={"build_py": Stamp},', COMMAND_CLASS)
    solo.write("a/python/a/secret.py", "")
    for word in ("one", "two"):
        solo.write("a/python/a/word.txt", word)
        solo.build()
        assert members(solo.wheel)["amct_ops/a/stamp.txt"] == word.upper().encode()
    assert solo.files == {*OWN, "a/stamp.txt", "a/word.txt"}


@pytest.mark.parametrize("socs", ["ascend950", "ascend950,cpu"])
def test_what_it_does_to_staging_ships_and_spares_the_sources(solo, socs):
    before = """
import os, sys
if "bdist_wheel" in sys.argv:
    open("staging/amct_ops/version.py", "w").write("V = 3")
    open("staging/amct_ops/__init__.py", "a").write("from .version import V")
    open("staging/amct_ops/a/notes.txt", "a").write(", amended")
    os.remove("staging/amct_ops/a/draft.txt")
"""
    with_setup_py(solo, before=before)
    notes, _ = (solo.write(f"a/python/a/{name}.txt", name) for name in ("notes", "draft"))
    for _ in range(2):
        solo.build("--soc", socs)
        code = "from amct_ops import V, a; print(V, open(a.__path__[0] + '/notes.txt').read())"
        shown = solo.python("-c", code, env={"AMCT_OPS_SOC": "ascend950"})
        assert shown.stdout == "3 notes, amended\n"
    assert not [name for name in solo.files if "draft" in name]
    assert (notes.read_text(), (solo / "ops_init.py").read_text()) == ("notes", "")


@pytest.mark.parametrize("how", ["data", "packages", "MANIFEST.in", "pyproject.toml", "setup.cfg"])
def test_explicit_exclusion_removes_and_an_omission_does_not(solo, how):
    private = "a/python/a/private/k.cpp"
    solo.write("a/python/a/omitted.txt", "")
    if how == "data":
        with_setup_py(solo, 'exclude_package_data={"amct_ops.a": ["private/*"]},')
    elif how == "packages":
        with_setup_py(solo, packages='setuptools.find_packages("staging", exclude=["*.private"])')
        solo.write("a/python/a/private/__init__.py", "")
    elif how == "MANIFEST.in":
        with_setup_py(solo, "include_package_data=True,")
        solo.write("MANIFEST.in", "global-exclude *.cpp *.so  # sources")
    elif how == "setup.cfg":
        with_setup_py(solo)
        solo.write("setup.cfg", "[options.exclude_package_data]\n* = *.cpp")
    else:
        table = '[tool.setuptools.exclude-package-data]\n"*" = ["*.cpp"]'
        solo.write("pyproject.toml", f'[project]\nname = "amct_ops"\nversion = "1"\n{table}')
    solo.build()
    solo.write(private, "")
    solo.build()
    assert solo.files == {*OWN, "a/omitted.txt"}


def test_plain_one_is_not_run_again_after_an_edit(solo, tmp_path):
    with_setup_py(
        solo, before=f"open('{tmp_path}/runs', 'w').write(str(__import__('os').getpid()))"
    )
    solo.build()
    first = (tmp_path / "runs").read_text()
    solo.append("a/python/a/__init__.py", "EDITED = True")
    solo.append("a/a.c", "int edited;")
    solo.build()
    assert (tmp_path / "runs").read_text() == first
    assert b"EDITED" in members(solo.wheel)["amct_ops/a/__init__.py"]


def test_version_follows_the_staged_file_that_it_is_read_from(solo):
    read = "open('staging/amct_ops/a/VERSION').read()"
    solo.write("setup.py", SETUP_PY.replace('"1.0.0"', read))
    for version in ("1.1", "1.2"):
        solo.write("a/python/a/VERSION", version)
        solo.build()
        assert solo.wheel.name.startswith(f"amct_ops-{version}-")


def test_failing_one_leaves_staging_as_it_was(solo):
    with_setup_py(solo)
    solo.build()
    with_setup_py(solo, before="open('staging/junk', 'w'); raise SystemExit('out of luck')")
    assert "out of luck" in solo.fails()
