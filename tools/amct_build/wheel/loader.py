"""Tell where the loader would find a library that the wheel lacks, and who provides it."""

import os
import posixpath
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..model import Distribution, Member, Toolchain
from ..system import files

_SYSTEM_FOLDERS = ("/lib64", "/usr/lib64", "/lib", "/usr/lib", "/usr/local/lib")
# Whole names, since a user's own library may well be libtorch_extra.so or libascend_ops.so.
TORCH_LIBRARY = re.compile(  # libtorch_cpu.so
    r"lib(torch|c10)(_(cpu|cuda|hip|xpu|npu|python|global_deps))?\.so(\.[\d.]+)?$"
)
# Those of CANN, its NNAL package and the driver, which many build machines lack.
_ASCEND_LIBRARIES = """
    acl_cblas acl_dvpp acl_dvpp_mpi acl_dvpp_op acl_mdl acl_op_compiler acl_op_executor acl_retr
    acl_rt acl_rt_impl acl_rtc acl_tdt_channel acl_tdt_queue aclnn_math aclnn_ops_infer
    aclnn_ops_train aclnn_rand ascend_dump ascend_hal ascend_protobuf ascend_trace ascendalog
    ascendcl atb atb_mixops atb_train dcmi drvdsmi drvdsmi_host hccl hccl_fwk nnopbase opapi
    opapi_cv opapi_math opapi_nn opapi_transformer runtime runtime_common
"""
_ASCEND_NAMES = frozenset(f"lib{name}.so" for name in _ASCEND_LIBRARIES.split())
_OPENMP = "libgomp.so.1"
_DRIVER_NAMES = ("libascend_hal.so", "libdcmi.so", "libdrvdsmi.so", "libdrvdsmi_host.so")
# What these folders hold is only there to link against.
_STUB_FOLDERS = ("devlib", "stub", "stubs")
# .git, include or python3.11: large folders with no library to link
_WITHOUT_LIBRARIES = re.compile(r"\..*|include|impl|kernel|pkgs|envs|python3\.\d+t?")
_CLIMB = re.compile(r"^\$ORIGIN(/\.\.)+/")  # from a package up to site-packages


def is_well_known(name: str) -> bool:
    return name in _ASCEND_NAMES or bool(TORCH_LIBRARY.match(name))


def comes_with_torch(name: str) -> bool:
    return bool(TORCH_LIBRARY.match(name)) or name.startswith("libgomp")


class Loader:
    def __init__(
        self,
        machine: str | None,
        frameworks: Mapping[str, Distribution],
        folders: Sequence[str],
        toolkit_folders: Sequence[str] = (),
    ) -> None:
        """Search `folders` first, as the loader does with LD_LIBRARY_PATH."""
        own = [str(found.folder / "lib") for found in frameworks.values()]
        multiarch = [f"{lib}/{machine}-linux-gnu" for lib in ("/lib", "/usr/lib")]
        system: Sequence[str] = _SYSTEM_FOLDERS
        if machine and machine != os.uname().machine:  # where Debian's cross-compilers have theirs
            system = (f"/usr/{machine}-linux-gnu/lib",)
        self.folders = [*folders, *own, *multiarch, *system]
        self._is_foreign = system != _SYSTEM_FOLDERS
        self.provided_folders = [*own, *toolkit_folders]
        self._framework_folders = own
        self._found: dict[str, str | None] = {}

    @classmethod
    def of(cls, toolchain: Toolchain) -> "Loader":
        folders = list(filter(None, toolchain.env.get("LD_LIBRARY_PATH", "").split(":")))
        in_toolkit = []
        if toolchain.toolkit:
            home = toolchain.toolkit.home
            in_toolkit = [folder for folder in folders if files.is_inside(folder, home)]
            in_toolkit += [f"{home}/lib64", f"{home}/{toolchain.arch_dir}/lib64"]
        python = toolchain.python
        return cls(python.machine, python.frameworks, [*folders, *toolchain.sites], in_toolkit)

    def find(self, name: str, runpath: Sequence[str] = ()) -> str | None:
        if name not in self._found:
            # torch_npu loads CANN's main libraries, so those need not be on the path.
            also = self.provided_folders if is_well_known(name) else []
            self._found[name] = find_in(name, [*self.folders, *also])
        if self._found[name]:
            return self._found[name]
        entries = [_CLIMB.sub("", entry) for entry in runpath]
        return find_in(name, [os.path.join(top, e) for e in entries for top in self.folders])

    def has(self, name: str, runpath: Sequence[str] = ()) -> bool:
        if self.find(name, runpath):
            return True
        cache = Path("/etc/ld.so.cache")
        return (
            not self._is_foreign
            and cache.is_file()
            and os.fsencode(f"/{name}\0") in cache.read_bytes()
        )

    def is_provided(self, name: str) -> bool:
        """Tell whether it comes with torch, torch_npu, CANN or the driver, which users have."""
        return is_well_known(name) or bool(find_in(name, self.provided_folders))

    def from_system(self, shipped: Sequence[Member]) -> dict[str, list[str]]:
        """List, by each member's name, what it needs that neither the wheel nor those provide."""
        needs = {member.name: member.binary.needed for member in shipped if member.binary}
        wanted = {name for names in needs.values() for name in names}
        in_wheel = set(map(posixpath.basename, needs))
        # torch brings OpenMP only for those who load torch, and some of its wheels rename it.
        has_torch = any(map(TORCH_LIBRARY.match, wanted))
        has_openmp = has_torch and find_in(_OPENMP, self._framework_folders)

        def is_missing(name: str) -> bool:
            if posixpath.basename(name) in in_wheel:
                return False
            return not has_openmp if name == _OPENMP else not self.is_provided(name)

        missing = set(filter(is_missing, wanted))
        return {user: [name for name in names if name in missing] for user, names in needs.items()}


def find_off_the_path(name: str, toolchain: Toolchain) -> str | None:
    """Find a library in the folders that a wheel's RUNPATH never names.

    Those are the toolkit, the Python environment and the tree.
    """
    if name in _DRIVER_NAMES:
        return None
    roots = toolchain.roots.folders
    # Trees keep stubs of CANN's libraries.
    owners = ["cann", "venv", "python", *([] if is_well_known(name) else ["tree"])]
    queue = [roots[owner] for owner in owners if owner in roots]
    seen = {roots["build"], *(f"{roots['tree']}/{output}" for output in ("dist", "staging"))}
    for folder in queue:  # which grows. An old toolkit is a folder of links, so they are followed.
        real = os.path.realpath(folder)
        if real in seen or not os.access(folder, os.R_OK | os.X_OK):
            continue
        seen.add(real)
        if path := find_in(name, [folder]):
            return path
        with os.scandir(folder) as entries:
            inner = sorted(entry.name for entry in entries if os.path.isdir(entry))
        for child in inner:
            if child not in _STUB_FOLDERS and not _WITHOUT_LIBRARIES.fullmatch(child):
                queue.append(f"{folder}/{child}")
    return None


def find_in(name: str, folders: Sequence[str]) -> str | None:
    """Return the library's path in the first of the folders that has it."""
    paths = (os.path.join(folder, name) for folder in folders)
    return next(filter(os.path.isfile, paths), None)
