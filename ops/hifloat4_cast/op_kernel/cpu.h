// The round trip on one CPU thread. Input and output do not overlap.
#pragma once

#include <cstdint>

#include "cpu_dispatch.h"
#include "format.h"
#include "matrix.h"

namespace amct::hifloat4 {

// T is float, or uint16_t for the bit patterns of `wide`. With float, `wide` is not read.
template <class T>
struct CpuKernel {
  CpuPath path;
  Wide wide;

  // Does `count` blocks that follow each other.
  void DoRows(const T* input, T* output, int64_t count) const;
  // Does `count` neighbouring columns of kBlock rows.
  void DoColumns(Rows<const T> input, Rows<T> output, int64_t count) const;
  // Does the blocks from `begin` to before `end`, counted slab by slab. `columns` is the Layout's.
  void DoBlocks(const T* input, T* output, int64_t columns, int64_t begin, int64_t end) const;
};

// The AVX2 or NEON parts of DoRows and DoColumns. The latter needs at least kFewestColumns, which
// fill a vector.
void FakeQuantRows(Wide wide, const uint16_t* input, uint16_t* output, int64_t count);
void FakeQuantColumns(Wide wide, Rows<const uint16_t> input, Rows<uint16_t> output, int64_t count);
constexpr int64_t kFewestColumns = 16;

}  // namespace amct::hifloat4
