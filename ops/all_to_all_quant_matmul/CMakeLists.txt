cmake_minimum_required(VERSION 3.18)
project(all_to_all_quant_matmul LANGUAGES CXX)
include(AmctOps)
include(../common/quant/options.cmake)

amct_add_torch_library(all_to_all_quant_matmul_ops
  SOURCES op_kernel/quant_matmul.cpp op_extension/register.cpp
  NPU_SOURCES op_extension/npu.cpp)
_amct_quant_options(all_to_all_quant_matmul_ops)
