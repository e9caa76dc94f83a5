"""Work out a job's CMake definitions, and the values of its placeholders."""

import os

from ..errors import ToolchainError
from ..model import Job
from ..settings import Settings, placeholders
from ..system.safe_paths import cmake_safe

# What Ascend projects commonly expect from their own build scripts.
_FOR_NPU_PROJECTS = {
    "SOC_VERSION": "{chip}",
    "ASCEND_COMPUTE_UNIT": "{soc}",
    "CMAKE_ASC_ARCHITECTURES": "{npu_arch}",
    "ASCEND_CANN_PACKAGE_PATH": "{cann}",
    "ASCEND_HOME_PATH": "{cann}",
}
_FOR_ALL_PROJECTS = {
    "TORCH_PATH": "{torch}",
    "TORCH_NPU_PATH": "{torch_npu}",
    "Torch_DIR": "{torch}/share/cmake/Torch",
}
_PACKAGES = ("torch", "torch_npu")


def placeholder_values(job: Job) -> dict[str, str]:
    """Return each placeholder's value. A package that is not installed has none."""
    toolchain = job.toolchain
    values = {
        "soc": job.soc.name,
        "npu_arch": job.soc.arch,
        "chip": job.soc.chip,
        "chip_lower": job.soc.chip.lower(),
        "cann": str(toolchain.toolkit.home) if toolchain.toolkit else "",
        "build": str(job.folder),
    }
    return values | {name: str(found.folder) for name, found in toolchain.python.frameworks.items()}


def defines_for(job: Job, settings: Settings) -> dict[str, str]:
    own = job.operator.settings
    defines = {
        "CMAKE_BUILD_TYPE": "Debug" if settings.debug else "Release",
        "NPU_ARCH": job.soc.arch,
        "ASCEND_ARCH_DIR": job.toolchain.arch_dir,
        "AMCT_SOC": job.soc.name,
    }
    if own.preset and not settings.debug:  # the preset may have its own
        del defines["CMAKE_BUILD_TYPE"]
    templates: dict[str, str] = {}
    if job.operator.is_root_project:
        defines |= _python_folders(job)
        templates |= _FOR_ALL_PROJECTS
        templates |= {} if job.soc.is_cpu else _FOR_NPU_PROJECTS
    templates |= own.defines

    values = placeholder_values(job)
    for name, template in templates.items():
        named = placeholders.named_in(template)
        if "build" in named:
            values["build"] = cmake_safe(job.folder)
        if all(word in values for word in named if word in _PACKAGES):
            defines.pop(name, None)  # so that it comes after any other spelling of its name
            defines[name] = placeholders.fill(template, values)
    return {**defines, **settings.defines}


def commands_for(job: Job) -> list[str]:
    """Fill in the commands' placeholders. The values are unquoted, so this is only for a key."""
    values = placeholder_values(job)
    lines = job.operator.settings.commands
    for word in (word for line in lines for word in placeholders.named_in(line)):
        if word in _PACKAGES and word not in values:
            raise ToolchainError(
                f"a command of {job.operator.name} uses {{{word}}}, but {word} is not installed",
                where=job.operator.settings_file,
                fix=f"{job.toolchain.python.executable} -m pip install {word}",
            )
    return [placeholders.fill(line, values) for line in lines]


def _python_folders(job: Job) -> dict[str, str]:
    python = job.toolchain.python
    folders = {"PYTHON_INCLUDE_PATH": python.include}
    candidates = (f"{site}/pybind11/share/cmake/pybind11" for site in python.search_path)
    if pybind11 := next(filter(os.path.isdir, candidates), None):
        folders["pybind11_DIR"] = pybind11
    return folders
