"""Builds and runs an operator's kernels without torch, through a small C++ program."""

import os
import platform
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import standin

OPS = Path(__file__).parents[2] / "ops"
SANITIZE = ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


@dataclass(frozen=True)
class Driver:
    """Each `for_` method builds in `folder`, and returns the command that runs the program."""

    operator: str
    main: Path

    @property
    def kernels(self):
        return OPS / self.operator / "op_kernel"

    @property
    def sources(self):
        return sorted(self.kernels.glob("*.cpp"))

    @property
    def flags(self):
        warnings = ["-Wall", "-Wextra", "-Werror"]
        return ["-std=c++17", *warnings, f"-I{self.kernels}", f"-I{OPS / 'common'}"]

    def for_arm(self, folder):
        program = self._static("aarch64-linux-gnu-g++", folder)
        return [program] if platform.machine() == "aarch64" else ["qemu-aarch64", program]

    def for_x86_without_avx2(self, folder):
        return ["qemu-x86_64", "-cpu", "Nehalem", self._static("x86_64-linux-gnu-g++", folder)]

    def sanitized_objects(self, folder):
        """Everything but the program and the Ascend C kernel."""
        subprocess.run(["g++", *self.flags, *SANITIZE, "-c", *self.sources], cwd=folder, check=True)
        return sorted(folder.glob("*.o"))

    def for_host(self, folder, objects):
        link = [self.main, *objects, "-o", "driver"]
        subprocess.run(["g++", *self.flags, *SANITIZE, *link], cwd=folder, check=True)
        return [folder / "driver"]

    def for_npu(self, folder, objects, arch):
        bisheng = [standin.bisheng(standin.make_toolkit(folder)), *self.flags, *SANITIZE]
        kernel = [f"--npu-arch={arch}", "-c", self.kernels / "npu.asc", "-o", "npu.o"]
        subprocess.run([*bisheng, *kernel], cwd=folder, check=True)
        link = ["-DON_NPU", self.main, "npu.o", *objects, "-o", "driver"]
        subprocess.run([*bisheng, *link], cwd=folder, check=True)
        return [folder / "driver"]

    def _static(self, compiler, folder):
        files = [self.main, *self.sources, "-o", "driver"]
        as_shipped = re.findall(r"-f[a-z-]+", (self.kernels.parent / "CMakeLists.txt").read_text())
        flags = [*self.flags, *as_shipped, "-O3", "-static"]
        subprocess.run([compiler, *flags, *files], cwd=folder, check=True)
        return folder / "driver"


def run_on(data, command, **variables):
    """Run a driver with an array's bytes as its input."""
    # The leak checker needs ptrace, which containers often forbid.
    environment = {**os.environ, "ASAN_OPTIONS": "detect_leaks=0", **variables}
    return subprocess.run(command, input=data.tobytes(), capture_output=True, env=environment)
