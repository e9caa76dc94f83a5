#include "dequantize.h"

#include <algorithm>
#include <numeric>

#include "../../common/quant/rows.h"

namespace amct::quant {
namespace {

// Less work than this, in elements, is not worth waking another thread for.
constexpr int64_t kGrain = 1 << 16;

// A row is done in pieces of this many elements, which stay in the cache from step to step.
constexpr int64_t kPiece = 1024;

int64_t BytesFor(Format format, int64_t count) { return IsNibble(format) ? count / 2 : count; }

// `count` is at most kPiece.
void Decode(Format format, const uint8_t* codes, int64_t count, float* __restrict out) {
  uint8_t unpacked[kPiece];
  if (IsNibble(format)) {
    UnpackNibbles(codes, count, [](uint32_t nibble) { return nibble; }, unpacked);
    codes = unpacked;
  }
  const auto decode_with = [&](auto decode) {
    for (int64_t i = 0; i < count; ++i) out[i] = decode(codes[i]);
  };
  if (format == Format::kInt8) {
    decode_with([](uint8_t code) { return static_cast<int8_t>(code); });
  } else if (format == Format::kInt4) {
    decode_with([](uint8_t code) { return DecodeInt4(code); });
  } else if (format == Format::kE8M0) {
    decode_with([](uint8_t code) { return DecodeE8M0(code); });
  } else {
    WithSmallFloat(format, [&](auto element) {
      decode_with([](uint8_t code) { return decltype(element)::Decode(code); });
    });
  }
}

void MultiplyBy(float factor, int64_t count, float* values) {
  for (int64_t i = 0; i < count; ++i) values[i] *= factor;
}

void ApplyScales(const DequantizeJob& job, int64_t row, int64_t column, int64_t count,
                 float* values) {
  if (IsInteger(job.input)) {
    MultiplyBy(static_cast<const float*>(job.scale)[row], count, values);
    return;
  }
  const int64_t first = row * RoundUp(job.columns / kMxBlock, 2) + column / kMxBlock;
  const uint8_t* scales = static_cast<const uint8_t*>(job.scale) + first;
  for (int64_t block = 0; block < count / kMxBlock; ++block) {
    MultiplyBy(DecodeE8M0(scales[block]), kMxBlock, values + block * kMxBlock);
  }
}

template <class Isa>
void DequantizeRow(Isa isa, const DequantizeJob& job, int64_t row) {
  const bool narrow = IsHalf(job.output);
  float scratch[kPiece];
  for (int64_t column = 0; column < job.columns; column += kPiece) {
    const int64_t count = std::min(kPiece, job.columns - column);
    const int64_t start = row * job.columns + column;
    float* values = narrow ? scratch : static_cast<float*>(job.values) + start;
    Decode(job.input, job.y + BytesFor(job.input, start), count, values);
    ApplyScales(job, row, column, count, values);
    if (narrow) Narrow(isa, job.output, values, count, static_cast<uint16_t*>(job.values) + start);
  }
}

}  // namespace

void Dequantize(const DequantizeJob& job, CpuPath path, ParallelFor parallel_for) {
  parallel_for(job.rows, CeilDiv(kGrain, job.columns), [&](int64_t begin, int64_t end) {
    Vectorised(path, [&](auto isa) {
      for (int64_t row = begin; row < end; ++row) DequantizeRow(isa, job, row);
    });
  });
}

void DecodeEveryByte(Format format, float* table) {
  uint8_t bytes[256];
  std::iota(std::begin(bytes), std::end(bytes), 0);
  Decode(format, bytes, IsNibble(format) ? 512 : 256, table);
}

}  // namespace amct::quant
