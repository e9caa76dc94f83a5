// The operations on vectors that AVX2 and NEON spell differently. The compiler's own vector
// operators do the rest.
#pragma once

#include <cstdint>

#include "cpu_simd.h"
#include "format.h"

namespace amct::hifloat4 {

constexpr int kLanes = kVectorBytes / sizeof(float);
constexpr int kWordLanes = 2 * kLanes;
using Floats = float __attribute__((vector_size(kVectorBytes)));
using Bits = uint32_t __attribute__((vector_size(kVectorBytes)));
// Also what a comparison of Floats gives: -1 in the lanes where it holds, and else 0.
using SignedBits = int32_t __attribute__((vector_size(kVectorBytes)));
using Words = uint16_t __attribute__((vector_size(kVectorBytes)));

// kWordLanes elements as floats. The lanes are in the order that is fastest for the type:
// LoadPair, StorePair and Spread agree on it.
struct Pair {
  Floats first;
  Floats second;
};

#if defined(AMCT_HAS_AVX2)

AMCT_SIMD_INLINE Bits Min(Bits a, Bits b) { return Bits(_mm256_min_epu32(__m256i(a), __m256i(b))); }

AMCT_SIMD_INLINE SignedBits Min(SignedBits a, SignedBits b) {
  return SignedBits(_mm256_min_epi32(__m256i(a), __m256i(b)));
}

AMCT_SIMD_INLINE Words Max(Words a, Words b) {
  return Words(_mm256_max_epu16(__m256i(a), __m256i(b)));
}

AMCT_SIMD_INLINE Floats RoundToWhole(Floats values) {
  return _mm256_round_ps(values, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

// Exchanges lanes 0 and 1, 2 and 3, and so on.
AMCT_SIMD_INLINE Floats SwapNeighbours(Floats values) { return _mm256_permute_ps(values, 0xB1); }

AMCT_SIMD_INLINE uint16_t LargestLane(Words words) {
  const __m128i low = _mm256_castsi256_si128(__m256i(words));
  const __m128i high = _mm256_extracti128_si256(__m256i(words), 1);
  // There is an instruction for the smallest lane only.
  return ~_mm_cvtsi128_si32(_mm_minpos_epu16(~_mm_max_epu16(low, high)));
}

// The largest of each quad in two vectors, in the lower half of a 32-bit lane.
AMCT_SIMD_INLINE __m256i LargestOfEightQuads(Words a, Words b) {
  const Words fronts = Words(_mm256_shuffle_ps(__m256(a), __m256(b), 0x88));
  const Words backs = Words(_mm256_shuffle_ps(__m256(a), __m256(b), 0xDD));
  const Words two_left = Max(fronts, backs);
  return __m256i(Bits(Max(two_left, Words(Bits(two_left) << 16))) >> 16);
}

// The largest of each quad in four vectors, in order.
AMCT_SIMD_INLINE Words LargestOfQuads(Words a, Words b, Words c, Words d) {
  const __m256i packed = _mm256_packus_epi32(LargestOfEightQuads(a, b), LargestOfEightQuads(c, d));
  return Words(_mm256_permutevar8x32_epi32(packed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
}

// kLanes elements, in order.
template <Wide wide>
AMCT_SIMD_INLINE Floats Load(const uint16_t* from) {
  const __m128i words = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
  if constexpr (wide == Wide::kFloat16) return _mm256_cvtph_ps(words);
  return Floats(Bits(_mm256_cvtepu16_epi32(words)) << 16);
}

// A bfloat16 is the upper half of a float, so its Pair is the even and the odd elements.
template <Wide wide>
AMCT_SIMD_INLINE Pair LoadPair(const uint16_t* from) {
  if constexpr (wide == Wide::kFloat16) return {Load<wide>(from), Load<wide>(from + kLanes)};
  const Bits both = Bits(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
  return {Floats(both << 16), Floats(both & 0xFFFF0000)};
}

// For bfloat16, the values need no rounding.
template <Wide wide>
AMCT_SIMD_INLINE void StorePair(uint16_t* to, Pair values) {
  if constexpr (wide == Wide::kFloat16) {
    // One store: a conversion straight to memory is slow on AMD's processors.
    const __m128i first = _mm256_cvtps_ph(values.first, _MM_FROUND_TO_NEAREST_INT);
    const __m128i second = _mm256_cvtps_ph(values.second, _MM_FROUND_TO_NEAREST_INT);
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), _mm256_set_m128i(second, first));
  } else {
    const Bits both = Bits(values.first) >> 16 | Bits(values.second);
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), __m256i(both));
  }
}

// From a value for each quad, gives one for each element of the Pair that starts at quads[0].
template <Wide wide>
AMCT_SIMD_INLINE Pair Spread(const float* quads) {
  const Floats four = _mm256_broadcast_ps(reinterpret_cast<const __m128*>(quads));
  if constexpr (wide == Wide::kFloat16) {
    return {_mm256_permutevar_ps(four, _mm256_setr_epi32(0, 0, 0, 0, 1, 1, 1, 1)),
            _mm256_permutevar_ps(four, _mm256_setr_epi32(2, 2, 2, 2, 3, 3, 3, 3))};
  }
  const Floats both = _mm256_permutevar_ps(four, _mm256_setr_epi32(0, 0, 1, 1, 2, 2, 3, 3));
  return {both, both};
}

#else

AMCT_SIMD_INLINE Bits Min(Bits a, Bits b) { return vminq_u32(a, b); }

AMCT_SIMD_INLINE SignedBits Min(SignedBits a, SignedBits b) { return vminq_s32(a, b); }

AMCT_SIMD_INLINE Words Max(Words a, Words b) { return vmaxq_u16(a, b); }

AMCT_SIMD_INLINE Floats RoundToWhole(Floats values) { return vrndnq_f32(values); }

AMCT_SIMD_INLINE Floats SwapNeighbours(Floats values) { return vrev64q_f32(values); }

AMCT_SIMD_INLINE uint16_t LargestLane(Words words) { return vmaxvq_u16(words); }

AMCT_SIMD_INLINE Words LargestOfQuads(Words a, Words b, Words c, Words d) {
  return vpmaxq_u16(vpmaxq_u16(a, b), vpmaxq_u16(c, d));
}

template <Wide wide>
AMCT_SIMD_INLINE Floats Load(const uint16_t* from) {
  const uint16x4_t words = vld1_u16(from);
  if constexpr (wide == Wide::kFloat16) return vcvt_f32_f16(vreinterpret_f16_u16(words));
  return Floats(vshll_n_u16(words, 16));
}

template <Wide wide>
AMCT_SIMD_INLINE Pair LoadPair(const uint16_t* from) {
  return {Load<wide>(from), Load<wide>(from + kLanes)};
}

template <Wide wide>
AMCT_SIMD_INLINE void StorePair(uint16_t* to, Pair values) {
  if constexpr (wide == Wide::kFloat16) {
    const float16x8_t both = vcvt_high_f16_f32(vcvt_f16_f32(values.first), values.second);
    vst1q_u16(to, vreinterpretq_u16_f16(both));
  } else {
    vst1q_u16(to, vuzp2q_u16(Words(values.first), Words(values.second)));
  }
}

template <Wide wide>
AMCT_SIMD_INLINE Pair Spread(const float* quads) {
  return {vld1q_dup_f32(quads), vld1q_dup_f32(quads + 1)};
}

#endif

}  // namespace amct::hifloat4
