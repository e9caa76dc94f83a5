// The round trip on one CPU thread. Input and output do not overlap.
#pragma once

#include <cstdint>

#include "cpu_dispatch.h"
#include "format.h"

namespace amct::hifloat4 {

// Does the blocks from `begin` to before `end`, counted slab by slab. `columns` is the Layout's.
void FakeQuantOnCpu(CpuPath path, Wide wide, const uint16_t* input, uint16_t* output,
                    int64_t columns, int64_t begin, int64_t end);

// The AVX2 or NEON parts of the above. For `count` blocks that follow each other:
void FakeQuantRows(Wide wide, const uint16_t* input, uint16_t* output, int64_t count);
// For `count` neighbouring columns of a slab whose rows are `stride` apart. There are at least
// kFewestColumns, which fill a vector.
void FakeQuantColumns(Wide wide, const uint16_t* input, uint16_t* output, int64_t count,
                      int64_t stride);
constexpr int64_t kFewestColumns = 16;

}  // namespace amct::hifloat4
