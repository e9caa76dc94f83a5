"""Results shared between machines. The servers here are the tests' own, on loopback."""

import contextlib
import http.server
import json
import shutil
import socket
import subprocess
import sys
import threading
import urllib.request
import zlib

import pytest

from amct_build.system import files, loader_cache
from habits import printed_by, word_operator
from trees import empty_environment, returning, run, wait_for

KEYS = {"AWS_ACCESS_KEY_ID": "AKIAKEYOFTHETESTS", "AWS_SECRET_ACCESS_KEY": "secret-of-the-tests"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def s3_variables(port, prefix="team"):
    endpoint = f"http://127.0.0.1:{port}"
    return KEYS | {"AWS_ENDPOINT_URL": endpoint, "OPS_BUILD_CACHE_URL": f"s3://bucket/{prefix}"}


@pytest.fixture(scope="module")
def s3_port():
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def make_bucket():
        with contextlib.suppress(OSError):
            request = urllib.request.Request(f"http://127.0.0.1:{port}/bucket", method="PUT")
            return urllib.request.urlopen(request).status == 200

    try:
        wait_for(make_bucket)
        yield port
    finally:
        server.kill()
        server.wait()


@pytest.fixture
def folder(empty, tmp_path):
    """A shared folder, which the tree uses."""
    empty.env["OPS_BUILD_CACHE_URL"] = f"file://{tmp_path}/the%20team"
    return tmp_path / "the team"


def machine(tree, top):
    """A checkout with a home and a cache of its own."""
    other = tree.checkout(top / "deep/checkout")
    (top / "home").mkdir()
    other.env |= {"HOME": str(top / "home"), "XDG_CACHE_HOME": str(top / "cache")}
    return other


def caches(tree, *args, **options):
    tree.build(*args, **options)
    return [operator["cache"] or operator["status"] for operator in tree.last["operators"]]


@pytest.mark.parametrize("kind", ["s3", "folder"])
def test_second_machine_builds_only_what_it_edited(tree, tmp_path, request, kind):
    if kind == "s3":
        tree.env |= s3_variables(request.getfixturevalue("s3_port"))
    else:
        request.getfixturevalue("folder")
    (tmp_path / "home").mkdir()
    tree.write("a/a.c", returning("ARCH", "char several_pieces[5 << 20] = {1};"))
    assert "can be read and written" in tree.run("doctor", check=False).stdout
    other = machine(tree, tmp_path / "other")
    assert caches(tree) == ["built", "built"]
    shutil.rmtree(tmp_path / "home")

    assert "would restore" in other.run("--dry-run").stdout
    assert not (other / "build").exists()
    assert caches(other) == ["team", "team"]
    assert other.last["sha256"] == tree.last["sha256"]
    shutil.rmtree(other / "build")
    assert caches(other) == ["local", "local"]

    other.write("b/b.c", returning('"edited"'))
    assert caches(other) == ["current", "built"]
    tree.write("b/b.c", returning('"edited"'))
    assert "b: cached (from the team's cache)" in tree.run().stderr
    assert tree.value("b") == "edited"


def test_another_path_of_the_python_environment_is_no_miss(solo, tmp_path, folder):
    word_operator(solo, printed_by('python3 -c "print(1)"'))
    other = machine(solo, tmp_path / "other")
    solo.build("--python", empty_environment(tmp_path / "venv"))
    shutil.rmtree(tmp_path / "venv")
    assert caches(other, "--python", empty_environment(tmp_path / "other/another")) == ["team"]


def test_second_machine_does_not_compile_the_tracer(solo, tmp_path, folder):
    machines = [machine(solo, tmp_path / name) for name in ("first", "second")]
    for number, one in enumerate(machines):
        one.write("a/a.c", returning(f'"{number}"'))
        assert [*caches(one), *caches(one)] == ["built", "current"]
    source = "build/.ops_build/tracer/tracer.c"
    assert [(one / source).exists() for one in machines] == [True, False]


def test_settings_in_the_second_machines_own_home_count(solo, tmp_path, folder):
    word_operator(solo, printed_by("git config --default none user.name"))
    other = machine(solo, tmp_path / "other")
    solo.build()
    other.write(tmp_path / "other/home/.gitconfig", "[user]\nname = theirs")
    assert caches(other) == ["built"]
    assert other.value("a") == "theirs"


def test_of_the_loaders_cache_only_the_names_that_were_looked_for_count(solo):
    solo.build()
    packed = (solo / "build/ascend910b/a/.result/files/common-inputs").read_bytes()
    inputs = json.loads(zlib.decompress(packed))
    assert loader_cache.PATH not in inputs["file"]
    assert "/libc.so.6 " in inputs["library"]["libc.so.6"]

    solo.add("a", "execute_process(COMMAND /sbin/ldconfig -p OUTPUT_QUIET)")
    solo.build()
    packed = (solo / "build/ascend910b/a/.result/files/common-inputs").read_bytes()
    assert loader_cache.PATH in json.loads(zlib.decompress(packed))["file"]


def test_loaders_cache_is_read_as_ldconfig_reads_it():
    lines = [
        line.split() for line in run(["/sbin/ldconfig", "-p"]).stdout.splitlines() if " => " in line
    ]
    entries = loader_cache.read_entries()
    read = [(name, entry.split()[0]) for name in entries for entry in entries[name]]
    assert read == [(words[0], words[-1]) for words in lines] != []


def test_reading_only_writes_nothing(solo, folder):
    solo.build(env={"OPS_BUILD_CACHE_UPLOAD": "false"})
    assert not folder.exists()


@pytest.mark.parametrize("part", ["results", "files"])
@pytest.mark.parametrize("damage", ["other content", "cut", "remove"])
def test_damage_is_a_miss_and_is_mended(solo, tmp_path, folder, part, damage):
    solo.build()
    for path in [path for path in (folder / "v1" / part).rglob("*") if path.is_file()]:
        path.write_bytes(
            zlib.compress(b"other") if damage == "other content" else path.read_bytes()[:-1]
        )
        if damage == "remove":
            path.unlink()
    second = machine(solo, tmp_path / "second")
    assert caches(second) == ["built"]
    assert second.last["sha256"] == solo.last["sha256"]
    assert caches(machine(solo, tmp_path / "third")) == ["team"]


@pytest.mark.parametrize("name", ["../escaped", "a/link/escaped", ".git/hooks/escaped"])
def test_entry_that_names_a_path_outside_the_tree_is_ignored(solo, tmp_path, folder, name):
    (solo / "a/link").symlink_to(tmp_path)
    other = machine(solo, tmp_path / "other")
    for tree in (solo, other):
        tree.write("a/op.toml", 'commands = ["echo made > made.txt"]')
    solo.build()
    for path in folder.glob("v1/results/*/*"):
        text = json.dumps(files.unpack_record(zlib.decompress(path.read_bytes())))
        forged = json.loads(text.replace("a/made.txt", name))
        path.write_bytes(zlib.compress(files.pack_record(forged)))
    assert caches(other) == ["built"]
    assert not list(tmp_path.rglob("escaped"))


def test_two_machines_may_write_at_once(tree, tmp_path, s3_port):
    tree.env |= s3_variables(s3_port, "at-once")
    second, third = (machine(tree, tmp_path / name) for name in ("second", "third"))
    for started in [tree.start(), second.start()]:
        assert "note:" not in started.communicate()[1]
        assert started.returncode == 0
    assert caches(third) == ["team", "team"]
    assert third.wheel.read_bytes() == tree.wheel.read_bytes()


def test_no_key_reaches_an_entry_or_a_log_or_causes_a_miss(solo, tmp_path, folder):
    solo.add("a", 'set(name TILE)\nset(tile "$ENV{${name}}")')  # so it may read any variable
    solo.build(env=KEYS)
    written = [zlib.decompress(path.read_bytes()) for path in folder.rglob("*") if path.is_file()]
    written += [path.read_bytes() for path in (solo / "build").rglob("*") if path.is_file()]
    assert not [key for key in KEYS.values() for data in written if key.encode() in data]
    other = solo.checkout(tmp_path / "other")
    shutil.rmtree(tmp_path / "cache/ops_build")
    assert caches(other, env=dict.fromkeys(KEYS, "another")) == ["team"]


@contextlib.contextmanager
def failing_server(fault):
    """An empty bucket with one fault. Its errors quote the key, as S3's do."""
    released = threading.Event()

    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            released.wait({"silent": 600, "slow": 1.2}.get(fault, 0))
            is_listing = "list-type" in self.path
            status = (
                {"read-only": 403, "full": 507}.get(fault, 200) if self.command == "PUT" else 404
            )
            status = 403 if fault == "wrong keys" else 200 if is_listing else status
            text = "<ListBucketResult/>" if status == 200 else f"<Error>{KEYS}</Error>"
            with contextlib.suppress(OSError):
                self.send_response(status)
                self.send_header("Content-Length", str(len(text)))
                self.send_header("ETag", "0")
                self.end_headers()
                self.wfile.write(b"" if self.command == "HEAD" else text.encode())

        do_GET = do_HEAD = do_PUT = answer

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield free_port() if fault == "dead" else server.server_port
        released.set()
        server.shutdown()


FAULTS = {
    "dead": "is not used: it cannot be reached",
    "silent": "is not used: it is too slow",
    "slow": "it is too slow",
    "wrong keys": "is not used: it answers 403",
    "read-only": "cannot be written: it answers 403",
    "full": "cannot be written: it answers 507",
}


@pytest.mark.parametrize("fault", FAULTS)
def test_failing_store_is_named_once_and_fails_no_build(tree, fault):
    with failing_server(fault) as port:
        said = tree.run(env=s3_variables(port) | {"OPS_BUILD_LOG": "debug"}).stderr
    assert said.count("note: the cache at s3://bucket/team ") == 1
    assert FAULTS[fault] in said
    assert not [key for key in KEYS.values() if key in said]
    assert tree.value("a") == "dav-2201"


def test_doctor_warns_of_a_store_that_cannot_be_written(solo):
    with failing_server("read-only") as port:
        checks = solo.json("doctor", "--soc", "cpu", env=s3_variables(port))["checks"]
    assert (checks[-1]["name"], checks[-1]["status"]) == ("team cache", "warning")


@pytest.mark.parametrize(
    "url", ["s3://key:hunter2@bucket/x", "https://host/x", "file://relative", "x"]
)
def test_other_urls_are_refused_and_not_shown(solo, url):
    said = solo.fails(env={"OPS_BUILD_CACHE_URL": url})
    assert "s3://bucket/prefix or file:///folder" in said
    assert "hunter2" not in said


OPTIONAL_IMPORT = "try:\n import optional\nexcept ImportError:\n print(1)\nelse:\n print(2)"


@pytest.mark.parametrize(
    ("code", "added", "status"),
    [
        (OPTIONAL_IMPORT, "unrelated/__init__.py", "current"),
        (OPTIONAL_IMPORT, "unrelated-1.dist-info/METADATA", "current"),
        (OPTIONAL_IMPORT, "optional.py", "built"),
        (OPTIONAL_IMPORT, "unrelated.pth", "built"),
        ("import installed", "optional.py", "built"),
        ("import pkgutil; print(len(list(pkgutil.iter_modules())))", "unrelated.py", "built"),
        (
            "import importlib.util as u; print(bool(u.find_spec('opt' + 'ional')))",
            "optional.py",
            "built",
        ),
        (
            "from importlib.metadata import *; print(len(entry_points(group='k.x')))",
            "x-1.dist-info/entry_points.txt",
            "built",
        ),
    ],
)
def test_of_site_packages_only_what_the_build_may_import_counts(
    solo, tmp_path, code, added, status
):
    python = empty_environment(tmp_path / "venv")
    (site,) = tmp_path.glob("venv/lib/python*/site-packages")
    solo.write(site / "installed.py", OPTIONAL_IMPORT)
    removed = solo.write(site / "removed-1.dist-info/entry_points.txt", "[console_scripts]")
    solo.write("a/word.py", code)
    word_operator(solo, printed_by("python3 ${CMAKE_SOURCE_DIR}/word.py"))
    solo.build("--python", python)
    shutil.rmtree(removed.parent)
    solo.write(site / added, "[k.x]\nx = x" if "entry" in added else "")
    assert solo.build("--python", python) == {"a": status}
