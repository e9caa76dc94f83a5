if(NOT IS_DIRECTORY "$ENV{ASCEND_HOME_PATH}")
  message(FATAL_ERROR "ASCEND_HOME_PATH is not set to a folder; source set_env.sh first.")
endif()
list(APPEND CMAKE_MODULE_PATH "${CMAKE_CURRENT_LIST_DIR}")

# The real package does this too, which leaves host code with no -O3 and no -g.
set(CMAKE_CXX_FLAGS_RELEASE "")
set(CMAKE_CXX_FLAGS_DEBUG "")

# Device code alone, as <target>.o. This is the function of 9.1, whatever the release.
function(ascendc_fatbin_library target)
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE ASC)
  add_library(${target} MODULE ${ARGN})
  target_compile_options(${target} PRIVATE --aicore-only)
endfunction()
