// What the CPU, Meta and NPU kernels share: the checks, and the shape and type of the result.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>

#include <optional>

#include "wide_tensor.h"

namespace amct::hifloat8 {

inline at::Tensor EmptyCodes(const at::Tensor& input) {
  RequireWide(input.scalar_type(), "encode_to_hifloat8", "input");
  return at::empty_symint(input.sym_sizes(), input.options().dtype(at::kByte));
}

inline at::Tensor EmptyValues(const at::Tensor& input, std::optional<at::ScalarType> dtype) {
  const at::ScalarType type = dtype.value_or(at::kBFloat16);
  TORCH_CHECK(input.scalar_type() == at::kByte, "decode_from_hifloat8: input must be uint8, got ",
              DtypeName(input.scalar_type()));
  RequireWide(type, "decode_from_hifloat8", "dtype");
  return at::empty_symint(input.sym_sizes(), input.options().dtype(type));
}

}  // namespace amct::hifloat8
