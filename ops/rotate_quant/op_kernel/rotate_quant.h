// The CPU kernel of rotate_quant.
#pragma once

#include <cstdint>

#include "../../common/quant/matmul.h"

namespace amct::quant {

// The values of scale_alg. An MX scale is rounded down, or up so that the largest magnitude fits.
constexpr int kScaleDown = 0;
constexpr int kScaleUpForFp8 = 1;
constexpr int kScaleUpForFp4 = 2;

struct MxOptions {
  float alpha = 1;  // Each block is clamped to this share of its largest magnitude, in (0, 1].
  int scale_alg = kScaleDown;
  double type_max = 0;  // What a scale that is rounded up fits the largest magnitude under.
  Rounding rounding = Rounding::kNearestEven;
};

// All arrays are contiguous, and the arguments have been checked.
struct RotateQuantJob {
  Format input;
  Format output;
  MxOptions mx;
  int64_t rows;
  int64_t columns;   // N
  int64_t order;     // K
  int64_t matrices;  // 1 or N / K
  const uint16_t* x;
  const uint16_t* rotation;
  uint8_t* y;
  void* scale;  // A float for each row, or an even number of e8m0 bytes.
};

void RotateQuant(const RotateQuantJob& job, CpuPath path, ParallelFor parallel_for);

}  // namespace amct::quant
