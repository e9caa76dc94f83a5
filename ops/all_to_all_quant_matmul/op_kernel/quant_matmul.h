// The CPU kernel of all_to_all_quant_matmul: all that follows the exchange.
#pragma once

#include <cstdint>

#include "../../common/quant/matmul.h"

namespace amct::quant {

enum class MatmulMode { kDynamicInteger, kStaticInt4, kDynamicFp8, kMx };

struct MatmulFormats {
  MatmulMode mode;
  Format x1;
  Format x2;
  Format quantised;  // What the dynamic modes turn x1 into.
  Format y;
};

// The arguments have been checked. Every array but x2 is contiguous.
struct QuantMatmulJob {
  MatmulFormats formats;
  int64_t rows;     // m
  int64_t depth;    // W * H, in elements however they are packed. Even, because W is.
  int64_t columns;  // N, in elements too.
  const void* a;
  // Smoothing (`depth` of a's type, or null), a float for each row, or MX scales for each row.
  const void* a_scale;
  const void* x2;
  int64_t x2_row_stride;  // In units of storage: an int32 for int4, and otherwise a byte.
  int64_t x2_column_stride;
  const void* x2_scale;
  const float* bias;  // May be null.
  void* y;
};

void QuantMatmul(const QuantMatmulJob& job, CpuPath path, ParallelFor parallel_for);

}  // namespace amct::quant
