// Narrow ATen headers compile much faster than <torch/extension.h>.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>

namespace op_my_op {

// Checks the arguments and allocates the result. On its own it is the Meta kernel, from which
// torch.compile learns the result's shape.
inline at::Tensor EmptyResult(const at::Tensor& x, const at::Tensor& y) {
  TORCH_CHECK(x.scalar_type() == at::kFloat && y.scalar_type() == at::kFloat,
              "my_op: x and y must be float32, got ", x.scalar_type(), " and ", y.scalar_type());
  TORCH_CHECK(x.sym_sizes() == y.sym_sizes(), "my_op: x and y must have one shape, got ",
              x.sym_sizes(), " and ", y.sym_sizes());
  TORCH_CHECK(x.device() == y.device(), "my_op: x and y must be on one device, got ", x.device(),
              " and ", y.device());
  return at::empty_symint(x.sym_sizes(), x.options());
}

}  // namespace op_my_op
