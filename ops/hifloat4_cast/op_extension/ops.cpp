// The schema, and the CPU and Meta kernels.
#include <ATen/Parallel.h>
#include <torch/library.h>

#include "binding.h"
#include "cpu.h"

namespace amct::hifloat4 {
namespace {

// In blocks. About 10 microseconds of work; waking a thread for less would not pay.
constexpr int64_t kGrainSize = 512;

at::Tensor FakeQuantCpu(const at::Tensor& input, int64_t qdim) {
  at::Tensor result = EmptyResult(input, qdim);
  const CpuPath path = SelectCpuPath();
  if (input.numel() == 0) return result;

  const at::Tensor dense = input.contiguous();
  const Wide wide = WideOf(input);
  const Layout layout = LayoutOf(input, qdim);
  const auto* from = static_cast<const uint16_t*>(dense.const_data_ptr());
  auto* to = static_cast<uint16_t*>(result.mutable_data_ptr());
  at::parallel_for(0, layout.slabs * layout.columns, kGrainSize, [&](int64_t begin, int64_t end) {
    FakeQuantOnCpu(path, wide, from, to, layout.columns, begin, end);
  });
  return result;
}

}  // namespace

// A fragment, because other operators' libraries add to the same namespace.
TORCH_LIBRARY_FRAGMENT(amct, m) {
  m.def("hifloat4_fake_quant(Tensor input, int qdim=-1) -> Tensor", {at::Tag::pt2_compliant_tag});
}

TORCH_LIBRARY_IMPL(amct, CPU, m) { m.impl(kName, &FakeQuantCpu); }

TORCH_LIBRARY_IMPL(amct, Meta, m) { m.impl(kName, &EmptyResult); }

// Rounding has no useful gradient, so the result is detached.
TORCH_LIBRARY_IMPL(amct, Autograd, m) { m.impl(kName, torch::CppFunction::makeFallthrough()); }

}  // namespace amct::hifloat4
