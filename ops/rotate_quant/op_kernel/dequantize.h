// The CPU kernel of dequantize.
#pragma once

#include <cstdint>

#include "../../common/quant/matmul.h"

namespace amct::quant {

// All arrays are contiguous, and the arguments have been checked.
struct DequantizeJob {
  Format input;
  Format output;
  int64_t rows;
  int64_t columns;  // N, in elements
  const uint8_t* y;
  const void* scale;  // A float for each row, or an even number of e8m0 bytes.
  void* values;
};

void Dequantize(const DequantizeJob& job, CpuPath path, ParallelFor parallel_for);

// Writes what the bytes 0 to 255 stand for: two values each for a four-bit format, or else one.
void DecodeEveryByte(Format format, float* table);

}  // namespace amct::quant
