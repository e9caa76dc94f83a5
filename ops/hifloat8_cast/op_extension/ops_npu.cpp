// The NPU kernels.
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include "binding.h"
#include "cpu.h"
#include "npu.h"
#include "npu_binding.h"

namespace amct::hifloat8 {
namespace {

template <typename In, typename Out, typename Table>
void Cast(const char* name, const Table& table, const at::Tensor& input, const at::Tensor& output) {
  if (input.numel() == 0) return;
  const at::Tensor dense = Dense(input);
  const void* device_table = TableOnDevice(table, input.device());
  const auto* from = static_cast<const In*>(dense.const_data_ptr());
  auto* to = static_cast<Out*>(output.mutable_data_ptr());
  LaunchChecked(name,
                [&](void* stream) { CastOnNpu(stream, device_table, from, to, dense.numel()); });
}

at::Tensor EncodeNpu(const at::Tensor& input) {
  const c10::DeviceGuard guard(input.device());
  at::Tensor codes = EmptyCodes(input);
  Cast<uint16_t, uint8_t>("encode_to_hifloat8", GetEncodeTable(WideOf(input)), input, codes);
  return codes;
}

at::Tensor DecodeNpu(const at::Tensor& input, std::optional<at::ScalarType> dtype) {
  const c10::DeviceGuard guard(input.device());
  at::Tensor values = EmptyValues(input, dtype);
  Cast<uint8_t, uint16_t>("decode_from_hifloat8", GetDecodeTable(WideOf(values)), input, values);
  return values;
}

}  // namespace

TORCH_LIBRARY_IMPL(amct, PrivateUse1, m) {
  m.impl("encode_to_hifloat8", &EncodeNpu);
  m.impl("decode_from_hifloat8", &DecodeNpu);
}

}  // namespace amct::hifloat8
