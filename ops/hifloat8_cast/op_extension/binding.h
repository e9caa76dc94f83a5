// What the CPU, Meta and NPU kernels share: the checks, and the shape and type of the result.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>

#include <optional>
#include <string>

#include "format.h"

namespace amct::hifloat8 {

inline bool IsWide(at::ScalarType type) { return type == at::kHalf || type == at::kBFloat16; }

inline Wide WideOf(const at::Tensor& values) {
  return values.scalar_type() == at::kHalf ? Wide::kFloat16 : Wide::kBfloat16;
}

// Python's name for a type, where C++ would say Float or Byte.
inline std::string Name(at::ScalarType type) {
  return "torch." + std::string(c10::getDtypeNames(type).first);
}

inline at::Tensor EmptyCodes(const at::Tensor& input) {
  TORCH_CHECK(IsWide(input.scalar_type()),
              "encode_to_hifloat8: input must be float16 or bfloat16, got ",
              Name(input.scalar_type()));
  return at::empty_symint(input.sym_sizes(), input.options().dtype(at::kByte));
}

inline at::Tensor EmptyValues(const at::Tensor& input, std::optional<at::ScalarType> dtype) {
  const at::ScalarType type = dtype.value_or(at::kBFloat16);
  TORCH_CHECK(input.scalar_type() == at::kByte, "decode_from_hifloat8: input must be uint8, got ",
              Name(input.scalar_type()));
  TORCH_CHECK(IsWide(type), "decode_from_hifloat8: dtype must be float16 or bfloat16, got ",
              Name(type));
  return at::empty_symint(input.sym_sizes(), input.options().dtype(type));
}

}  // namespace amct::hifloat8
