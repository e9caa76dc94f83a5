# ops_build has CMake include this at each project() call.

include_guard(GLOBAL)

# CMake pastes a launcher into its rules as it is, and Ninja's go through a shell.
set(_amct_link "${CMAKE_CURRENT_LIST_DIR}/link.sh")
if(CMAKE_GENERATOR STREQUAL "Ninja")
  string(REPLACE "$" "\\$$" _amct_link "${_amct_link}")
endif()
set_property(DIRECTORY PROPERTY RULE_LAUNCH_LINK "/bin/sh \"${_amct_link}\"")

# Folders are mapped out of __FILE__ and debug information, by compilers that know how.
set(_amct_can_map "$<AND:$<COMPILE_LANGUAGE:ASC>,$<BOOL:${AMCT_ASC_MAPS_PATHS}>>")
foreach(_amct_language C CXX)
  foreach(_amct_since "GNU;8" "Clang;10")
    list(POP_FRONT _amct_since _amct_id)
    string(APPEND _amct_can_map
      ",$<AND:$<COMPILE_LANG_AND_ID:${_amct_language},${_amct_id}>,"
      "$<VERSION_GREATER_EQUAL:$<${_amct_language}_COMPILER_VERSION>,${_amct_since}>>")
  endforeach()
endforeach()
foreach(_amct_map IN LISTS AMCT_PATH_MAPS)
  string(REPLACE ">" "$<ANGLE-R>" _amct_map "${_amct_map}")
  add_compile_options("$<$<OR:${_amct_can_map}>:-ffile-prefix-map=${_amct_map}>")
endforeach()
