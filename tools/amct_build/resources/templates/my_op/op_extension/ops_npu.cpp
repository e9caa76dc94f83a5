// The NPU kernel's binding. To torch, an NPU is the PrivateUse1 device.
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include "acl/acl.h"
#include "binding.h"
#include "kernels.h"
#include "torch_npu/csrc/core/npu/NPUFormat.h"
#include "torch_npu/csrc/core/npu/NPUStream.h"

namespace op_my_op {

// torch_npu calls a tensor contiguous even when it lies in a blocked format such as FRACTAL_NZ.
static at::Tensor Dense(const at::Tensor& tensor) {
  const int64_t format = at_npu::native::get_npu_format(tensor);
  const bool plain = format == ACL_FORMAT_ND || format == ACL_FORMAT_NCHW ||
                     format == ACL_FORMAT_NHWC || format == ACL_FORMAT_NCDHW;
  return (plain ? tensor : at_npu::native::npu_format_cast(tensor, ACL_FORMAT_ND)).contiguous();
}

static at::Tensor Npu(const at::Tensor& x, const at::Tensor& y) {
  const c10::DeviceGuard guard(x.device());
  at::Tensor out = EmptyResult(x, y);
  if (out.numel() == 0) return out;
  const at::Tensor dense_x = Dense(x), dense_y = Dense(y);
  // `true` drains torch_npu's task queue, which the launch would otherwise overtake.
  void* stream = c10_npu::getCurrentNPUStream().stream(true);
  // `<<<>>>` returns nothing, and leaves its status as the thread's last error. Reading that error
  // clears it, so an earlier call's failure is not taken for this one's.
  aclrtGetLastError(ACL_RT_THREAD_LEVEL);
  LaunchOnNpu(stream, dense_x.const_data_ptr<float>(), dense_y.const_data_ptr<float>(),
              out.mutable_data_ptr<float>(), out.numel());
  const aclError status = aclrtGetLastError(ACL_RT_THREAD_LEVEL);
  TORCH_CHECK(status == ACL_SUCCESS, "my_op: the kernel launch failed with ACL error ", status);
  return out;
}

TORCH_LIBRARY_IMPL(amct, PrivateUse1, m) { m.impl("my_op", &Npu); }

}  // namespace op_my_op
