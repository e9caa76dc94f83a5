# Helpers for an operator's CMakeLists.txt; docs/cmake.md is the reference.
#
#   amct_add_torch_library(<target> SOURCES ... [CPU_SOURCES ...] [NPU_SOURCES ...] [ASC_SOURCES ...]
#                          [STABLE_ABI <oldest torch>])
#   amct_find_python_package(<import name> <out var> [PIP <requirement>])
#
# Names that start with an underscore are private.

include_guard(GLOBAL)
cmake_policy(VERSION 3.18...3.26)

function(amct_find_python_package name out_var)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "PIP" "")
  _amct_reject_extra_arguments(amct_find_python_package ${arg_UNPARSED_ARGUMENTS})
  if(NOT name MATCHES "^[A-Za-z_][A-Za-z0-9_]*$")
    message(FATAL_ERROR "amct_find_python_package: '${name}' is not a top-level import name.")
  endif()
  # ops_build has found torch and torch_npu already, which spares starting Python.
  if(DEFINED _AMCT_PACKAGE_${name})
    set(${out_var} "${_AMCT_PACKAGE_${name}}" PARENT_SCOPE)
    return()
  endif()
  if(NOT Python3_EXECUTABLE)
    find_package(Python3 REQUIRED COMPONENTS Interpreter)
  endif()

  # Importing torch takes seconds, and fails beside a torch_npu that has no driver.
  execute_process(
    COMMAND "${Python3_EXECUTABLE}" -c [[
import sys
sys.path[:] = filter(None, sys.path)
import importlib.util, os
spec = importlib.util.find_spec(sys.argv[1])
if spec:
    folders = list(spec.submodule_search_locations or [os.path.dirname(spec.origin)])
    sys.stdout.buffer.write(b"<folder>" + os.fsencode(folders[0]) + b"</folder>")
]] "${name}"
    RESULT_VARIABLE status OUTPUT_VARIABLE output ERROR_VARIABLE errors)
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "Could not run ${Python3_EXECUTABLE} to look for ${name}: ${status}\n${errors}")
  endif()

  # The markers keep out whatever a sitecustomize module prints.
  if(NOT output MATCHES "<folder>(.+)</folder>")
    if(NOT arg_PIP)
      set(arg_PIP "${name}")
    endif()
    _amct_shell_word("${Python3_EXECUTABLE}" python)
    _amct_shell_word("${arg_PIP}" requirement)
    # CMake wraps every line of a message that is not indented.
    message(FATAL_ERROR
      "The Python package ${name} is not installed. Install it with:\n"
      "  ${python} -m pip install ${requirement}")
  endif()
  set(${out_var} "${CMAKE_MATCH_1}" PARENT_SCOPE)
endfunction()

# A macro, because a language has to be enabled in the scope of the caller's directory.
macro(amct_add_torch_library)
  _amct_add_torch_library(${ARGV})
  if(_amct_has_kernels AND NOT CMAKE_ASC_COMPILER_LOADED)
    if(CMAKE_CURRENT_FUNCTION)
      message(FATAL_ERROR
        "amct_add_torch_library cannot enable the ASC language inside the function "
        "${CMAKE_CURRENT_FUNCTION}. Call it from the CMakeLists.txt itself, or from a macro.")
    endif()
    set(_amct_release_flags "${CMAKE_CXX_FLAGS_RELEASE}")
    set(_amct_debug_flags "${CMAKE_CXX_FLAGS_DEBUG}")
    _amct_find_asc_package()
    enable_language(ASC)
    set(CMAKE_CXX_FLAGS_RELEASE "${_amct_release_flags}")
    set(CMAKE_CXX_FLAGS_DEBUG "${_amct_debug_flags}")
  endif()
  # find_package(ASC) blanks both, and the caller may have run it before us.
  if(ASC_FOUND AND NOT CMAKE_CXX_FLAGS_RELEASE AND NOT CMAKE_CXX_FLAGS_DEBUG)
    unset(CMAKE_CXX_FLAGS_RELEASE)
    unset(CMAKE_CXX_FLAGS_DEBUG)
  endif()
endmacro()

macro(_amct_find_asc_package)
  find_package(ASC QUIET HINTS
    "$ENV{ASCEND_HOME_PATH}/lib64/cmake"
    "$ENV{ASCEND_HOME_PATH}/compiler/tikcpp/ascendc_kernel_cmake")
  if(NOT ASC_FOUND)
    message(FATAL_ERROR
      "The CANN toolkit has no ASC language for CMake, which ASC_SOURCES need. "
      "Set ASCEND_HOME_PATH to one that has, such as CANN 9.0. It is now:\n"
      "  $ENV{ASCEND_HOME_PATH}")
  endif()
endmacro()

# Does all but enable ASC, and sets _amct_has_kernels to say whether that is needed.
function(_amct_add_torch_library target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "STABLE_ABI" "SOURCES;CPU_SOURCES;NPU_SOURCES;ASC_SOURCES")
  _amct_reject_extra_arguments(amct_add_torch_library ${arg_UNPARSED_ARGUMENTS})
  if(NOT CMAKE_CXX_COMPILER_LOADED)
    message(FATAL_ERROR "amct_add_torch_library needs project(<name> LANGUAGES CXX) before it.")
  endif()
  if(NOT NPU_ARCH)
    message(FATAL_ERROR
      "NPU_ARCH is not set. Build with ops_build, or pass -DNPU_ARCH=cpu or an arch such as dav-2201.")
  endif()
  if(NPU_ARCH STREQUAL "cpu")
    unset(arg_NPU_SOURCES)
    unset(arg_ASC_SOURCES)
  else()
    unset(arg_CPU_SOURCES)
  endif()
  set(sources ${arg_SOURCES} ${arg_CPU_SOURCES} ${arg_NPU_SOURCES} ${arg_ASC_SOURCES})
  if(NOT sources)
    message(FATAL_ERROR "amct_add_torch_library: ${target} has no sources for NPU_ARCH=${NPU_ARCH}.")
  endif()

  add_library(${target} SHARED ${sources})
  set_target_properties(${target} PROPERTIES
    CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON CXX_SCAN_FOR_MODULES OFF)
  target_link_options(${target} PRIVATE "-Wl,--as-needed")

  amct_find_python_package(torch torch)
  if(DEFINED arg_STABLE_ABI OR "STABLE_ABI" IN_LIST arg_KEYWORDS_MISSING_VALUES)
    _amct_use_stable_abi(${target} "${torch}" "${arg_STABLE_ABI}")
  endif()
  _amct_use_torch(${target} "${torch}" "${arg_STABLE_ABI}")
  if(arg_NPU_SOURCES OR arg_ASC_SOURCES)
    _amct_use_torch_npu(${target} "${torch}")
  endif()
  if(arg_ASC_SOURCES)
    _amct_use_kernels(${target} ${arg_ASC_SOURCES})
    set(_amct_has_kernels TRUE PARENT_SCOPE)
  else()
    # Not with kernels: CANN's static libraries leave symbols for the loader to find.
    target_link_options(${target} PRIVATE "-Wl,--no-undefined")
    set(_amct_has_kernels FALSE PARENT_SCOPE)
  endif()
endfunction()

# find_package(Torch) would demand the CUDA toolkit for a CUDA build of torch, so its file is only read.
function(_amct_use_torch target torch stable_abi)
  _amct_find_in_torch("${torch}" include ATen/Config.h headers)
  _amct_find_in_torch("${torch}" share cmake/Torch/TorchConfig.cmake share)
  _amct_read("${share}/cmake/Torch/TorchConfig.cmake" config)
  # The library's own symbols tell its ABI. The config leaves that out, or blank, in some releases.
  file(STRINGS "${torch}/lib/libc10.so" new_symbol REGEX "^_ZN3c10.*St7__cxx11" LIMIT_COUNT 1)
  set(abi 0)
  if(new_symbol)
    set(abi 1)
  endif()
  set(standard 17)
  if(config MATCHES "CXX_STANDARD +(2[0-9])")
    set(standard ${CMAKE_MATCH_1})
  endif()
  if(NOT cxx_std_${standard} IN_LIST CMAKE_CXX_COMPILE_FEATURES)
    message(FATAL_ERROR
      "This torch needs C++${standard}, which ${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION} "
      "cannot compile. Name a newer compiler in CXX.")
  endif()
  target_compile_definitions(${target} PRIVATE _GLIBCXX_USE_CXX11_ABI=${abi})
  target_compile_features(${target} PRIVATE cxx_std_${standard})
  target_include_directories(${target} SYSTEM PRIVATE
    "${headers}" "${headers}/torch/csrc/api/include")
  if(NOT headers STREQUAL "${torch}/include" AND IS_DIRECTORY "${torch}/include")
    # conda-forge leaves the headers of torch's own dependencies there.
    target_include_directories(${target} SYSTEM PRIVATE "${torch}/include")
  endif()

  # at::parallel_for is inline, and silently takes one thread unless its caller has OpenMP.
  # The stable ABI's parallel_for runs inside torch.
  _amct_read("${headers}/ATen/Config.h" aten_config)
  if(aten_config MATCHES "AT_PARALLEL_OPENMP 1" AND NOT stable_abi)
    _amct_use_openmp(${target})
  endif()
  # After OpenMP: else GNU ld would keep Clang's runtime, to serve torch's own calls.
  target_link_libraries(${target} PRIVATE "${torch}/lib/libtorch_cpu.so" "${torch}/lib/libc10.so")
endfunction()

# Such as 2.13.0, or empty if it cannot be told.
function(_amct_torch_version torch out)
  _amct_read("${torch}/version.py" text)
  string(REGEX MATCH "__version__ = .([0-9]+\\.[0-9]+\\.[0-9]+)" line "${text}")
  set(${out} "${CMAKE_MATCH_1}" PARENT_SCOPE)
endfunction()

function(_amct_use_stable_abi target torch version)
  # Before 2.10, torch's headers cannot be told which version to keep to.
  if(NOT version MATCHES "^([0-9]+)\\.([0-9]+)$" OR version VERSION_LESS 2.10)
    message(FATAL_ERROR "STABLE_ABI takes a version of torch, 2.10 or later, and not '${version}'.")
  endif()
  math(EXPR number "(${CMAKE_MATCH_1} << 56) | (${CMAKE_MATCH_2} << 48)" OUTPUT_FORMAT HEXADECIMAL)
  _amct_torch_version("${torch}" installed)
  if(installed AND installed VERSION_LESS version)
    message(FATAL_ERROR "STABLE_ABI ${version} needs that torch or a later one, not ${installed}.")
  endif()
  target_compile_definitions(${target} PRIVATE
    TORCH_TARGET_VERSION=${number} "AMCT_STABLE_ABI=\"${version}\"")
  target_sources(${target} PRIVATE "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/stable_abi.cpp")
endfunction()

# Sets out_var to the folder named `kind` (include or share) that holds `file`.
# A wheel has both in the package. conda-forge has them in its prefix.
function(_amct_find_in_torch torch kind file out_var)
  # The package is <prefix>/lib/python3.x/site-packages/torch, or a link to that.
  get_filename_component(real_torch "${torch}" REALPATH)
  get_filename_component(prefix "${torch}/../../../.." ABSOLUTE)
  get_filename_component(real_prefix "${real_torch}/../../../.." ABSOLUTE)
  # Its libraries may be links to <prefix>/lib.
  get_filename_component(real_library "${torch}/lib/libc10.so" REALPATH)
  get_filename_component(library_prefix "${real_library}/../.." ABSOLUTE)
  foreach(root IN ITEMS "${torch}" "${prefix}" "${real_prefix}" "${library_prefix}")
    if(EXISTS "${root}/${kind}/${file}")
      set(${out_var} "${root}/${kind}" PARENT_SCOPE)
      return()
    endif()
  endforeach()
  message(FATAL_ERROR
    "This torch lacks a file that C++ operators need. Reinstall torch. It is in neither place:\n"
    "  ${torch}/${kind}/${file}\n"
    "  ${prefix}/${kind}/${file}")
endfunction()

function(_amct_use_openmp target)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # Known flags spare the trial compiles of find_package(OpenMP).
    target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-fopenmp>")
    target_link_options(${target} PRIVATE "$<$<LINK_LANGUAGE:CXX>:-fopenmp>")
    return()
  endif()
  find_package(OpenMP COMPONENTS CXX)
  if(NOT OpenMP_CXX_FOUND)
    return()
  endif()
  if(NOT CMAKE_CXX_COMPILER_ID MATCHES "Clang")
    target_link_libraries(${target} PRIVATE OpenMP::OpenMP_CXX)
    return()
  endif()
  # Not through OpenMP::OpenMP_CXX, whose libraries CMake would put after torch's.
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:SHELL:${OpenMP_CXX_FLAGS}>")
  target_include_directories(${target} SYSTEM PRIVATE ${OpenMP_CXX_INCLUDE_DIRS})
  target_link_libraries(${target} PRIVATE ${OpenMP_CXX_LIBRARIES})
  _amct_share_torch_threads(${target})
endfunction()

# Clang's OpenMP runtime is not torch's, and knows nothing of torch.set_num_threads.
function(_amct_share_torch_threads target)
  # A target of its own keeps the file clear of the operator's flags and precompiled headers.
  if(NOT TARGET amct_torch_threads)
    add_library(amct_torch_threads OBJECT "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/torch_threads.cpp")
    set_target_properties(amct_torch_threads PROPERTIES
      POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden CXX_SCAN_FOR_MODULES OFF)
    target_compile_features(amct_torch_threads PRIVATE cxx_std_17)
    target_compile_options(amct_torch_threads PRIVATE -fno-lto -w)
  endif()
  target_sources(${target} PRIVATE $<TARGET_OBJECTS:amct_torch_threads>)
  foreach(name omp_get_max_threads omp_get_num_threads omp_get_thread_num omp_set_num_threads)
    target_link_options(${target} PRIVATE "-Wl,--wrap=${name}")
  endforeach()
endfunction()

function(_amct_use_torch_npu target torch)
  set(requirement torch-npu)
  _amct_torch_version("${torch}" version)
  if(version)
    set(requirement "torch-npu==${version}.*")
  endif()
  amct_find_python_package(torch_npu torch_npu PIP "${requirement}")
  target_include_directories(${target} SYSTEM PRIVATE
    "${torch_npu}/include" "${torch_npu}/include/third_party/acl/inc")
  target_link_libraries(${target} PRIVATE "${torch_npu}/lib/libtorch_npu.so")

  if(DEFINED ENV{ASCEND_HOME_PATH})
    _amct_toolkit_folder(toolkit)
    target_include_directories(${target} SYSTEM PRIVATE "${toolkit}/include" "${toolkit}/asc/include")
    target_link_directories(${target} PRIVATE "${toolkit}/lib64")
  endif()
endfunction()

function(_amct_use_kernels target)
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE ASC)
  # CANN 9.0.0 ignores CMAKE_ASC_ARCHITECTURES, and has no flags for Release.
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANGUAGE:ASC>:--npu-arch=${NPU_ARCH}>"
    "$<$<AND:$<COMPILE_LANGUAGE:ASC>,$<NOT:$<CONFIG:Debug>>>:-O3>")

  target_link_libraries(${target} PRIVATE ascendc_runtime tiling_api platform register ascendcl)
  # The first two are static, and what they call differs between releases. --as-needed drops the rest.
  _amct_toolkit_folder(toolkit)
  foreach(library runtime error_manager profapi ge_common_base graph_base unified_dlog mmpa ascend_dump c_sec)
    if(EXISTS "${toolkit}/lib64/lib${library}.so")
      target_link_libraries(${target} PRIVATE ${library})
    endif()
  endforeach()
  target_link_libraries(${target} PRIVATE ${CMAKE_DL_LIBS})
endfunction()

function(_amct_toolkit_folder out_var)
  if(NOT ASCEND_ARCH_DIR)
    set(ASCEND_ARCH_DIR "${CMAKE_SYSTEM_PROCESSOR}-linux")
  endif()
  set(${out_var} "$ENV{ASCEND_HOME_PATH}/${ASCEND_ARCH_DIR}" PARENT_SCOPE)
endfunction()

# Reads a file of torch's, and has CMake run again when it changes.
function(_amct_read path out_var)
  if(NOT EXISTS "${path}")
    message(FATAL_ERROR "This torch lacks a file that C++ operators need. Reinstall torch.\n  ${path}")
  endif()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${path}")
  file(READ "${path}" text)
  set(${out_var} "${text}" PARENT_SCOPE)
endfunction()

function(_amct_shell_word word out_var)
  if(NOT word MATCHES "^[A-Za-z0-9_./=+-]+$")
    string(REPLACE "'" "'\\''" word "${word}")
    set(word "'${word}'")
  endif()
  set(${out_var} "${word}" PARENT_SCOPE)
endfunction()

function(_amct_reject_extra_arguments command)
  if(ARGC GREATER 1)
    list(JOIN ARGN " " extra)
    message(FATAL_ERROR "${command}: unexpected arguments: ${extra}")
  endif()
endfunction()
