import pytest

from trees import returning

CMAKE = """
    cmake_minimum_required(VERSION 3.16)
    project(acme C)
    add_library(kernels SHARED csrc/kernels.c)
    target_compile_definitions(kernels PRIVATE CHIP="${SOC_VERSION}")
    add_library(acme SHARED csrc/acme.c)
    target_link_libraries(acme kernels)
"""
PACKAGE = '''
    """Acme."""
    import ctypes, os
    from acme.where import NAME  # by its full name, as most projects do
    library = ctypes.CDLL(os.path.join(os.path.dirname(__file__), NAME))
    library.value.restype = ctypes.c_char_p
    def value():
        return library.value().decode()
'''


@pytest.fixture
def project(empty):
    """A root project with no table yet. `acme.value()` is its SOC_VERSION."""
    empty.write("CMakeLists.txt", CMAKE)
    empty.write("csrc/kernels.c", "const char *chip(void) { return CHIP; }")
    empty.write("csrc/acme.c", returning("chip()", "const char *chip(void);"))
    empty.write("python/acme/__init__.py", PACKAGE)
    empty.write("python/acme/where.py", "NAME = 'libacme.so'")

    def adopt(settings="", packages='["python/acme"]'):
        metadata = '[project]\nname = "acme"\nversion = "0.3"\n'
        table = f"[tool.ops_build.project]\npackages = {packages}\n{settings}"
        empty.write("pyproject.toml", metadata + table)

    def value(code="import acme; print(acme.value())", **env):
        return empty.python("-c", code, env=env).stdout.strip()

    empty.adopt, empty.show = adopt, value
    return empty
