// A matmul for fp32 and for 8-bit integers, which works on pieces that stay in the cache.
//
// It stands in for torch's because that one is very slow for integers with AVX2, and has no
// way to convert before the product and quantise after it without a trip through memory. Each sum
// is also taken in the order of k, so a row's result depends on neither batch size nor threads.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <functional>
#include <type_traits>

#include "../matrix.h"
#include "isa.h"

namespace amct::quant {

// Splits [0, count) among threads, giving each at least `grain`.
using RangeTask = std::function<void(int64_t begin, int64_t end)>;
using ParallelFor = void (*)(int64_t count, int64_t grain, const RangeTask& task);

// Room for `columns` and a panel's overhang. It also keeps the rows of a matrix whose width is a
// power of two from all falling into one cache set.
constexpr int64_t PaddedStride(int64_t columns) { return RoundUp(columns, 32) + kPanelWidth; }

// Operands are float, or 8-bit values held as int16_t, of which one step takes two along k.
template <class T>
constexpr int64_t kStep = sizeof(float) / sizeof(T);
template <class T>
using SumOf = std::conditional_t<std::is_same_v<T, float>, float, int32_t>;

// A block of the right operand of this size stays in the level 2 cache, and the matching part of a
// tile of the left one in level 1.
template <class T>
constexpr int64_t kBlockDepth = 256 * kStep<T>;
constexpr int64_t kBlockWidth = 128;

// A right operand has a Load, which fills a register with the values of one step from
// (k, column + offset) on. `column` starts a panel, and `offset` lies within it.

// The right operand, cut into panels of kPanelWidth columns that each lie together in memory.
template <class T>
struct Panels {
  T* data;
  int64_t depth;  // A multiple of kStep<T>.

  static int64_t Size(int64_t depth, int64_t width) { return depth * RoundUp(width, kPanelWidth); }
  T* At(int64_t k, int64_t column) const { return data + column * depth + k * kPanelWidth; }

  template <class Isa, class Vector>
  void Load(Isa, int64_t k, int64_t column, int offset, Vector& lanes) const {
    std::memcpy(&lanes, At(k, column) + offset * kStep<T>, sizeof lanes);
  }

  // Stores the kStep<T> rows from k on, which must be readable up to a whole number of panels.
  void Store(int64_t k, Rows<T> rows, int64_t width) const {
    for (int64_t column = 0; column < width; column += kPanelWidth) {
      T* __restrict out = At(k, column);
      const T* __restrict first = rows[0] + column;
      if constexpr (kStep<T> == 1) {
        std::memcpy(out, first, kPanelWidth * sizeof(T));
      } else {
        const T* __restrict second = rows[1] + column;
#pragma GCC unroll 1
        for (int64_t j = 0; j < kPanelWidth; ++j) {
          out[2 * j] = first[j];
          out[2 * j + 1] = second[j];
        }
      }
    }
  }
};

// A right operand of float16 or bfloat16, read where it lies. With few rows on the left, making
// panels would take longer than the matmul.
template <Format kFormat>
struct Halves {
  Rows<const uint16_t> rows;

  template <class Isa>
  void Load(Isa isa, int64_t k, int64_t column, int offset, typename Isa::Floats& lanes) const {
    isa.template LoadHalves<kFormat>(rows[k] + column + offset, lanes);
  }
};

namespace detail {

template <int kRows, class Isa, class T, class Right>
void MultiplyTile(Isa isa, Rows<T> a, Right b, int64_t column, int64_t depth, bool add,
                  Rows<SumOf<T>> c) {
  using Sums = std::conditional_t<kStep<T> == 1, typename Isa::Floats, typename Isa::Ints>;
  constexpr int kVectors = kPanelWidth / Isa::kLanes;
  // Only loops that are unrolled in full leave these in registers.
  Sums sums[kRows * kVectors];
  const auto place = [c](int i) { return c[i / kVectors] + i % kVectors * Isa::kLanes; };
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) {
    Sums start = {};
    if (add) std::memcpy(&start, place(i), sizeof start);
    sums[i] = start;
  }
  for (int64_t k = 0; k < depth; k += kStep<T>) {
    Sums lanes[kVectors];
#pragma GCC unroll 4
    for (int i = 0; i < kVectors; ++i) {
      Sums loaded;
      b.Load(isa, k, column, i * Isa::kLanes, loaded);
      lanes[i] = loaded;
    }
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kVectors; ++i) {
      Isa::MultiplyAdd(a[i / kVectors] + k, lanes[i % kVectors], sums[i]);
    }
  }
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) {
    const Sums total = sums[i];
    std::memcpy(place(i), &total, sizeof total);
  }
}

}  // namespace detail

// As Multiply, for a part of the operands that stays in the cache. It takes kRows rows at a time,
// and leaves the last few to lower tiles.
template <int kRows = kTileRows, class T, class Right>
void MultiplyBlock(CpuPath path, Rows<T> a, int64_t rows, Right b, int64_t depth, int64_t width,
                   bool add, Rows<SumOf<T>> c) {
  const int64_t whole = rows - rows % kRows;
  for (int64_t row = 0; row < whole; row += kRows) {
    Vectorised(path, [=](auto isa) {
      for (int64_t column = 0; column < width; column += kPanelWidth) {
        detail::MultiplyTile<kRows>(isa, a.From(row, 0), b, column, depth, add,
                                    c.From(row, column));
      }
    });
  }
  if constexpr (kRows > 1) {
    MultiplyBlock<(kRows > 2 ? kRows - 2 : 1)>(path, a.From(whole, 0), rows - whole, b, depth,
                                               width, add, c.From(whole, 0));
  }
}

// c = a * b, or c += a * b if `add`. It writes whole panels, so up to 15 columns past `width`.
template <class T>
void Multiply(CpuPath path, Rows<T> a, int64_t rows, Panels<T> b, int64_t width, bool add,
              Rows<SumOf<T>> c) {
  for (int64_t column = 0; column < width; column += kBlockWidth) {
    for (int64_t k = 0; k < b.depth; k += kBlockDepth<T>) {
      MultiplyBlock(path, a.From(0, k), rows, Panels<T>{b.At(k, column), b.depth},
                    std::min(kBlockDepth<T>, b.depth - k), std::min(kBlockWidth, width - column),
                    add || k > 0, c.From(0, column));
    }
  }
}

}  // namespace amct::quant
