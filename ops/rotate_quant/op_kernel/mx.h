// Quantisation of blocks of 32 values to an MX format. Call it in Vectorised.
#pragma once

#include <algorithm>
#include <cstdint>

#include "../../common/quant/rows.h"
#include "rotate_quant.h"

namespace amct::quant {

// The scale algorithms. Each reads a block's e8m0 code either off its largest magnitude or off
// that magnitude's quotient by the type's maximum.
class ScaleRule {
 public:
  ScaleRule(const MxOptions& options, int max_exponent) : max_exponent_(max_exponent) {
    if (options.scale_alg == kScaleDown) return;
    if (options.scale_alg == kScaleUpForFp4 && (options.type_max == 6 || options.type_max == 7)) {
      carry_above_ = MagnitudeBits(options.type_max) & kFractionMask;
      return;
    }
    by_quotient_ = true;
    inverse_max_ = 1 / options.type_max;
    zero_up_to_ = options.scale_alg == kScaleUpForFp8 ? MagnitudeBits(0x1p-127f) : kFractionMask;
  }

  int32_t Code(float largest) const {
    const int32_t quotient = MagnitudeBits(largest * inverse_max_);
    const int32_t ceiling = (quotient >> kFractionBits) + ((quotient & kFractionMask) != 0);
    const int32_t floor = (MagnitudeBits(largest) >> kFractionBits) - max_exponent_;
    const int32_t carried = floor + ((MagnitudeBits(largest) & kFractionMask) > carry_above_);
    const int32_t from_quotient = quotient > zero_up_to_ ? ceiling : 0;
    const int32_t from_exponent = floor < 0 ? 0 : carried;
    return from_quotient * by_quotient_ + from_exponent * !by_quotient_;
  }

  // What the block is multiplied by. Only the rules that use a quotient keep a block with code 0.
  float Factor(int32_t code) const {
    return code + by_quotient_ == 0
               ? 0
               : FromBits(static_cast<uint32_t>(2 * kExponentBias - code) << kFractionBits);
  }

 private:
  int32_t max_exponent_;
  int32_t carry_above_ = kFractionMask;
  bool by_quotient_ = false;
  float inverse_max_ = 1;
  int32_t zero_up_to_ = 0;
};

// Blocks that go through each step together, so that their scales are worked out in vectors too.
constexpr int64_t kMxBatch = 32;

// Rounds the values to bfloat16 first. Gives one code a byte.
template <class Element, Rounding kRounding>
void QuantiseBatch(MxOptions options, const float* values, int64_t blocks,
                   uint8_t* __restrict codes, uint8_t* __restrict scales) {
  float largest[kMxBatch] = {};
  for (int64_t j = 0; j < blocks; ++j) {
    largest[j] = LargestMagnitude(values + j * kMxBlock, kMxBlock);
  }

  const ScaleRule rule(options, Element::kMaxExponent);
  int32_t scale_codes[kMxBatch];
  float factors[kMxBatch];
  int32_t limits[kMxBatch];
  for (int64_t j = 0; j < kMxBatch; ++j) {
    // Rounding keeps the order, so the largest value could be found before it.
    const float rounded = RoundToBFloat16(largest[j]);
    const float bound = RoundNumberToBFloat16(options.alpha * rounded);
    const int32_t code = rule.Code(bound);
    scale_codes[j] = IsFinite(rounded) ? code : kE8M0Nan;
    factors[j] = rule.Factor(code);
    // Clamping to the bound commutes with scaling, so it can be one step with saturation.
    limits[j] =
        std::min(MagnitudeBits(RoundNumberToBFloat16(bound * factors[j])), +Element::kLargestBits);
  }

  for (int64_t j = 0; j < blocks; ++j, values += kMxBlock, codes += kMxBlock) {
    scales[j] = scale_codes[j];
    if (scale_codes[j] == kE8M0Nan) {
      std::fill_n(codes, kMxBlock, 0);
      continue;
    }
    for (int64_t i = 0; i < kMxBlock; ++i) {
      float scaled = RoundNumberToBFloat16(values[i]) * factors[j];
      // The product is a bfloat16 already, unless it is subnormal. Its nearest code is then zero
      // either way, but the code below it depends on whether it has itself become zero.
      if constexpr (kRounding == Rounding::kDown) scaled = RoundNumberToBFloat16(scaled);
      codes[i] = Element::template Encode<kRounding>(scaled, limits[j]);
    }
  }
}

template <class Element, Rounding kRounding>
void QuantiseBlocks(const MxOptions& options, const float* values, int64_t count, uint8_t* codes,
                    uint8_t* scales) {
  const int64_t blocks = count / kMxBlock;
  for (int64_t j = 0; j < blocks; j += kMxBatch) {
    QuantiseBatch<Element, kRounding>(options, values + j * kMxBlock,
                                      std::min(kMxBatch, blocks - j), codes + j * kMxBlock,
                                      scales + j);
  }
  if (blocks % 2 != 0) scales[blocks] = 0;
}

// Writes an even number of scales.
inline void QuantiseToMx(Format format, const MxOptions& options, const float* values,
                         int64_t count, uint8_t* codes, uint8_t* scales) {
  if (format == Format::kE4M3) {
    QuantiseBlocks<E4M3, Rounding::kNearestEven>(options, values, count, codes, scales);
  } else if (format == Format::kE5M2) {
    QuantiseBlocks<E5M2, Rounding::kNearestEven>(options, values, count, codes, scales);
  } else if (options.rounding == Rounding::kNearestEven) {
    QuantiseBlocks<E2M1, Rounding::kNearestEven>(options, values, count, codes, scales);
  } else if (options.rounding == Rounding::kNearestAway) {
    QuantiseBlocks<E2M1, Rounding::kNearestAway>(options, values, count, codes, scales);
  } else {
    QuantiseBlocks<E2M1, Rounding::kDown>(options, values, count, codes, scales);
  }
}

}  // namespace amct::quant
