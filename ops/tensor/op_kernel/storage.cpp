#include "storage.h"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <new>

#include "npu.h"

namespace amct {
namespace {

constexpr size_t kCacheLine = 64;
constexpr size_t kHugePage = 2 << 20;

// Never null, since NumPy takes a null pointer as a request to allocate.
void* AllocateOnHost(size_t bytes) {
  // Filling a new block costs more in page faults than in copying, unless its pages are huge.
  const bool huge = bytes >= 2 * kHugePage;
  void* data = nullptr;
  if (posix_memalign(&data, huge ? kHugePage : kCacheLine, bytes ? bytes : 1)) {
    throw std::bad_alloc();
  }
  if (huge) madvise(data, bytes, MADV_HUGEPAGE);
  return data;
}

}  // namespace

Storage::Storage(size_t bytes, int device)
    : data_(device == kHost ? AllocateOnHost(bytes) : npu::Allocate(device, bytes)),
      bytes_(bytes),
      device_(device) {}

Storage::~Storage() {
  if (device_ == kHost) {
    std::free(data_);
  } else {
    npu::Free(device_, data_);
  }
}

std::shared_ptr<Storage> Storage::Copy(const void* source, int source_device, size_t bytes,
                                       int device) {
  if (source_device != kHost && device != kHost && source_device != device) {
    // A direct copy needs peer access, which not every pair of NPUs has.
    return Copy(Copy(source, source_device, bytes, kHost)->data(), kHost, bytes, device);
  }
  auto copy = std::make_shared<Storage>(bytes, device);
  if (bytes == 0) return copy;
  if (device != kHost) {
    npu::Copy(device, copy->data(), source, bytes,
              source_device == kHost ? npu::Direction::kToDevice : npu::Direction::kWithinDevice);
  } else if (source_device != kHost) {
    npu::Copy(source_device, copy->data(), source, bytes, npu::Direction::kToHost);
  } else {
    std::memcpy(copy->data(), source, bytes);
  }
  return copy;
}

}  // namespace amct
