cmake_minimum_required(VERSION 3.16)
project(preprocess CXX)
include(../use_bisheng.cmake)

# These "objects" are preprocessed text, in which the kernels keep their `__global__`.
add_library(preprocessed OBJECT ${SOURCES})
target_compile_options(preprocessed PRIVATE -E -P -D__global__=__global__)

add_custom_target(generate ALL
  COMMAND ${ASCEND_PYTHON_EXECUTABLE} extract_host_stub.py $<TARGET_OBJECTS:preprocessed>
    --compile-commands "${CMAKE_BINARY_DIR}/compile_commands.json"
    --generated-dir "${GENERATED_DIR}"
    --header-dir "${HEADER_DIR}"
    --section ${SECTION}
  WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}/../util"
  COMMAND_EXPAND_LISTS)
add_dependencies(generate preprocessed)
