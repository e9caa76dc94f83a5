"""Results shared between checkouts, and compiles shared between machines."""

import contextlib
import os
import shutil
import socket
import subprocess

import pytest

from trees import returning, run, wait_for


def entries(cache):
    return sorted(path.parent for path in cache.glob("results-1/*/*/files/lib"))


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache/ops_build"


def test_fresh_checkout_runs_no_cmake(tree, tmp_path):
    tree.build("--cache-dir", tmp_path / "saved")
    # As CI restores it: at another path, with other timestamps.
    shutil.copytree(tmp_path / "saved", tmp_path / "restored", copy_function=shutil.copyfile)
    other = tree.checkout(tmp_path / "deep/er/checkout")
    assert other.build("--cache-dir", tmp_path / "restored") == {"a": "cached", "b": "cached"}
    assert other.last["sha256"] == tree.last["sha256"]
    assert not list(other.root.rglob("CMakeCache.txt"))
    assert other.build("a") == {"a": "current", "b": "current"}


def test_going_back_to_an_earlier_edit_is_a_hit_and_going_on_is_right(tree):
    for word, status in (("one", "built"), ("two", "built"), ("one", "cached"), ("new", "built")):
        tree.write("a/a.c", returning(f'"{word}"'))
        assert tree.build("a")["a"] == status
        assert tree.value("a") == word


@pytest.mark.parametrize("victim", ["entry", "files/lib/liba.so"])
@pytest.mark.parametrize("damage", ["flip", "cut", "remove"])
def test_damaged_entry_is_a_miss_and_is_mended(tree, tmp_path, cache, victim, damage):
    tree.build("a")
    (entry,) = entries(cache)
    for path in (entry.parent / victim, tree / "build/ascend910b/a/.result" / victim):
        data = bytearray(path.read_bytes())
        data[len(data) // 2] ^= 1
        path.unlink()
        if damage != "remove":
            path.write_bytes(data if damage == "flip" else data[:70])
    good = tree.last["sha256"]
    assert tree.build("a")["a"] == "built"
    assert tree.last["sha256"] == good
    assert tree.checkout(tmp_path / "other").build("a")["a"] == "cached"


def test_cache_keeps_to_its_bound_by_dropping_the_least_used(tree, tmp_path, cache):
    tree.env["OPS_BUILD_CACHE_SIZE"] = "320K"
    (cache / "notes").mkdir(parents=True)

    def build(number):
        # Two fit beside the tracer, the compiler detection and the digests; three do not.
        tree.write("a/a.c", f"char weight[85000] = {{{number}}};")
        return tree.build("a")["a"]

    assert [build(n) for n in (1, 2, 1, 3, 1, 2)] == [
        "built",
        "built",
        "cached",
        "built",
        "cached",
        "built",
    ]
    assert sum(path.stat().st_size for path in cache.rglob("*") if path.is_file()) <= 320 * 1024
    assert (cache / "notes").exists()


def test_digests_in_the_cache_count_towards_its_bound(tree, cache):
    def size():
        return sum(path.stat().st_size for path in cache.rglob("*") if path.is_file())

    tree.build()
    limit = (size() - (cache / "digests").stat().st_size // 2) // 1024  # the results alone fit
    shutil.rmtree(cache)
    shutil.rmtree(tree.root / "build")
    tree.env["OPS_BUILD_CACHE_SIZE"] = f"{limit}K"
    tree.build()
    assert 0 < size() <= limit * 1024


def test_cache_that_cannot_be_written_fails_nothing(tree, tmp_path):
    done = tree.run("--cache-dir", tree.write("../file", "") / "cache")
    assert "cannot be written" in done.stderr
    assert tree.value("a") == "dav-2201"


def test_several_processes_share_one_cache(tree, tmp_path):
    tree.env["OPS_BUILD_CACHE_SIZE"] = "30K"  # so that they also evict under one another
    checkouts = [tree.checkout(tmp_path / f"checkout{n}") for n in range(4)]
    for started in [checkout.start() for checkout in checkouts]:
        assert started.wait() == 0, started.stderr.read()
    assert len({checkout.wheel.read_bytes() for checkout in checkouts}) == 1


def counters(tree):
    lines = run(["ccache", "--print-stats"], env=tree.env).stdout.splitlines()
    return {name: int(count) for name, count in map(str.split, lines)}


def on_another_machine(tree, tmp_path, name):
    other = tree.checkout(tmp_path / name / "tree")
    other.env["XDG_CACHE_HOME"] = str(tmp_path / name / "cache")
    return other


@pytest.mark.needs("ccache")
def test_ccache_spares_compiles_but_not_under_clean(tree):
    tree.build("a")
    tree.append("a/CMakeLists.txt", "# a comment")
    tree.build("a")
    assert counters(tree)["preprocessed_cache_hit"] == 1
    tree.build("a", "--clean")
    assert counters(tree)["preprocessed_cache_hit"] == 1
    before, with_ccache = counters(tree), tree.last["sha256"]
    tree.build("a", env={"OPS_BUILD_CCACHE": "off"})
    assert counters(tree) == before
    assert tree.last["sha256"] == with_ccache


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextlib.contextmanager
def serving(command, port, **options):
    def answers():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([*map(str, command)], stdout=subprocess.DEVNULL, **options) as server:
        try:
            wait_for(answers)
            yield
        finally:
            server.terminate()


@pytest.mark.needs("ccache", "redis-server")
def test_redis_shares_compiles_between_machines(tree, tmp_path):
    port = free_port()
    tree.env["CCACHE_REMOTE_STORAGE"] = f"redis://127.0.0.1:{port}"
    command = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""]
    with serving(command, port, cwd=tmp_path):
        tree.build()
        other = on_another_machine(tree, tmp_path, "second")
        assert other.build() == {"a": "built", "b": "built"}
    assert counters(other)["preprocessed_cache_hit"] == 2
    assert other.last["sha256"] == tree.last["sha256"]
    assert "does not answer" in on_another_machine(tree, tmp_path, "third").run().stderr


@pytest.mark.needs("ccache")
def test_redis_that_hangs_is_asked_once(tree):
    with socket.create_server(("127.0.0.1", 0)) as server:
        tree.env["CCACHE_REMOTE_STORAGE"] = f"redis://127.0.0.1:{server.getsockname()[1]}"
        assert "does not answer" in tree.run().stderr
    assert counters(tree)["remote_storage_timeout"] == 0
    assert counters(tree)["cache_miss"] == 2


@pytest.mark.needs("ccache", "distcc", "distccd")
def test_distcc_compiles_elsewhere_and_is_not_missed(tree, tmp_path):
    port, log = free_port(), tmp_path / "distccd.log"
    tree.env |= {"DISTCC_HOSTS": f"127.0.0.1:{port}", "DISTCC_DIR": str(tmp_path)}
    command = ["distccd", "--daemon", "--no-detach", "--listen", "127.0.0.1", "--port", port]
    command += ["--allow", "127.0.0.1", "--jobs", "2", "--log-stderr", "--log-level", "info"]
    with log.open("w") as errors, serving(command, port, stderr=errors, env={"PATH": os.defpath}):
        tree.build()
        wait_for(lambda: log.read_text().count("COMPILE_OK") == 2)
    alone = on_another_machine(tree, tmp_path, "alone")
    alone.build()
    assert alone.last["sha256"] == tree.last["sha256"]


def test_operators_that_use_the_same_tools_share_one_list_of_installed_inputs(tree):
    tree.build()
    lists = list(tree.root.glob("build/*/*/.result/files/common-inputs"))
    assert len(lists) > 1
    assert len({path.read_bytes() for path in lists}) == 1
