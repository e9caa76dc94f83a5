// Runs a kernel on a transposed input, and gives a contiguous output. It works on one tile at a
// time, so that the copy between the kernel and the transposition stays in the cache.
#pragma once

#include <algorithm>
#include <cstdint>

#include "transpose.h"

namespace amct {

// Matrices whose columns are contiguous. Strides count elements.
struct TransposedMatrices {
  int64_t count;
  int64_t rows;
  int64_t columns;
  int64_t matrix_stride;
  int64_t column_stride;
};

// Padding spreads long rows over the cache's sets. Short ones gain more from being one run.
template <class T>
constexpr int64_t TileStride(int64_t length) {
  return length < 512 ? length : length + kCacheLineBytes / sizeof(T);
}

// Each kernel is called as `kernel(in, out, rows, columns)`, with Rows of In and of Out.
template <class In, class Out>
class Tiles {
 public:
  Tiles(CpuPath path, const TransposedMatrices& shape)
      : path_(path),
        shape_(shape),
        narrows_first_(sizeof(Out) < sizeof(In) && shape.rows >= kShort && shape.columns >= kBand),
        height_(std::min(shape.rows, narrows_first_ ? kLong : kShort)),
        width_(std::min(shape.columns, narrows_first_ ? kShort : kLong)),
        down_(CeilDiv(shape.rows, height_)),
        across_(CeilDiv(shape.columns, width_)) {}

  int64_t count() const { return shape_.count * down_ * across_; }

  // Does the tiles from `begin` to before `end`. If Out is narrower than In, the kernel must treat
  // each element by itself, because it may be given the input's columns as rows.
  template <class Kernel>
  void Run(const In* input, Out* output, int64_t begin, int64_t end, const Kernel& kernel) const {
    if (narrows_first_) return NarrowThenTranspose(input, output, begin, end, kernel);
    const Buffer<In> buffer(height_ * TileStride<In>(width_));
    const Rows<In> copy{buffer.get(), TileStride<In>(width_)};
    for (int64_t index = begin; index < end; ++index) {
      const Tile tile = At(input, output, index);
      Transpose(path_, tile.in, tile.columns, tile.rows, copy);
      kernel(Rows<const In>(copy), tile.out, tile.rows, tile.columns);
    }
  }

 private:
  // A tile's sides, in elements. The kernel runs along the long one. Both are multiples of 64, so
  // no tile splits a block of HiFloat4.
  static constexpr int64_t kShort = 512 / sizeof(In);
  static constexpr int64_t kLong = 2048;
  static constexpr int64_t kBand = 64;

  struct Tile {
    Rows<const In> in;  // Its rows are the tile's columns.
    Rows<Out> out;
    int64_t rows;
    int64_t columns;
  };

  Tile At(const In* input, Out* output, int64_t index) const {
    const int64_t matrix = index / across_ / down_;
    const int64_t row = index / across_ % down_ * height_;
    const int64_t column = index % across_ * width_;
    const Rows<const In> in{input + matrix * shape_.matrix_stride, shape_.column_stride};
    const Rows<Out> out{output + matrix * shape_.rows * shape_.columns, shape_.columns};
    return {in.From(column, row), out.From(row, column), std::min(height_, shape_.rows - row),
            std::min(width_, shape_.columns - column)};
  }

  // This order transposes fewer bytes. The output is written from a band of rows in the level 1
  // cache, because scattered stores to it are slow.
  template <class Kernel>
  void NarrowThenTranspose(const In* input, Out* output, int64_t begin, int64_t end,
                           const Kernel& kernel) const {
    const Buffer<Out> buffer(width_ * TileStride<Out>(height_));
    const Rows<Out> results{buffer.get(), TileStride<Out>(height_)};
    alignas(kCacheLineBytes) Out band_memory[kBand * kShort];
    const Rows<Out> band{band_memory, kShort};
    for (int64_t index = begin; index < end; ++index) {
      const Tile tile = At(input, output, index);
      kernel(tile.in, results, tile.columns, tile.rows);
      for (int64_t first = 0; first < tile.rows; first += kBand) {
        const int64_t rows = std::min(kBand, tile.rows - first);
        Transpose<Out>(path_, results.From(0, first), tile.columns, rows, band);
        for (int64_t i = 0; i < rows; ++i) std::copy_n(band[i], tile.columns, tile.out[first + i]);
      }
    }
  }

  CpuPath path_;
  TransposedMatrices shape_;
  bool narrows_first_;
  int64_t height_;
  int64_t width_;
  int64_t down_;
  int64_t across_;
};

// Turns `kernel(in, out, count)`, for elements that follow each other, into a kernel for tiles.
template <class Kernel>
auto RowByRow(Kernel kernel) {
  return [kernel](auto in, auto out, int64_t rows, int64_t columns) {
    if (in.stride == columns && out.stride == columns) return kernel(in[0], out[0], rows * columns);
    for (int64_t row = 0; row < rows; ++row) kernel(in[row], out[row], columns);
  };
}

}  // namespace amct
