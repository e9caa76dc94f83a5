// Compiles one piece of plain C++ once for each CPU path.
//
// Each path is a type that holds the few things which compilers do not vectorise well unaided:
// 16-bit conversion, and the registers of the matmul. Portable documents the members.
#pragma once

#include <cstdint>
#include <cstring>

#include "../cpu_dispatch.h"
#include "formats.h"

#if defined(AMCT_HAS_AVX2)
#include <immintrin.h>
#elif defined(AMCT_HAS_NEON)
#include <arm_neon.h>
#endif

namespace amct::quant {

// The matmul works on tiles of kTileRows by kPanelWidth sums, which fill AVX2's registers.
constexpr int kTileRows = 6;
constexpr int64_t kPanelWidth = 16;

struct Portable {
  static void WidenFloat16(const uint16_t* in, int64_t count, float* out) {
    for (int64_t i = 0; i < count; ++i) out[i] = Float16::Decode(in[i]);
  }

  static void NarrowFloat16(const float* in, int64_t count, uint16_t* out) {
    for (int64_t i = 0; i < count; ++i) out[i] = EncodeFloat16(in[i]);
  }

  // One register of sums.
  static constexpr int kLanes = 4;
  using Floats = float __attribute__((vector_size(16)));
  using Ints = int32_t __attribute__((vector_size(16)));

  template <Format kFormat>
  static void LoadHalves(const uint16_t* in, Floats& lanes) {
    using Words = uint32_t __attribute__((vector_size(16)));
    uint16_t __attribute__((vector_size(8))) narrow;
    std::memcpy(&narrow, in, sizeof narrow);
    const Words halves = __builtin_convertvector(narrow, Words);
    if constexpr (kFormat == Format::kBFloat16) {
      lanes = Floats(halves << 16);
    } else {
      // Float16::Decode, which compilers do not vectorise for so few values.
      const Ints magnitude = Ints(halves & Float16::kMagnitudeMask);
      const Ints subnormal = Ints(__builtin_convertvector(magnitude, Floats) * 0x1p-24f);
      const Ints normal = (magnitude << Float16::kDropped) + Float16::kRebias;
      const Ints bits = magnitude < 0x400 ? subnormal : normal;
      const Ints beyond = (magnitude >= 0x7C00) & kInfBits;
      lanes = Floats(Words(bits | beyond) | (halves >> 15) << 31);
    }
  }

  // sums[j] += a[0] * b[j]. The operators' products are exact in fp32, so a path that fuses the
  // two steps gets the same sums.
  static void MultiplyAdd(const float* a, const Floats& b, Floats& sums) { sums += a[0] * b; }

  // sums[j] += a[0] * b[2j] + a[1] * b[2j + 1], for -127 <= a <= 127 and -128 <= b <= 127.
  // b holds int16_t. Within those bounds the two products and their sum fit in 16 bits.
  static void MultiplyAdd(const int16_t* a, const Ints& b, Ints& sums) {
    using Shorts = int16_t __attribute__((vector_size(16)));
    using Words = uint32_t __attribute__((vector_size(16)));
    uint32_t pair;
    std::memcpy(&pair, a, sizeof pair);
    const Words products = Words(Shorts(Words{} + pair) * Shorts(b));
    sums += Ints(products + (products << 16)) >> 16;
  }

  template <class Body>
  __attribute__((flatten, noinline)) static void Run(const Body& body) {
    body(Portable{});
  }
};

#if defined(AMCT_HAS_AVX2)
struct Avx2 {
  AMCT_TARGET_AVX2 static void WidenFloat16(const uint16_t* in, int64_t count, float* out) {
    int64_t i = 0;
    for (; i + 8 <= count; i += 8) {
      const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(in + i));
      _mm256_storeu_ps(out + i, _mm256_cvtph_ps(halves));
    }
    for (; i < count; ++i) out[i] = _cvtsh_ss(in[i]);
  }

  AMCT_TARGET_AVX2 static void NarrowFloat16(const float* in, int64_t count, uint16_t* out) {
    int64_t i = 0;
    for (; i + 8 <= count; i += 8) {
      const __m128i halves = _mm256_cvtps_ph(_mm256_loadu_ps(in + i), _MM_FROUND_TO_NEAREST_INT);
      _mm_storeu_si128(reinterpret_cast<__m128i*>(out + i), halves);
    }
    for (; i < count; ++i) out[i] = _cvtss_sh(in[i], _MM_FROUND_TO_NEAREST_INT);
  }

  static constexpr int kLanes = 8;
  using Floats = float __attribute__((vector_size(32)));
  using Ints = int32_t __attribute__((vector_size(32)));

  template <Format kFormat>
  AMCT_TARGET_AVX2 static void LoadHalves(const uint16_t* in, Floats& lanes) {
    const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(in));
    if constexpr (kFormat == Format::kFloat16) {
      lanes = _mm256_cvtph_ps(halves);
    } else {
      lanes = Floats(_mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16));
    }
  }

  AMCT_TARGET_AVX2 static void MultiplyAdd(const float* a, const Floats& b, Floats& sums) {
    sums = _mm256_fmadd_ps(_mm256_set1_ps(*a), b, sums);
  }

  AMCT_TARGET_AVX2 static void MultiplyAdd(const int16_t* a, const Ints& b, Ints& sums) {
    int32_t pair;
    std::memcpy(&pair, a, sizeof pair);
    sums += Ints(_mm256_madd_epi16(_mm256_set1_epi32(pair), __m256i(b)));
  }

  template <class Body>
  AMCT_TARGET_AVX2 __attribute__((flatten, noinline)) static void Run(const Body& body) {
    body(Avx2{});
  }
};
#elif defined(AMCT_HAS_NEON)
struct Neon {
  static void WidenFloat16(const uint16_t* in, int64_t count, float* out) {
    int64_t i = 0;
    for (; i + 4 <= count; i += 4) {
      vst1q_f32(out + i, vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(in + i))));
    }
    Portable::WidenFloat16(in + i, count - i, out + i);
  }

  static void NarrowFloat16(const float* in, int64_t count, uint16_t* out) {
    int64_t i = 0;
    for (; i + 4 <= count; i += 4) {
      vst1_u16(out + i, vreinterpret_u16_f16(vcvt_f16_f32(vld1q_f32(in + i))));
    }
    Portable::NarrowFloat16(in + i, count - i, out + i);
  }

  static constexpr int kLanes = 4;
  using Floats = float32x4_t;
  using Ints = int32x4_t;

  template <Format kFormat>
  static void LoadHalves(const uint16_t* in, Floats& lanes) {
    if constexpr (kFormat == Format::kFloat16) {
      lanes = vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(in)));
    } else {
      lanes = vreinterpretq_f32_u32(vshll_n_u16(vld1_u16(in), 16));
    }
  }

  static void MultiplyAdd(const float* a, const Floats& b, Floats& sums) {
    sums = vfmaq_n_f32(sums, b, *a);
  }

  static void MultiplyAdd(const int16_t* a, const Ints& b, Ints& sums) {
    int32_t pair;
    std::memcpy(&pair, a, sizeof pair);
    const int16x8_t pairs = vreinterpretq_s16_s32(vdupq_n_s32(pair));
    sums = vpadalq_s16(sums, vmulq_s16(pairs, vreinterpretq_s16_s32(b)));
  }

  template <class Body>
  __attribute__((flatten, noinline)) static void Run(const Body& body) {
    body(Neon{});
  }
};
#endif

// Calls `body` with that path's type. All that it calls is inlined, and so is vectorised for the
// path without any shared function coming to hold instructions that another machine lacks.
template <class Body>
void Vectorised([[maybe_unused]] CpuPath path, const Body& body) {
#if defined(AMCT_HAS_AVX2)
  if (path == CpuPath::kAvx2) return Avx2::Run(body);
#elif defined(AMCT_HAS_NEON)
  if (path == CpuPath::kNeon) return Neon::Run(body);
#endif
  Portable::Run(body);
}

}  // namespace amct::quant
