# Included after project(), so CMake has detected the host's compiler and takes bisheng for it.
set(TOOLS_DIR "${ASCEND_CANN_PACKAGE_PATH}/${CMAKE_SYSTEM_PROCESSOR}-linux/ccec_compiler/bin")
set(CMAKE_CXX_COMPILER "${TOOLS_DIR}/bisheng")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_options(--cce-aicore-lang --cce-aicore-arch=${CORE} ${OPTIONS})
add_compile_definitions(${DEFINITIONS})
include_directories(${INCLUDES})
