# The older way to build kernels: ascendc_library(). What looks careless here and in legacy_modules/
# is on purpose. The real modules behave the same way, and a builder must work with them.
#
#   <target>_preprocess   finds the kernels, and writes auto_gen/<target>/ and include/<target>/
#   <target>_aiv_device   compiles device code, into <target>_aiv_device_dir/device.o
#   <target>_host         compiles host code, and installs its objects in <target>_host_dir/
#   <target>              packs the device code into a stub, links it, and then links it again
include(ExternalProject)

set(ASCENDC_KERNEL_CMAKE_DIR "${CMAKE_CURRENT_LIST_DIR}/legacy_modules")
set(ASCEND_PYTHON_EXECUTABLE python3 CACHE STRING "The Python that runs the toolkit's scripts")
set(CMAKE_SKIP_RPATH TRUE)

include("${ASCENDC_KERNEL_CMAKE_DIR}/chips.cmake")

# ASCEND_HOME_PATH is not a fallback.
if(NOT EXISTS "${ASCEND_CANN_PACKAGE_PATH}")
  message(FATAL_ERROR "ASCEND_CANN_PACKAGE_PATH is not a folder: '${ASCEND_CANN_PACKAGE_PATH}'")
endif()
# The real modules fail later, when they merge the device code.
if(NOT CMAKE_BUILD_TYPE)
  message(FATAL_ERROR "CMAKE_BUILD_TYPE is empty.")
endif()

# Each of these projects is configured during the build, and is built by every build.
function(_ascendc_add_project target suffix folder)
  set(settings "${target}_interface")
  ExternalProject_Add(${target}_${suffix}
    SOURCE_DIR "${ASCENDC_KERNEL_CMAKE_DIR}/${folder}"
    CONFIGURE_COMMAND "${CMAKE_COMMAND}" -G "${CMAKE_GENERATOR}"
      -DCMAKE_BUILD_TYPE=${CMAKE_BUILD_TYPE}
      # With no quotes, a launcher that is a list keeps only its first item.
      -DCMAKE_CXX_COMPILER_LAUNCHER=${CMAKE_CXX_COMPILER_LAUNCHER}
      -DCMAKE_INSTALL_PREFIX=${CMAKE_CURRENT_BINARY_DIR}/${target}_${suffix}_dir
      -DASCEND_CANN_PACKAGE_PATH=${ASCEND_CANN_PACKAGE_PATH}
      -DASCEND_PYTHON_EXECUTABLE=${ASCEND_PYTHON_EXECUTABLE}
      -DCORE=${_ascendc_core}
      -DSECTION=.ascend.kernel.${_ascendc_chip}.${target}
      -DGENERATED_DIR=${CMAKE_BINARY_DIR}/auto_gen/${target}
      -DHEADER_DIR=${CMAKE_BINARY_DIR}/include/${target}
      -DSOURCES=$<JOIN:$<TARGET_PROPERTY:${settings},KERNELS>,::>
      -DOPTIONS=$<JOIN:$<TARGET_PROPERTY:${settings},OPTIONS>,::>
      -DDEFINITIONS=$<JOIN:$<TARGET_PROPERTY:${settings},DEFINITIONS>,::>
      -DINCLUDES=$<JOIN:$<TARGET_PROPERTY:${settings},INCLUDES>,::>
      <SOURCE_DIR>
    LIST_SEPARATOR ::
    BUILD_ALWAYS TRUE
    INSTALL_COMMAND "${ARGN}")
endfunction()

function(_ascendc_append_paths target property)
  foreach(path IN LISTS ARGN)
    get_filename_component(path "${path}" ABSOLUTE)
    set_property(TARGET ${target}_interface APPEND PROPERTY ${property} "${path}")
  endforeach()
endfunction()

function(_ascendc_add_device_code target)
  # This library only holds settings. It cannot be built, because nothing writes its source.
  set(missing_source "${CMAKE_CURRENT_BINARY_DIR}/${target}_stub.cpp")
  set_source_files_properties("${missing_source}" PROPERTIES GENERATED TRUE)
  add_library(${target}_interface STATIC EXCLUDE_FROM_ALL "${missing_source}")
  _ascendc_append_paths(${target} KERNELS ${ARGN})

  _ascendc_add_project(${target} preprocess preprocess_project)
  _ascendc_add_project(${target} aiv_device device_project)
  add_dependencies(${target}_aiv_device ${target}_preprocess)
endfunction()

function(ascendc_library target type)
  if(NOT type MATCHES "^(SHARED|STATIC)$")
    message(FATAL_ERROR "The stand-in builds SHARED and STATIC libraries, not ${type}.")
  endif()
  _ascendc_add_device_code(${target} ${ARGN})
  _ascendc_add_project(${target} host host_project "${CMAKE_COMMAND}" --install .)
  add_dependencies(${target}_host ${target}_preprocess)

  set(stub ${target}_host_stub_obj)
  set(stub_source "${CMAKE_BINARY_DIR}/auto_gen/${target}/host_stub.cpp")
  set_source_files_properties("${stub_source}" PROPERTIES GENERATED TRUE)
  add_library(${stub} OBJECT "${stub_source}")
  target_compile_options(${stub} PRIVATE -fPIC)
  target_compile_definitions(${stub} PRIVATE _GLIBCXX_USE_CXX11_ABI=0)
  add_dependencies(${stub} ${target}_aiv_device)

  # The kernels' sources are not among this target's sources.
  add_library(${target} ${type} $<TARGET_OBJECTS:${stub}>)
  add_dependencies(${target} ${target}_host)
  target_include_directories(${target} INTERFACE "${CMAKE_BINARY_DIR}/include/${target}")
  target_link_options(${target} PRIVATE $<$<CONFIG:Release>:-s>)
  target_link_directories(${target} PUBLIC
    "${ASCEND_CANN_PACKAGE_PATH}/lib64"
    "${ASCEND_CANN_PACKAGE_PATH}/tools/simulator/${SOC_VERSION}/lib")
  set_target_properties(${target} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/lib"
    ARCHIVE_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/lib")

  add_custom_command(TARGET ${target} PRE_LINK
    COMMAND "${ASCEND_CANN_PACKAGE_PATH}/bin/ascendc_pack_kernel" $<TARGET_OBJECTS:${stub}>
      "${CMAKE_CURRENT_BINARY_DIR}/${target}_aiv_device_dir/device.o" 1 $<TARGET_OBJECTS:${stub}>)
  add_custom_command(TARGET ${target} POST_BUILD
    COMMAND rm -f $<TARGET_FILE:${target}>
    COMMAND ${ASCEND_PYTHON_EXECUTABLE} "${ASCENDC_KERNEL_CMAKE_DIR}/util/link_again.py"
      "${CMAKE_CURRENT_BINARY_DIR}" ${target})

  include(GNUInstallDirs)
  install(TARGETS ${target} DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT asc-devkit)
  install(DIRECTORY "${CMAKE_BINARY_DIR}/include/" DESTINATION include COMPONENT asc-devkit)
endfunction()

# Device code alone. The build writes it into the install prefix, which is /usr/local by default.
function(ascendc_fatbin_library target)
  _ascendc_add_device_code(${target} ${ARGN})
  add_custom_target(${target}_fatbin_obj ALL
    COMMAND "${CMAKE_COMMAND}" -E copy
      "${CMAKE_CURRENT_BINARY_DIR}/${target}_aiv_device_dir/device.o"
      "${CMAKE_INSTALL_PREFIX}/fatbin/${target}/${target}.o")
  add_dependencies(${target}_fatbin_obj ${target}_aiv_device)
endfunction()

function(ascendc_compile_options target scope)
  set_property(TARGET ${target}_interface APPEND PROPERTY OPTIONS ${ARGN})
endfunction()

function(ascendc_compile_definitions target scope)
  set_property(TARGET ${target}_interface APPEND PROPERTY DEFINITIONS ${ARGN})
endfunction()

function(ascendc_include_directories target scope)
  _ascendc_append_paths(${target} INCLUDES ${ARGN})
endfunction()
