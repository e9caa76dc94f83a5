// out[i] = (x[i] - y[i])^2. Kernels include nothing of torch's, so they compile in a moment.
#pragma once

#include <cstdint>

namespace op_my_op {

void RunOnCpu(const float* x, const float* y, float* out, int64_t count);

// The pointers are to device memory, and `count` is positive.
void LaunchOnNpu(void* stream, const float* x, const float* y, float* out, int64_t count);

}  // namespace op_my_op
