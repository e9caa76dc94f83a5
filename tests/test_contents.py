"""What goes into the wheel, and what is left beside it."""

import os
import py_compile
import shutil
import sys

import pytest

from trees import SETUP_PY, backdate, git, members, returning, run

TAG = sys.implementation.cache_tag
HELPER = """
    add_subdirectory(helper)
    target_link_libraries(a helper)
"""


def test_whole_package_ships_without_litter(tree):
    wanted = [
        "sub/__init__.py",
        "bare/x.py",
        "table.json",
        "x.pyi",
        "py.typed",
        "build/y.py",
        'é ,"$;.txt',
    ]
    litter = ["__pycache__/x.pyc", ".DS_Store", ".env", "x.py~", "sub/.git/config", "#x.py#"]
    leftovers = [
        "../build/lib/a/x.py",
        "../dist/x.whl",
        "../x.egg-info/PKG-INFO",
        "../gone/__pycache__/x.pyc",
    ]
    for name in wanted + litter + leftovers:
        tree.write(f"a/python/a/{name}", name)
    tree.build("a")
    assert tree.files == {f"a/{name}" for name in [*wanted, "__init__.py", "liba.so"]}
    run([sys.executable, "-m", "wheel", "unpack", tree.wheel, "-d", tree / "../unpacked"])


@pytest.mark.parametrize(
    ("properties", "name"),
    [
        ("SOVERSION 1 VERSION 1.2 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}", "libhelper.so.1"),
        ("SOVERSION 1", "libhelper.so.1"),
        ("OUTPUT_NAME helper", "libhelper.so"),
    ],
)
def test_helper_library_ships_once_under_its_needed_name(tree, properties, name):
    tree.add("a", HELPER)
    tree.write("a/a.c", returning("helper()", "const char *helper(void);"))
    tree.write("a/helper/helper.c", 'const char *helper(void) { return "helped"; }')
    cmake = f"""
        add_library(helper SHARED helper.c)
        add_library(unused SHARED helper.c)
        set_target_properties(helper PROPERTIES {properties})
    """
    tree.write("a/helper/CMakeLists.txt", cmake)
    tree.build("a")
    shutil.rmtree(tree / "build")
    assert tree.files == {"a/__init__.py", "a/liba.so", f"a/{name}"}
    assert tree.value("a") == "helped"


def test_library_that_python_opens_keeps_that_name_too(tree):
    cmake = """
        set_target_properties(a PROPERTIES SOVERSION 1)
        add_library(user SHARED user.c)
        target_link_libraries(user -Wl,--no-as-needed a)
    """
    tree.add("a", cmake)
    tree.write("a/user.c", "int user;")
    assert "shipped twice" in tree.run("a").stderr
    assert tree.value("a") == "dav-2201"


def test_two_operators_cannot_share_a_package(tree):
    tree.write("b/python/a/__init__.py", "")
    assert "the operators a and b both have a package a" in tree.fails()


def test_source_file_cannot_have_a_built_librarys_name(tree):
    tree.write("a/python/a/liba.so", "from an earlier build")
    assert "liba.so is both a source file of a and made by its build" in tree.fails()


@pytest.mark.parametrize(
    ("target", "problem"),
    [("nowhere", "dangling link"), ("link", "loop"), (".", "loop"), ("../..", "loop")],
)
def test_broken_link_in_a_package_is_named(tree, target, problem):
    (tree / "a/python/a/link").symlink_to(target)
    error = tree.fails()
    assert problem in error
    assert "a/python/a/link" in error


def test_links_ship_as_what_they_lead_to(tree):
    tree.write("../common/data/table.json", "[1]")
    (tree / "a/python/a/data").symlink_to(tree / "../common/data")
    tree.build()
    assert members(tree.wheel)["amct_ops/a/data/table.json"] == b"[1]"


def test_pipe_in_a_package_is_refused_not_read(tree):
    os.mkfifo(tree / "a/python/a/pipe")
    assert "pipe is not an ordinary file" in tree.fails(timeout=60)


def test_quick_edits_are_seen_in_staging_despite_byte_code(tree):
    command = [sys.executable, "-c", "from amct_ops.a.word import WORD; print(WORD)"]
    for word in "123":
        tree.write("a/python/a/word.py", f"WORD = {word}")
        tree.build("a")
        assert run(command, cwd=tree / "staging", env={}).stdout == f"{word}\n"
        assert (tree / "staging/amct_ops/a/__pycache__").is_dir()
    tree.write("a/python/a/word.py", "WORD = 4")
    tree.build("a")
    assert not (tree / "staging/amct_ops/a/__pycache__").exists()


def test_staging_is_importable_and_mended(tree):
    tree.build()
    good = tree.outputs()
    tree.write("staging/amct_ops/a/__init__.py", "spoilt")
    tree.wheel.write_bytes(b"spoilt")
    tree.build()
    tree.write("staging/amct_ops/stray.py", "")
    tree.build()
    assert tree.outputs() == good
    code = "from amct_ops import a; print(a.value())"
    assert run([sys.executable, "-c", code], cwd=tree / "staging").stdout == "dav-2201\n"


@pytest.mark.parametrize(
    "source",
    [
        b'"""Doc."""\nfrom __future__ import annotations\nWORD: Missing = "\xc3\xa9"\n',
        b'\xef\xbb\xbf"""Doc."""\r\nWORD = "\xc3\xa9"\r\n',
        b'# coding: latin-1\n"""Doc."""; WORD = "\xe9"',
        b'\xef\xbb\xbf__doc__, WORD = "Doc.", "\xc3\xa9"',
    ],
)
def test_package_behaves_as_ops_init(tree, source):
    tree.write("ops_init.py", source)
    tree.build("a")
    code = "import amct_ops as m; print(m.__doc__, ascii(m.WORD), m._MANIFEST['format'])"
    assert tree.python("-c", code).stdout == "Doc. '\\xe9' 1\n"


def test_ops_init_that_is_not_python_is_refused(tree):
    tree.write("ops_init.py", "def (")
    assert "ops_init.py is not valid Python" in tree.fails()


@pytest.mark.parametrize(
    ("args", "version"),
    [
        (["--label-soc", "--soc", "ascend950"], "1.0.0+ascend950"),
        (["--label-soc", "--soc", "cpu,ascend910_93"], "1.0.0+ascend910.93.cpu"),
        (["--wheel-version", "v2.0-RC1"], "2.0rc1"),
        (["--wheel-version", "2+ci", "--soc", "cpu"], "2+ci.cpu"),
    ],
)
def test_version_is_labelled_and_normalised(tree, args, version):
    tree.build("a", *args)
    assert tree.wheel.name.split("-")[1] == version
    assert f"\nVersion: {version}\n" in tree.metadata()


def test_metadata_follows_the_project_table(tree):
    tree.write("README.md", "First words.")
    tree.write("LICENSE", "Terms.")
    tree.write(
        "pyproject.toml",
        """
        [project]
        name = "amct-ops"
        version = "2.1"
        description = "It's \\"$x\\"; [red]"
        readme = "README.md"
        license-files = ["LICENSE"]
        dependencies = ["six"]
        scripts = { hello = "amct_ops.a:value" }
        """,
    )
    tree.build()
    tree.write("README.md", "Other words.")
    tree.build()
    assert 'Summary: It\'s "$x"; [red]\n' in tree.metadata()
    assert "Requires-Dist: six\n" in tree.metadata()
    assert tree.metadata().endswith("\n\nOther words.")
    found = members(tree.wheel)
    assert found["amct_ops-2.1.dist-info/licenses/LICENSE"] == b"Terms."
    assert b"hello = amct_ops.a:value" in found["amct_ops-2.1.dist-info/entry_points.txt"]


@pytest.mark.parametrize(
    "version",
    [
        "open('../VERSION').read()",
        "__import__('os').environ.get('RELEASE')",
        "__import__('subprocess').check_output(['cat', '../VERSION'], text=True)",
        "__import__('release').VERSION",
        "'2' if __import__('glob').glob('*/second.txt') else '1'",
        "__import__('os').environ.copy().get('SECOND', '1')",
        # As pathlib did before Python 3.11.
        "type('A', (), {'s': __import__('os').stat})().s('.') and open('../VERSION').read()",
        "'2' if __import__('os').path.exists('second') else '1'",
    ],
)
def test_metadata_follows_what_setup_py_reads(tree, version):
    tree.write("setup.py", SETUP_PY.replace('"1.0.0"', version))
    for release in "12":
        tree.write("../VERSION", release)
        tree.write("release.py", f"VERSION = '{release}'")
        py_compile.compile(tree / "release.py", tree / f"__pycache__/release.{TAG}.pyc")
        if release == "2":
            tree.write("second", "")
            tree.write("b/second.txt", "")
            tree.env["SECOND"] = "2"
        tree.build("a", env={"RELEASE": release, "PYTHONPYCACHEPREFIX": ""})
        assert tree.wheel.name.startswith(f"amct_ops-{release}-")
    assert "Requires-Dist: six" in tree.metadata()
    assert not list(tree.root.glob("**/*.egg-info"))


def test_setup_py_sees_the_tree_as_git_does_and_is_kept(solo):
    version = "__import__('subprocess').check_output('git describe --dirty'.split(), text=True)"
    solo.write("setup.py", SETUP_PY.replace('"1.0.0"', f"{version}.strip().replace('-', '+')"))
    git(solo.root, "init")
    git(solo.root, "add", "--all")
    git(solo.root, "commit", "--message", "All")
    git(solo.root, "tag", "--annotate", "--message", "Release", "0.6.0")
    backdate(solo / "a/a.c")  # so that git rewrites its index, as in a fresh clone
    solo.build()
    assert solo.wheel.name.startswith("amct_ops-0.6.0-")
    record = solo / "build/.ops_build/metadata/ascend910b/.result/entry"
    kept = record.stat().st_ctime_ns
    solo.build()
    assert record.stat().st_ctime_ns == kept
    solo.append("a/a.c", "int more;")
    solo.build()
    assert solo.wheel.name.startswith("amct_ops-0.6.0+dirty-")


def test_setup_py_finds_staging_as_the_script_left_it(tree):
    text = SETUP_PY.replace('setuptools.find_packages("staging")', '["amct_ops", "amct_ops.b"]')
    version = "__import__('runpy').run_path('staging/amct_ops/__init__.py')['VERSION']"
    tree.write("setup.py", text.replace('"1.0.0"', version))
    for release in "12":
        tree.write("ops_init.py", f"VERSION = '{release}'")
        tree.build()
        assert tree.wheel.name.startswith(f"amct_ops-{release}-")
    tree.write("ops_init.py", "VERSION = 'no version'")
    assert "no version" in tree.fails()


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("setup.py", "raise SystemExit('no version tag')", "no version tag"),
        ("pyproject.toml", "[project]\nname = 'amct_ops'\nversion = 'one'", "one"),
        ("pyproject.toml", "[project]\nname = 'amct_ops'\nverison = '1'", "did you mean version?"),
        ("pyproject.toml", "[project]\nname='amct_ops'\nversion='1'\nreadme='gone.md'", "gone.md"),
        ("pyproject.toml", "project = 1", "project"),
    ],
)
def test_bad_metadata_names_its_cause(tree, name, text, cause):
    tree.write(name, text)
    error = tree.fails("a")
    assert cause in error
    assert f"in: {name}" in error
