# What a library that uses the headers in this folder needs.
function(_amct_quant_options target)
  # The first keeps every rounding. The second changes no value, and lets selects be vectorised.
  target_compile_options(${target} PRIVATE -ffp-contract=off -fno-trapping-math)
  if(NOT NPU_ARCH STREQUAL "cpu")
    target_link_libraries(${target} PRIVATE ascendcl)
  endif()
endfunction()
