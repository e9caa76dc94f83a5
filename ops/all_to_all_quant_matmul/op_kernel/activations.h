// Turns one exchanged row into a row of the matmul's left operand. Call it in Vectorised.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "../../common/quant/rows.h"
#include "quant_matmul.h"

namespace amct::quant {

template <class Element>
void QuantiseToFp8Values(float* values, int64_t count, float scale) {
  for (int64_t k = 0; k < count; ++k) {
    values[k] = Element::Decode(Element::Encode(values[k] / scale));
  }
}

template <class Element>
void DequantiseMx(const uint8_t* codes, const uint8_t* scales, int64_t count,
                  float* __restrict out) {
  if constexpr (std::is_same_v<Element, E2M1>) {
    UnpackNibbles(codes, count, [](uint32_t code) { return E2M1::Decode(code); }, out);
  } else {
    for (int64_t k = 0; k < count; ++k) out[k] = Element::Decode(codes[k]);
  }
  for (int64_t block = 0; block < count / kMxBlock; ++block) {
    const float scale = DecodeE8M0(scales[block]);
    for (int64_t k = 0; k < kMxBlock; ++k) out[block * kMxBlock + k] *= scale;
  }
}

// The integer modes. Returns the row's scale. `scratch` has room for two rows.
template <class Isa>
float PrepareRow(Isa isa, const QuantMatmulJob& job, int64_t row, float* scratch, int16_t* out) {
  const int64_t depth = job.depth;
  if (job.formats.mode == MatmulMode::kStaticInt4) {
    const uint8_t* packed = static_cast<const uint8_t*>(job.a) + row * depth / 2;
    UnpackNibbles(packed, depth, [](uint32_t code) { return DecodeInt4(code); }, out);
    return static_cast<const float*>(job.a_scale)[row];
  }
  Widen(isa, job.formats.x1, static_cast<const uint16_t*>(job.a) + row * depth, depth, scratch);
  if (job.a_scale != nullptr) {
    float* smoothing = scratch + depth;
    Widen(isa, job.formats.x1, static_cast<const uint16_t*>(job.a_scale), depth, smoothing);
    for (int64_t k = 0; k < depth; ++k) scratch[k] *= smoothing[k];
  }
  const float largest = LargestMagnitude(scratch, depth);
  QuantiseToInteger(job.formats.quantised, scratch, depth, largest, kAsItIs, out);
  return IsFinite(largest) ? largest / Largest(job.formats.quantised) : kNan;
}

// The fp8 and MX modes.
template <class Isa>
float PrepareRow(Isa isa, const QuantMatmulJob& job, int64_t row, float*, float* out) {
  const int64_t depth = job.depth;
  if (job.formats.mode == MatmulMode::kMx) {
    const int64_t row_bytes = IsNibble(job.formats.x1) ? depth / 2 : depth;
    const uint8_t* codes = static_cast<const uint8_t*>(job.a) + row * row_bytes;
    const uint8_t* scales = static_cast<const uint8_t*>(job.a_scale) + row * depth / kMxBlock;
    WithSmallFloat(job.formats.x1, [&](auto element) {
      DequantiseMx<decltype(element)>(codes, scales, depth, out);
    });
    return 1;
  }
  Widen(isa, job.formats.x1, static_cast<const uint16_t*>(job.a) + row * depth, depth, out);
  const float largest = LargestMagnitude(out, depth);
  if (!IsFinite(largest)) return kNan;
  const float scale = largest == 0 ? 1 : largest / Largest(job.formats.quantised);
  if (job.formats.quantised == Format::kE4M3) {
    QuantiseToFp8Values<E4M3>(out, depth, scale);
  } else {
    QuantiseToFp8Values<E5M2>(out, depth, scale);
  }
  return scale;
}

}  // namespace amct::quant
