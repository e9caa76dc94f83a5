"""A library's own import name, and installing such wheels."""

import sys

import pytest

from trees import Tree, environment_seeing_ours, members, returning, run

BACK_END = '[build-system]\nrequires = []\nbuild-backend = "amct_build.backend"\n'


def named(tree, package):
    table = f'[tool.ops_build]\npackage = "{package}"'
    tree.write("pyproject.toml", f'{BACK_END}[project]\nname = "{package}"\nversion = "1"\n{table}')


@pytest.fixture
def user(tmp_path, env):
    """A virtual environment: `pip` runs its pip, and `show` its Python."""

    class User:
        python = environment_seeing_ours(tmp_path / "user")

        def pip(self, *args):
            run([self.python, "-m", "pip", *args], env=env)

        def install(self, *args):
            self.pip("install", "--no-build-isolation", "--no-index", "--no-deps", *args)

        def show(self, code, cwd=tmp_path, **variables):
            return run([self.python, "-Bc", code], cwd=cwd, env=env | variables).stdout.strip()

    return User()


def test_wheel_imports_and_reports_under_its_own_name(tree):
    named(tree, "acme_kernels")
    tree.write("ops_init.py", "from acme_kernels import b")
    assert "warning" not in tree.run("a", "--soc", "ascend910b,ascend950").stderr
    assert not any("amct_ops" in name for name in members(tree.wheel))
    code = "from acme_kernels import a, b; print(a.value(), b.value())"
    assert tree.python("-c", code, env={"AMCT_OPS_SOC": "950"}).stdout == "dav-3510 dav-3510\n"
    report = tree.python("-m", "acme_kernels", check=False).stdout
    assert "acme_kernels cannot choose its libraries" in report
    assert tree.json("inspect", tree.wheel)["manifest"]["name"] == "acme_kernels"
    assert (tree / "staging/acme_kernels/_manifest.json").is_file()


def test_project_with_another_name_is_refused_until_it_chooses(tree):
    tree.write("pyproject.toml", '[project]\nname = "Acme-Kernels"\nversion = "1"\n')
    assert 'set package = "acme_kernels"' in tree.fails()
    tree.append("pyproject.toml", '[tool.ops_build]\npackage = "amct_ops"')
    assert "warning" not in tree.run(env={"OPS_BUILD_PACKAGE": "someone_elses"}).stderr
    assert tree.value("a") == "dav-2201"


@pytest.mark.parametrize("package", ["acme-kernels", "acme.kernels", "class", "../x", "9lives", ""])
def test_package_must_be_an_identifier(tree, package):
    tree.build()
    tree.write("pyproject.toml", f'[tool.ops_build]\npackage = "{package}"')
    assert "package must be a Python identifier" in tree.fails()
    assert "cannot be a package's name" in tree.fails("new", "c", "--package", package)


def test_new_operator_takes_its_trees_package(empty):
    empty.run("new", "first", "--package", "acme")
    empty.run("new", "second")
    assert "TORCH_LIBRARY_FRAGMENT(acme," in (empty / "second/op_extension/ops.cpp").read_text()
    assert "from acme.second" in (empty / "second/tests/test_second.py").read_text()
    assert "this tree's package is acme" in empty.fails("new", "third", "--package", "other")


@pytest.mark.slow
def test_two_scaffolds_of_one_operator_live_in_one_environment(tmp_path, env, user):
    wheels = []
    for package in ("acme", "beta"):
        tree = Tree(tmp_path / f"{package}-tree", env)
        tree.run("new", "scale", "--package", package)
        tree.run("--soc", "cpu")
        wheels.append(tree.wheel)
    assert not members(wheels[0]).keys() & members(wheels[1]).keys()
    user.install(*wheels)
    call = "torch.ops.{0}.scale(x, x).equal({0}.scale.scale(x, x))"
    start = "import torch; x = torch.ones(2); import acme.scale"
    both = f"{start}, beta.scale; print({call.format('acme')}, {call.format('beta')})"
    assert user.show(both) == "True True"
    user.pip("uninstall", "--yes", "beta")
    assert user.show(f"{start}; print({call.format('acme')})") == "True"


@pytest.mark.slow
def test_two_editable_trees_live_in_one_environment(solo, tmp_path, user):
    for package in ("acme", "beta"):
        tree = solo.checkout(tmp_path / f"{package}-tree")
        named(tree, package)
        user.install("--editable", tree.root)
        tree.append("a/python/a/__init__.py", f"WHO = {package!r}")
    assert user.show("import acme.a, beta.a; print(acme.a.WHO, beta.a.WHO)") == "acme beta"


@pytest.mark.slow
@pytest.mark.parametrize("socs", ["ascend950", "ascend910b,ascend950"])
def test_root_project_installs_plainly_and_editably(project, user, socs):
    (project / "python/acme").rename(project / "acme")
    project.adopt(packages='["acme"]')
    project.append("pyproject.toml", BACK_END)
    chip = {"AMCT_OPS_SOC": "ascend950"}
    code = "import acme, importlib.resources as r; assert (r.files(acme) / 'libacme.so').is_file()"
    code += "; print(acme.value())"
    user.install(project.root, "-C", f"soc={socs}")
    assert user.show(code, **chip) == "Ascend950PR_9599"

    user.install("--editable", project.root, "-C", f"soc={socs}")
    project.write("acme/new/module.py", "WORD = 'new'")
    project.append("acme/__init__.py", "from acme.new.module import WORD")
    assert user.show("import acme; print(acme.WORD)", **chip) == "new"
    project.write("csrc/acme.c", returning('"rebuilt"'))
    project.run("--soc", socs)
    assert user.show(code, cwd=project.root, **chip) == "rebuilt"


@pytest.mark.slow
def test_root_project_builds_from_its_sdist(project):
    project.adopt()
    project.append("pyproject.toml", BACK_END)
    run([sys.executable, "-m", "build", "-n"], cwd=project.root, env=project.env)
    assert project.show() == "Ascend910B1"
