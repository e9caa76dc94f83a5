// The NPU kernel of all_to_all_quant_matmul: the chip's own limits, and then torch_npu's operator.
#include "../../common/quant/npu.h"

#include <c10/util/strides.h>
#include <torch/library.h>

#include "plan.h"

namespace amct::quant {
namespace {

void CheckA2(const Call& call, const MatmulPlan& plan, const std::string& chip) {
  const MatmulFormats& formats = plan.formats;
  const bool dynamic = formats.mode == MatmulMode::kDynamicInteger;
  call.Require(IsInteger(formats.x2), "the ", chip, " needs x2 of int8 or int4, not ",
               Name(formats.x2));
  call.Require(plan.world_size <= 8, "the ", chip, " needs a world_size of at most 8, not ",
               plan.world_size);
  call.Require(plan.depth <= 35000, "the ", chip, " needs W * H to be at most 35000, not ",
               plan.depth);
  call.Require(!dynamic || plan.depth % 16 == 0, "the ", chip,
               " needs W * H to be divisible by 16, not ", plan.depth);
  call.Require(dynamic ? formats.y == formats.x1 : IsHalf(formats.y), "the ", chip,
               " needs y_dtype ", dynamic ? Name(formats.x1) : "float16 or bfloat16", ", not ",
               Name(formats.y));
}

void CheckChip(const Call& call, const MatmulPlan& plan, const Chip& chip) {
  const bool a2 = chip.family == Family::kA2;
  call.Require(a2 || chip.family == Family::kA5, "the ", chip.name,
               " lacks this operator; it needs an ascend910b or ascend950");
  if (a2) {
    CheckA2(call, plan, chip.name);
  } else {
    call.Require(!IsInteger(plan.formats.x2), "the ", chip.name, " needs x2 of fp8 or fp4, not ",
                 Name(plan.formats.x2));
  }
  if (!call.Has("comm_mode")) return;
  const std::string& mode = call["comm_mode"].toStringRef();
  call.Require((mode == "aiv") == a2, "the ", chip.name, " needs comm_mode ",
               a2 ? "'aiv'" : "'ai_cpu' or 'ccu'", ", not '", mode, "'");
}

// CANN refuses some of the values that have no effect, such as an empty list of axes.
void ClearUnused(Call& call, MatmulMode mode) {
  call.Set("all2all_axes", c10::IValue());
  call.Set("comm_quant_dtype", c10::IValue());
  if (mode != MatmulMode::kMx) call.Set("group_sizes", c10::IValue());
}

// A contiguous tensor with the usual strides. torch allows any stride on an axis of length 1, but
// CANN reads the strides to tell whether a matrix is transposed.
at::Tensor RowMajor(const at::Tensor& tensor) {
  return Contiguous(tensor).as_strided(tensor.sizes(), c10::contiguous_strides(tensor.sizes()));
}

at::Tensor RowMajorOperand(const at::Tensor& operand, Format format) {
  const at::Tensor dense = RowMajor(operand);
  if (!IsNibble(format) || dense.storage_offset() == 0) return dense;
  // torch_npu counts the offset in bytes or int32, and CANN would take it as four-bit elements.
  return dense.view(at::kByte).clone().view(dense.scalar_type());
}

// MX needs x2 transposed, dynamic fp8 takes it either way, and the integer modes cannot.
bool PassesX2Transposed(const at::Tensor& x2, MatmulMode mode) {
  if (mode == MatmulMode::kDynamicFp8) return !x2.is_contiguous() && x2.t().is_contiguous();
  return mode == MatmulMode::kMx;
}

// We take any strides, and the chips do not.
void SetLayouts(Call& call, const MatmulFormats& formats) {
  for (const char* name : {"bias", "x1_scale", "x2_scale"}) {
    if (call.Has(name)) call.Set(name, RowMajor(call.Tensor(name)));
  }
  call.Set("x1", RowMajorOperand(call.Tensor("x1"), formats.x1));
  const at::Tensor x2 = call.Tensor("x2");
  if (PassesX2Transposed(x2, formats.mode)) {
    call.Set("x2", RowMajorOperand(x2.t(), formats.x2).t());
  } else {
    call.Set("x2", RowMajorOperand(x2, formats.x2));
  }
}

// torch_npu takes fp4 and e8m0 as uint8 with a label.
void SetDtypes(Call& call, const MatmulPlan& plan) {
  for (const std::string name : {"x1", "x2", "x1_scale", "x2_scale"}) {
    // torch_npu needs telling only what bytes hold. It knows packed int4 by its int32.
    const at::Tensor tensor = call.Tensor(name);
    if (!tensor.defined() || tensor.itemsize() > 1 || tensor.scalar_type() == at::kChar) {
      call.Set(name + "_dtype", c10::IValue());
      continue;
    }
    const int64_t code = TorchNpuCode(Content(call, name));
    call.Set(name + "_dtype", code);
    if (code >= kAclOffset) call.Set(name, tensor.view(at::kByte));
  }
  const bool fp8 = plan.formats.mode == MatmulMode::kDynamicFp8;
  call.Set("x1_quant_dtype", fp8 ? TorchNpuCode(plan.formats.quantised) : c10::IValue());
  call.Set("y_dtype", TorchNpuCode(plan.formats.y));
}

Outputs OnNpu(Call& call) {
  const MatmulPlan plan = PlanMatmul(call);
  CheckChip(call, plan, CurrentChip(call));
  const c10::ScalarType storage = call.Tensor("x1").scalar_type();
  ClearUnused(call, plan.formats.mode);
  SetLayouts(call, plan.formats);
  SetDtypes(call, plan);
  const auto [y, exchanged] = CallTorchNpu(call);
  if (!WantsExchanged(call)) return {y, NoExchanged(call)};
  return {y, exchanged.view(storage)};
}

}  // namespace

TORCH_LIBRARY_IMPL(amct, PrivateUse1, library) {
  for (const char* name : kOverloads) library.impl(name, Boxed<OnNpu>());
}

}  // namespace amct::quant
