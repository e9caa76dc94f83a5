// The kernel for float32, which follows the format's definition step by step, and the choice of a
// kernel for each run of blocks. The portable path takes the 16-bit types through float32.
#include "cpu.h"

#include <algorithm>
#include <type_traits>

#include "quant/isa.h"
#include "transpose.h"

namespace amct::hifloat4 {
namespace {

using quant::FromBits;
using quant::MagnitudeBits;
using quant::RoundNumberToBFloat16;

float ToFloat(Wide wide, uint32_t bits) {
  return wide == Wide::kFloat16 ? quant::Float16::Decode(bits) : FromBits(bits << 16);
}

// A result has at most 6 significant bits, so only float16's subnormals need rounding.
uint16_t FromFloat(Wide wide, float value) {
  return wide == Wide::kFloat16 ? quant::EncodeFloat16(value) : quant::Bits(value) >> 16;
}

float BlockScale(float largest) {
  const float wanted = RoundNumberToBFloat16(largest * kOneSeventh);
  const float allowed = std::clamp(wanted, kSmallestScale, kLargestScale);
  const float binade = FromBits(quant::Bits(allowed) & quant::kInfBits);
  const float spacing = binade / (1 << kScaleFractionBits);
  return quant::RoundToInt(allowed / spacing) * spacing;
}

// Magnitudes are compared as integers here, because the compiler then turns the loops into vectors.

// 2 if the magnitude reaches the limit, and else 1.
float Doubling(float magnitude, float limit) {
  return FromBits(quant::PowerOfTwoBits(MagnitudeBits(magnitude) >= MagnitudeBits(limit)));
}

template <int count>
void KeepLargerOfEachPair(const int32_t* magnitudes, int32_t* larger) {
#pragma GCC unroll 1
  for (int i = 0; i < count; ++i) larger[i] = std::max(magnitudes[2 * i], magnitudes[2 * i + 1]);
}

void QuantizeBlock(const float* input, float* __restrict output) {
  constexpr int kQuads = kBlock / kQuad;
  constexpr int kGroups = kBlock / kGroup;
  int32_t magnitudes[kBlock], of_pairs[kBlock / 2], of_quads[kQuads], of_groups[kGroups];
  for (int i = 0; i < kBlock; ++i) magnitudes[i] = MagnitudeBits(input[i]);
  KeepLargerOfEachPair<kBlock / 2>(magnitudes, of_pairs);
  KeepLargerOfEachPair<kQuads>(of_pairs, of_quads);
  KeepLargerOfEachPair<kGroups>(of_quads, of_groups);
  int32_t largest = 0;
  for (const int32_t of_group : of_groups) largest = std::max(largest, of_group);
  if (largest >= quant::kInfBits) {
    std::fill_n(output, kBlock, quant::kNan);
    return;
  }

  const float scale = BlockScale(FromBits(largest));
  const float reciprocal = RoundNumberToBFloat16(1 / scale);
  float quad_boosts[kQuads];
#pragma GCC unroll 1
  for (int group = 0; group < kGroups; ++group) {
    const float boost = Doubling(FromBits(of_groups[group]) * reciprocal, kGroupLimit);
    for (int i = 0; i < 2; ++i) {
      const float of_quad = FromBits(of_quads[2 * group + i]);
      quad_boosts[2 * group + i] = boost * Doubling(of_quad * reciprocal / boost, kQuadLimit);
    }
  }
  float boosts[kBlock];
  for (int quad = 0; quad < kQuads; ++quad)
    std::fill_n(boosts + quad * kQuad, kQuad, quad_boosts[quad]);

  for (int i = 0; i < kBlock; ++i) {
    // Beyond the largest scale's range a magnitude can be too large for an int.
    const int32_t scaled = MagnitudeBits(FromBits(magnitudes[i]) * reciprocal / boosts[i]);
    const float quarters = 4 * RoundNumberToBFloat16(FromBits(std::min(scaled, MagnitudeBits(2))));
    const int code = std::min(static_cast<int>(quarters + 0.5f), static_cast<int>(kLargestCode));
    const float value = code * 0.25f * boosts[i] * scale;
    output[i] = FromBits(quant::Bits(value) | quant::SignBit(input[i]) << 31);
  }
}

void QuantizeBlock(Wide wide, const uint16_t* input, uint16_t* output) {
  float values[kBlock], results[kBlock];
  for (int i = 0; i < kBlock; ++i) values[i] = ToFloat(wide, input[i]);
  QuantizeBlock(values, results);
  for (int i = 0; i < kBlock; ++i) output[i] = FromFloat(wide, results[i]);
}

}  // namespace

template <class T>
void CpuKernel<T>::DoRows(const T* input, T* output, int64_t count) const {
  if constexpr (std::is_same_v<T, float>) {
    quant::Vectorised(path, [=](auto) {
      for (int64_t at = 0; at < count * kBlock; at += kBlock)
        QuantizeBlock(input + at, output + at);
    });
  } else if (path != CpuPath::kPortable) {
    FakeQuantRows(wide, input, output, count);
  } else {
    for (int64_t at = 0; at < count * kBlock; at += kBlock) {
      QuantizeBlock(wide, input + at, output + at);
    }
  }
}

template <class T>
void CpuKernel<T>::DoColumns(Rows<const T> input, Rows<T> output, int64_t count) const {
  if constexpr (std::is_same_v<T, uint16_t>) {
    if (path != CpuPath::kPortable && count >= kFewestColumns) {
      return FakeQuantColumns(wide, input, output, count);
    }
  }
  // A few columns at a time are copied into rows, and back.
  constexpr int64_t kBand = 64;
  T values[kBand * kBlock];
  T results[kBand * kBlock];
  for (int64_t first = 0; first < count; first += kBand) {
    const int64_t taken = std::min(kBand, count - first);
    Transpose<T>(path, input.From(0, first), kBlock, taken, {values, kBlock});
    DoRows(values, results, taken);
    if (taken < kBand)
      return Transpose<T>(path, {results, kBlock}, taken, kBlock, output.From(0, first));
    // Scattered stores to rows that lie far apart are slow, so whole runs are copied there.
    Transpose<T>(path, {results, kBlock}, kBand, kBlock, {values, kBand});
    for (int i = 0; i < kBlock; ++i) std::copy_n(values + i * kBand, kBand, output[i] + first);
  }
}

template <class T>
void CpuKernel<T>::DoBlocks(const T* input, T* output, int64_t columns, int64_t begin,
                            int64_t end) const {
  if (columns == 1) return DoRows(input + begin * kBlock, output + begin * kBlock, end - begin);
  for (int64_t block = begin; block < end;) {
    const int64_t slab = block / columns;
    const int64_t column = block % columns;
    const int64_t count = std::min(columns - column, end - block);
    const int64_t at = slab * kBlock * columns + column;
    DoColumns({input + at, columns}, {output + at, columns}, count);
    block += count;
  }
}

template struct CpuKernel<uint16_t>;
template struct CpuKernel<float>;

}  // namespace amct::hifloat4
