// Checks the arguments of rotate_quant and shapes its outputs, alike for every device.
#pragma once

#include "../../common/quant/call.h"
#include "../op_kernel/rotate_quant.h"

namespace amct::quant {

struct RotatePlan {
  at::Tensor x;
  at::Tensor rotation;
  at::Tensor alpha;
  Format input;
  Format output;
  MxOptions mx;  // Without alpha, whose value only the CPU kernel can read.
};

inline void CheckOperands(const Call& call, const RotatePlan& plan) {
  const at::Tensor& x = plan.x;
  const at::Tensor& rotation = plan.rotation;
  const bool integer = IsInteger(plan.output);
  const char* output = Name(plan.output);
  call.Require(rotation.scalar_type() == x.scalar_type(), "rotation must be ", Name(plan.input),
               " like x, not ", Name(rotation.scalar_type()));
  call.Require(integer ? x.dim() == 2 : x.dim() >= 1 && x.dim() <= 7, "x must have ",
               integer ? "2" : "1 to 7", " dimensions for ", output, ", not shape ", x.sym_sizes());
  const bool rank_fits = rotation.dim() == 2 || (rotation.dim() == 3 && !integer);
  call.Require(rank_fits && rotation.sym_size(-1) == rotation.sym_size(-2),
               "rotation must have shape ", integer ? "(K, K)" : "(K, K) or (N/K, K, K)", " for ",
               output, ", not ", rotation.sym_sizes());

  const c10::SymInt n = x.sym_size(-1);
  const c10::SymInt k = rotation.sym_size(-1);
  call.Require(n > 0 && k > 0 && n % k == 0,
               "the last axis of x must be a positive multiple of K = ", k, ", not ", n);
  if (rotation.dim() == 3) call.RequireShape("rotation", {n / k, k, k});
  if (integer) {
    call.Require(n % 8 == 0, "the last axis of x must be divisible by 8 for ", output, ", not ", n);
  } else {
    call.Require(k % kMxBlock == 0, "K must be divisible by 32 for ", output, ", not ", k);
  }

  if (!plan.alpha.defined()) return;
  call.Require(!integer, "alpha must be None for ", output);
  call.Require(plan.alpha.scalar_type() == at::kBFloat16 && plan.alpha.sym_numel() == 1,
               "alpha must hold one bfloat16, not ", Name(plan.alpha.scalar_type()), " of shape ",
               plan.alpha.sym_sizes());
}

inline Rounding ReadRounding(const Call& call, Format output) {
  const std::string mode = call.Get<std::string>("round_mode", "rint");
  const bool fp4 = output == Format::kE2M1;
  if (fp4 && mode == "round") return Rounding::kNearestAway;
  if (fp4 && mode == "floor") return Rounding::kDown;
  call.Require(mode == "rint", "round_mode must be ", fp4 ? "'rint', 'round' or 'floor'" : "'rint'",
               " for ", Name(output), ", not '", mode, "'");
  return Rounding::kNearestEven;
}

// The scale algorithm that a type allows besides kScaleDown, if it allows one.
inline int OtherScaleAlgorithm(Format output) {
  if (IsInteger(output)) return kScaleDown;
  return IsFp8(output) ? kScaleUpForFp8 : kScaleUpForFp4;
}

inline MxOptions ReadOptions(const Call& call, Format output) {
  const int64_t algorithm = call.Int("scale_alg", kScaleDown);
  const int other = OtherScaleAlgorithm(output);
  call.Require(algorithm == kScaleDown || algorithm == other, "scale_alg must be ",
               other == kScaleDown ? "" : "0 or ", other, " for ", Name(output), ", not ",
               algorithm);
  const bool takes_max = algorithm == kScaleUpForFp4;
  const double type_max = call.Get("dst_type_max", 0.0);
  call.Require(takes_max ? type_max >= 6 && type_max <= 12 : type_max == 0, "dst_type_max must be ",
               takes_max ? "from 6 to 12" : "0", " with scale_alg ", algorithm, ", not ", type_max);

  MxOptions options;
  options.scale_alg = algorithm;
  options.type_max = takes_max ? type_max : Largest(output);
  options.rounding = ReadRounding(call, output);
  return options;
}

inline RotatePlan PlanRotateQuant(const Call& call) {
  call.RequireOneDevice();
  const at::Tensor x = call.Tensor("x");
  const auto input = FormatOf(x.scalar_type());
  call.Require(input && IsHalf(*input), "x must be float16 or bfloat16, not ",
               Name(x.scalar_type()));
  const Format output = call.Choice(
      "dst_dtype", {Format::kInt8, Format::kInt4, Format::kE2M1, Format::kE4M3, Format::kE5M2});
  const RotatePlan plan{x,      call.Tensor("rotation"),  call.Tensor("alpha"), *input,
                        output, ReadOptions(call, output)};
  CheckOperands(call, plan);

  const int64_t axis = call.Int("axis", -1);
  call.Require(axis == -1 || axis == x.dim() - 1, "axis must be the last one, -1 or ", x.dim() - 1,
               ", not ", axis);
  call.Require(!call.Get("transpose_y", false), "transpose_y must be False, not True");
  return plan;
}

inline c10::ScalarType StorageOf(Format output) {
  if (output == Format::kInt4) return at::kInt;
  return output == Format::kE2M1 ? at::kByte : ScalarTypeOf(output);
}

inline Outputs EmptyOutputs(const RotatePlan& plan) {
  const at::Tensor& x = plan.x;
  const auto empty = [&x](c10::SymIntArrayRef last_axes, c10::ScalarType type) {
    std::vector<c10::SymInt> shape = x.sym_sizes().vec();
    shape.pop_back();
    shape.insert(shape.end(), last_axes.begin(), last_axes.end());
    return x.new_empty_symint(shape, x.options().dtype(type));
  };
  const c10::SymInt n = x.sym_size(-1);
  const at::Tensor y = empty({n / ElementsInUnit(plan.output)}, StorageOf(plan.output));
  if (IsInteger(plan.output)) return {y, empty({}, at::kFloat)};
  return {y, empty({(n + 63) / 64, 2}, ScalarTypeOf(Format::kE8M0))};
}

}  // namespace amct::quant
