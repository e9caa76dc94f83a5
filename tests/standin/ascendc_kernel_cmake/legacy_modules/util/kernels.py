"""Find the kernels in a source, and write the C++ that launches them.

This is a module of its own so that a build leaves `__pycache__` in the toolkit, as a real one does.
"""

import re
from dataclasses import dataclass

# extern "C" __global__ void fill(uint8_t* out, int size) {
_KERNEL = re.compile(r'extern "C"\s+__global__\s+void\s+(\w+)\s*\(([^)]*)\)\s*\{')
# uint8_t* out
_PARAMETER = re.compile(r"\s*([^,]+?)\s*\b(\w+)\s*(?:,|$)")


@dataclass(frozen=True)
class Kernel:
    name: str
    parameters: list[tuple[str, str]]  # the type and the name of each

    def signature(self) -> str:
        declared = ["uint32_t launch_blocks", "void* launch_stream"]
        for type_name, name in self.parameters:
            if "*" in type_name:
                declared.append(f"void* {name}")
            else:
                declared.append(f"{type_name} {name}")
        return f'extern "C" uint32_t aclrtlaunch_{self.name}({", ".join(declared)})'

    def header(self) -> str:
        return (
            "#pragma once\n"
            "#include <stdint.h>\n"
            "#define ACLRT_LAUNCH_KERNEL(name) aclrtlaunch_##name\n"
            f"{self.signature()};\n"
        )

    def launcher(self) -> str:
        arguments = ", ".join(f"({type_name}){name}" for type_name, name in self.parameters)
        launch = f"{self.name}<<<launch_blocks, nullptr, launch_stream>>>({arguments})"
        return f"{self.signature()} {{\n  {launch};\n  return 0;\n}}\n"


def find_kernels(preprocessed: str) -> list[Kernel]:
    matches = _KERNEL.findall(preprocessed)
    return [Kernel(name, _PARAMETER.findall(parameters)) for name, parameters in matches]
