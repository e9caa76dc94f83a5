// Between torch's dtypes and wide.h.
#pragma once

#include <ATen/core/Tensor.h>

#include <string>

#include "wide.h"

namespace amct {

inline Wide WideOf(const at::Tensor& values) {
  return values.scalar_type() == at::kHalf ? Wide::kFloat16 : Wide::kBfloat16;
}

// Python's name for a type, where C++ would say Float or Byte.
inline std::string DtypeName(at::ScalarType type) {
  return "torch." + std::string(c10::getDtypeNames(type).first);
}

inline void RequireWide(at::ScalarType type, const char* operator_name, const char* argument) {
  TORCH_CHECK(type == at::kHalf || type == at::kBFloat16, operator_name, ": ", argument,
              " must be float16 or bfloat16, got ", DtypeName(type));
}

}  // namespace amct
