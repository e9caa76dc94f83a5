import os
import shutil
import sys
from pathlib import Path

import pytest

pytest.register_assert_rewrite("trees")

import standin  # noqa: E402
from trees import Tree  # noqa: E402

_KEPT = ("PATH", "LANG", "TMPDIR", "PYTHONPYCACHEPREFIX")
_CACHE = "cache/ops_build"


def pytest_runtest_setup(item):
    for marker in item.iter_markers("needs"):
        if missing := [program for program in marker.args if not shutil.which(program)]:
            give_up = pytest.fail if os.environ.get("CI") else pytest.skip
            give_up(f"needs {', '.join(missing)}; .ci/run says where to get it")


@pytest.fixture(scope="session")
def toolkit(tmp_path_factory):
    return standin.make_toolkit(tmp_path_factory.mktemp("Ascend"))


@pytest.fixture(scope="session")
def runtime(tmp_path_factory):
    """A toolkit that has its libraries too."""
    home = standin.make_toolkit(tmp_path_factory.mktemp("Ascend"))
    standin.add_libraries(home)
    return home


def _environment(folder, toolkit):
    kept = {name: value for name, value in os.environ.items() if name in _KEPT}
    # A version manager's launchers for python3 and cmake would slow every test.
    kept["PATH"] = f"{Path(sys.executable).parent}:{kept['PATH']}"
    return kept | {
        "HOME": str(folder / "home"),
        "XDG_CACHE_HOME": str(folder / "cache"),
        "ASCEND_HOME_PATH": str(toolkit),
        "ORT_DISABLE_TELEMETRY": "1",
    }


@pytest.fixture(scope="session")
def seeded_cache(tmp_path_factory, toolkit):
    """A cache with the programs' digests, the tracer and compiler detection, but no operator."""
    folder = tmp_path_factory.mktemp("seed")
    tree = Tree(folder / "tree", _environment(folder, toolkit))
    tree.write("ops_init.py", "")
    tree.add("a", "enable_language(CXX)")
    tree.build()
    for part in ("lib", "dist-info"):
        for path in list((folder / _CACHE).glob(f"results-*/*/*/files/{part}")):
            shutil.rmtree(path.parents[2])
    return folder / _CACHE


@pytest.fixture
def env(tmp_path, toolkit, seeded_cache):
    """An environment with a toolkit, caches of its own, and none of the developer's settings."""
    shutil.copytree(seeded_cache, tmp_path / _CACHE)
    return _environment(tmp_path, toolkit)


@pytest.fixture
def empty(tmp_path, env):
    return Tree(tmp_path / "work/tree", env)


@pytest.fixture
def solo(empty):
    """A tree with the one operator `a`."""
    empty.write("ops_init.py", "")
    empty.add("a")
    return empty


@pytest.fixture(
    params=[
        pytest.param("1", id="ccache", marks=pytest.mark.needs("ccache")),
        pytest.param("0", id="no ccache", marks=pytest.mark.slow),
    ]
)
def either_way(request, solo):
    """`solo`, once with ccache and once without."""
    solo.env["OPS_BUILD_CCACHE"] = request.param
    return solo


@pytest.fixture
def tree(empty):
    """Two plain C operators, `a` and `b`, each of which returns the arch it was built for."""
    empty.write("ops_init.py", '"""The operators."""\n')
    empty.add("a")
    empty.add("b")
    return empty
