"""Operator trees on disk, and the real `ops_build` run on them."""

import json
import os
import re
import shutil
import struct
import subprocess
import sys
import sysconfig
import textwrap
import time
import zipfile
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]
OPS_BUILD = [sys.executable, "-m", "amct_build"]

CMAKE = """\
cmake_minimum_required(VERSION 3.16)
project({name} C)
add_library({name} SHARED {name}.c)
target_compile_definitions({name} PRIVATE ARCH="${{NPU_ARCH}}")
"""
PACKAGE = """\
import ctypes, os
library = ctypes.CDLL(os.path.join(os.path.dirname(__file__), "lib{name}.so"))
library.value.restype = ctypes.c_char_p
def value():
    return library.value().decode()
"""
SETUP_PY = """\
import setuptools

class Binary(setuptools.Distribution):
    def has_ext_modules(self):
        return True

setuptools.setup(
    name="amct_ops",
    version="1.0.0",
    description="Operators",
    install_requires=["six"],
    package_dir={"": "staging"},
    packages=setuptools.find_packages("staging"),
    package_data={"": ["*.so"]},
    distclass=Binary,
)
"""


def returning(expression, before=""):
    """C source for an operator whose `value()` is the expression."""
    return f"{before}\nconst char *value(void) {{ return {expression}; }}\n"


def device_code(flags):
    """The smallest ELF file that is Ascend device code with these `e_flags`."""
    fields = (1, 0x1029, 1, 0, 0, 0, flags, 64, 0, 0, 64, 0, 0)
    return b"\x7fELF\2\1\1" + bytes(9) + struct.pack("<2HL3QL6H", *fields)


def embedding(data, section=".aicore_binary"):
    """C source that puts `data` in a section."""
    numbers = ", ".join(map(str, data))
    return f'__attribute__((section("{section}"))) const unsigned char code[] = {{{numbers}}};'


def library(tree, name, source="int unused;", *flags):
    """A prebuilt library at `name`."""
    path = tree.write(name, "")
    command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{path.name}", "-xc", "-", "-xnone"]
    run([*command, "-Wl,--no-as-needed", *flags, "-o", path], input=source)
    return path


def codes(tree):
    return [finding["code"] for finding in tree.last["findings"]]


def requirements(tree):
    lines = tree.metadata().splitlines()
    return [line.partition(": ")[2] for line in lines if line.startswith("Requires-Dist")]


def run(command, *, check=True, **options):
    done = subprocess.run(
        [*map(str, command)], capture_output=True, text=True, errors="replace", **options
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def index_environment(env):
    """`env`, with what pip needs to reach its index and its cache."""
    prefixes = ("PIP_", "SSL_", "REQUESTS_", "HTTP", "NO_PROXY")
    own = {name: value for name, value in os.environ.items() if name.upper().startswith(prefixes)}
    own["PIP_COMPILE"] = "false"  # byte code for all of torch takes longer than any test's imports
    return env | {"HOME": str(Path.home()), "PIP_CACHE_DIR": str(Path.home() / ".cache/pip")} | own


def empty_environment(folder):
    """A new virtual environment's Python."""
    run([sys.executable, "-m", "venv", "--without-pip", folder])
    return folder / "bin/python"


def environment_seeing_ours(folder):
    """A new virtual environment that is spared installing our packages."""
    python = empty_environment(folder)
    (site,) = folder.glob("lib/python*/site-packages")
    ours = sysconfig.get_path("platlib")
    (site / "ours.pth").write_text(f"import site; site.addsitedir({ours!r})")
    return python


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def snapshot(*folders):
    """Every file below the folders, with its bytes."""
    paths = (path for folder in folders for path in folder.rglob("*"))
    return {path: path.read_bytes() for path in paths if path.is_file()}


def members(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{textwrap.dedent(body)}\n")
    path.chmod(0o755)
    return path


def backdate(path):
    os.utime(path, (1e9, 1e9))


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(target)


def git(folder, *args):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    return run(["git", *identity, *args], cwd=folder).stdout


def follow_page(file, empty):
    """Write a page's files and run its commands in a tree. Gives the number of commands."""
    page = (REPOSITORY / "docs" / file).read_text()
    steps = re.findall(r"(?:`([\w./]+)`:\n\n)?```(\w+)\n(.*?)```", page, re.DOTALL)
    commands = 0
    for name, kind, text in steps:
        if kind != "console":
            path = empty / (name or "pyproject.toml")
            empty.write(path, (path.read_text() if path.exists() else "") + text)
        for line, output in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", text, re.MULTILINE):
            done = run(["bash", "-c", f"{line} 2>&1"], cwd=empty.root, env=empty.env, check=False)
            assert output in done.stdout
            assert bool(done.returncode) == output.startswith("error")
            commands += 1
    return commands


class Tree:
    command = OPS_BUILD

    def __init__(self, root, env):
        self.root = root
        self.env = dict(env)
        root.mkdir(parents=True, exist_ok=True)

    def __truediv__(self, name):
        return self.root / name

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
        return path

    def append(self, name, text):
        self.write(name, (self / name).read_text() + textwrap.dedent(text) + "\n")

    def add(self, name, cmake=""):
        """A plain C operator whose `value()` is the arch that it was built for."""
        self.write(f"{name}/CMakeLists.txt", CMAKE.format(name=name))
        self.append(f"{name}/CMakeLists.txt", cmake)
        self.write(f"{name}/{name}.c", returning("ARCH"))
        self.write(f"{name}/python/{name}/__init__.py", PACKAGE.format(name=name))

    def checkout(self, root):
        """A copy of the sources, as a fresh clone would be."""
        outputs = shutil.ignore_patterns("build", "dist", "staging")
        shutil.copytree(self.root, root, ignore=outputs, symlinks=True)
        return Tree(root, self.env)

    def start(self, *args, env=(), **options):
        return subprocess.Popen(
            [*self.command, *map(str, args)],
            cwd=self.root,
            env=self.env | dict(env),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            **options,
        )

    def run(self, *args, env=(), check=True, **options):
        options.setdefault("cwd", self.root)
        done = run([*self.command, *args], env=self.env | dict(env), check=check, **options)
        assert "\nTraceback" not in f"\n{done.stderr}", done.stderr
        return done

    def json(self, *args, **options):
        return json.loads(
            self.run(args[0] if args else "build", "--json", *args[1:], **options).stdout
        )

    def build(self, *args, **options):
        """Build, and give each operator's status."""
        self.last = self.json("build", *args, **options)
        return {operator["name"]: operator["status"] for operator in self.last["operators"]}

    def fails(self, *args, **options):
        """Run a command that must fail and change no output. Gives its standard error."""
        before = self.outputs()
        done = self.run(*args, check=False, **options)
        assert done.returncode == 1, done.stdout + done.stderr
        assert "error: " in done.stderr
        assert self.outputs() == before
        return done.stderr

    def outputs(self):
        return snapshot(self / "dist", self / "staging")

    @property
    def wheel(self):
        (path,) = (self / "dist").glob("*.whl")
        return path

    @property
    def files(self):
        """The names of the operators' files in the wheel, from amct_ops/."""
        names = (
            name.removeprefix("amct_ops/")
            for name in members(self.wheel)
            if name.startswith("amct_ops/")
        )
        return {name for name in names if "/" in name}

    def metadata(self, name="METADATA"):
        """A file of the wheel's .dist-info folder."""
        files = members(self.wheel)
        return next(files[path] for path in files if path.endswith(f".dist-info/{name}")).decode()

    def python(self, *args, env=(), check=True, python=sys.executable):
        """Run Python with the wheel unpacked on its path, away from the tree."""
        site = self.root.parent / f"site-of-{self.root.name}".replace(":", "")
        shutil.rmtree(site, ignore_errors=True)
        shutil.unpack_archive(self.wheel, site, "zip")
        env = self.env | dict(env)
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(site), env.get("PYTHONPATH")]))
        return run([python, *args], env=env, cwd=site, check=check)

    def value(self, name, **options):
        code = f"from amct_ops import {name}; print({name}.value())"
        return self.python("-c", code, **options).stdout.removesuffix("\n")

    def assert_as_clean(self, *args, **options):
        """Build, and see that a build from nothing gives the same bytes. Gives the statuses."""
        statuses = self.build(*args, **options)
        kept = self.last["sha256"]
        self.build(*args, "--clean", **options)
        assert self.last["sha256"] == kept
        return statuses
