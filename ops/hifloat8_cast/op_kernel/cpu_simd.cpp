// The casts for AVX2 and NEON. Gathers from the big tables are slow, so the format is taken apart
// into tables of 16 bytes, which one shuffle looks up.
#include <algorithm>

#include "cpu.h"

#if defined(AMCT_HAS_AVX2) || defined(AMCT_HAS_NEON)
#include "cpu_vector.h"

namespace amct::hifloat8 {
namespace {

template <typename Entry>
constexpr Table Tabulate(Entry entry) {
  Table table{};
  for (int i = 0; i < 16; ++i) table[i] = static_cast<uint8_t>(entry(i));
  return table;
}

template <typename Vector>
AMCT_SIMD_INLINE Vector Min(Vector a, Vector b) {
  return a < b ? a : b;
}

template <typename Vector>
AMCT_SIMD_INLINE Vector Max(Vector a, Vector b) {
  return a > b ? a : b;
}

// (bytes << left >> right) & mask, where the mask drops whatever crosses from the next byte.
// AVX2 shifts nothing narrower than 16 bits.
template <int left, int right, uint8_t mask>
AMCT_SIMD_INLINE Bytes Shift(Bytes bytes) {
  return Bytes(Words(bytes) << left >> right) & All(mask);
}

// Encoding. A tie goes away from zero, so only a fraction's top four bits, its sixteenths, matter.
// A comparison gives -1 where it holds, so subtracting one adds 1.

// Half a mantissa step in sixteenths, by abs(exponent), and by one less than that.
constexpr Table kHalfStep = Tabulate([](int i) { return 8 >> MantissaBits(i); });
constexpr Table kNextHalfStep = Tabulate([](int i) { return 8 >> MantissaBits(i + 1); });
// The mantissa, by rounded sixteenths whose lowest set bit marks where the mantissa ends.
constexpr Table kMantissa = Tabulate([](int i) { return i == 0 ? 0 : i / (i & -i) / 2; });
constexpr Table kPowerAboveOne = Tabulate([](int i) { return PowerCode(i); });
constexpr Table kPowerBelowOne = Tabulate([](int i) { return PowerCode(~i); });

struct Fields {
  Bytes exponent;  // biased
  Bytes sixteenths;
};

template <Wide wide>
AMCT_SIMD_INLINE Fields FieldsOf(Halves value) {
  if constexpr (wide == Wide::kBfloat16) {
    const Bytes exponent = value.high + value.high - Bytes(SignedBytes(value.low) < 0);
    return {exponent, Shift<0, 3, 15>(value.low)};
  } else {
    return {Shift<0, 2, 31>(value.high), Shift<2, 0, 12>(value.high) | Shift<0, 6, 3>(value.low)};
  }
}

AMCT_SIMD_INLINE Bytes Abs(SignedBytes bytes) { return Bytes(bytes < 0 ? -bytes : bytes); }

AMCT_SIMD_INLINE Bytes Mantissa(Bytes rounded, Bytes half_step) {
  return Lookup(kMantissa, (rounded & (All(16) - half_step)) | half_step);
}

// Encodes zeros and magnitudes from 2^-14 to below 2^15, which is nearly all real data, in far
// fewer instructions than EncodeAny. Returns false if it met another value.
template <Wide wide>
AMCT_SIMD_INLINE bool EncodeCommon(const uint16_t* values, uint8_t* codes) {
  const Halves value = LoadValues(values);
  const Fields fields = FieldsOf<wide>(value);
  // bfloat16's subnormals all round to zero; float16's do not.
  const Bytes zero = wide == Wide::kBfloat16 ? Bytes(fields.exponent == 0)
                                             : Bytes(((value.high + value.high) | value.low) == 0);
  const SignedBytes exponent = SignedBytes(fields.exponent - All(Bias(wide)));
  const Bytes distance = Abs(exponent);

  const Bytes half_step = Lookup(kHalfStep, distance);
  const Bytes rounded = fields.sixteenths + half_step;
  const Bytes power = Bytes(exponent) - Bytes(SignedBytes(rounded) > SignedBytes(All(15)));
  const Bytes code = Mantissa(rounded, half_step) | Lookup(kPowerAboveOne, power) |
                     Lookup(kPowerBelowOne, power ^ All(0xFF));
  StoreCodes(codes, Unless(zero, code | (value.high & All(kSign))));
  return !AnyTopBit(Unless(zero, distance + All(128 - kMaxExponent)));
}

template <Wide wide>
AMCT_SIMD_INLINE void EncodeAny(const uint16_t* values, uint8_t* codes) {
  // The conversion normalises subnormals, and the bits that it drops do not matter.
  const Halves value = wide == Wide::kBfloat16 ? LoadValues(values) : LoadAsBfloat16(values);
  const Fields fields = FieldsOf<Wide::kBfloat16>(value);
  const SignedBytes exponent = SignedBytes(Min(fields.exponent, All(127 + kMaxExponent)) - 127);

  const Bytes half_step = Lookup(kNextHalfStep, Min(Max(Abs(exponent), All(1)) - 1, All(15)));
  const Bytes rounded =
      (fields.sixteenths & ~Bytes(Bytes(exponent) == All(kMaxExponent))) + half_step;
  // All of the binade below the smallest denormal rounds up.
  const SignedBytes carry =
      (SignedBytes(rounded) > SignedBytes(All(15))) | (Bytes(exponent) == All(-kDenormalBias));
  const SignedBytes power = exponent - carry;
  const Bytes normal = Mantissa(rounded, half_step) | Lookup(kPowerAboveOne, Bytes(power)) |
                       LookupOrZero(kPowerBelowOne, Bytes(~power));
  // Normal codes start at 8, and `normal` is 0 further down.
  const SignedBytes denormal = Min(power + SignedBytes(All(kDenormalBias)), SignedBytes(All(8)));
  Bytes code = Bytes(Max(SignedBytes(normal), denormal));

  // Infinities and NaNs have saturated so far.
  static constexpr Table kBeyond = {kInfinity - kLargest, kNan - kLargest};
  code += Bytes(fields.exponent == 255) & Lookup(kBeyond, Min(value.low + value.low, All(1)));
  StoreCodes(codes, code | (value.high & All(kSign) & ~Bytes(code == 0)));
}

// Decoding. A code's rank counts eighths of a binade from 2^-15, and is its float16 pattern less
// the low seven bits. It depends simply on bits 2..0, once bits 6..3, the group, are known.

constexpr int Rank(int code) {
  const Value value = ValueOf(code);
  return 8 * (value.exponent + kMaxExponent) + value.eighths;
}

// Bits 2..0 are XORed with a group's key. That makes the exponent bits among them rise with the
// value, and selects their weight: 1 from 128 up, 2 below 8, and 4 from 8.
constexpr int Key(int group) {
  if (group < 8) return 0x80;
  const bool negative = group & 2;
  return group < 12 ? (negative ? 4 : 0) : 8 | (negative ? 6 : 0);
}
constexpr int Weigh(int keyed) { return keyed >= 0x80 ? keyed : keyed * (keyed < 8 ? 2 : 4); }

constexpr Table kKey = Tabulate(Key);
constexpr Table kExtraWeight = Tabulate([](int keyed) { return Weigh(keyed) - keyed; });
constexpr Table kGroupRank =
    Tabulate([](int group) { return group == 0 ? 0 : Rank(8 * group) - Weigh(Key(group)); });

constexpr int RankToBits(Wide wide, uint8_t rank) {
  return (rank + 8 * (Bias(wide) - kMaxExponent)) << (FractionBits(wide) - 3);
}

// That misses infinity, and the ten codes from 7E round to 07, which are float16's subnormals and
// zero. Each has a slot in a table of corrections; all other codes' slots are negative.
constexpr int kInfinitySlot = 10;
constexpr int Slot(int code) { return 9 - ((code + 2) & 0x7F); }

constexpr int Correction(Wide wide, int slot) {
  if (slot > kInfinitySlot) return 0;
  const int code = slot == kInfinitySlot ? kInfinity : (7 - slot) & 0x7F;
  const int keyed = (code & 7) ^ Key(code >> 3);
  return Decode(wide, code) ^ RankToBits(wide, kGroupRank[code >> 3] + Weigh(keyed));
}

template <Wide wide>
AMCT_SIMD_INLINE Halves DecodeVector(Bytes code) {
  static constexpr Table kLow = Tabulate([](int slot) { return Correction(wide, slot); });
  static constexpr Table kHigh = Tabulate([](int slot) { return Correction(wide, slot) >> 8; });

  const Bytes group = Shift<0, 3, 15>(code);
  const Bytes keyed = (code & All(7)) ^ Lookup(kKey, group);
  const Bytes rank = Lookup(kGroupRank, group) + keyed + Lookup(kExtraWeight, keyed);
  constexpr int kShift = FractionBits(wide) - 3;
  constexpr uint8_t kRebias = RankToBits(wide, 0) >> 8;
  const Bytes low = Shift<kShift, 0, (0xFF << kShift) & 0xFF>(rank);
  Bytes high = Shift<0, 8 - kShift, (0xFF >> (8 - kShift))>(rank);
  if constexpr (kRebias != 0) high += All(kRebias);

  Bytes slot = All(9) - ((code + All(2)) & All(0x7F));
  slot += Bytes(slot == All(Slot(kInfinity))) & All(kInfinitySlot - Slot(kInfinity));
  const Bytes nan = Bytes(code == All(kNan));
  return {(low ^ Lookup(kLow, slot)) | nan,
          ((high ^ Lookup(kHigh, slot)) | nan) ^ (code & All(kSign))};
}

template <Wide wide>
AMCT_SIMD_TARGET int64_t Run(const uint16_t* values, uint8_t* codes, int64_t count) {
  const int64_t whole = count - count % kLanes;
  // Vectors to do again are listed, as a branch on each would often be mispredicted.
  constexpr int kBatch = 256;
  int64_t again[kBatch];
  for (int64_t at = 0; at < whole;) {
    int listed = 0;
    for (const int64_t end = std::min(whole, at + kBatch * kLanes); at < end; at += kLanes) {
      Prefetch(values + at);
      Prefetch(codes + at);
      again[listed] = at;
      listed += !EncodeCommon<wide>(values + at, codes + at);
    }
    for (int i = 0; i < listed; ++i) EncodeAny<wide>(values + again[i], codes + again[i]);
  }
  return whole;
}

template <Wide wide>
AMCT_SIMD_TARGET int64_t Run(const uint8_t* codes, uint16_t* values, int64_t count) {
  const int64_t whole = count - count % kLanes;
  for (int64_t i = 0; i < whole; i += kLanes) {
    Prefetch(codes + i);
    Prefetch(values + i);
    StoreValues(values + i, DecodeVector<wide>(LoadCodes(codes + i)));
  }
  return whole;
}

}  // namespace

int64_t CastVectors(Wide wide, const uint16_t* values, uint8_t* codes, int64_t count) {
  return wide == Wide::kFloat16 ? Run<Wide::kFloat16>(values, codes, count)
                                : Run<Wide::kBfloat16>(values, codes, count);
}

int64_t CastVectors(Wide wide, const uint8_t* codes, uint16_t* values, int64_t count) {
  return wide == Wide::kFloat16 ? Run<Wide::kFloat16>(codes, values, count)
                                : Run<Wide::kBfloat16>(codes, values, count);
}

}  // namespace amct::hifloat8

#else

namespace amct::hifloat8 {

int64_t CastVectors(Wide, const uint16_t*, uint8_t*, int64_t) { return 0; }
int64_t CastVectors(Wide, const uint8_t*, uint16_t*, int64_t) { return 0; }

}  // namespace amct::hifloat8

#endif
