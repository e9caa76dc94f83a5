"""An editable install behaves as the plain install does. The back end is called as pip calls it."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from trees import environment_seeing_ours, library, returning, run


@pytest.fixture
def user(empty, tmp_path):
    """A virtual environment, into which the tree can be installed."""

    class User:
        python = environment_seeing_ours(tmp_path / "user")
        (site,) = tmp_path.glob("user/lib/python*/site-packages")

        def call(self, config):
            code = f"from amct_build import backend; backend.build_editable('../wheels', {config})"
            return run([self.python, "-c", code], cwd=empty.root, env=empty.env, check=False)

        def install(self):
            done = self.call({})
            assert done.returncode == 0, done.stderr
            (wheel,) = (empty / "../wheels").glob("*.whl")
            shutil.unpack_archive(wheel, self.site, "zip")

        def run(self, code, **variables):
            command = [self.python, "-Bc", code]
            return run(command, cwd=tmp_path, env=empty.env | variables, check=False, timeout=120)

        def show(self, code):
            done = self.run(code)
            assert done.returncode == 0, done.stderr
            return done.stdout.strip()

    return User()


def test_library_finds_the_one_that_it_links_in_another_package(solo, user):
    solo.write("pyproject.toml", '[tool.ops_build]\npackage = "acme"')
    source = 'const char *word(void) { return "theirs"; }'
    theirs = library(solo, user.site / "other/lib/libother.so", source)
    solo.write("a/a.c", returning("word()", "const char *word(void);"))
    solo.append("a/CMakeLists.txt", f"target_link_libraries(a {theirs})")
    user.install()
    assert user.show("from acme import a; print(a.value())") == "theirs"
    solo.run("clean")
    assert theirs.exists()
    solo.run("--python", user.python)
    assert user.show("from acme import a; print(a.value())") == "theirs"


def test_install_shares_its_namespace_and_keeps_its_own_generated_module(empty, user):
    project = """
        [project]
        name = "corp-kernels"
        version = "1"
        [tool.ops_build.project]
        packages = ["corp"]
        commands = ["echo 'SOC = \\"{soc}\\"' > corp/kernels/_info.py"]
    """
    empty.write("pyproject.toml", project)
    empty.write("corp/kernels/__init__.py", "from ._info import SOC")
    empty.write(user.site / "corp/tools/__init__.py", "WORD = 'tools'")
    user.install()
    empty.run("--soc", "ascend950")
    empty.append("corp/kernels/__init__.py", "\nWORD = 'edited'")
    code = "from corp import kernels, tools; print(kernels.SOC, kernels.WORD, tools.WORD)"
    assert user.show(code) == "ascend910b edited tools"


@pytest.mark.parametrize("name", ["out", "python"])
def test_setting_that_the_front_end_decides_is_refused(solo, user, name):
    done = user.call({name: "elsewhere"})
    assert done.returncode == 1
    assert f"error: {name} cannot be set here" in done.stderr


SHOW = "from amct_ops import a; print(a.value())"


def test_import_builds_an_edit_once_and_says_so(tree, user):
    user.install()
    assert user.run(SHOW).stderr == ""
    before = tree.outputs()
    tree.write("a/a.c", returning('"edited"'))
    assert user.run(SHOW, AMCT_OPS_REBUILD="0").stdout == "dav-2201\n"
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(user.run, [SHOW] * 4))
    assert [done.stdout for done in runs] == ["edited\n"] * 4
    assert "".join(done.stderr for done in runs) == "amct_ops: rebuilding a, as a/a.c changed\n"
    changed = [path for path, data in tree.outputs().items() if before.get(path) != data]
    assert all(".editable" in path.parts for path in changed)

    tree.write("a/a.c", returning("ARCH"))
    assert user.show(SHOW) == "dav-2201"


def test_build_that_fails_is_an_import_error_until_it_is_mended(solo, user):
    user.install()
    solo.write("a/a.c", returning("oops"))
    for _ in range(2):
        done = user.run(SHOW)
        assert done.returncode == 1
        assert "ImportError: amct_ops cannot be rebuilt: a failed to build" in done.stderr
        assert re.search(r"a\.c:2:\d+: error: .oops. undeclared", done.stderr)
    solo.write("a/a.c", returning('"mended"'))
    assert user.show(SHOW) == "mended"


def test_import_builds_as_the_last_build_did_whatever_its_own_variables(solo, user):
    solo.add("a", 'target_compile_definitions(a PRIVATE WORD="${ONE}$ENV{TWO}")')
    solo.write("a/a.c", returning("WORD THREE"))
    solo.env |= {"TWO": "2", "CFLAGS": "-DTHREE='\"3\"'", "MY_TOKEN": "not to be kept"}
    user.install()
    solo.run("--python", user.python, "-DONE=1")
    del solo.env["CFLAGS"]
    assert user.run(SHOW, TWO="other", PYTHONPATH="/other").stderr == ""
    solo.write("a/a.c", returning('WORD THREE "4"'))
    assert user.show(SHOW) == "1234"
    assert not [data for data in solo.outputs().values() if b"not to be kept" in data]


@pytest.mark.parametrize("start", ["", "env -i"])
def test_program_of_the_build_may_import_the_package(solo, user, start):
    user.install()
    importing = f'{start} {user.python} -c "{SHOW}"'
    solo.append(
        "a/CMakeLists.txt", f"execute_process(COMMAND {importing} COMMAND_ERROR_IS_FATAL ANY)"
    )
    solo.write("a/a.c", returning('"edited"'))
    assert user.run(SHOW).stdout == "edited\n"
