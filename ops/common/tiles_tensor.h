// Between torch's tensors and tiles.h.
#pragma once

#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <c10/util/SmallVector.h>

#include <optional>

#include "tiles.h"

namespace amct {

// Recognises layouts such as x.T, x.mT and channels_last, if their matrices are worth a tile each.
inline std::optional<TransposedMatrices> AsTransposed(const at::Tensor& tensor) {
  if (tensor.is_contiguous()) return std::nullopt;
  struct Axis {
    int64_t size, stride;
  };
  c10::SmallVector<Axis, 8> axes;
  for (int64_t i = 0; i < tensor.dim(); ++i) {
    const Axis axis{tensor.size(i), tensor.stride(i)};
    if (axis.size == 1) continue;
    const bool continues = !axes.empty() && axes.back().stride == axis.size * axis.stride;
    axes.push_back({continues ? axes.pop_back_val().size * axis.size : axis.size, axis.stride});
  }
  if (axes.size() == 2) axes.insert(axes.begin(), Axis{1, 0});

  if (axes.size() != 3 || axes[1].stride != 1) return std::nullopt;
  const TransposedMatrices shape{axes[0].size, axes[1].size, axes[2].size, axes[0].stride,
                                 axes[2].stride};

  // torch copies a batch of small or thin matrices faster, but not a single one.
  const int64_t size = tensor.itemsize();
  const bool fills_vectors = shape.rows * size >= 32 && shape.columns * size >= 16;
  const bool large = fills_vectors && shape.rows * shape.columns >= 256;
  return shape.count == 1 || large ? std::optional(shape) : std::nullopt;
}

// Runs the kernel on torch's threads, each of which gets at least about `grain` elements.
template <class In, class Out, class Kernel>
void ForAllTiles(CpuPath path, const TransposedMatrices& shape, const at::Tensor& input,
                 const at::Tensor& output, int64_t grain, const Kernel& kernel) {
  const auto* from = static_cast<const In*>(input.const_data_ptr());
  auto* to = static_cast<Out*>(output.mutable_data_ptr());
  const Tiles<In, Out> tiles(path, shape);
  const int64_t fewest_tiles = grain * tiles.count() / input.numel();
  at::parallel_for(0, tiles.count(), fewest_tiles,
                   [&](int64_t begin, int64_t end) { tiles.Run(from, to, begin, end, kernel); });
}

}  // namespace amct
