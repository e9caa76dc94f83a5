// The portable kernel, which follows the format's definition step by step, and the choice of a
// kernel for each run of blocks.
#include "cpu.h"

#include <algorithm>
#include <cmath>

#include "quant/formats.h"

namespace amct::hifloat4 {
namespace {

using quant::RoundNumberToBFloat16;

float ToFloat(Wide wide, uint32_t bits) {
  return wide == Wide::kFloat16 ? quant::Float16::Decode(bits) : quant::FromBits(bits << 16);
}

// A result has at most 6 significant bits, so only float16's subnormals need rounding.
uint16_t FromFloat(Wide wide, float value) {
  return wide == Wide::kFloat16 ? quant::EncodeFloat16(value) : quant::Bits(value) >> 16;
}

float Largest(const float* magnitudes, int count) {
  return *std::max_element(magnitudes, magnitudes + count);
}

float BlockScale(float largest) {
  const float wanted = RoundNumberToBFloat16(largest * kOneSeventh);
  const float allowed = std::clamp(wanted, kSmallestScale, kLargestScale);
  const float binade = quant::FromBits(quant::Bits(allowed) & quant::kInfBits);
  const float spacing = binade / (1 << kScaleFractionBits);
  return quant::RoundToInt(allowed / spacing) * spacing;
}

void QuantizeBlock(Wide wide, const uint16_t* input, uint16_t* output) {
  constexpr uint16_t kSign = 0x8000;
  float magnitudes[kBlock];
  for (int i = 0; i < kBlock; ++i) magnitudes[i] = ToFloat(wide, input[i] & ~kSign);
  if (!std::all_of(magnitudes, magnitudes + kBlock, [](float x) { return std::isfinite(x); })) {
    std::fill_n(output, kBlock, NanBits(wide));
    return;
  }

  const float scale = BlockScale(Largest(magnitudes, kBlock));
  const float reciprocal = RoundNumberToBFloat16(1 / scale);
  for (int quad = 0; quad < kBlock; quad += kQuad) {
    const int group = quad - quad % kGroup;
    float boost = 1;
    if (Largest(magnitudes + group, kGroup) * reciprocal >= kGroupLimit) boost *= 2;
    if (Largest(magnitudes + quad, kQuad) * reciprocal / boost >= kQuadLimit) boost *= 2;
    for (int i = quad; i < quad + kQuad; ++i) {
      const float quarters = 4 * RoundNumberToBFloat16(magnitudes[i] * reciprocal / boost);
      const int code = static_cast<int>(std::min(quarters + 0.5f, kLargestCode));
      output[i] = FromFloat(wide, code * 0.25f * boost * scale) | (input[i] & kSign);
    }
  }
}

void QuantizeRows(CpuPath path, Wide wide, const uint16_t* input, uint16_t* output, int64_t count) {
  if (path != CpuPath::kPortable) return FakeQuantRows(wide, input, output, count);
  for (int64_t at = 0; at < count * kBlock; at += kBlock) {
    QuantizeBlock(wide, input + at, output + at);
  }
}

void QuantizeColumns(CpuPath path, Wide wide, const uint16_t* input, uint16_t* output,
                     int64_t count, int64_t stride) {
  if (path != CpuPath::kPortable && count >= kFewestColumns) {
    return FakeQuantColumns(wide, input, output, count, stride);
  }
  // A few columns at a time are copied into rows, and back.
  uint16_t values[kFewestColumns * kBlock];
  uint16_t results[kFewestColumns * kBlock];
  for (int64_t first = 0; first < count; first += kFewestColumns) {
    const int64_t taken = std::min(kFewestColumns, count - first);
    for (int64_t column = 0; column < taken; ++column) {
      const uint16_t* from = input + first + column;
      for (int i = 0; i < kBlock; ++i) values[column * kBlock + i] = from[i * stride];
    }
    QuantizeRows(path, wide, values, results, taken);
    for (int64_t column = 0; column < taken; ++column) {
      uint16_t* to = output + first + column;
      for (int i = 0; i < kBlock; ++i) to[i * stride] = results[column * kBlock + i];
    }
  }
}

}  // namespace

void FakeQuantOnCpu(CpuPath path, Wide wide, const uint16_t* input, uint16_t* output,
                    int64_t columns, int64_t begin, int64_t end) {
  if (columns == 1) {
    return QuantizeRows(path, wide, input + begin * kBlock, output + begin * kBlock, end - begin);
  }
  for (int64_t block = begin; block < end;) {
    const int64_t slab = block / columns;
    const int64_t column = block % columns;
    const int64_t count = std::min(columns - column, end - block);
    const int64_t at = slab * kBlock * columns + column;
    QuantizeColumns(path, wide, input + at, output + at, count, columns);
    block += count;
  }
}

}  // namespace amct::hifloat4
