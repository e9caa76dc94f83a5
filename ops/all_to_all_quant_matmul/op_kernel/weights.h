// Decodes x2 and multiplies by it, one block at a time.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "../../common/quant/rows.h"
#include "../../common/transpose.h"
#include "quant_matmul.h"

namespace amct::quant {

// A part of x2, in elements.
struct Block {
  int64_t k;
  int64_t depth;
  int64_t column;
  int64_t width;
};

// kMxBlock rows of a block of fp8 or fp4, half decoded. It is a right operand of the matmul.
struct FloatSlice {
  Rows<const uint16_t> halves;  // From SmallFloat::NumberToFloat16.
  float factor;
  const float* scales;  // One for each column.

  template <class Isa>
  void Load(Isa isa, int64_t k, int64_t column, int offset, typename Isa::Floats& lanes) const {
    typename Isa::Floats scale;
    std::memcpy(&scale, scales + column + offset, sizeof scale);
    Halves<Format::kFloat16>{halves}.Load(isa, k, column, offset, lanes);
    // In this order, because the factor times the largest scales overflows.
    lanes = lanes * factor * scale;
  }
};

// Each thread has one. T is int16_t in the integer modes, and otherwise float.
template <class T>
class Weights {
 public:
  Weights(const QuantMatmulJob& job, CpuPath path)
      : job_(job),
        path_(path),
        gathered_(kBlockDepth<T> * kBlockWidth),
        panels_(Panels<T>::Size(kBlockDepth<T>, kBlockWidth)) {
    std::fill_n(scales_, kBlockWidth, 1.0f);
  }

  // sums += a * block. The block at k = 0 starts the sums.
  void AddProduct(Rows<T> a, int64_t rows, Block block, Rows<SumOf<T>> sums) {
    const Rows<const uint8_t> bytes = Gather(block);
    const Panels<T> panels{panels_.get(), block.depth};
    if constexpr (std::is_same_v<T, float>) {
      // One tile of rows would read the panels only once.
      const bool few_rows = rows <= kTileRows;
      for (int64_t k = 0; k < block.depth; k += kMxBlock) {
        const int64_t depth = std::min(kMxBlock, block.depth - k);
        const FloatSlice slice = DecodeSlice(bytes, block, k, depth);
        if (few_rows) {
          MultiplyBlock(path_, a.From(0, k), rows, slice, depth, block.width, block.k + k > 0,
                        sums);
        } else {
          StoreSlice(slice, k, depth, block.width, panels);
        }
      }
      if (few_rows) return;
    } else {
      Vectorised(path_, [&](auto) { DecodeIntegers(job_.formats.x2, bytes, block, panels); });
    }
    Multiply(path_, a, rows, panels, block.width, block.k > 0, sums);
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
    const int64_t down = job_.x2_row_stride;
    const int64_t across = job_.x2_column_stride;
    const Unit* in = static_cast<const Unit*>(job_.x2) + row * down + column * across;
    if (across == 1) return {reinterpret_cast<const uint8_t*>(in), down * kSize};

    const Rows<Unit> out{reinterpret_cast<Unit*>(gathered_.get()), kBlockWidth / kSize};
    if (down == 1) {
      Transpose<Unit>(path_, {in, across}, columns, rows, out);
    } else {
      TransposeElements<Unit>({in, across}, down, columns, rows, out);
    }
    return {gathered_.get(), kBlockWidth};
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

  // The result lasts until the next call.
  FloatSlice DecodeSlice(Rows<const uint8_t> bytes, Block block, int64_t first, int64_t depth) {
    FloatSlice slice{{halves_, kBlockWidth}, 1, scales_};
    Vectorised(path_, [&](auto) {
      if (job_.formats.mode == MatmulMode::kMx) DecodeScales(block, first);
      WithSmallFloat(job_.formats.x2, [&](auto element) {
        slice.factor = element.kFloat16Factor;
        // With a constant width the compiler unrolls each row.
        if (block.width == kBlockWidth) {
          DecodeToFloat16(element, bytes, {block.k, block.depth, 0, kBlockWidth}, first, depth,
                          halves_);
        } else {
          DecodeToFloat16(element, bytes, block, first, depth, halves_);
        }
      });
    });
    return slice;
  }

  void DecodeScales(Block block, int64_t first) {
    const int64_t stride = job_.depth / kMxBlock;
    const uint8_t* in = static_cast<const uint8_t*>(job_.x2_scale) + block.column * stride +
                        (block.k + first) / kMxBlock;
    uint8_t codes[kBlockWidth];
    for (int64_t j = 0; j < block.width; ++j) codes[j] = in[j * stride];
    for (int64_t j = 0; j < block.width; ++j) scales_[j] = DecodeE8M0(codes[j]);
  }

  template <class Element>
  static void DecodeToFloat16(Element, Rows<const uint8_t> bytes, Block block, int64_t first,
                              int64_t depth, uint16_t* __restrict out) {
    constexpr int64_t kInByte = std::is_same_v<Element, E2M1> ? 2 : 1;
    for (int64_t k = first; k < first + depth; k += kInByte, out += kInByte * kBlockWidth) {
      PrefetchAhead(bytes, k / kInByte, block.depth / kInByte, block.width);
      const uint8_t* codes = bytes[k / kInByte];
      uint8_t largest = 0;
      for (int64_t j = 0; j < block.width; ++j) {
        out[j] = Element::NumberToFloat16(codes[j]);
        if constexpr (kInByte == 2) out[kBlockWidth + j] = Element::NumberToFloat16(codes[j] >> 4);
        largest = std::max<uint8_t>(largest, codes[j] & Element::kMagnitudeMask);
      }
      if (!Element::IsNan(largest)) continue;
      for (int64_t j = 0; j < block.width; ++j) {
        if (Element::IsNan(codes[j])) out[j] = (out[j] & 0x8000) | kFloat16Nan;
      }
    }
  }

  void StoreSlice(FloatSlice slice, int64_t first, int64_t depth, int64_t width,
                  Panels<T> panels) const {
    Vectorised(path_, [=](auto isa) {
      using Isa = decltype(isa);
      for (int64_t column = 0; column < width; column += kPanelWidth) {
        for (int64_t k = 0; k < depth; ++k) {
          for (int offset = 0; offset < kPanelWidth; offset += Isa::kLanes) {
            typename Isa::Floats lanes;
            slice.Load(isa, k, column, offset, lanes);
            std::memcpy(panels.At(first + k, column) + offset, &lanes, sizeof lanes);
          }
        }
      }
    });
  }

  const QuantMatmulJob& job_;
  CpuPath path_;
  Buffer<uint8_t> gathered_;
  Buffer<T> panels_;
  alignas(kCacheLineBytes) uint16_t halves_[kMxBlock * kBlockWidth] = {};
  alignas(kCacheLineBytes) float scales_[kBlockWidth];
};

}  // namespace amct::quant
