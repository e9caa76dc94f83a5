// The few operations on vectors of bytes that AVX2 and NEON spell differently. The compiler's own
// vector operators do the rest.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>

#include "cpu_simd.h"

namespace amct::hifloat8 {

constexpr int kLanes = kVectorBytes;
using Bytes = uint8_t __attribute__((vector_size(kLanes)));
using SignedBytes = int8_t __attribute__((vector_size(kLanes)));
using Words = uint16_t __attribute__((vector_size(kLanes)));
using SignedWords = int16_t __attribute__((vector_size(kLanes)));
using Table = std::array<uint8_t, 16>;

// Hides a constant's value. Short of registers, GCC 12 would otherwise build it anew in each turn
// of a loop, which costs more than reading it from the stack.
template <typename Vector>
AMCT_SIMD_INLINE Vector Hidden(Vector constant) {
#if defined(AMCT_HAS_AVX2)
  asm("" : "+x"(constant));
#endif
  return constant;
}

AMCT_SIMD_INLINE Bytes All(int value) { return Hidden(Bytes{} + static_cast<uint8_t>(value)); }
AMCT_SIMD_INLINE SignedWords AllWords(int16_t value) { return Hidden(SignedWords{} + value); }

// kLanes bit patterns of 16 bits. Split and Narrow may reorder the lanes; StoreCodes undoes that.
struct Values {
  SignedWords first;
  SignedWords second;

  AMCT_SIMD_INLINE Values operator&(int16_t mask) const {
    return {first & AllWords(mask), second & AllWords(mask)};
  }
  AMCT_SIMD_INLINE Values operator-(int16_t bits) const {
    return {first - AllWords(bits), second - AllWords(bits)};
  }
  AMCT_SIMD_INLINE Values operator>>(int shift) const { return {first >> shift, second >> shift}; }
};

AMCT_SIMD_INLINE Values LoadValues(const uint16_t* from) {
  SignedWords first, second;
  std::memcpy(&first, from, sizeof first);
  std::memcpy(&second, from + kLanes / 2, sizeof second);
  return {first, second};
}

// 16-bit values, split so that one instruction handles twice as many. LoadCodes may reorder the
// lanes, and StoreValues undoes that.
struct Halves {
  Bytes low;
  Bytes high;
};

#if defined(AMCT_HAS_AVX2)

// Clears the lanes that a comparison has set.
AMCT_SIMD_INLINE Bytes Unless(Bytes mask, Bytes bytes) {
  return Bytes(_mm256_andnot_si256(__m256i(mask), __m256i(bytes)));
}

// Clears the lanes of `signs`, each 0 or 0x80, in which `test` is 0.
AMCT_SIMD_INLINE Bytes UnlessZero(Bytes test, Bytes signs) {
  return Bytes(_mm256_sign_epi8(__m256i(signs), __m256i(test)));
}

// (a + b + 1) / 2, without overflow.
AMCT_SIMD_INLINE Bytes Average(Bytes a, Bytes b) {
  return Bytes(_mm256_avg_epu8(__m256i(a), __m256i(b)));
}

// An index from 128 up gives 0. One from 16 to 127 gives 0 or any entry.
AMCT_SIMD_INLINE Bytes Lookup(const Table& table, Bytes index) {
  const __m128i entries = _mm_loadu_si128(reinterpret_cast<const __m128i*>(table.data()));
  return Bytes(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(entries), __m256i(index)));
}

// Any index from 16 up gives 0.
AMCT_SIMD_INLINE Bytes LookupOrZero(const Table& table, Bytes index) {
  return Lookup(table, Bytes(_mm256_adds_epu8(__m256i(index), __m256i(All(0x70)))));
}

AMCT_SIMD_INLINE bool AnyTopBit(Bytes bytes) { return _mm256_movemask_epi8(__m256i(bytes)) != 0; }

AMCT_SIMD_INLINE Halves Split(Values values) {
  const __m128i order = _mm_setr_epi8(0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15);
  const __m256i both_orders = _mm256_broadcastsi128_si256(order);
  const __m256i first = _mm256_shuffle_epi8(__m256i(values.first), both_orders);
  const __m256i second = _mm256_shuffle_epi8(__m256i(values.second), both_orders);
  return {Bytes(_mm256_unpacklo_epi64(first, second)), Bytes(_mm256_unpackhi_epi64(first, second))};
}

// Both saturate.
AMCT_SIMD_INLINE Bytes Narrow(Values values) {
  return Bytes(_mm256_packus_epi16(__m256i(values.first), __m256i(values.second)));
}

AMCT_SIMD_INLINE SignedBytes NarrowSigned(Values values) {
  return SignedBytes(_mm256_packs_epi16(__m256i(values.first), __m256i(values.second)));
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

AMCT_SIMD_INLINE Bytes Unless(Bytes mask, Bytes bytes) { return bytes & ~mask; }

AMCT_SIMD_INLINE Bytes UnlessZero(Bytes test, Bytes signs) { return signs & vtstq_u8(test, test); }

AMCT_SIMD_INLINE Bytes Average(Bytes a, Bytes b) { return vrhaddq_u8(a, b); }

AMCT_SIMD_INLINE Bytes Lookup(const Table& table, Bytes index) {
  return Bytes(vqtbl1q_u8(vld1q_u8(table.data()), uint8x16_t(index)));
}

AMCT_SIMD_INLINE Bytes LookupOrZero(const Table& table, Bytes index) {
  return Lookup(table, index);
}

AMCT_SIMD_INLINE bool AnyTopBit(Bytes bytes) { return vmaxvq_u8(uint8x16_t(bytes)) >= 128; }

AMCT_SIMD_INLINE Halves Split(Values values) {
  const uint8x16x2_t split = vuzpq_u8(Bytes(values.first), Bytes(values.second));
  return {split.val[0], split.val[1]};
}

AMCT_SIMD_INLINE Bytes Narrow(Values values) {
  return vqmovun_high_s16(vqmovun_s16(values.first), values.second);
}

AMCT_SIMD_INLINE SignedBytes NarrowSigned(Values values) {
  return vqmovn_high_s16(vqmovn_s16(values.first), values.second);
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
