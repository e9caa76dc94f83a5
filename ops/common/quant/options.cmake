# What a library that uses the headers in this folder needs.
function(_amct_quant_options target)
  # The first keeps every rounding. The second changes no value, and lets selects be vectorised.
  target_compile_options(${target} PRIVATE -ffp-contract=off -fno-trapping-math)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # On aarch64, GCC's first scheduling pass pushes the matmul's sums out of their registers.
    target_compile_options(${target} PRIVATE -fno-schedule-insns)
  endif()
  if(NOT NPU_ARCH STREQUAL "cpu")
    target_link_libraries(${target} PRIVATE ascendcl)
  endif()
endfunction()
