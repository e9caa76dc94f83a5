// The schema, and the CPU and Meta kernels.
#include <ATen/Parallel.h>
#include <torch/library.h>

#include "binding.h"
#include "cpu.h"
#include "tiles_tensor.h"

namespace amct::hifloat4 {
namespace {

// In blocks. About 10 microseconds of work; waking a thread for less would not pay.
constexpr int64_t kGrainSize = 512;

// Returns false if tiles would split the blocks, or the input is not transposed.
template <class T>
bool QuantizeTiles(const CpuKernel<T>& kernel, const at::Tensor& input, Layout layout,
                   const at::Tensor& result) {
  const auto shape = AsTransposed(input);
  if (!shape) return false;
  const auto run = [&](const auto& on_tile) {
    ForAllTiles<T, T>(kernel.path, *shape, input, result, kGrainSize * kBlock, on_tile);
  };
  if (layout.columns == 1) {
    run(RowByRow(
        [&](const T* in, T* out, int64_t count) { kernel.DoRows(in, out, count / kBlock); }));
    return true;
  }
  if (layout.columns != shape->columns) return false;
  run([&](Rows<const T> in, Rows<T> out, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row += kBlock) {
      kernel.DoColumns(in.From(row, 0), out.From(row, 0), columns);
    }
  });
  return true;
}

template <class T>
void Quantize(CpuPath path, const at::Tensor& input, Layout layout, const at::Tensor& result) {
  const CpuKernel<T> kernel{path, WideOf(input)};
  if (QuantizeTiles(kernel, input, layout, result)) return;

  const at::Tensor dense = input.contiguous();
  const auto* from = static_cast<const T*>(dense.const_data_ptr());
  auto* to = static_cast<T*>(result.mutable_data_ptr());
  at::parallel_for(0, layout.slabs * layout.columns, kGrainSize, [&](int64_t begin, int64_t end) {
    kernel.DoBlocks(from, to, layout.columns, begin, end);
  });
}

at::Tensor FakeQuantCpu(const at::Tensor& input, int64_t qdim) {
  at::Tensor result = EmptyResult(input, qdim);
  const CpuPath path = SelectCpuPath();
  if (input.numel() == 0) return result;

  const auto quantize = input.scalar_type() == at::kFloat ? Quantize<float> : Quantize<uint16_t>;
  quantize(path, input, LayoutOf(input, qdim), result);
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
