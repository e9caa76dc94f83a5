// The NPU kernels.
#include <ATen/ops/from_blob.h>
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include <map>
#include <mutex>
#include <utility>

#include "binding.h"
#include "cpu.h"
#include "npu.h"
#include "torch_npu/csrc/core/npu/NPUFormat.h"
#include "torch_npu/csrc/core/npu/NPUStream.h"

namespace amct::hifloat8 {
namespace {

// The first call for a table and device copies it there and waits, so every stream may read it.
template <typename Table>
const void* OnDevice(const Table& table, at::Device device) {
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

// torch_npu calls a tensor contiguous even when it lies in a blocked format such as FRACTAL_NZ.
at::Tensor Dense(const at::Tensor& input) {
  const int64_t format = at_npu::native::get_npu_format(input);
  const bool plain = format == ACL_FORMAT_ND || format == ACL_FORMAT_NCHW ||
                     format == ACL_FORMAT_NHWC || format == ACL_FORMAT_NCDHW;
  return (plain ? input : at_npu::native::npu_format_cast(input, ACL_FORMAT_ND)).contiguous();
}

template <typename In, typename Out, typename Table>
void Cast(const Table& table, const at::Tensor& input, const at::Tensor& output) {
  if (input.numel() == 0) return;
  const at::Tensor dense = Dense(input);
  const void* device_table = OnDevice(table, input.device());
  // `true` drains torch_npu's task queue, which our launch would otherwise overtake.
  void* stream = c10_npu::getCurrentNPUStream().stream(true);
  CastOnNpu(stream, device_table, static_cast<const In*>(dense.const_data_ptr()),
            static_cast<Out*>(output.mutable_data_ptr()), dense.numel());
}

at::Tensor EncodeNpu(const at::Tensor& input) {
  const c10::DeviceGuard guard(input.device());
  at::Tensor codes = EmptyCodes(input);
  Cast<uint16_t, uint8_t>(GetEncodeTable(WideOf(input)), input, codes);
  return codes;
}

at::Tensor DecodeNpu(const at::Tensor& input, std::optional<at::ScalarType> dtype) {
  const c10::DeviceGuard guard(input.device());
  at::Tensor values = EmptyValues(input, dtype);
  Cast<uint8_t, uint16_t>(GetDecodeTable(WideOf(values)), input, values);
  return values;
}

}  // namespace

TORCH_LIBRARY_IMPL(amct, PrivateUse1, m) {
  m.impl("encode_to_hifloat8", &EncodeNpu);
  m.impl("decode_from_hifloat8", &DecodeNpu);
}

}  // namespace amct::hifloat8
