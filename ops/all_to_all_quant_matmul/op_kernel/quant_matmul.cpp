#include "quant_matmul.h"

#include <algorithm>
#include <vector>

#include "../../common/quant/rows.h"
#include "activations.h"
#include "weights.h"

namespace amct::quant {
namespace {

// Less work than this, in elements, is not worth waking another thread for.
constexpr int64_t kGrain = 1 << 14;
// Rows that share one decoding of x2. More would push their sums out of the cache.
constexpr int64_t kBlockHeight = 64 * kTileRows;

// Applies scales and bias to part of a row of sums, and stores it in y.
template <class Isa, class Sum>
void FinishRow(Isa isa, const QuantMatmulJob& job, const Sum* sums, float row_scale, int64_t row,
               int64_t column, int64_t width) {
  float values[kBlockWidth];
  std::copy_n(sums, width, values);
  const auto add_bias = [&] {
    if (job.bias == nullptr) return;
    for (int64_t j = 0; j < width; ++j) values[j] += job.bias[column + j];
  };

  const MatmulMode mode = job.formats.mode;
  if (mode == MatmulMode::kDynamicFp8) add_bias();
  if (mode != MatmulMode::kMx) {
    const float* scales = static_cast<const float*>(job.x2_scale) + column;
    for (int64_t j = 0; j < width; ++j) values[j] = values[j] * row_scale * scales[j];
  }
  if (mode != MatmulMode::kDynamicFp8) add_bias();

  const int64_t offset = row * job.columns + column;
  if (job.formats.y == Format::kFloat32) {
    std::copy_n(values, width, static_cast<float*>(job.y) + offset);
  } else {
    Narrow(isa, job.formats.y, values, width, static_cast<uint16_t*>(job.y) + offset);
  }
}

template <class T>
void Compute(const QuantMatmulJob& job, CpuPath path, ParallelFor parallel_for) {
  const int64_t stride = PaddedStride(job.depth);
  const Buffer<T> left(job.rows * stride);
  const Rows<T> a{left.get(), stride};
  std::vector<float> row_scales(job.rows);
  parallel_for(job.rows, CeilDiv(kGrain, job.depth), [&](int64_t begin, int64_t end) {
    const Buffer<float> scratch(2 * job.depth);
    Vectorised(path, [&](auto isa) {
      for (int64_t row = begin; row < end; ++row) {
        row_scales[row] = PrepareRow(isa, job, row, scratch.get(), a[row]);
      }
    });
  });

  const int64_t height = CeilDiv(job.rows, CeilDiv(job.rows, kBlockHeight));
  const int64_t strips = CeilDiv(job.columns, kBlockWidth);
  parallel_for(CeilDiv(job.rows, height) * strips, 1, [&](int64_t begin, int64_t end) {
    Weights<T> weights(job, path);
    const Buffer<SumOf<T>> buffer(height * kBlockWidth);
    const Rows<SumOf<T>> sums{buffer.get(), kBlockWidth};
    for (int64_t task = begin; task < end; ++task) {
      const int64_t first = task / strips * height;
      const int64_t rows = std::min(height, job.rows - first);
      const int64_t column = task % strips * kBlockWidth;
      const int64_t width = std::min(kBlockWidth, job.columns - column);
      for (int64_t k = 0; k < job.depth; k += kBlockDepth<T>) {
        const Block block{k, std::min(kBlockDepth<T>, job.depth - k), column, width};
        weights.AddProduct(a.From(first, k), rows, block, sums);
      }
      Vectorised(path, [&](auto isa) {
        for (int64_t i = 0; i < rows; ++i) {
          FinishRow(isa, job, sums[i], row_scales[first + i], first + i, column, width);
        }
      });
    }
  });
}

}  // namespace

void QuantMatmul(const QuantMatmulJob& job, CpuPath path, ParallelFor parallel_for) {
  if (IsInteger(job.formats.x2)) {
    Compute<int16_t>(job, path, parallel_for);
  } else {
    Compute<float>(job, path, parallel_for);
  }
}

}  // namespace amct::quant
