"""Recognise compilers and their flags by name."""

import re

# gcc, x86_64-linux-gnu-g++-12, cc1plus or clang-14
COMPILER_NAME = re.compile(r"(.+-)?(gcc|g\+\+|cc|c\+\+|cc1|cc1plus|clang|clang\+\+)(-[\d.]+)?")
# The same, or one of Huawei's compilers, or a program that runs a compiler.
DRIVER_NAME = re.compile(rf"{COMPILER_NAME.pattern}|bisheng|ccec|ccache|distcc")
LINKER_NAME = re.compile(r"(.+-)?(ld(\.\w+)?|lld|mold)")  # x86_64-linux-gnu-ld.bfd
NATIVE_FLAG = re.compile(r"-m(arch|cpu)=native")  # -march=native
