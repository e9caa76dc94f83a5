cmake_minimum_required(VERSION 3.18)
project(my_op_op LANGUAGES CXX)
include(AmctOps)

amct_add_torch_library(my_op_ops
  SOURCES op_extension/ops.cpp op_kernel/cpu.cpp
  NPU_SOURCES op_extension/ops_npu.cpp
  ASC_SOURCES op_kernel/npu.asc)
target_include_directories(my_op_ops PRIVATE op_kernel)
