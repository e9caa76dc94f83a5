cmake_minimum_required(VERSION 3.16)
project(device CXX)
include(../use_bisheng.cmake)
include("${GENERATED_DIR}/sources.cmake")

add_library(device_objects OBJECT ${GENERATED_SOURCES})
target_compile_options(device_objects PRIVATE --cce-aicore-only)

file(MAKE_DIRECTORY "${CMAKE_INSTALL_PREFIX}")
add_custom_target(merge ALL
  COMMAND "${TOOLS_DIR}/ld.lld" -m aicorelinux $<TARGET_OBJECTS:device_objects>
    -o "${CMAKE_INSTALL_PREFIX}/device.o"
  COMMAND_EXPAND_LISTS)
add_dependencies(merge device_objects)
