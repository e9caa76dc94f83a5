cmake_minimum_required(VERSION 3.18)
project(rotate_quant LANGUAGES CXX)
include(AmctOps)
include(../common/quant/options.cmake)

amct_add_torch_library(rotate_quant_ops
  SOURCES op_kernel/rotate_quant.cpp op_kernel/dequantize.cpp op_extension/register.cpp
  NPU_SOURCES op_extension/npu.cpp)
_amct_quant_options(rotate_quant_ops)
