// Lends torch's threads to the kernels, as a ParallelFor.
#pragma once

#include <ATen/Parallel.h>

#include "matmul.h"

namespace amct::quant {

inline void OnTorchThreads(int64_t count, int64_t grain, const RangeTask& task) {
  at::parallel_for(0, count, grain, task);
}

}  // namespace amct::quant
