// What a file needs in order to write one algorithm for both AVX2 and NEON. Include it only where
// cpu_dispatch.h defines AMCT_HAS_AVX2 or AMCT_HAS_NEON.
#pragma once

#include <cstdint>

#include "cpu_dispatch.h"

#if defined(AMCT_HAS_AVX2)
#include <immintrin.h>
#define AMCT_SIMD_TARGET AMCT_TARGET_AVX2
#define AMCT_VECTOR_BYTES 32
#else
#include <arm_neon.h>
#define AMCT_SIMD_TARGET
#define AMCT_VECTOR_BYTES 16
#endif
#define AMCT_SIMD_INLINE AMCT_SIMD_TARGET inline __attribute__((always_inline))

namespace amct {

constexpr int kVectorBytes = AMCT_VECTOR_BYTES;

// For loops that are too long for the processor to run far ahead of a cache miss by itself. The
// address is computed as an integer, because it may lie beyond the array.
template <typename T>
AMCT_SIMD_INLINE void Prefetch(const T* now, int64_t elements_ahead = 2048) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(now) + elements_ahead * sizeof(T);
  __builtin_prefetch(reinterpret_cast<const void*>(address));
}

}  // namespace amct
