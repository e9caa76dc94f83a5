"""Recognise compilers and their flags by name."""

import re

# gcc, x86_64-linux-gnu-g++-12, cc1plus or clang-14
COMPILER_NAME = re.compile(r"(.+-)?(gcc|g\+\+|cc|c\+\+|cc1|cc1plus|clang|clang\+\+)(-[\d.]+)?")
NATIVE_FLAG = re.compile(r"-m(arch|cpu)=native")  # -march=native
