// Converters, quantisers and packers for a run of consecutive elements. Call them in Vectorised.
#pragma once

#include <algorithm>
#include <cstdint>

#include "formats.h"

namespace amct::quant {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "packed int32 is handled byte by byte");

// From float16 or bfloat16.
template <class Isa>
void Widen(Isa isa, Format format, const uint16_t* in, int64_t count, float* out) {
  if (format == Format::kFloat16) return isa.WidenFloat16(in, count, out);
  for (int64_t i = 0; i < count; ++i) out[i] = FromBits(uint32_t{in[i]} << 16);
}

// To float16 or bfloat16, ties to even.
template <class Isa>
void Narrow(Isa isa, Format format, const float* in, int64_t count, uint16_t* out) {
  if (format == Format::kFloat16) return isa.NarrowFloat16(in, count, out);
  for (int64_t i = 0; i < count; ++i) out[i] = Bits(RoundToBFloat16(in[i])) >> 16;
}

// NaN if there is one among the values.
inline float LargestMagnitude(const float* values, int64_t count) {
  int32_t largest = 0;
  for (int64_t i = 0; i < count; ++i) largest = std::max(largest, MagnitudeBits(values[i]));
  return FromBits(largest);
}

inline bool IsFinite(float value) { return MagnitudeBits(value) < kInfBits; }

// Scales a row so that its largest magnitude becomes the integer format's, and rounds it.
// A row that no finite factor scales so gives zeros. `read` is applied to each value first.
template <class Int, class Read>
void QuantiseToInteger(Format format, const float* values, int64_t count, float largest, Read read,
                       Int* __restrict out) {
  const float factor = Largest(format) / largest;
  if (!IsFinite(largest) || !IsFinite(factor)) {
    std::fill_n(out, count, 0);
    return;
  }
  for (int64_t i = 0; i < count; ++i) out[i] = RoundToInt(read(values[i]) * factor);
}

inline constexpr auto kAsItIs = [](float value) { return value; };

// int4 and fp4 alike keep the even element in a byte's low half. `count` counts elements.
inline void PackNibbles(const uint8_t* codes, int64_t count, uint8_t* __restrict out) {
  for (int64_t i = 0; i < count / 2; ++i) out[i] = (codes[2 * i] & 0xF) | codes[2 * i + 1] << 4;
}

inline uint32_t Nibble(uint32_t byte, int element) { return (byte >> 4 * element) & 0xF; }

template <class Value, class Decode>
void UnpackNibbles(const uint8_t* in, int64_t count, Decode decode, Value* __restrict out) {
  for (int64_t i = 0; i < count / 2; ++i) {
    out[2 * i] = decode(Nibble(in[i], 0));
    out[2 * i + 1] = decode(Nibble(in[i], 1));
  }
}

}  // namespace amct::quant
