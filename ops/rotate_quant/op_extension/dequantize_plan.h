// Checks the arguments of dequantize and shapes its output, alike for every device.
#pragma once

#include "../../common/quant/call.h"
#include "../op_kernel/dequantize.h"

namespace amct::quant {

struct DequantizePlan {
  at::Tensor y;
  at::Tensor scale;
  Format input;
  Format output;
  std::vector<c10::SymInt> shape;  // The output's, which is y's once it is unpacked.
};

// Each dst_dtype of rotate_quant gives a y of another dtype.
inline Format ReadQuantisedFormat(const Call& call) {
  const c10::ScalarType storage = call.Tensor("y").scalar_type();
  if (storage == at::kInt) return Format::kInt4;
  if (storage == at::kByte) return Format::kE2M1;
  for (const Format format : {Format::kInt8, Format::kE2M1, Format::kE4M3, Format::kE5M2}) {
    if (storage == ScalarTypeOf(format)) return format;
  }
  call.Fail("y must be int8, int32 (holding int4), uint8 (holding fp4), float4_e2m1fn_x2, ",
            "float8_e4m3fn or float8_e5m2, not ", Name(storage));
}

inline void CheckScale(const Call& call, const DequantizePlan& plan) {
  const c10::ScalarType storage = plan.scale.scalar_type();
  const Format wanted = IsInteger(plan.input) ? Format::kFloat32 : Format::kE8M0;
  // torch_npu may give MX scales as uint8.
  const bool e8m0_as_bytes = wanted == Format::kE8M0 && storage == at::kByte;
  call.Require(storage == ScalarTypeOf(wanted) || e8m0_as_bytes, "scale must be ", Name(wanted),
               " for y of ", Name(plan.y.scalar_type()), ", not ", Name(storage));

  std::vector<c10::SymInt> shape(plan.shape.begin(), plan.shape.end() - 1);
  if (!IsInteger(plan.input)) {
    const c10::SymInt n = plan.shape.back();
    call.Require(n % kMxBlock == 0, "a row of y must hold a multiple of 32 elements for ",
                 Name(plan.input), ", not ", n);
    shape.insert(shape.end(), {(n + 63) / 64, 2});
  }
  call.RequireShape("scale", shape);
}

inline DequantizePlan PlanDequantize(const Call& call) {
  call.RequireOneDevice();
  DequantizePlan plan;
  plan.y = call.Tensor("y");
  plan.scale = call.Tensor("scale");
  plan.input = ReadQuantisedFormat(call);
  plan.output = call.Choice("dtype", {Format::kFloat32, Format::kFloat16, Format::kBFloat16});
  plan.shape = plan.y.sym_sizes().vec();
  call.Require(!plan.shape.empty() && plan.shape.back() > 0,
               "y must have a last axis that is not empty, but has shape ", plan.y.sym_sizes());
  if (IsNibble(plan.input)) plan.shape.back() *= 2 * plan.y.element_size();
  CheckScale(call, plan);
  return plan;
}

inline at::Tensor EmptyValues(const DequantizePlan& plan) {
  return plan.y.new_empty_symint(plan.shape, plan.y.options().dtype(ScalarTypeOf(plan.output)));
}

}  // namespace amct::quant
