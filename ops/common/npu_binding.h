// What a torch binding needs in order to launch an Ascend C kernel of its own.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/from_blob.h>
#include <acl/acl.h>

#include <map>
#include <mutex>
#include <utility>

#include "torch_npu/csrc/core/npu/NPUFormat.h"
#include "torch_npu/csrc/core/npu/NPUStream.h"

namespace amct {

// torch_npu calls a tensor contiguous even when it lies in a blocked format such as FRACTAL_NZ.
inline at::Tensor Dense(const at::Tensor& input) {
  const int64_t format = at_npu::native::get_npu_format(input);
  const bool plain = format == ACL_FORMAT_ND || format == ACL_FORMAT_NCHW ||
                     format == ACL_FORMAT_NHWC || format == ACL_FORMAT_NCDHW;
  return (plain ? input : at_npu::native::npu_format_cast(input, ACL_FORMAT_ND)).contiguous();
}

// Returns the device's copy of a table that lives as long as the process. The first call for a
// table and device copies it there and waits, so every stream may read it.
template <typename Table>
const void* TableOnDevice(const Table& table, at::Device device) {
  static std::mutex mutex;
  // Never destroyed: at exit, torch_npu's allocator may be gone first.
  static auto& copies = *new std::map<std::pair<const Table*, at::DeviceIndex>, at::Tensor>;
  const std::lock_guard lock(mutex);
  at::Tensor& copy = copies[{&table, device.index()}];
  if (!copy.defined()) {
    const int64_t bytes = sizeof(table);
    copy = at::from_blob(const_cast<Table*>(&table), {bytes}, at::kByte).to(device);
  }
  return copy.const_data_ptr();
}

// Calls `launch(stream)` with the current stream, and raises if CANN refused the kernel.
template <typename Function>
void LaunchChecked(const char* operator_name, Function launch) {
  // `true` drains torch_npu's task queue, which our launch would otherwise overtake.
  void* stream = c10_npu::getCurrentNPUStream().stream(true);
  // `<<<>>>` returns nothing, and leaves its status as the thread's last error. Reading that error
  // clears it, so an earlier call's failure is not taken for this one's.
  aclrtGetLastError(ACL_RT_THREAD_LEVEL);
  launch(stream);
  const aclError status = aclrtGetLastError(ACL_RT_THREAD_LEVEL);
  TORCH_CHECK(status == ACL_SUCCESS, operator_name, ": the kernel launch failed with ACL error ",
              status, "; CANN's log, by default in ~/ascend/log, has the cause");
}

}  // namespace amct
