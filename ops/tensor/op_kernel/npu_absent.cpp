// npu.h for --soc cpu, which has no toolkit to link.
#include <stdexcept>

#include "npu.h"

namespace amct::npu {

constexpr char kAbsent[] = "this amct_ops was built with --soc cpu, so it cannot reach an NPU";

void* Allocate(int, size_t) { throw std::runtime_error(kAbsent); }
void Free(int, void*) noexcept {}
void Copy(int, void*, const void*, size_t, Direction) { throw std::runtime_error(kAbsent); }

}  // namespace amct::npu
