"""Work out a job's CMake definitions, its variables, and the values of its placeholders."""

import os
import re
from collections.abc import Iterable, Mapping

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
# The package that each of these placeholders needs.
_PACKAGES = {"torch": "torch", "torch_npu": "torch_npu", "cxx11_abi": "torch"}
_NEW_ABI_SYMBOL = re.compile(rb"_ZN3c10\w*St7__cxx11")  # a function of c10 that takes a std::string


def placeholder_values(job: Job, texts: Iterable[str]) -> dict[str, str]:
    """Return the values for these texts' placeholders. An absent package's have none."""
    toolchain = job.toolchain
    values = {
        "soc": job.soc.name,
        "npu_arch": job.soc.arch,
        "chip": job.soc.chip,
        "chip_lower": job.soc.chip.lower(),
        "cann": str(toolchain.toolkit.home) if toolchain.toolkit else "",
        "cann_version": toolchain.toolkit.version if toolchain.toolkit else "",
        "build": str(job.folder),
        "root": toolchain.roots.folders["tree"],
    }
    torch = toolchain.python.frameworks.get("torch")
    if torch and any("{cxx11_abi}" in text for text in texts):
        library = (torch.folder / "lib/libc10.so").read_bytes()
        values["cxx11_abi"] = "1" if _NEW_ABI_SYMBOL.search(library) else "0"
    return values | {name: str(found.folder) for name, found in toolchain.python.frameworks.items()}


def defines_for(job: Job, settings: Settings) -> dict[str, str]:
    if job.operator.has_back_end:
        return {}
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

    values = placeholder_values(job, templates.values())
    for name, template in templates.items():
        named = placeholders.named_in(template)
        values |= {word: cmake_safe(values[word]) for word in named if word in ("build", "root")}
        if all(word in values for word in named if word in _PACKAGES):
            defines.pop(name, None)  # so that it comes after any other spelling of its name
            defines[name] = placeholders.fill(template, values)
    return {**defines, **settings.defines}


def variables_for(job: Job, defines: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that only this job's build gets."""
    operator, soc = job.operator, job.soc
    variables = {}
    if operator.has_back_end:
        variables = {"NPU_ARCH": soc.arch} | ({} if soc.is_cpu else {"SOC_VERSION": soc.chip})
    elif operator.is_root_project:  # the user's environment may name another chip
        variables = {name: defines[name] for name in ("SOC_VERSION", "NPU_ARCH") if name in defines}
    for name, template in operator.settings.environment.items():
        # Only the variable's own name is expanded, as in "/a:$PATH". $ORIGIN, say, must stay text.
        old = job.toolchain.env.get(name, "")
        parts = re.split(rf"\${name}\b|\$\{{{name}\}}", template)
        text = old.join(filled(job, part) for part in parts)
        # In a search path, an empty item would mean the current folder.
        variables[name] = text.strip(":") if len(parts) > 1 and not old else text
    return variables


def config_settings_for(job: Job) -> dict[str, str | list[str]]:
    return {
        name: filled(job, value)
        if isinstance(value, str)
        else [filled(job, text) for text in value]
        for name, value in job.operator.settings.config_settings.items()
    }


def filled(job: Job, template: str) -> str:
    """Fill in a setting's placeholders. The values are unquoted, so this is not for a shell."""
    values = placeholder_values(job, [template])
    for word in placeholders.named_in(template):
        if word in _PACKAGES and word not in values:
            package = _PACKAGES[word]
            raise ToolchainError(
                f"a setting of {job.operator.name} uses {{{word}}}, but {package} is not installed",
                where=job.operator.settings_file,
                fix=f"{job.toolchain.python.executable} -m pip install {package}",
            )
    return placeholders.fill(template, values)


def _python_folders(job: Job) -> dict[str, str]:
    python = job.toolchain.python
    folders = {"PYTHON_INCLUDE_PATH": python.include}
    candidates = (f"{site}/pybind11/share/cmake/pybind11" for site in python.search_path)
    if pybind11 := next(filter(os.path.isdir, candidates), None):
        folders["pybind11_DIR"] = pybind11
    return folders
