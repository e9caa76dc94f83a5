// Vector instructions, in the form that takes the first `count` elements.
#pragma once

#include <cmath>
#include <limits>
#include <type_traits>

#include "standin_memory.h"

// Only for whole numbers that float16 holds exactly, which is all that our kernels put in one.
class half {
 public:
  explicit half(float value) {
    standin::Require(value >= 0 && value <= 2048, "the stand-in's half holds 0 to 2048");
    int exponent = 0;
    const int significand = static_cast<int>(std::frexp(value, &exponent) * 2048);
    bits_ = value == 0 ? 0 : ((exponent + 13) << 10) + significand;
  }
  operator float() const {
    return bits_ == 0 ? 0 : std::ldexp(1024.0f + (bits_ & 1023), (bits_ >> 10) - 25);
  }

 private:
  uint16_t bits_;
};

namespace standin {

template <typename T, typename... Choices>
constexpr bool kOneOf = (std::is_same_v<T, Choices> || ...);

template <typename T, typename U, typename Function>
void Map(const AscendC::LocalTensor<T>& dst, const AscendC::LocalTensor<U>& src, int64_t count,
         Function function) {
  Require(count > 0, "count is positive");
  T* to = dst.Access(PIPE_V, count);
  const U* from = src.Access(PIPE_V, count);
  const auto a = reinterpret_cast<uintptr_t>(to), b = reinterpret_cast<uintptr_t>(from);
  const bool apart = a + count * sizeof(T) <= b || b + count * sizeof(U) <= a;
  Require(apart || (a == b && sizeof(T) == sizeof(U)), "operands overlap wholly or not at all");
  for (int64_t i = 0; i < count; ++i) to[i] = function(from[i], i);
}

// A kernel must not depend on whether a chip wraps or saturates.
template <typename T, typename Wide>
T Narrow(Wide value) {
  if constexpr (std::is_integral_v<T>) {
    using Limits = std::numeric_limits<T>;
    Require(value >= Limits::min() && value <= Limits::max(), "an integer result fits its type");
  }
  return static_cast<T>(value);
}

template <typename T, typename Function>
void Arithmetic(const AscendC::LocalTensor<T>& dst, const AscendC::LocalTensor<T>& left,
                const AscendC::LocalTensor<T>& right, int32_t count, Function function) {
  static_assert(kOneOf<T, int16_t, int32_t, float>);
  const T* others = right.Access(PIPE_V, count);
  Map(dst, left, count, [=](double x, int64_t i) { return Narrow<T>(function(x, others[i])); });
}

}  // namespace standin

namespace AscendC {

enum class RoundMode { CAST_NONE, CAST_RINT };

template <typename T>
void Add(const LocalTensor<T>& dst, const LocalTensor<T>& a, const LocalTensor<T>& b,
         const int32_t& count) {
  standin::Arithmetic(dst, a, b, count, [](double x, double y) { return x + y; });
}

template <typename T>
void Sub(const LocalTensor<T>& dst, const LocalTensor<T>& a, const LocalTensor<T>& b,
         const int32_t& count) {
  standin::Arithmetic(dst, a, b, count, [](double x, double y) { return x - y; });
}

template <typename T>
void Mul(const LocalTensor<T>& dst, const LocalTensor<T>& a, const LocalTensor<T>& b,
         const int32_t& count) {
  standin::Arithmetic(dst, a, b, count, [](double x, double y) { return x * y; });
}

template <typename T>
void Mins(const LocalTensor<T>& dst, const LocalTensor<T>& src, const T& limit,
          const int32_t& count) {
  static_assert(standin::kOneOf<T, int16_t, int32_t, float>);
  standin::Map(dst, src, count, [=](T x, int64_t) { return x < limit ? x : limit; });
}

// Signed types are left out: a chip shifts them left in a way that C++ does not.
template <typename T>
void ShiftLeft(const LocalTensor<T>& dst, const LocalTensor<T>& src, const T& bits,
               const int32_t& count) {
  static_assert(standin::kOneOf<T, uint16_t, uint32_t>);
  standin::Require(bits <= 8 * sizeof(T), "a shift is no wider than its type");
  standin::Map(dst, src, count, [=](uint64_t x, int64_t) { return static_cast<T>(x << bits); });
}

template <typename T>
void ShiftRight(const LocalTensor<T>& dst, const LocalTensor<T>& src, const T& bits,
                const int32_t& count) {
  static_assert(standin::kOneOf<T, uint16_t, uint32_t>);
  standin::Require(bits <= 8 * sizeof(T), "a shift is no wider than its type");
  standin::Map(dst, src, count, [=](uint64_t x, int64_t) { return static_cast<T>(x >> bits); });
}

template <typename T, typename U>
void Cast(const LocalTensor<T>& dst, const LocalTensor<U>& src, const RoundMode& mode,
          const uint32_t count) {
  using standin::kOneOf;
  constexpr bool exact =
      (kOneOf<U, uint8_t> && kOneOf<T, half>) || (kOneOf<U, int16_t> && kOneOf<T, float>);
  constexpr bool rounded = (kOneOf<U, half> && kOneOf<T, uint8_t, int16_t, int32_t>) ||
                           (kOneOf<U, int16_t> && kOneOf<T, half>) ||
                           (kOneOf<U, float> && kOneOf<T, int16_t, int32_t>);
  static_assert(exact || rounded, "the stand-in knows no such Cast on both archs");
  standin::Require(mode == (exact ? RoundMode::CAST_NONE : RoundMode::CAST_RINT),
                   "a Cast has a rounding mode that both archs take");
  standin::Map(dst, src, count, [](U x, int64_t) {
    return standin::Narrow<T>(std::nearbyint(static_cast<float>(x)));
  });
}

template <typename T>
void Gather(const LocalTensor<T>& dst, const LocalTensor<T>& src,
            const LocalTensor<uint32_t>& offsets, const uint32_t base, const uint32_t count) {
  using standin::Require;
  static_assert(sizeof(T) == 2 || sizeof(T) == 4, "dav-2201 gathers 16 or 32 bits");
  // dav-2201 keeps the number of 256-byte repeats in a uint8_t, which wraps.
  Require(count * sizeof(T) / 256 <= 255, "Gather makes at most 255 repeats");
  Require(dst.buffer() != src.buffer(), "Gather does not work in place");
  standin::Map(dst, offsets, count, [&](uint64_t offset, int64_t) {
    Require((base + offset) % sizeof(T) == 0, "a Gather offset is in bytes, of whole elements");
    Require(sizeof(T) == 4 || offset < (1 << 17), "a 16-bit Gather offset is below 2^17");
    const uint64_t index = (base + offset) / sizeof(T);
    return src.Access(PIPE_V, index + 1)[index];
  });
}

}  // namespace AscendC
