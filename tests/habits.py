"""Pieces of CMake from which tests put together an operator `a` whose `value()` is WORD."""

from trees import returning

TOP = "${CMAKE_SOURCE_DIR}/.."
TEXT = '#define WORD "{}"'
# WORD is the CMake variable `word`.
DEFINE = '\ntarget_compile_definitions(a PRIVATE WORD="${word}")'
# WORD comes from a word.h on the include path, or in the build folder.
INCLUDE = '\ntarget_compile_options(a PRIVATE "SHELL:-include word.h")'
HEADER = "\ntarget_include_directories(a PRIVATE ${CMAKE_BINARY_DIR})" + INCLUDE


def printed_by(command):
    """WORD is what a command prints while CMake configures."""
    keywords = "OUTPUT_VARIABLE word OUTPUT_STRIP_TRAILING_WHITESPACE"
    return f"execute_process(COMMAND {command} {keywords})" + DEFINE


def generated_by(command):
    """A custom command writes word.h, and names nothing that it depends on."""
    rule = f"add_custom_command(OUTPUT word.h COMMAND {command})"
    return f"{rule}\ntarget_sources(a PRIVATE word.h)" + HEADER


def word_operator(tree, cmake, before=""):
    tree.add("a", cmake)
    tree.write("a/a.c", returning("WORD", before))


def log_of(tree, name="a", soc="ascend910b"):
    return (tree / f"build/{soc}/{name}/build.log").read_text()
