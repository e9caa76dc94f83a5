// Steps that Ascend C kernels share, and what their launch code asks about the chip.
#pragma once

#include <stdexcept>
#include <string>

#include "kernel_operator.h"
#include "tiling/platform/platform_ascendc.h"

namespace amct {

using AscendC::GlobalTensor;
using AscendC::LocalTensor;
using AscendC::RoundMode;
using AscendC::TPosition;

// Two buffers to a queue let the copies overlap the arithmetic.
constexpr uint8_t kBuffers = 2;

// dav-2201 may start a vector instruction before the last one has written its result.
__aicore__ inline void Wait() { AscendC::PipeBarrier<PIPE_V>(); }

// dst = (src << left) >> right, which keeps a run of bits with no mask tensor.
__aicore__ inline void KeepBits(const LocalTensor<int16_t>& dst, const LocalTensor<int16_t>& src,
                                uint16_t left, uint16_t right, int32_t count) {
  const LocalTensor<uint16_t> to = dst.ReinterpretCast<uint16_t>();
  const LocalTensor<uint16_t> from = src.ReinterpretCast<uint16_t>();
  if (left != 0) {
    AscendC::ShiftLeft(to, from, left, count);
    Wait();
  }
  if (right != 0) {
    AscendC::ShiftRight(to, left != 0 ? to : from, right, count);
    Wait();
  }
}

// DataCopyExtParams, because the lengths in DataCopyParams have only 16 bits.
template <typename T>
__aicore__ inline AscendC::DataCopyExtParams OneRun(uint32_t count) {
  return {1, static_cast<uint32_t>(count * sizeof(T)), 0, 0, 0};
}

// Copies elements into a buffer of the queue's, and returns them ready for vector instructions.
template <typename T>
__aicore__ inline LocalTensor<T> Fetch(AscendC::TQue<TPosition::VECIN, 1>& queue,
                                       const GlobalTensor<T>& source,
                                       const AscendC::DataCopyExtParams& runs) {
  const LocalTensor<T> local = queue.AllocTensor<T>();
  const AscendC::DataCopyPadExtParams<T> no_padding{false, 0, 0, 0};
  AscendC::DataCopyPad(local, source, runs, no_padding);
  queue.EnQue(local);
  return queue.DeQue<T>();
}

// Copies a buffer of the queue's out once the vector instructions have filled it, and frees it.
template <typename T>
__aicore__ inline void Deliver(AscendC::TQue<TPosition::VECOUT, 1>& queue,
                               const LocalTensor<T>& filled, const GlobalTensor<T>& destination,
                               const AscendC::DataCopyExtParams& runs) {
  queue.EnQue(filled);
  LocalTensor<T> ready = queue.DeQue<T>();
  AscendC::DataCopyPad(destination, ready, runs);
  queue.FreeTensor(ready);
}

// The rest runs on the host.

struct VectorCores {
  uint32_t count;
  // What a kernel may use of each core's unified buffer (UB).
  uint64_t ub_bytes;
};

inline VectorCores FindVectorCores(const std::string& operator_name) {
  // Some Ascend C calls keep temporaries at the top of the UB.
  constexpr uint64_t kReservedBytes = 8192;
  const auto* chip = platform_ascendc::PlatformAscendCManager::GetInstance();
  if (chip == nullptr) throw std::runtime_error(operator_name + ": CANN cannot describe this chip");
  uint64_t ub_bytes = 0;
  chip->GetCoreMemSize(platform_ascendc::CoreMemType::UB, ub_bytes);
  return {chip->GetCoreNumAiv(), ub_bytes > kReservedBytes ? ub_bytes - kReservedBytes : 0};
}

// A pointer as a kernel's GM_ADDR argument.
inline uint8_t* Address(const void* pointer) {
  return static_cast<uint8_t*>(const_cast<void*>(pointer));
}

}  // namespace amct
