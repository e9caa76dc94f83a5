// Decodes x2 into the matmul's panels, one block at a time.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "../../common/quant/rows.h"
#include "quant_matmul.h"

namespace amct::quant {

// A part of x2, in elements.
struct Block {
  int64_t k;
  int64_t depth;
  int64_t column;
  int64_t width;
};

// Each thread has one. T is int16_t in the integer modes, and otherwise float.
template <class T>
class WeightDecoder {
 public:
  explicit WeightDecoder(const QuantMatmulJob& job)
      : job_(job),
        gathered_(kBlockDepth<T> * kBlockWidth),
        panels_(Panels<T>::Size(kBlockDepth<T>, kBlockWidth)) {}

  // The result lasts until the next call.
  Panels<T> Decode(CpuPath path, Block block) {
    const Panels<T> panels{panels_.get(), block.depth};
    const Rows<const uint8_t> bytes = Gather(block);
    const Format format = job_.formats.x2;
    Vectorised(path, [&](auto) {
      if constexpr (std::is_same_v<T, float>) {
        WithSmallFloat(format, [&](auto element) { DecodeFloats(element, bytes, block, panels); });
      } else {
        DecodeIntegers(format, bytes, block, panels);
      }
    });
    return panels;
  }

 private:
  // Copying all of a transposed x2 would take as long as the matmul, so it is done block by block.
  Rows<const uint8_t> Gather(Block block) const {
    if (job_.formats.x2 == Format::kInt4) {
      return Gather<uint32_t>(block.k, block.depth, block.column / 8, block.width / 8);
    }
    const int64_t in_byte = job_.formats.x2 == Format::kE2M1 ? 2 : 1;
    return Gather<uint8_t>(block.k / in_byte, block.depth / in_byte, block.column, block.width);
  }

  template <class Unit>
  Rows<const uint8_t> Gather(int64_t row, int64_t rows, int64_t column, int64_t columns) const {
    constexpr int64_t kSize = sizeof(Unit);
    const int64_t down = job_.x2_row_stride * kSize;
    const int64_t across = job_.x2_column_stride * kSize;
    const uint8_t* in = static_cast<const uint8_t*>(job_.x2) + row * down + column * across;
    if (across == kSize) return {in, down};

    // Few enough columns at a time that their lines fit in one cache set.
    constexpr int64_t kBand = 8;
    uint8_t* out = gathered_.get();
    for (int64_t first = 0; first < columns; first += kBand) {
      const int64_t band = std::min(kBand, columns - first);
      for (int64_t i = 0; i < rows; ++i) {
        for (int64_t j = first; j < first + band; ++j) {
          std::memcpy(out + i * kBlockWidth + j * kSize, in + i * down + j * across, kSize);
        }
      }
    }
    return {out, kBlockWidth};
  }

  // The processor does not foresee reads that lie a whole row of x2 apart.
  static void PrefetchAhead(Rows<const uint8_t> bytes, int64_t row, int64_t rows, int64_t count) {
    constexpr int64_t kRowsAhead = 16;
    const uint8_t* ahead = bytes[std::min(row + kRowsAhead, rows - 1)];
    for (int64_t j = 0; j < count; j += 64) __builtin_prefetch(ahead + j);
  }

  static void DecodeIntegers(Format format, Rows<const uint8_t> bytes, Block block,
                             Panels<T> panels) {
    int16_t pair[2][kBlockWidth] = {};
    for (int64_t k = 0; k < block.depth; ++k) {
      int16_t* row = pair[k % 2];
      PrefetchAhead(bytes, k, block.depth, IsNibble(format) ? block.width / 2 : block.width);
      if (format == Format::kInt4) {
        UnpackNibbles(bytes[k], block.width, [](uint32_t code) { return DecodeInt4(code); }, row);
      } else {
        std::copy_n(reinterpret_cast<const int8_t*>(bytes[k]), block.width, row);
      }
      if (k % 2 == 1) panels.Store(k - 1, {&pair[0][0], kBlockWidth}, block.width);
    }
  }

  template <class Element>
  void DecodeFloats(Element, Rows<const uint8_t> bytes, Block block, Panels<T> panels) const {
    constexpr int64_t kInByte = std::is_same_v<Element, E2M1> ? 2 : 1;
    float row[kBlockWidth] = {};
    float scales[kBlockWidth];
    std::fill_n(scales, kBlockWidth, 1.0f);
    for (int64_t k = 0; k < block.depth; ++k) {
      if (job_.formats.mode == MatmulMode::kMx && k % kMxBlock == 0) {
        const Rows<const uint8_t> codes{static_cast<const uint8_t*>(job_.x2_scale),
                                        job_.depth / kMxBlock};
        for (int64_t j = 0; j < block.width; ++j) {
          scales[j] = DecodeE8M0(codes[block.column + j][(block.k + k) / kMxBlock]);
        }
      }
      PrefetchAhead(bytes, k / kInByte, block.depth / kInByte, block.width);
      const uint8_t* codes = bytes[k / kInByte];
      for (int64_t j = 0; j < block.width; ++j) {
        row[j] = Element::Decode(kInByte == 2 ? Nibble(codes[j], k % 2) : codes[j]) * scales[j];
      }
      panels.Store(k, {row, 0}, block.width);
    }
  }

  const QuantMatmulJob& job_;
  Buffer<uint8_t> gathered_;
  Buffer<T> panels_;
};

}  // namespace amct::quant
