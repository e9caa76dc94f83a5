"""A stand-in for the CANN toolkit, for tests on machines with no NPU.

It has the toolkit's layout and quirks, an ASC language for CMake, the older `ascendc_library()`,
a `bisheng` that calls g++, and a host version of the Ascend C calls that our kernels make. It shows
that builds are wired rightly and that a kernel's tiling and indexing are right. It cannot show that
the real compiler accepts a kernel, or what a chip does with it.

Variables that it reads at run time:

    STANDIN_CHIP       what `aclrtGetSocName` returns; null if unset
    STANDIN_DEVICES    how many devices there are; none if unset. With STANDIN_CHIP, it lets the
                       real torch_npu copy dense tensors to "npu" and back, and run our kernels
                       on them. CANN's own operators do not exist.
    STANDIN_LOG        a file to which `bisheng` appends its command line at each call
    STANDIN_CORES      vector cores, instead of the arch's
    STANDIN_UB_BYTES   size of each core's unified buffer, instead of the arch's
    STANDIN_LAUNCH_ERROR
                       an ACL error code. While it is set, a `<<<>>>` launch runs nothing, and
                       leaves that code for `aclrtGetLastError`.
"""

import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

__all__ = ["ARCH_DIR", "NPU_SITE", "add_libraries", "bisheng", "make_toolkit", "npu_environment"]

ARCH_DIR = f"{platform.machine()}-linux"
# torch_npu lies apart, because beside it even `import torch` needs the toolkit.
NPU_SITE = Path(sys.prefix) / "npu-site"

_HERE = Path(__file__).parent
_STATIC_LIBRARIES = ["ascendc_runtime", "tiling_api"]
_EMPTY_LIBRARIES = [
    *("platform", "register", "unified_dlog", "graph_base"),
    *("hccl", "ge_runner", "graph", "acl_tdt_channel"),
]


def make_toolkit(folder: Path, version: str = "9.0.0") -> Path:
    """Lay out a toolkit under the install root `folder`, and return its home. Compiles nothing.

    Releases before 8.5 have their own layout, and no ASC language.
    """
    release = tuple(int(part) for part in version.split(".")[:2])
    modern = release >= (8, 5)
    home = Path(folder).absolute() / ("cann" if modern else "ascend-toolkit/latest")
    arch = home / ARCH_DIR
    for path in (arch / "include", arch / "lib64", home / "opp", home / "runtime", home / "bin"):
        path.mkdir(parents=True)
    for name in ("include", "lib64", "asc"):
        (home / name).symlink_to(f"{ARCH_DIR}/{name}")

    _write(arch / "ascend_toolkit_install.info", f"package_name=toolkit\nversion={version}\n")
    _write(home / "compiler/version.info", "Version=7.7.0.1.238\n")
    shutil.copytree(_HERE / "include", arch / "asc/include")
    _install_program(bisheng(home))
    _install_program(bisheng(home).with_name("ld.lld"))
    _install_program(home / "bin/ascendc_pack_kernel")

    shutil.copytree(_HERE / "ascendc_kernel_cmake", arch / "tikcpp/ascendc_kernel_cmake")
    for name in ("compiler", "tools"):
        (home / name).mkdir(exist_ok=True)
        (home / name / "tikcpp").symlink_to(f"../{ARCH_DIR}/tikcpp")

    script = (_HERE / "set_env.sh").read_text().replace("@MODERN@", str(modern).lower())
    _write((home if modern else home.parent) / "set_env.sh", script)
    if modern:
        shutil.copytree(_HERE / "cmake", arch / "lib64/cmake")
        _write(arch / "lib64/cmake/release.cmake", "set(_ASC_RELEASE {}.{})\n".format(*release))
    return home


def bisheng(home: Path) -> Path:
    """Return the path of the toolkit's compiler."""
    return home / ARCH_DIR / "ccec_compiler/bin/bisheng"


def add_libraries(home: Path) -> None:
    """Compile the libraries that operators link, and those that let the real torch_npu import."""
    folder = home / ARCH_DIR / "lib64"
    stubs = "".join(f"STUB({name})\n" for name in _torch_npu_imports())
    _compile(folder / "libascendcl.so", (_HERE / "ascendcl.c").read_text() + stubs)
    # torch_npu looks some of ascendcl's functions up through this library.
    uses_ascendcl = ["-Wl,--no-as-needed,-rpath,$ORIGIN", f"-L{folder}", "-lascendcl"]
    _compile(folder / "libacl_op_compiler.so", "", *uses_ascendcl)
    # On the 950 it copies nothing unless these exist, though a dense copy does not call them.
    copies = ("aclnnInplaceCopy", "aclnnInplaceCopyGetWorkspaceSize")
    _compile(folder / "libopapi.so", "".join(f"int {name}() {{ return 1; }}" for name in copies))
    for name in _EMPTY_LIBRARIES:
        _compile(folder / f"lib{name}.so", "")
    for name in _STATIC_LIBRARIES:
        (folder / f"lib{name}.a").write_text("!<arch>\n")


def npu_environment(home: Path) -> dict[str, str]:
    """Return a whole environment in which to build against the real torch_npu and to import it.

    It is this process's, after `set_env.sh`, with torch_npu first on PYTHONPATH. Importing and
    linking also need `add_libraries`.
    """
    if not (NPU_SITE / "torch_npu").is_dir():
        raise FileNotFoundError(f"torch_npu is not in {NPU_SITE}; `tools/dev test` puts it there")
    script = next(p for p in (home / "set_env.sh", home.parent / "set_env.sh") if p.exists())
    listing = subprocess.check_output(["bash", "-c", 'source "$0" >/dev/null; env -0', script])
    pairs = (os.fsdecode(entry).split("=", 1) for entry in listing.split(b"\0") if entry)
    environment = dict(pairs)
    environment["PYTHONPATH"] = f"{NPU_SITE}:{environment['PYTHONPATH']}"
    for name in ("PYTHONPATH", "LD_LIBRARY_PATH"):
        environment[name] = environment[name].rstrip(":")
    return environment


def _torch_npu_imports() -> list[str]:
    """List the CANN functions that torch_npu links to and that ascendcl.c does not define."""
    libraries = list(NPU_SITE.glob("torch_npu/lib/*.so"))
    if not libraries:
        return []
    words = subprocess.check_output(["nm", "-D", "--undefined-only", *libraries], text=True).split()
    written = set(re.findall(r"\w+", (_HERE / "ascendcl.c").read_text()))
    names = {word for word in words if word.startswith(("acl", "rt", "Msprof"))}
    return sorted(names - written)


def _compile(library: Path, source: str, *flags: str) -> None:
    command = ["gcc", "-shared", "-fPIC", f"-Wl,-soname,{library.name}", "-xc", "-"]
    subprocess.run([*command, *flags, "-o", library], input=source, text=True, check=True)


def _install_program(path: Path) -> None:
    _write(path, (_HERE / path.name).read_text())
    path.chmod(0o755)


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
