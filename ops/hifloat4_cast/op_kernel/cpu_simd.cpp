// The round trip for AVX2 and NEON. A batch of blocks takes three steps: find the largest
// magnitudes, compute the scales, and round the elements.
#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <limits>

#include "cpu.h"

#if defined(AMCT_HAS_AVX2) || defined(AMCT_HAS_NEON)
#include "cpu_vector.h"

namespace amct::hifloat4 {
namespace {

constexpr int kQuadsInBlock = kBlock / kQuad;
static_assert(kWordLanes <= kFewestColumns);

AMCT_SIMD_INLINE Floats All(float value) { return value - Floats{}; }

template <typename Vector, typename Element>
AMCT_SIMD_INLINE void Put(Element* to, Vector vector) {
  std::memcpy(to, &vector, sizeof vector);
}

// Without its sign, a bit pattern orders as its magnitude does, with NaN above infinity.
AMCT_SIMD_INLINE Words Magnitudes(const uint16_t* from) {
  Words words;
  std::memcpy(&words, from, sizeof words);
  return words & 0x7FFF;
}

// Limits the magnitude, of NaN too. As signed integers the positive floats are the largest, and as
// unsigned ones the negative floats are.
AMCT_SIMD_INLINE Floats AtMost(Floats values, float limit) {
  const SignedBits positives_done = Min(SignedBits(values), SignedBits(All(limit)));
  return Floats(Min(Bits(positives_done), Bits(All(-limit))));
}

// Rounds finite values to nearest, with ties to even.
template <int fraction_bits>
AMCT_SIMD_INLINE Floats RoundTo(Floats values) {
  constexpr int kDropped = 23 - fraction_bits;
  const Bits odd = Bits(values) >> kDropped & 1;
  const Bits raised = Bits(values) + odd + ((1 << (kDropped - 1)) - 1);
  return Floats(raised >> kDropped << kDropped);
}

// An element's code is its value times `to_code`, rounded. Its result is the code times `step`.
// A code counts quarters of the format's scale, hence the factors of 4 below.
struct Scale {
  Floats to_code;
  Floats step;
};

// A block with NaN or infinity gets a step of NaN, which spreads to all its results.
AMCT_SIMD_INLINE Scale BlockScale(Floats largest) {
  constexpr int kBfloat16Bits = FractionBits(Wide::kBfloat16);
  const SignedBits finite = largest < All(std::numeric_limits<float>::infinity());
  const Floats wanted = RoundTo<kBfloat16Bits>((finite ? largest : All(0)) * kOneSeventh);
  const Floats allowed =
      wanted < All(kSmallestScale) ? All(kSmallestScale) : AtMost(wanted, kLargestScale);
  const Floats scale = RoundTo<kScaleFractionBits>(allowed);
  const Floats reciprocal = RoundTo<kBfloat16Bits>(1 / scale);
  return {4 * reciprocal, finite ? scale / 4 : All(std::numeric_limits<float>::quiet_NaN())};
}

// The block's scale, doubled 0, 1 or 2 times. `own` and `other` are the largest magnitudes of a
// quad and of the other quad in its group.
AMCT_SIMD_INLINE Scale QuadScale(const Scale& block, Floats own, Floats other) {
  // The quad's limit, after the group's doubling, is the group's limit. So a quad that reaches it
  // doubles twice, and any other quad doubles at most once.
  static_assert(2 * kQuadLimit == kGroupLimit);
  const Floats own_code = own * block.to_code;
  const SignedBits twice = own_code >= All(4 * kGroupLimit);
  const SignedBits once =
      (own_code >= All(4 * kQuadLimit)) | (other * block.to_code >= All(4 * kGroupLimit));
  // Adding to the exponent field doubles or halves a float. Each mask is -1 or 0.
  const Bits halvings = Bits(once + twice) << 23;
  const Floats boost = Floats(Bits(All(1)) - halvings);
  return {Floats(Bits(block.to_code) + halvings), block.step * boost};
}

AMCT_SIMD_INLINE Floats Quantize(Floats values, const Scale& scale) {
  // The format rounds twice: to bfloat16, and then to a whole number with ties away from zero.
  // Adding just over half a bfloat16 step gives the same code in one rounding. That is because
  // each halfway point is an even bfloat16, and the product is exact, with its last bit 0.
  constexpr uint32_t kOverHalfAStep = 0x8001;
  const Floats raised = Floats(Bits(values * scale.to_code) + kOverHalfAStep);
  return RoundToWhole(AtMost(raised, kLargestCode)) * scale.step;
}

struct PairScale {
  Scale first;
  Scale second;
};

template <Wide wide>
AMCT_SIMD_INLINE void QuantizePair(const uint16_t* input, uint16_t* output,
                                   const PairScale& scale) {
  const Pair values = LoadPair<wide>(input);
  StorePair<wide>(output,
                  {Quantize(values.first, scale.first), Quantize(values.second, scale.second)});
}

// Blocks that follow each other.

// Writes the largest magnitude of each of a block's quads, and returns the block's.
AMCT_SIMD_INLINE uint16_t FindLargest(const uint16_t* block, uint16_t* of_quads) {
  Words largest{};
  for (int quad = 0; quad < kQuadsInBlock; quad += kWordLanes) {
    const uint16_t* from = block + quad * kQuad;
    const Words found =
        LargestOfQuads(Magnitudes(from), Magnitudes(from + kWordLanes),
                       Magnitudes(from + 2 * kWordLanes), Magnitudes(from + 3 * kWordLanes));
    Put(of_quads + quad, found);
    largest = quad == 0 ? found : Max(largest, found);
  }
  return LargestLane(largest);
}

constexpr int kBatch = 32;

template <Wide wide>
AMCT_SIMD_INLINE void QuantizeBatch(const uint16_t* input, uint16_t* output, int blocks) {
  alignas(Words) uint16_t block_largest[kBatch] = {};
  alignas(Words) uint16_t quad_largest[kBatch * kQuadsInBlock];
  for (int block = 0; block < blocks; ++block) {
    block_largest[block] =
        FindLargest(input + block * kBlock, quad_largest + block * kQuadsInBlock);
  }

  alignas(Floats) float block_to_code[kBatch];
  alignas(Floats) float block_step[kBatch];
  for (int block = 0; block < blocks; block += kLanes) {
    const Scale scale = BlockScale(Load<wide>(block_largest + block));
    Put(block_to_code + block, scale.to_code);
    Put(block_step + block, scale.step);
  }

  alignas(Floats) float quad_to_code[kBatch * kQuadsInBlock];
  alignas(Floats) float quad_step[kBatch * kQuadsInBlock];
  for (int block = 0; block < blocks; ++block) {
    const Scale block_scale = {All(block_to_code[block]), All(block_step[block])};
    for (int i = 0; i < kQuadsInBlock; i += kLanes) {
      const int quad = block * kQuadsInBlock + i;
      const Floats largest = Load<wide>(quad_largest + quad);
      const Scale scale = QuadScale(block_scale, largest, SwapNeighbours(largest));
      Put(quad_to_code + quad, scale.to_code);
      Put(quad_step + quad, scale.step);
    }
  }

  constexpr int kCacheLine = 32;  // In elements.
  for (int64_t line = 0; line < blocks * kBlock; line += kCacheLine) {
    Prefetch(input + line, kBatch * kBlock);
    Prefetch(output + line, kBatch * kBlock);
    for (int i = 0; i < kCacheLine; i += kWordLanes) {
      const uint64_t at = line + i;
      const Pair to_code = Spread<wide>(quad_to_code + at / kQuad);
      const Pair step = Spread<wide>(quad_step + at / kQuad);
      QuantizePair<wide>(input + at, output + at,
                         {{to_code.first, step.first}, {to_code.second, step.second}});
    }
  }
}

template <Wide wide>
AMCT_SIMD_TARGET void QuantizeRows(const uint16_t* input, uint16_t* output, int64_t count) {
  for (int64_t first = 0; first < count; first += kBatch) {
    const int blocks = std::min<int64_t>(kBatch, count - first);
    QuantizeBatch<wide>(input + first * kBlock, output + first * kBlock, blocks);
  }
}

// Blocks that are columns. Each lane works on its own block.

// Columns that are done together. The passes read them row by row, and they fit the L2 cache.
constexpr int kPanel = 1024;

// If `width` is no multiple of kWordLanes, the last vector overlaps the one before it.
template <Wide wide>
AMCT_SIMD_INLINE void QuantizePanel(Rows<const uint16_t> input, Rows<uint16_t> output, int width) {
  const int64_t stride = input.stride;
  const int vectors = (width + kWordLanes - 1) / kWordLanes;
  const int last_column = width - kWordLanes;
  // The 2 spare entries spread a quad's vectors over all of the cache's sets.
  alignas(Words) uint16_t quad_largest[kPanel / kWordLanes][kQuadsInBlock + 2][kWordLanes];
  for (int quad = 0; quad < kQuadsInBlock; ++quad) {
    for (int vector = 0; vector < vectors; ++vector) {
      const uint16_t* from = input[quad * kQuad] + std::min(vector * kWordLanes, last_column);
      const Words upper = Max(Magnitudes(from), Magnitudes(from + stride));
      const Words lower = Max(Magnitudes(from + 2 * stride), Magnitudes(from + 3 * stride));
      Put(quad_largest[vector][quad], Max(upper, lower));
    }
  }

  PairScale block_scales[kPanel / kWordLanes];
  for (int vector = 0; vector < vectors; ++vector) {
    Words largest{};
    for (int quad = 0; quad < kQuadsInBlock; ++quad) {
      largest = Max(largest, Magnitudes(quad_largest[vector][quad]));
    }
    uint16_t words[kWordLanes];
    Put(words, largest);
    const Pair values = LoadPair<wide>(words);
    block_scales[vector] = {BlockScale(values.first), BlockScale(values.second)};
  }

  for (int quad = 0; quad < kQuadsInBlock; ++quad) {
    for (int vector = 0; vector < vectors; ++vector) {
      const Pair own = LoadPair<wide>(quad_largest[vector][quad]);
      const Pair other = LoadPair<wide>(quad_largest[vector][quad ^ 1]);
      const PairScale scale = {QuadScale(block_scales[vector].first, own.first, other.first),
                               QuadScale(block_scales[vector].second, own.second, other.second)};
      const int column = std::min(vector * kWordLanes, last_column);
      for (int row = 0; row < kQuad; ++row) {
        QuantizePair<wide>(input[quad * kQuad + row] + column, output[quad * kQuad + row] + column,
                           scale);
      }
    }
  }
}

template <Wide wide>
AMCT_SIMD_TARGET void QuantizeColumns(Rows<const uint16_t> input, Rows<uint16_t> output,
                                      int64_t count) {
  for (int64_t next = 0; next < count; next += kPanel) {
    // A last panel that would not fill a vector starts earlier.
    const int64_t first = std::min(next, count - kWordLanes);
    const int width = std::min<int64_t>(kPanel, count - first);
    QuantizePanel<wide>(input.From(0, first), output.From(0, first), width);
  }
}

}  // namespace

void FakeQuantRows(Wide wide, const uint16_t* input, uint16_t* output, int64_t count) {
  if (wide == Wide::kFloat16) return QuantizeRows<Wide::kFloat16>(input, output, count);
  QuantizeRows<Wide::kBfloat16>(input, output, count);
}

void FakeQuantColumns(Wide wide, Rows<const uint16_t> input, Rows<uint16_t> output, int64_t count) {
  if (wide == Wide::kFloat16) return QuantizeColumns<Wide::kFloat16>(input, output, count);
  QuantizeColumns<Wide::kBfloat16>(input, output, count);
}

}  // namespace amct::hifloat4

#else

namespace amct::hifloat4 {

// Only the portable path can be chosen on this processor.
void FakeQuantRows(Wide, const uint16_t*, uint16_t*, int64_t) { std::abort(); }
void FakeQuantColumns(Wide, Rows<const uint16_t>, Rows<uint16_t>, int64_t) { std::abort(); }

}  // namespace amct::hifloat4

#endif
