// The arithmetic of the Ascend C kernel, on one tile that is sorted into planes (see npu.h). Every
// step works element by element on whole planes, so none needs a mask or a reduction.
//
// Only instructions and types that dav-2201 and dav-3510 both have are used. NaN and infinity are
// found and removed as integers, so they never reach a floating-point instruction.
#pragma once

#include <type_traits>

#include "npu.h"
#include "npu_kernel.h"

namespace amct::hifloat4 {

constexpr int kTileGroups = kTile / kGroup;
constexpr int kTileQuads = kTile / kQuad;

// The maxima of half the planes, of a quarter, and so on, lie one after the other.
constexpr int kQuadMaxima = kTile - 2 * kTileQuads;
constexpr int kGroupMaxima = kTile - 2 * kTileGroups;
constexpr int kBlockMaxima = kTile - 2 * kTileBlocks;
constexpr int kEndOfMaxima = kTile - kTileBlocks;

// The sum of the parts that TileRounder's constructor takes from its scratch buffer.
constexpr uint32_t kScratchBytes =
    (3 * kTile + kTileQuads) * sizeof(int16_t) + (kTile + 3 * kTileQuads) * sizeof(float);

// `Value` is half or bfloat16_t.
template <typename Value>
class TileRounder {
 public:
  __aicore__ inline explicit TileRounder(const LocalTensor<uint8_t>& scratch) {
    uint32_t used = 0;
    planes_ = Take<int16_t>(scratch, used, kTile);
    signs_ = Take<int16_t>(scratch, used, kTile);
    maxima_ = Take<int16_t>(scratch, used, kTile);
    least_ = Take<int16_t>(scratch, used, kTileQuads);
    floats_ = Take<float>(scratch, used, kTile);
    scale_ = Take<float>(scratch, used, kTileQuads);
    reciprocal_ = Take<float>(scratch, used, kTileQuads);
    factor_ = Take<float>(scratch, used, kTileQuads);
  }

  // The bit patterns that Round replaces.
  __aicore__ inline const LocalTensor<int16_t>& planes() const { return planes_; }

  __aicore__ inline void Round() {
    KeepBits(signs_, planes_, 0, 15, kTile);
    KeepBits(signs_, signs_, 15, 0, kTile);
    KeepBits(planes_, planes_, 1, 1, kTile);
    FindMaxima();
    MarkBlocksThatAreNotFinite();

    FindBlockScales();
    Repeat(scale_, kTileBlocks, kTileGroups);
    Repeat(reciprocal_, kTileBlocks, kTileGroups);
    DoubleScales(maxima_[kGroupMaxima], 1 / kGroupLimit, kTileGroups);
    Repeat(scale_, kTileGroups, kTileQuads);
    Repeat(reciprocal_, kTileGroups, kTileQuads);
    DoubleScales(maxima_[kQuadMaxima], 1 / kQuadLimit, kTileQuads);

    RoundMagnitudes();
    AscendC::Add(planes_, planes_, signs_, kTile);
    Wait();
    for (int at = 0; at < kTile; at += kTileQuads) {
      AscendC::Max(planes_[at], planes_[at], least_, kTileQuads);
    }
    Wait();
  }

 private:
  static constexpr Wide kWide = std::is_same_v<Value, half> ? Wide::kFloat16 : Wide::kBfloat16;
  static constexpr int16_t kLargestFinite = InfinityBits(kWide) - 1;
  static constexpr int16_t kNan = NanBits(kWide);

  template <typename T>
  __aicore__ inline static LocalTensor<T> Take(const LocalTensor<uint8_t>& scratch, uint32_t& used,
                                               uint32_t count) {
    const LocalTensor<T> taken = scratch[used].template ReinterpretCast<T>();
    used += count * sizeof(T);
    return taken;
  }

  // Repeats the first `count` elements until there are `wanted`.
  template <typename T>
  __aicore__ inline static void Repeat(const LocalTensor<T>& tensor, int count, int wanted) {
    for (; count < wanted; count *= 2) {
      AscendC::Adds(tensor[count], tensor, static_cast<T>(0), count);
      Wait();
    }
  }

  __aicore__ inline static void Multiply(const LocalTensor<float>& tensor, float factor,
                                         int count) {
    AscendC::Muls(tensor, tensor, factor, count);
    Wait();
  }

  // Rounds down, but to no more than `limit`.
  __aicore__ inline static void Floor(const LocalTensor<float>& tensor, float limit, int count) {
    AscendC::Mins(tensor, tensor, limit, count);
    Wait();
    AscendC::Cast(tensor, tensor, RoundMode::CAST_FLOOR, count);
    Wait();
  }

  // Overwrites `spare`.
  __aicore__ inline static void RoundToBfloat16(const LocalTensor<float>& tensor,
                                                const LocalTensor<int16_t>& spare, int count) {
    const LocalTensor<bfloat16_t> narrow = spare.ReinterpretCast<bfloat16_t>();
    AscendC::Cast(narrow, tensor, RoundMode::CAST_RINT, count);
    Wait();
    AscendC::Cast(tensor, narrow, RoundMode::CAST_NONE, count);
    Wait();
  }

  // Reads magnitudes as floats. NaN and infinity become the largest finite value, in both tensors.
  __aicore__ inline static void Widen(const LocalTensor<float>& floats,
                                      const LocalTensor<int16_t>& bits, int count) {
    AscendC::Mins(bits, bits, static_cast<int16_t>(kLargestFinite), count);
    Wait();
    AscendC::Cast(floats, bits.ReinterpretCast<Value>(), RoundMode::CAST_NONE, count);
    Wait();
  }

  // Without its sign, a bit pattern orders as its magnitude does, with NaN above infinity.
  __aicore__ inline void FindMaxima() {
    LocalTensor<int16_t> from = planes_;
    for (int count = kTile / 2; count >= kTileBlocks; count /= 2) {
      const LocalTensor<int16_t> to = maxima_[kTile - 2 * count];
      AscendC::Max(to, from, from[count], count);
      Wait();
      from = to;
    }
  }

  // Each result's bits are at last raised to `least_`. That is NaN's pattern, which is above every
  // other, if the block is not finite. Else it is the smallest int16_t, which changes nothing.
  __aicore__ inline void MarkBlocksThatAreNotFinite() {
    const LocalTensor<int16_t> spoiled = least_;
    const LocalTensor<int16_t> clean = least_[kTileBlocks];
    AscendC::Adds(spoiled, maxima_[kBlockMaxima], static_cast<int16_t>(-kLargestFinite),
                  kTileBlocks);
    Wait();
    AscendC::Maxs(spoiled, spoiled, static_cast<int16_t>(0), kTileBlocks);
    Wait();
    AscendC::Mins(spoiled, spoiled, static_cast<int16_t>(1), kTileBlocks);
    Wait();
    AscendC::Adds(clean, spoiled, static_cast<int16_t>(-1), kTileBlocks);
    Wait();
    KeepBits(clean, clean, 15, 0, kTileBlocks);
    AscendC::Muls(spoiled, spoiled, static_cast<int16_t>(kNan), kTileBlocks);
    Wait();
    AscendC::Add(least_, spoiled, clean, kTileBlocks);
    Wait();
    Repeat(least_, kTileBlocks, kTileQuads);
  }

  __aicore__ inline void FindBlockScales() {
    const LocalTensor<int16_t> bits = maxima_[kBlockMaxima];
    const LocalTensor<int16_t> odd = maxima_[kEndOfMaxima];
    Widen(scale_, bits, kTileBlocks);
    Multiply(scale_, kOneSeventh, kTileBlocks);
    // Both limits are bfloat16 values, so it does not matter that they come before the rounding.
    AscendC::Maxs(scale_, scale_, static_cast<float>(kSmallestScale), kTileBlocks);
    Wait();
    AscendC::Mins(scale_, scale_, static_cast<float>(kLargestScale), kTileBlocks);
    Wait();
    AscendC::Cast(bits.ReinterpretCast<bfloat16_t>(), scale_, RoundMode::CAST_RINT, kTileBlocks);
    Wait();

    // Of bfloat16's 7 fraction bits, the last 5 are rounded away, with ties to even.
    constexpr int kDropped = 7 - kScaleFractionBits;
    KeepBits(odd, bits, 15 - kDropped, 15, kTileBlocks);
    AscendC::Add(bits, bits, odd, kTileBlocks);
    Wait();
    AscendC::Adds(bits, bits, static_cast<int16_t>((1 << (kDropped - 1)) - 1), kTileBlocks);
    Wait();
    KeepBits(bits, bits, 0, kDropped, kTileBlocks);
    KeepBits(bits, bits, kDropped, 0, kTileBlocks);
    AscendC::Cast(scale_, bits.ReinterpretCast<bfloat16_t>(), RoundMode::CAST_NONE, kTileBlocks);
    Wait();

    // No reciprocal of a scale is near a tie of bfloat16, so Div need not be exact.
    AscendC::Duplicate(reciprocal_, 1.0f, kTileBlocks);
    Wait();
    AscendC::Div(reciprocal_, reciprocal_, scale_, kTileBlocks);
    Wait();
    RoundToBfloat16(reciprocal_, bits, kTileBlocks);
  }

  // Doubles each scale whose largest magnitude reaches a limit, given as 1 / limit.
  __aicore__ inline void DoubleScales(const LocalTensor<int16_t>& largest, float per_limit,
                                      int count) {
    const LocalTensor<float> reached = floats_;  // 1 or 0
    Widen(reached, largest, count);
    AscendC::Mul(reached, reached, reciprocal_, count);
    Wait();
    Multiply(reached, per_limit, count);
    Floor(reached, 1.0f, count);
    Grow(scale_, reached, 1.0f, count);
    Grow(reciprocal_, reached, -0.5f, count);
  }

  // tensor *= 1 + share * flags
  __aicore__ inline void Grow(const LocalTensor<float>& tensor, const LocalTensor<float>& flags,
                              float share, int count) {
    AscendC::Muls(factor_, flags, share, count);
    Wait();
    AscendC::Adds(factor_, factor_, 1.0f, count);
    Wait();
    AscendC::Mul(tensor, tensor, factor_, count);
    Wait();
  }

  __aicore__ inline void MultiplyEachQuad(const LocalTensor<float>& factors) {
    for (int at = 0; at < kTile; at += kTileQuads) {
      AscendC::Mul(floats_[at], floats_[at], factors, kTileQuads);
    }
    Wait();
  }

  __aicore__ inline void RoundMagnitudes() {
    // A code counts quarters of the scale.
    Multiply(reciprocal_, 4.0f, kTileQuads);
    Multiply(scale_, 0.25f, kTileQuads);

    Widen(floats_, planes_, kTile);
    MultiplyEachQuad(reciprocal_);
    RoundToBfloat16(floats_, planes_, kTile);
    AscendC::Adds(floats_, floats_, 0.5f, kTile);
    Wait();
    Floor(floats_, kLargestCode, kTile);
    MultiplyEachQuad(scale_);
    AscendC::Cast(planes_.ReinterpretCast<Value>(), floats_, RoundMode::CAST_RINT, kTile);
    Wait();
  }

  LocalTensor<int16_t> planes_;
  LocalTensor<int16_t> signs_;
  LocalTensor<int16_t> maxima_;
  LocalTensor<int16_t> least_;
  LocalTensor<float> floats_;
  // These have one element for each block, then for each group, and at last for each quad.
  LocalTensor<float> scale_;
  LocalTensor<float> reciprocal_;
  LocalTensor<float> factor_;
};

}  // namespace amct::hifloat4
