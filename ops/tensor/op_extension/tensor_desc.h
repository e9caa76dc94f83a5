// Element types, and the descriptor that pairs one with a shape.
#pragma once

#include <nanobind/ndarray.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

namespace amct {

// CANN's numbers. Only those that the code singles out have names here; kTypes lists them all.
enum class DataType : int { kFloat = 0, kUint16 = 7, kString = 13, kBfloat16 = 27 };

struct TypeInfo {
  DataType type;
  const char* name;
  const char* numpy_name;
  nanobind::dlpack::dtype_code code;
  uint8_t bytes;
};

using Code = nanobind::dlpack::dtype_code;
inline constexpr TypeInfo kTypes[] = {
    {DataType::kFloat, "DT_FLOAT", "float32", Code::Float, 4},
    {DataType{1}, "DT_FLOAT16", "float16", Code::Float, 2},
    {DataType{2}, "DT_INT8", "int8", Code::Int, 1},
    {DataType{3}, "DT_INT32", "int32", Code::Int, 4},
    {DataType{4}, "DT_UINT8", "uint8", Code::UInt, 1},
    {DataType{6}, "DT_INT16", "int16", Code::Int, 2},
    {DataType::kUint16, "DT_UINT16", "uint16", Code::UInt, 2},
    {DataType{8}, "DT_UINT32", "uint32", Code::UInt, 4},
    {DataType{9}, "DT_INT64", "int64", Code::Int, 8},
    {DataType{10}, "DT_UINT64", "uint64", Code::UInt, 8},
    {DataType{11}, "DT_DOUBLE", "float64", Code::Float, 8},
    {DataType{12}, "DT_BOOL", "bool", Code::Bool, 1},
    {DataType::kString, "DT_STRING", "str_", Code::UInt, 1},
    {DataType::kBfloat16, "DT_BF16", "bfloat16", Code::Bfloat, 2},
};

inline const TypeInfo& InfoOf(DataType type) {
  return *std::find_if(std::begin(kTypes), std::end(kTypes),
                       [&](const TypeInfo& info) { return info.type == type; });
}

struct TensorDesc {
  const TypeInfo* info;
  std::vector<size_t> shape;

  bool Is(DataType type) const { return info->type == type; }
  bool operator==(const TensorDesc& other) const {
    return info == other.info && shape == other.shape;
  }

  std::string ToString() const {
    std::string dims;
    for (size_t size : shape) dims += (dims.empty() ? "" : ", ") + std::to_string(size);
    return std::string("TensorDesc(dtype=DataType.") + info->name + ", shape=[" + dims + "])";
  }
};

}  // namespace amct
