// The casts on one CPU thread, and the tables that the portable and NPU kernels look up.
#pragma once

#include <array>
#include <cstdint>

#include "cpu_dispatch.h"
#include "format.h"

namespace amct::hifloat8 {

// Indexed by a value's low 15 bits; WithSign completes the code.
using EncodeTable = std::array<uint8_t, 1 << 15>;
using DecodeTable = std::array<uint16_t, 1 << 8>;

const EncodeTable& GetEncodeTable(Wide wide);
const DecodeTable& GetDecodeTable(Wide wide);

void CastOnCpu(CpuPath path, Wide wide, const uint16_t* values, uint8_t* codes, int64_t count);
void CastOnCpu(CpuPath path, Wide wide, const uint8_t* codes, uint16_t* values, int64_t count);

// The AVX2 or NEON halves of the above. They cast whole vectors, and return how many elements.
int64_t CastVectors(Wide wide, const uint16_t* values, uint8_t* codes, int64_t count);
int64_t CastVectors(Wide wide, const uint8_t* codes, uint16_t* values, int64_t count);

}  // namespace amct::hifloat8
