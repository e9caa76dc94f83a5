cmake_minimum_required(VERSION 3.18)
project(hifloat4_cast LANGUAGES CXX)
include(AmctOps)

amct_add_torch_library(hifloat4_cast_ops
  SOURCES op_extension/ops.cpp op_kernel/cpu.cpp op_kernel/cpu_simd.cpp
  NPU_SOURCES op_extension/ops_npu.cpp op_kernel/npu_order.cpp
  ASC_SOURCES op_kernel/npu.asc)
target_include_directories(hifloat4_cast_ops PRIVATE op_kernel ../common)
# This changes no value, and lets the kernel for float32 be vectorised.
target_compile_options(hifloat4_cast_ops PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-fno-trapping-math>)
