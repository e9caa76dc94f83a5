// The NPU kernel.
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include "binding.h"
#include "float32_steps.h"
#include "npu.h"
#include "npu_binding.h"

namespace amct::hifloat4 {
namespace {

at::Tensor FakeQuantNpu(const at::Tensor& input, int64_t qdim) {
  const c10::DeviceGuard guard(input.device());
  at::Tensor result = EmptyResult(input, qdim);
  if (input.numel() == 0) return result;

  const Layout layout = LayoutOf(input, qdim);
  if (input.scalar_type() == at::kFloat) return FakeQuantInSteps(input.contiguous(), layout);

  const at::Tensor dense = Dense(input);
  const void* order = TableOnDevice(GetTileOrder(layout), input.device());
  const auto* from = static_cast<const uint16_t*>(dense.const_data_ptr());
  auto* to = static_cast<uint16_t*>(result.mutable_data_ptr());
  LaunchChecked(
      kName, [&](void* stream) { FakeQuantOnNpu(stream, order, WideOf(input), from, to, layout); });
  return result;
}

}  // namespace

TORCH_LIBRARY_IMPL(amct, PrivateUse1, m) { m.impl(kName, &FakeQuantNpu); }

}  // namespace amct::hifloat4
