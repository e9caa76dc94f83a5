// HiFloat8, one value at a time. Every table and kernel is derived from, or must equal, this file.
#pragma once

#include <cstdint>

#include "wide.h"

namespace amct::hifloat8 {

constexpr uint8_t kSign = 0x80;
constexpr uint8_t kNan = 0x80;
constexpr uint8_t kLargest = 0x6E;
constexpr uint8_t kInfinity = 0x6F;
constexpr int kMaxExponent = 15;
// Below -kMaxExponent, code c is the power of two 2^(c - kDenormalBias).
constexpr int kDenormalBias = 23;

// The further a value's exponent is from 0, the fewer mantissa bits it has.
constexpr int MantissaBits(int exponent) {
  const int distance = exponent < 0 ? -exponent : exponent;
  return distance < 4 ? 3 : distance < 8 ? 2 : distance <= kMaxExponent ? 1 : 0;
}

// The code of 2^exponent, or 0 if that is too small. Mantissa bits are added to it.
constexpr int PowerCode(int exponent) {
  if (exponent < -kMaxExponent) return exponent < -kDenormalBias ? 0 : exponent + kDenormalBias;
  const int negative = exponent < 0;
  const int distance = negative ? -exponent : exponent;
  if (distance == 0) return 0x08;
  if (distance == 1) return 0x10 | negative << 3;
  if (distance < 4) return 0x20 | negative << 4 | (distance - 2) << 3;
  if (distance < 8) return 0x40 | negative << 4 | (distance - 4) << 2;
  return 0x60 | negative << 4 | (distance - 8) << 1;
}

// Rounds to nearest with ties away from zero, and saturates. `bits` has no sign.
constexpr uint8_t EncodeMagnitude(Wide wide, int bits) {
  if (bits >= InfinityBits(wide)) return bits == InfinityBits(wide) ? kInfinity : kNan;
  if (bits == 0) return 0;

  const int one = 1 << FractionBits(wide);
  const bool subnormal = bits < one;
  int exponent = (subnormal ? 1 : bits / one) - Bias(wide);
  int significand = subnormal ? bits : one + bits % one;
  for (; significand < one; significand *= 2) --exponent;

  if (exponent >= kMaxExponent) return kLargest;
  if (exponent <= -kDenormalBias) return exponent == -kDenormalBias;
  const int step = one >> MantissaBits(exponent);
  const int fraction = significand - one + step / 2;
  return fraction >= one ? PowerCode(exponent + 1) : PowerCode(exponent) + fraction / step;
}

// There is no negative zero: its code is the NaN.
constexpr uint8_t WithSign(uint8_t code, uint16_t bits) {
  return code == 0 ? 0 : code | (bits >> 8 & kSign);
}

// A positive finite code's value is 2^exponent * (1 + eighths / 8).
struct Value {
  int exponent;
  int eighths;
};

constexpr Value ValueOf(int code) {
  for (int exponent = 1 - kDenormalBias;; ++exponent) {
    const int mantissa = code - PowerCode(exponent);
    const int width = MantissaBits(exponent);
    if (mantissa >= 0 && mantissa < 1 << width) return {exponent, mantissa << (3 - width)};
  }
}

// Exact in both types.
constexpr uint16_t Decode(Wide wide, uint8_t code) {
  if (code == 0) return 0;
  if (code == kNan) return 0x7FFF;
  const int sign = (code & kSign) << 8;
  if ((code & 0x7F) == kInfinity) return sign | InfinityBits(wide);

  const Value value = ValueOf(code & 0x7F);
  const int field = value.exponent + Bias(wide);
  const int significand = (8 + value.eighths) << (FractionBits(wide) - 3);
  if (field < 1) return sign | significand >> (1 - field);
  return sign | (((field - 1) << FractionBits(wide)) + significand);
}

}  // namespace amct::hifloat8
