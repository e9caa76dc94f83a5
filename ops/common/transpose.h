// Transposes a matrix of 1-, 2- or 4-byte elements.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "cpu_dispatch.h"
#include "matrix.h"

#if defined(AMCT_HAS_AVX2) || defined(AMCT_HAS_NEON)
#include "cpu_simd.h"
#endif

namespace amct {

// Transpose without vectors, for an input whose rows have their elements `step` apart.
template <class T>
void TransposeElements(Rows<const T> in, int64_t step, int64_t rows, int64_t columns, Rows<T> out) {
  // Few enough rows at a time that their lines fit in one cache set.
  constexpr int64_t kBand = 8;
  for (int64_t first = 0; first < rows; first += kBand) {
    const int64_t end = std::min(rows, first + kBand);
    for (int64_t j = 0; j < columns; ++j) {
      for (int64_t i = first; i < end; ++i) out[j][i] = in[i][j * step];
    }
  }
}

namespace detail {

#if defined(AMCT_HAS_AVX2) || defined(AMCT_HAS_NEON)

// The side of a square that 16-byte vectors transpose. AVX2 does two squares side by side.
template <class T>
constexpr int kSide = 16 / sizeof(T);
template <class T>
constexpr int kVectorColumns = kVectorBytes / sizeof(T);

#if defined(AMCT_HAS_AVX2)
using Register = __m256i;

// Interleaves the elements of a and b, within each 16 bytes.
template <class T>
AMCT_SIMD_INLINE void Zip(Register a, Register b, Register& low, Register& high) {
  if constexpr (sizeof(T) == 1) {
    low = _mm256_unpacklo_epi8(a, b);
    high = _mm256_unpackhi_epi8(a, b);
  } else if constexpr (sizeof(T) == 2) {
    low = _mm256_unpacklo_epi16(a, b);
    high = _mm256_unpackhi_epi16(a, b);
  } else {
    low = _mm256_unpacklo_epi32(a, b);
    high = _mm256_unpackhi_epi32(a, b);
  }
}

template <class T>
AMCT_SIMD_INLINE void StoreSquares(Register row, Rows<T> out) {
  _mm256_storeu2_m128i(reinterpret_cast<__m128i*>(out[kSide<T>]),
                       reinterpret_cast<__m128i*>(out[0]), row);
}
#else
using Register = uint8x16_t;

template <class T>
AMCT_SIMD_INLINE void Zip(Register a, Register b, Register& low, Register& high) {
  if constexpr (sizeof(T) == 1) {
    low = vzip1q_u8(a, b);
    high = vzip2q_u8(a, b);
  } else if constexpr (sizeof(T) == 2) {
    low = Register(vzip1q_u16(uint16x8_t(a), uint16x8_t(b)));
    high = Register(vzip2q_u16(uint16x8_t(a), uint16x8_t(b)));
  } else {
    low = Register(vzip1q_u32(uint32x4_t(a), uint32x4_t(b)));
    high = Register(vzip2q_u32(uint32x4_t(a), uint32x4_t(b)));
  }
}

template <class T>
AMCT_SIMD_INLINE void StoreSquares(Register row, Rows<T> out) {
  std::memcpy(out[0], &row, sizeof row);
}
#endif

// Each round moves one bit of the row's number into the column's.
template <class T>
AMCT_SIMD_INLINE void TransposeSquares(Rows<const T> in, Rows<T> out) {
  constexpr int kHalf = kSide<T> / 2;
  Register rows[kSide<T>];
#pragma GCC unroll 16
  for (int i = 0; i < kSide<T>; ++i) {
    Register row;
    std::memcpy(&row, in[i], sizeof row);
    rows[i] = row;
  }
#pragma GCC unroll 4
  for (int done = 1; done < kSide<T>; done *= 2) {
    Register next[kSide<T>];
#pragma GCC unroll 8
    for (int i = 0; i < kHalf; ++i) Zip<T>(rows[i], rows[i + kHalf], next[2 * i], next[2 * i + 1]);
#pragma GCC unroll 16
    for (int i = 0; i < kSide<T>; ++i) rows[i] = next[i];
  }
#pragma GCC unroll 16
  for (int i = 0; i < kSide<T>; ++i) StoreSquares(rows[i], out.From(i, 0));
}

// The last squares in each direction may overlap those before them.
template <class T>
AMCT_SIMD_TARGET void TransposeVectors(Rows<const T> in, int64_t rows, int64_t columns,
                                       Rows<T> out) {
  constexpr int64_t kLine = kCacheLineBytes / sizeof(T);
  // The processor does not foresee reads that lie a whole row apart. But rows that share a few
  // cache sets would push out those that are being read.
  const bool prefetch = in.stride * sizeof(T) % 1024 != 0;
  for (int64_t next_row = 0; next_row < rows; next_row += kSide<T>) {
    const int64_t i = std::min(next_row, rows - kSide<T>);
    for (int64_t next_column = 0; next_column < columns; next_column += kVectorColumns<T>) {
      const int64_t j = std::min(next_column, columns - kVectorColumns<T>);
      if (prefetch && next_column % kLine == 0) {
        for (int k = 0; k < kSide<T>; ++k) Prefetch(in[i + k] + j, kSide<T> * in.stride);
      }
      TransposeSquares(in.From(i, j), out.From(j, i));
    }
  }
}

#endif

}  // namespace detail

// `in` has this many rows and columns. It does not overlap `out`.
template <class T>
void Transpose([[maybe_unused]] CpuPath path, Rows<const T> in, int64_t rows, int64_t columns,
               Rows<T> out) {
#if defined(AMCT_HAS_AVX2) || defined(AMCT_HAS_NEON)
  const bool fills_vectors = rows >= detail::kSide<T> && columns >= detail::kVectorColumns<T>;
  if (path != CpuPath::kPortable && fills_vectors) {
    return detail::TransposeVectors(in, rows, columns, out);
  }
#endif
  TransposeElements(in, 1, rows, columns, out);
}

}  // namespace amct
