// The schemas, and the CPU and Meta kernels.
#include <ATen/Parallel.h>
#include <torch/library.h>

#include "binding.h"
#include "cpu.h"
#include "tiles_tensor.h"

namespace amct::hifloat8 {
namespace {

// About 10 microseconds of work; waking a thread for less would not pay.
constexpr int64_t kGrainSize = 1 << 16;

template <typename In, typename Out>
void Cast(Wide wide, const at::Tensor& input, const at::Tensor& output) {
  const CpuPath path = SelectCpuPath();
  const auto cast = [=](const In* from, Out* to, int64_t count) {
    CastOnCpu(path, wide, from, to, count);
  };
  if (const auto shape = AsTransposed(input)) {
    return ForAllTiles<In, Out>(path, *shape, input, output, kGrainSize, RowByRow(cast));
  }

  const at::Tensor dense = input.contiguous();
  const auto* from = static_cast<const In*>(dense.const_data_ptr());
  auto* to = static_cast<Out*>(output.mutable_data_ptr());
  at::parallel_for(0, dense.numel(), kGrainSize, [&](int64_t begin, int64_t end) {
    cast(from + begin, to + begin, end - begin);
  });
}

at::Tensor EncodeCpu(const at::Tensor& input) {
  at::Tensor codes = EmptyCodes(input);
  Cast<uint16_t, uint8_t>(WideOf(input), input, codes);
  return codes;
}

at::Tensor DecodeCpu(const at::Tensor& input, std::optional<at::ScalarType> dtype) {
  at::Tensor values = EmptyValues(input, dtype);
  Cast<uint8_t, uint16_t>(WideOf(values), input, values);
  return values;
}

}  // namespace

// A fragment, because other operators' libraries add to the same namespace.
TORCH_LIBRARY_FRAGMENT(amct, m) {
  m.def("encode_to_hifloat8(Tensor input) -> Tensor", {at::Tag::pt2_compliant_tag});
  m.def("decode_from_hifloat8(Tensor input, ScalarType? dtype=None) -> Tensor",
        {at::Tag::pt2_compliant_tag});
}

TORCH_LIBRARY_IMPL(amct, CPU, m) {
  m.impl("encode_to_hifloat8", &EncodeCpu);
  m.impl("decode_from_hifloat8", &DecodeCpu);
}

TORCH_LIBRARY_IMPL(amct, Meta, m) {
  m.impl("encode_to_hifloat8", &EmptyCodes);
  m.impl("decode_from_hifloat8", &EmptyValues);
}

// One side of each cast is an integer, so no gradient can pass.
TORCH_LIBRARY_IMPL(amct, Autograd, m) {
  m.impl("encode_to_hifloat8", torch::CppFunction::makeFallthrough());
  m.impl("decode_from_hifloat8", torch::CppFunction::makeFallthrough());
}

}  // namespace amct::hifloat8
