// The NPU kernel of rotate_quant: the chip's own limits, and then torch_npu's operator.
#include "../../common/quant/npu.h"

#include <torch/library.h>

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
  const auto [y, scale] = CallTorchNpu(call);
  // torch_npu may give MX scales as uint8.
  return {y, IsInteger(plan.output) ? scale : scale.view(ScalarTypeOf(Format::kE8M0))};
}

}  // namespace

TORCH_LIBRARY_IMPL(amct, PrivateUse1, library) { library.impl("rotate_quant", Boxed<OnNpu>()); }

}  // namespace amct::quant
