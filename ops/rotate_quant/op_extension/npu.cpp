// The NPU kernels. rotate_quant checks the chip's own limits, and then calls torch_npu's operator.
// dequantize is made of torch's own operators.
#include "../../common/quant/npu.h"

#include <torch/library.h>

#include "dequantize_plan.h"
#include "plan.h"

namespace amct::quant {
namespace {

void CheckChip(const Call& call, const RotatePlan& plan) {
  const Chip chip = CurrentChip(call);
  const int64_t n = plan.x.size(-1);
  const int64_t k = plan.rotation.size(-1);
  call.Require(chip.family != Family::kOther, "the ", chip.name,
               " lacks this operator; it needs an ascend910b, ascend910_93 or ascend950");
  if (chip.family == Family::kA5) {
    call.Require(!IsInteger(plan.output), "the ", chip.name, " needs an MX dst_dtype, not ",
                 Name(plan.output));
    call.Require(k == 32 || k == 64 || k == 128 || k == 256, "the ", chip.name,
                 " needs K to be 32, 64, 128 or 256, not ", k);
    return;
  }
  call.Require(IsInteger(plan.output), "the ", chip.name, " needs dst_dtype int8 or int4, not ",
               Name(plan.output));
  call.Require(n >= 128 && n <= 16000, "the ", chip.name, " needs N from 128 to 16000, not ", n);
  call.Require(k >= 16 && k <= 1024, "the ", chip.name, " needs K from 16 to 1024, not ", k);
}

Outputs OnNpu(Call& call) {
  const RotatePlan plan = PlanRotateQuant(call);
  CheckChip(call, plan);
  if (plan.x.numel() == 0) return EmptyOutputs(plan);

  call.Set("dst_dtype", TorchNpuCode(plan.output));
  // CANN takes alpha with one axis only.
  if (plan.alpha.defined()) call.Set("alpha", plan.alpha.as_strided({1}, {1}));
  const auto [y, scale] = CallTorchNpu(call);
  // torch_npu may give MX scales as uint8.
  return {y, IsInteger(plan.output) ? scale : scale.view(ScalarTypeOf(Format::kE8M0))};
}

// The fp32 values of a tensor's elements, in one row. A table serves every format on every chip,
// where a cast would not.
at::Tensor Decode(const at::Tensor& tensor, Format format) {
  if (format == Format::kInt8) return tensor.to(at::kFloat).reshape({-1});
  const at::Tensor table =
      tensor.new_empty({256, IsNibble(format) ? 2 : 1}, at::device(at::kCPU).dtype(at::kFloat));
  DecodeEveryByte(format, table.mutable_data_ptr<float>());
  const at::Tensor bytes = Contiguous(tensor).as_strided({tensor.numel()}, {1}).view(at::kByte);
  return table.to(tensor.device()).index_select(0, bytes.to(at::kInt)).view({-1});
}

at::Tensor DequantizeOnNpu(Call& call) {
  const DequantizePlan plan = PlanDequantize(call);
  if (plan.y.numel() == 0) return EmptyValues(plan);

  const int64_t rows = plan.y.numel() / plan.y.size(-1);
  const int64_t columns = plan.shape.back().expect_int();
  at::Tensor values = Decode(plan.y, plan.input);
  if (IsInteger(plan.input)) {
    values.view({rows, columns}).mul_(plan.scale.reshape({rows, 1}));
  } else {
    const int64_t blocks = columns / kMxBlock;
    const at::Tensor padded = Decode(plan.scale, Format::kE8M0).view({rows, -1, 1});
    values.view({rows, blocks, kMxBlock}).mul_(padded.narrow(1, 0, blocks));
  }
  return values.view_symint(plan.shape).to(ScalarTypeOf(plan.output));
}

}  // namespace

TORCH_LIBRARY_IMPL(amct, PrivateUse1, library) {
  library.impl("rotate_quant", Boxed<OnNpu>());
  library.impl("dequantize", Boxed<DequantizeOnNpu>());
}

}  // namespace amct::quant
