"""An editable install behaves as the plain install does. The back end is called as pip calls it."""

import shutil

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

        def show(self, code):
            return run([self.python, "-Bc", code], cwd=tmp_path, env=empty.env).stdout.strip()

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
