// The schema, and the CPU and Meta kernels.
#include <torch/library.h>

#include "binding.h"
#include "kernels.h"

namespace op_my_op {

static at::Tensor Cpu(const at::Tensor& x, const at::Tensor& y) {
  at::Tensor out = EmptyResult(x, y);
  const at::Tensor dense_x = x.contiguous(), dense_y = y.contiguous();
  RunOnCpu(dense_x.const_data_ptr<float>(), dense_y.const_data_ptr<float>(),
           out.mutable_data_ptr<float>(), out.numel());
  return out;
}

// A fragment, so that other operators' libraries can add to the same namespace.
TORCH_LIBRARY_FRAGMENT(amct, m) {
  m.def("my_op(Tensor x, Tensor y) -> Tensor");
  m.impl("my_op", c10::DispatchKey::CPU, &Cpu);
  m.impl("my_op", c10::DispatchKey::Meta, &EmptyResult);
}

}  // namespace op_my_op
