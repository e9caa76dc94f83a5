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

// Encoding common values. A tie goes away from zero, so only a fraction's top four bits, its
// sixteenths, matter. A comparison gives -1 where it holds, so subtracting one adds 1.

// Half a mantissa step in sixteenths, by abs(exponent).
constexpr Table kHalfStep = Tabulate([](int i) { return 8 >> MantissaBits(i); });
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

// Encodes zeros and magnitudes from 2^-14 to below 2^15, which is nearly all real data, in
// fewer instructions than EncodeAny. Returns false if it met another value.
template <Wide wide>
AMCT_SIMD_INLINE bool EncodeCommon(const uint16_t* values, uint8_t* codes) {
  const Halves value = Split(LoadValues(values));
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

// Encoding any value. Its place is the number of HiFloat8 magnitudes below the one that it rounds
// to. From 2^-15 up, the place is a piecewise linear function of the magnitude's bit pattern, with
// 8 steps to a binade around 1, then 4, and then 2. It is computed in half steps, and rounded last.

// 2^exponent in half steps. The mantissa's width changes at exponents -15, -7, -3, 4 and 8.
constexpr int HalfSteps(int exponent) {
  int steps = 0;
  for (int below = -kDenormalBias; below < exponent; ++below) steps += 2 << MantissaBits(below);
  return steps;
}

// Bit patterns are narrowed to bytes that count sixteenths or quarters of a binade from here.
constexpr int kOrigin = -8;
constexpr int Sixteenths(int exponent) { return 16 * (exponent - kOrigin); }
constexpr int Quarters(int exponent) { return 4 * (exponent - kOrigin); }

// Right from 2^-7 to the last half step below 2^8, and constant beyond.
AMCT_SIMD_INLINE Bytes InnerHalfSteps(Bytes sixteenths) {
  static_assert(Sixteenths(0) == HalfSteps(0));
  const Bytes below = Average(sixteenths, All(HalfSteps(-3) - 1));
  const Bytes above = Average(sixteenths, All(HalfSteps(4) - 1));
  return Max(Min(Max(sixteenths, below), above), All(HalfSteps(-7)));
}

// What to add to InnerHalfSteps beyond its range, up to the largest finite value.
AMCT_SIMD_INLINE Bytes OuterHalfSteps(SignedBytes quarters) {
  const SignedBytes saturated = Min(quarters, SignedBytes(All(Quarters(kMaxExponent))));
  const SignedBytes inner =
      Min(Max(quarters, SignedBytes(All(Quarters(-7)))), SignedBytes(All(Quarters(8) - 1)));
  return Bytes(saturated) - Bytes(inner);
}

// For magnitudes up to 2^-14. Codes 7E, 7F and 7C follow the seven denormals.
constexpr int SmallPlace(Wide wide, int bits) {
  const int code = EncodeMagnitude(wide, bits);
  return code < 8 ? code : 8 + (code ^ 0x7E);
}

// The next two correct the smallest places. An index that is beyond a table belongs to a larger
// magnitude, so whatever it finds loses to the right place.

AMCT_SIMD_INLINE Bytes WithBfloat16Denormals(Bytes place, SignedBytes quarters) {
  constexpr Wide kWide = Wide::kBfloat16;
  constexpr int kFirstBits = (Bias(kWide) - kDenormalBias) << FractionBits(kWide);
  static constexpr Table kByHalfBinade = Tabulate(
      [](int i) { return SmallPlace(kWide, kFirstBits + (i << (FractionBits(kWide) - 1))); });
  // Read as unsigned, a negative count of quarters is 256 more. The average adds 128 to its half.
  constexpr int kFirstAverage = (256 + Quarters(-kDenormalBias)) / 2 + 128;
  const Bytes half_binades = Average(Bytes(quarters), All(255)) - All(kFirstAverage);
  return Max(place, Lookup(kByHalfBinade, half_binades));
}

// Subnormals' bit patterns are proportional to their values, so a table covers three binades.
AMCT_SIMD_INLINE Bytes WithFloat16Subnormals(Bytes place, Values magnitudes) {
  constexpr Wide kWide = Wide::kFloat16;
  static constexpr Table kByOnes = Tabulate([](int i) { return SmallPlace(kWide, i); });
  static constexpr Table kByEights = Tabulate([](int i) { return SmallPlace(kWide, 8 * i); });
  // By 64s. So far each subnormal has been placed as if it were a normal value near 2^-15.
  static constexpr Table kExcess = Tabulate(
      [](int i) { return (HalfSteps(-kMaxExponent) + i / 4 + 1) / 2 - SmallPlace(kWide, 64 * i); });
  const Bytes ones = Narrow(magnitudes);
  place -= LookupOrZero(kExcess, Narrow(magnitudes >> 6));
  place = Max(place, Lookup(kByOnes, ones));
  return Max(place, Lookup(kByEights, Shift<0, 3, 31>(ones)));
}

// A code is its place XORed with a key, which depends on bits 6..3 of the place.
constexpr Table kPlaceKey = Tabulate([](int group) {
  int exponent = -kDenormalBias;
  while (HalfSteps(exponent) < 16 * group) ++exponent;
  return PowerCode(exponent) ^ 8 * group;
});

template <Wide wide>
AMCT_SIMD_INLINE void EncodeAny(const uint16_t* from, uint8_t* codes) {
  const Values values = LoadValues(from);
  const Values magnitudes = values & 0x7FFF;
  const Values from_origin = (magnitudes >> (FractionBits(wide) - 4)) - 16 * (Bias(wide) + kOrigin);
  const Bytes sixteenths = Narrow(from_origin);
  const SignedBytes quarters = NarrowSigned(from_origin >> 2);

  Bytes place;
  if constexpr (wide == Wide::kFloat16) {
    const Bytes half_steps = InnerHalfSteps(sixteenths) + OuterHalfSteps(quarters);
    place = WithFloat16Subnormals(Average(half_steps, Bytes{}), magnitudes);
  } else {
    const SignedBytes no_steps = SignedBytes(All(Quarters(-7) - HalfSteps(-7)));
    const Bytes half_steps = InnerHalfSteps(sixteenths) + OuterHalfSteps(Max(quarters, no_steps));
    place = WithBfloat16Denormals(Average(half_steps, Bytes{}), quarters);
  }
  // Infinity has the place after the largest value, and NaN the one after that, which is its code.
  place += Min(Narrow(magnitudes - (InfinityBits(wide) - 1)), All(2));

  const Bytes code = place ^ Lookup(kPlaceKey, Shift<0, 3, 15>(place));
  StoreCodes(codes, code | UnlessZero(place, Bytes(NarrowSigned(values)) & All(kSign)));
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
  constexpr int kBatch = 128;
  int64_t again[kBatch];
  // Where many need that, it is faster to stop trying EncodeCommon for a while.
  constexpr int kMany = kBatch / 4;
  constexpr int kVectorsWithoutTrying = 64 * kBatch;
  for (int64_t at = 0; at < whole;) {
    int listed = 0;
    for (const int64_t end = std::min(whole, at + kBatch * kLanes); at < end; at += kLanes) {
      Prefetch(values + at);
      Prefetch(codes + at);
      again[listed] = at;
      listed += !EncodeCommon<wide>(values + at, codes + at);
    }
    for (int i = 0; i < listed; ++i) EncodeAny<wide>(values + again[i], codes + again[i]);
    if (listed < kMany) continue;

    const int64_t end = std::min(whole, at + kVectorsWithoutTrying * kLanes);
    for (; at < end; at += kLanes) {
      Prefetch(values + at);
      Prefetch(codes + at);
      EncodeAny<wide>(values + at, codes + at);
    }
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
