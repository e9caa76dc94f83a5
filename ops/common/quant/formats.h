// The number formats of the quantisation operators, one value at a time.
//
// These functions only compute and select, so the compiler turns loops over them into vector code.
// They rely on -ffp-contract=off, since a fused multiply-add would skip one of their roundings.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <limits>
#include <stdexcept>

namespace amct::quant {

enum class Format { kFloat32, kFloat16, kBFloat16, kInt8, kInt4, kE4M3, kE5M2, kE2M1, kE8M0 };

constexpr bool IsHalf(Format f) { return f == Format::kFloat16 || f == Format::kBFloat16; }
constexpr bool IsInteger(Format f) { return f == Format::kInt8 || f == Format::kInt4; }
constexpr bool IsFp8(Format f) { return f == Format::kE4M3 || f == Format::kE5M2; }
constexpr bool IsNibble(Format f) { return f == Format::kInt4 || f == Format::kE2M1; }

// How many elements one unit of storage holds: int4 is packed in an int32, and fp4 in a byte.
constexpr int64_t ElementsInUnit(Format format) {
  if (format == Format::kInt4) return 8;
  return format == Format::kE2M1 ? 2 : 1;
}

// The largest magnitude that a quantiser gives. The integer ranges are symmetric.
constexpr float Largest(Format format) {
  switch (format) {
    case Format::kInt8:
      return 127;
    case Format::kInt4:
      return 7;
    case Format::kE4M3:
      return 448;
    case Format::kE5M2:
      return 57344;
    case Format::kE2M1:
      return 6;
    default:
      throw std::logic_error("nothing is quantised to this format");
  }
}

constexpr int64_t kMxBlock = 32;  // Elements that share one e8m0 scale.
constexpr uint8_t kE8M0Nan = 255;

constexpr int kFractionBits = 23;
constexpr int kExponentBias = 127;
constexpr int32_t kFractionMask = (1 << kFractionBits) - 1;
constexpr int32_t kInfBits = 0x7F800000;
constexpr int32_t kNanBits = 0x7FC00000;
constexpr uint16_t kFloat16Nan = 0x7E00;
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

inline uint32_t Bits(float value) {
  uint32_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  return bits;
}

inline float FromBits(uint32_t bits) {
  float value;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

// Orders as the magnitudes do, with NaN above Inf, so one integer maximum finds both.
inline int32_t MagnitudeBits(float value) { return Bits(value) & 0x7FFFFFFF; }

inline uint32_t SignBit(float value) { return Bits(value) >> 31; }

constexpr int32_t PowerOfTwoBits(int exponent) {
  return (exponent + kExponentBias) << kFractionBits;
}

// Ties go to even. Needs a magnitude below 2^22.
inline int32_t RoundToInt(float value) {
  constexpr float kShifter = 0x1.8p23f;
  return static_cast<int32_t>(Bits(value + kShifter) - Bits(kShifter));
}

// Rounds to bfloat16, ties to even. A NaN might not stay one.
inline float RoundNumberToBFloat16(float value) {
  const uint32_t bits = Bits(value);
  return FromBits((bits + 0x7FFF + ((bits >> 16) & 1)) & 0xFFFF0000);
}

inline float RoundToBFloat16(float value) {
  return MagnitudeBits(value) > kInfBits ? kNan : RoundNumberToBFloat16(value);
}

inline float DecodeE8M0(uint8_t code) {
  return code == kE8M0Nan ? kNan : code == 0 ? 0x1p-127f : FromBits(code << kFractionBits);
}

inline int32_t DecodeInt4(uint32_t nibble) { return static_cast<int32_t>(nibble ^ 8) - 8; }

enum class Rounding { kNearestEven, kNearestAway, kDown };

// A small floating-point format with subnormals. Magnitude codes count upwards from zero to
// kLargestCode, and are followed by Inf, if there is one, and then by NaNs.
template <int kExponentWidth, int kMantissaWidth, int32_t kLargestCode, bool kHasInf>
struct SmallFloat {
  static constexpr int kSignShift = kExponentWidth + kMantissaWidth;
  static constexpr int32_t kMagnitudeMask = (1 << kSignShift) - 1;
  static constexpr int kBias = (1 << (kExponentWidth - 1)) - 1;
  static constexpr int kMaxExponent = (kLargestCode >> kMantissaWidth) - kBias;
  static constexpr int kDropped = kFractionBits - kMantissaWidth;
  static constexpr int32_t kRebias = (kExponentBias - kBias) << kFractionBits;
  static constexpr int32_t kLargestBits = (kLargestCode << kDropped) + kRebias;

  static float Decode(uint32_t code) {
    const int32_t magnitude = code & kMagnitudeMask;
    const float subnormal = magnitude * FromBits(PowerOfTwoBits(1 - kBias - kMantissaWidth));
    uint32_t bits = (magnitude << kDropped) + kRebias;
    bits = magnitude < (1 << kMantissaWidth) ? Bits(subnormal) : bits;
    bits = magnitude > kLargestCode ? kInfBits : bits;
    bits = magnitude > kLargestCode + kHasInf ? kNanBits : bits;
    return FromBits(bits | (code >> kSignShift) << 31);
  }

  static bool IsNan(uint8_t code) { return (code & kMagnitudeMask) > kLargestCode + kHasInf; }

  // Returns the float16 that is the code's value divided by kFloat16Factor, unless that is NaN.
  // Processors have an instruction to widen float16, so this is a fast way to decode many codes.
  static constexpr float kFloat16Factor = 1 << (15 - kBias);
  static uint16_t NumberToFloat16(uint8_t code) {
    const int16_t at_top = code << (15 - kSignShift);
    return (at_top >> (5 - kExponentWidth)) & (0x8000 | kMagnitudeMask << (10 - kMantissaWidth));
  }

  // Saturates at the magnitude whose fp32 bits are `limit`, then rounds. Zero keeps its sign.
  template <Rounding kRounding = Rounding::kNearestEven>
  static uint32_t Encode(float value, int32_t limit = kLargestBits) {
    constexpr int32_t kSmallestNormal = PowerOfTwoBits(1 - kBias);
    const int32_t magnitude = std::min(MagnitudeBits(value), limit);
    const int32_t binade = std::max(magnitude & kInfBits, +kSmallestNormal);
    // The magnitude in units of the format's spacing within that binade. The product is exact.
    const float steps =
        FromBits(magnitude) * FromBits(PowerOfTwoBits(kMantissaWidth) - binade + PowerOfTwoBits(0));
    int32_t whole = static_cast<int32_t>(steps);
    if constexpr (kRounding == Rounding::kNearestEven) {
      whole = RoundToInt(steps);
    } else if constexpr (kRounding == Rounding::kNearestAway) {
      whole += steps - whole >= 0.5f;
    } else {
      whole += SignBit(value) & (steps > whole);
    }
    return (((binade - kSmallestNormal) >> kDropped) + whole) | SignBit(value) << kSignShift;
  }
};

using E2M1 = SmallFloat<2, 1, 0x7, false>;
using E4M3 = SmallFloat<4, 3, 0x7E, false>;
using E5M2 = SmallFloat<5, 2, 0x7B, true>;
using Float16 = SmallFloat<5, 10, 0x7BFF, true>;

// Overflow gives Inf, whose code is the one that 2^16 would have.
inline uint16_t EncodeFloat16(float value) {
  return MagnitudeBits(value) > kInfBits ? kFloat16Nan : Float16::Encode(value, PowerOfTwoBits(16));
}

// Calls `visit` with an E4M3, an E5M2 or an E2M1.
template <class Visit>
void WithSmallFloat(Format format, Visit visit) {
  if (format == Format::kE4M3) {
    visit(E4M3{});
  } else if (format == Format::kE5M2) {
    visit(E5M2{});
  } else {
    visit(E2M1{});
  }
}

}  // namespace amct::quant
