// Memory on an NPU. Every function but Free throws std::runtime_error when it fails.
#pragma once

#include <cstddef>

namespace amct::npu {

enum class Direction { kToDevice, kToHost, kWithinDevice };

// Null for no bytes, though the device must still exist.
void* Allocate(int device, size_t bytes);
void Free(int device, void* data) noexcept;
void Copy(int device, void* to, const void* from, size_t bytes, Direction direction);

}  // namespace amct::npu
