#include "kernels.h"

namespace op_my_op {

void RunOnCpu(const float* x, const float* y, float* out, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const float difference = x[i] - y[i];
    out[i] = difference * difference;
  }
}

}  // namespace op_my_op
