// The few operations on vectors of bytes that AVX2 and NEON spell differently. The compiler's own
// vector operators do the rest.
#pragma once

#include <array>
#include <cstdint>

#include "cpu_simd.h"

namespace amct::hifloat8 {

constexpr int kLanes = kVectorBytes;
using Bytes = uint8_t __attribute__((vector_size(kLanes)));
using SignedBytes = int8_t __attribute__((vector_size(kLanes)));
using Words = uint16_t __attribute__((vector_size(kLanes)));
using Table = std::array<uint8_t, 16>;

// 16-bit values, split so that one instruction handles twice as many. Lanes may be in any order:
// StoreCodes undoes that of the two loads of values, and StoreValues that of LoadCodes.
struct Halves {
  Bytes low;
  Bytes high;
};

#if defined(AMCT_HAS_AVX2)

// The empty asm hides the value. Short of registers, GCC 12 would otherwise build a constant anew
// in each turn of a loop, which costs more than reading it from the stack.
AMCT_SIMD_INLINE Bytes All(int value) {
  Bytes bytes = Bytes{} + static_cast<uint8_t>(value);
  asm("" : "+x"(bytes));
  return bytes;
}

// Clears the lanes that a comparison has set.
AMCT_SIMD_INLINE Bytes Unless(Bytes mask, Bytes bytes) {
  return Bytes(_mm256_andnot_si256(__m256i(mask), __m256i(bytes)));
}

// An index is below 16, or from 128 up to give 0.
AMCT_SIMD_INLINE Bytes Lookup(const Table& table, Bytes index) {
  const __m128i entries = _mm_loadu_si128(reinterpret_cast<const __m128i*>(table.data()));
  return Bytes(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(entries), __m256i(index)));
}

// Any index from 16 up gives 0.
AMCT_SIMD_INLINE Bytes LookupOrZero(const Table& table, Bytes index) {
  return Lookup(table, Bytes(_mm256_adds_epu8(__m256i(index), _mm256_set1_epi8(0x70))));
}

AMCT_SIMD_INLINE bool AnyTopBit(Bytes bytes) { return _mm256_movemask_epi8(__m256i(bytes)) != 0; }

AMCT_SIMD_INLINE Halves Split(__m256i first, __m256i second) {
  const __m128i order = _mm_setr_epi8(0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15);
  first = _mm256_shuffle_epi8(first, _mm256_broadcastsi128_si256(order));
  second = _mm256_shuffle_epi8(second, _mm256_broadcastsi128_si256(order));
  return {Bytes(_mm256_unpacklo_epi64(first, second)), Bytes(_mm256_unpackhi_epi64(first, second))};
}

AMCT_SIMD_INLINE Halves LoadValues(const uint16_t* values) {
  const auto* from = reinterpret_cast<const __m256i*>(values);
  return Split(_mm256_loadu_si256(from), _mm256_loadu_si256(from + 1));
}

// The upper halves of 16 float16 values widened to float32.
AMCT_SIMD_INLINE __m256i TruncateToBfloat16(const uint16_t* values) {
  const auto* from = reinterpret_cast<const __m128i*>(values);
  const __m256i first = _mm256_castps_si256(_mm256_cvtph_ps(_mm_loadu_si128(from)));
  const __m256i second = _mm256_castps_si256(_mm256_cvtph_ps(_mm_loadu_si128(from + 1)));
  const __m256i packed =
      _mm256_packus_epi32(_mm256_srli_epi32(first, 16), _mm256_srli_epi32(second, 16));
  return _mm256_permute4x64_epi64(packed, 0xD8);
}

AMCT_SIMD_INLINE Halves LoadAsBfloat16(const uint16_t* values) {
  return Split(TruncateToBfloat16(values), TruncateToBfloat16(values + 16));
}

AMCT_SIMD_INLINE void StoreCodes(uint8_t* codes, Bytes lanes) {
  const __m256i ordered = _mm256_permute4x64_epi64(__m256i(lanes), 0xD8);
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(codes), ordered);
}

AMCT_SIMD_INLINE Bytes LoadCodes(const uint8_t* codes) {
  const __m256i lanes = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(codes));
  return Bytes(_mm256_permute4x64_epi64(lanes, 0xD8));
}

AMCT_SIMD_INLINE void StoreValues(uint16_t* values, Halves halves) {
  auto* to = reinterpret_cast<__m256i*>(values);
  _mm256_storeu_si256(to, _mm256_unpacklo_epi8(__m256i(halves.low), __m256i(halves.high)));
  _mm256_storeu_si256(to + 1, _mm256_unpackhi_epi8(__m256i(halves.low), __m256i(halves.high)));
}

#else

AMCT_SIMD_INLINE Bytes All(int value) { return Bytes{} + static_cast<uint8_t>(value); }

AMCT_SIMD_INLINE Bytes Unless(Bytes mask, Bytes bytes) { return bytes & ~mask; }

AMCT_SIMD_INLINE Bytes Lookup(const Table& table, Bytes index) {
  return Bytes(vqtbl1q_u8(vld1q_u8(table.data()), uint8x16_t(index)));
}

AMCT_SIMD_INLINE Bytes LookupOrZero(const Table& table, Bytes index) {
  return Lookup(table, index);
}

AMCT_SIMD_INLINE bool AnyTopBit(Bytes bytes) { return vmaxvq_u8(uint8x16_t(bytes)) >= 128; }

AMCT_SIMD_INLINE Halves LoadValues(const uint16_t* values) {
  const uint8x16x2_t split = vld2q_u8(reinterpret_cast<const uint8_t*>(values));
  return {Bytes(split.val[0]), Bytes(split.val[1])};
}

// The upper halves of 8 float16 values widened to float32.
AMCT_SIMD_INLINE uint8x16_t TruncateToBfloat16(const uint16_t* values) {
  const float16x8_t narrow = vreinterpretq_f16_u16(vld1q_u16(values));
  const uint16x8_t first = vreinterpretq_u16_f32(vcvt_f32_f16(vget_low_f16(narrow)));
  const uint16x8_t second = vreinterpretq_u16_f32(vcvt_high_f32_f16(narrow));
  return vreinterpretq_u8_u16(vuzp2q_u16(first, second));
}

AMCT_SIMD_INLINE Halves LoadAsBfloat16(const uint16_t* values) {
  const uint8x16x2_t split = vuzpq_u8(TruncateToBfloat16(values), TruncateToBfloat16(values + 8));
  return {Bytes(split.val[0]), Bytes(split.val[1])};
}

AMCT_SIMD_INLINE void StoreCodes(uint8_t* codes, Bytes lanes) {
  vst1q_u8(codes, uint8x16_t(lanes));
}

AMCT_SIMD_INLINE Bytes LoadCodes(const uint8_t* codes) { return Bytes(vld1q_u8(codes)); }

AMCT_SIMD_INLINE void StoreValues(uint16_t* values, Halves halves) {
  const uint8x16x2_t split = {{uint8x16_t(halves.low), uint8x16_t(halves.high)}};
  vst2q_u8(reinterpret_cast<uint8_t*>(values), split);
}

#endif

}  // namespace amct::hifloat8
