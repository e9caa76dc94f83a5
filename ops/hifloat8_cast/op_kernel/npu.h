// Launches of the Ascend C kernel. Pointers are to device memory, and `count` is positive.
#pragma once

#include <cstdint>

namespace amct::hifloat8 {

// `table` is a copy of the EncodeTable for the values' type.
void CastOnNpu(void* stream, const void* table, const uint16_t* values, uint8_t* codes,
               int64_t count);
// `table` is a copy of the DecodeTable for the values' type.
void CastOnNpu(void* stream, const void* table, const uint8_t* codes, uint16_t* values,
               int64_t count);

}  // namespace amct::hifloat8
