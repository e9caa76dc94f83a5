// npu.h over AscendCL.
#include <acl/acl.h>

#include <cstdio>
#include <mutex>
#include <stdexcept>
#include <string>

#include "npu.h"

namespace amct::npu {
namespace {

void Check(aclError status, const char* call, int device) {
  if (status != ACL_SUCCESS) {
    throw std::runtime_error(std::string(call) + " failed on npu:" + std::to_string(device) +
                             " with ACL error " + std::to_string(status));
  }
}

// ACL must be initialised once in a process, and torch_npu or the application may have done so.
// There is no aclFinalize, because they may still use ACL after the last Tensor has gone.
void Initialize(int device) {
  static std::mutex mutex;
  static bool done = false;
  const std::lock_guard lock(mutex);
  if (done) return;
  const aclError status = aclInit(nullptr);
  if (status != ACL_ERROR_REPEAT_INITIALIZE) Check(status, "aclInit", device);
  done = true;
}

// Makes a device current for a scope. torch_npu remembers which device it gave each thread, so a
// change left behind would send its work to the wrong one.
class OnDevice {
 public:
  explicit OnDevice(int device) {
    if (aclrtGetCurrentContext(&previous_) != ACL_SUCCESS) previous_ = nullptr;
    Check(aclrtSetDevice(device), "aclrtSetDevice", device);
  }
  OnDevice(const OnDevice&) = delete;
  ~OnDevice() {
    if (previous_) aclrtSetCurrentContext(previous_);
  }

 private:
  aclrtContext previous_ = nullptr;
};

}  // namespace

void* Allocate(int device, size_t bytes) {
  Initialize(device);
  const OnDevice scope(device);
  void* data = nullptr;
  if (bytes) Check(aclrtMalloc(&data, bytes, ACL_MEM_MALLOC_HUGE_FIRST), "aclrtMalloc", device);
  return data;
}

void Free(int device, void* data) noexcept {
  if (!data) return;
  try {
    const OnDevice scope(device);
    Check(aclrtFree(data), "aclrtFree", device);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "amct_ops.tensor: leaked device memory: %s\n", error.what());
  }
}

void Copy(int device, void* to, const void* from, size_t bytes, Direction direction) {
  const aclrtMemcpyKind kind = direction == Direction::kToDevice ? ACL_MEMCPY_HOST_TO_DEVICE
                               : direction == Direction::kToHost ? ACL_MEMCPY_DEVICE_TO_HOST
                                                                 : ACL_MEMCPY_DEVICE_TO_DEVICE;
  const OnDevice scope(device);
  Check(aclrtMemcpy(to, bytes, from, bytes, kind), "aclrtMemcpy", device);
}

}  // namespace amct::npu
