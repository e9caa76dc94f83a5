// Vector instructions, in the form that takes the first `count` elements.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>

#include "standin_memory.h"

namespace standin {

// A 16-bit floating-point number. It is always finite: chips differ in what a conversion does on
// overflow, and Huawei reports that NaN in one can stop a core.
template <int fraction_bits>
class Float16 {
 public:
  // Rounds to nearest, with ties to even.
  explicit Float16(float value) {
    const double magnitude = std::fabs(value);
    const int exponent = std::max(std::ilogb(magnitude), 1 - kBias);
    const int significand = std::nearbyint(std::ldexp(magnitude, fraction_bits - exponent));
    const int code = (exponent + kBias - 1) * kOne + significand;
    Require(code < kInfinity, "a floating-point number is finite");
    bits_ = code | std::signbit(value) << 15;
  }
  operator float() const {
    const int code = bits_ & 0x7FFF;
    Require(code < kInfinity, "a floating-point number is finite");
    const int field = std::max(code / kOne, 1);
    const float magnitude = std::ldexp(code - (field - 1) * kOne, field - kBias - fraction_bits);
    return bits_ == code ? magnitude : -magnitude;
  }

 private:
  static constexpr int kOne = 1 << fraction_bits;
  static constexpr int kBias = (1 << (14 - fraction_bits)) - 1;
  static constexpr int kInfinity = (2 * kBias + 1) * kOne;
  uint16_t bits_;
};

}  // namespace standin

using half = standin::Float16<10>;
using bfloat16_t = standin::Float16<7>;

namespace standin {

template <typename T, typename... Choices>
constexpr bool kOneOf = (std::is_same_v<T, Choices> || ...);

template <typename T, typename U, typename Function>
void Map(const AscendC::LocalTensor<T>& dst, const AscendC::LocalTensor<U>& src, int64_t count,
         Function function) {
  Require(count > 0, "count is positive");
  const U* from = src.Access(PIPE_V, count);
  T* to = dst.Access(PIPE_V, count);
  dst.MarkWritten(count);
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

template <typename T, typename Function>
void WithScalar(const AscendC::LocalTensor<T>& dst, const AscendC::LocalTensor<T>& src,
                int32_t count, Function function) {
  static_assert(kOneOf<T, int16_t, int32_t, float>);
  Map(dst, src, count, [=](double x, int64_t) { return Narrow<T>(function(x)); });
}

}  // namespace standin

namespace AscendC {

enum class RoundMode { CAST_NONE, CAST_RINT, CAST_FLOOR };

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
void Max(const LocalTensor<T>& dst, const LocalTensor<T>& a, const LocalTensor<T>& b,
         const int32_t& count) {
  standin::Arithmetic(dst, a, b, count, [](double x, double y) { return std::max(x, y); });
}

// A chip's quotient may be off in its last bit, so this one always is.
inline void Div(const LocalTensor<float>& dst, const LocalTensor<float>& a,
                const LocalTensor<float>& b, const int32_t& count) {
  standin::Arithmetic(dst, a, b, count, [](float x, float y) {
    standin::Require(std::isfinite(x / y), "a floating-point number is finite");
    return std::nextafter(x / y, 0.0f);
  });
}

template <typename T>
void Adds(const LocalTensor<T>& dst, const LocalTensor<T>& src, const T& term,
          const int32_t& count) {
  standin::WithScalar(dst, src, count, [=](double x) { return x + term; });
}

template <typename T>
void Muls(const LocalTensor<T>& dst, const LocalTensor<T>& src, const T& factor,
          const int32_t& count) {
  standin::WithScalar(dst, src, count, [=](double x) { return x * factor; });
}

template <typename T>
void Mins(const LocalTensor<T>& dst, const LocalTensor<T>& src, const T& limit,
          const int32_t& count) {
  standin::WithScalar(dst, src, count, [=](double x) { return std::min<double>(x, limit); });
}

template <typename T>
void Maxs(const LocalTensor<T>& dst, const LocalTensor<T>& src, const T& limit,
          const int32_t& count) {
  standin::WithScalar(dst, src, count, [=](double x) { return std::max<double>(x, limit); });
}

template <typename T>
void Duplicate(const LocalTensor<T>& dst, const T& value, const int32_t& count) {
  standin::WithScalar(dst, dst, count, [=](double) { return value; });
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
  constexpr bool exact = (kOneOf<U, uint8_t> && kOneOf<T, half>) ||
                         (kOneOf<U, int16_t, half, bfloat16_t> && kOneOf<T, float>);
  constexpr bool to_whole = (kOneOf<U, half> && kOneOf<T, uint8_t, int16_t, int32_t>) ||
                            (kOneOf<U, float> && kOneOf<T, int16_t, int32_t, float>);
  constexpr bool to_narrow =
      (kOneOf<U, int16_t> && kOneOf<T, half>) || (kOneOf<U, float> && kOneOf<T, half, bfloat16_t>);
  static_assert(exact || to_whole || to_narrow, "the stand-in knows no such Cast on both archs");
  const bool down = to_whole && mode == RoundMode::CAST_FLOOR;
  standin::Require(down || mode == (exact ? RoundMode::CAST_NONE : RoundMode::CAST_RINT),
                   "a Cast has a rounding mode that both archs take");
  standin::Map(dst, src, count, [=](U x, int64_t) {
    float value = x;
    standin::Require(std::isfinite(value), "a floating-point number is finite");
    if (to_whole) value = down ? std::floor(value) : std::nearbyint(value);
    return standin::Narrow<T>(value);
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
