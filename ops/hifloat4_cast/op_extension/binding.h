// What the CPU, Meta and NPU kernels share: the checks, the result, and where the blocks lie.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <c10/util/accumulate.h>

#include "format.h"
#include "wide_tensor.h"

namespace amct::hifloat4 {

constexpr const char* kName = "hifloat4_fake_quant";

inline at::Tensor EmptyResult(const at::Tensor& input, int64_t qdim) {
  const at::ScalarType type = input.scalar_type();
  TORCH_CHECK(type == at::kHalf || type == at::kBFloat16 || type == at::kFloat, kName,
              ": input must be float16, bfloat16 or float32, got ", DtypeName(type));
  const int64_t axes = input.dim();
  TORCH_CHECK(axes > 0, kName, ": input must have at least one axis, got a 0-d tensor");
  TORCH_CHECK(-axes <= qdim && qdim < axes, kName, ": qdim must be from ", -axes, " to ", axes - 1,
              " for input of shape ", input.sym_sizes(), ", got ", qdim);
  const c10::SymInt length = input.sym_size(qdim);
  TORCH_SYM_CHECK((length % kBlock).sym_eq(0), kName, ": the length of axis qdim=", qdim,
                  " must be a multiple of 64, got ", length, " in shape ", input.sym_sizes());
  return at::empty_symint(input.sym_sizes(), input.options());
}

// For an input that has passed the checks and is not empty.
inline Layout LayoutOf(const at::Tensor& input, int64_t qdim) {
  const int64_t axis = qdim < 0 ? qdim + input.dim() : qdim;
  const int64_t columns = c10::multiply_integers(input.sizes().slice(axis + 1));
  return {input.numel() / (kBlock * columns), columns};
}

}  // namespace amct::hifloat4
