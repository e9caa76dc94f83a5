// The round trip of float32 in torch's own operators. The Ascend C kernel takes 16-bit types only.
#pragma once

#include <ATen/core/Tensor.h>

#include <cmath>
#include <limits>

#include "format.h"

namespace amct::hifloat4 {

inline at::Tensor RoundToBfloat16(const at::Tensor& values) {
  return values.to(at::kBFloat16).to(at::kFloat);
}

inline at::Tensor BlockScales(const at::Tensor& largest) {
  const at::Tensor wanted = RoundToBfloat16(largest.mul(kOneSeventh));
  const at::Tensor allowed = wanted.clamp(kSmallestScale, kLargestScale);
  constexpr int32_t kExponentMask = 0x7F800000;
  const at::Tensor binade = allowed.view(at::kInt).bitwise_and(kExponentMask).view(at::kFloat);
  const at::Tensor spacing = binade.mul(1.0 / (1 << kScaleFractionBits));
  return allowed.div(spacing).round().mul(spacing);
}

// 2 where the largest magnitude over `axes` reaches the limit, and else 1.
inline at::Tensor Doublings(const at::Tensor& magnitudes, at::IntArrayRef axes, float limit) {
  return magnitudes.amax(axes, /*keepdim=*/true).ge(limit).to(at::kFloat).add(1);
}

// `dense` is contiguous and not empty.
inline at::Tensor FakeQuantInSteps(const at::Tensor& dense, Layout layout) {
  const at::Tensor values =
      dense.view({layout.slabs, kBlock / kGroup, kGroup / kQuad, kQuad, layout.columns});
  const at::Tensor finite = values.isfinite();
  const at::Tensor magnitudes = values.abs().where(finite, 0);

  const at::Tensor scale = BlockScales(magnitudes.amax({1, 2, 3}, /*keepdim=*/true));
  const at::Tensor scaled = magnitudes.mul(RoundToBfloat16(scale.reciprocal()));
  const at::Tensor group_boost = Doublings(scaled, {2, 3}, kGroupLimit);
  const at::Tensor boost = group_boost.mul(Doublings(scaled.div(group_boost), {3}, kQuadLimit));
  const at::Tensor quarters = RoundToBfloat16(scaled.div(boost)).mul(4);
  const at::Tensor codes = quarters.add(0.5).floor().clamp_max(kLargestCode);
  const at::Tensor results = codes.mul(boost.mul(scale).mul(0.25));

  // On the bits, so that a negative zero keeps its sign.
  const at::Tensor signs = values.view(at::kInt).bitwise_and(std::numeric_limits<int32_t>::min());
  const at::Tensor with_signs = results.view(at::kInt).bitwise_or(signs).view(at::kFloat);
  const at::Tensor finite_blocks = finite.to(at::kFloat).amin({1, 2, 3}, /*keepdim=*/true).gt(0);
  return with_signs.where(finite_blocks, NAN).reshape(dense.sizes());
}

}  // namespace amct::hifloat4
