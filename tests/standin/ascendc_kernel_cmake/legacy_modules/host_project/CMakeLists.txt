cmake_minimum_required(VERSION 3.16)
project(host CXX)
include(../use_bisheng.cmake)
include("${GENERATED_DIR}/sources.cmake")

add_library(host_objects OBJECT ${GENERATED_SOURCES})
target_compile_options(host_objects PRIVATE --cce-host-only -fPIC)

# This runs during the outer build. It obeys DESTDIR, and never removes an old object.
install(TARGETS host_objects DESTINATION .)
