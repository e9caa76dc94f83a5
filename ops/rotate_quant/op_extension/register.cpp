// The schemas of rotate_quant and dequantize, and their CPU and Meta kernels.
#include <torch/library.h>

#include "../../common/quant/threads.h"
#include "dequantize_plan.h"
#include "plan.h"

namespace amct::quant {
namespace {

Outputs OnMeta(Call& call) { return EmptyOutputs(PlanRotateQuant(call)); }

Outputs OnCpu(Call& call) {
  const RotatePlan plan = PlanRotateQuant(call);
  const at::Tensor x = plan.x.contiguous();
  const at::Tensor rotation = plan.rotation.contiguous();
  const Outputs outputs = EmptyOutputs(plan);

  RotateQuantJob job;
  job.input = plan.input;
  job.output = plan.output;
  job.mx = plan.mx;
  const float alpha = plan.alpha.defined() ? plan.alpha.item<float>() : 0;
  if (alpha > 0 && alpha < 1) job.mx.alpha = alpha;
  job.columns = x.size(-1);
  job.rows = x.numel() / job.columns;
  job.order = rotation.size(-1);
  job.matrices = rotation.dim() == 3 ? rotation.size(0) : 1;
  job.x = static_cast<const uint16_t*>(x.const_data_ptr());
  job.rotation = static_cast<const uint16_t*>(rotation.const_data_ptr());
  job.y = static_cast<uint8_t*>(outputs.first.data_ptr());
  job.scale = outputs.second.data_ptr();
  RotateQuant(job, SelectCpuPath(), OnTorchThreads);
  return outputs;
}

at::Tensor DequantizeOnMeta(Call& call) { return EmptyValues(PlanDequantize(call)); }

at::Tensor DequantizeOnCpu(Call& call) {
  const DequantizePlan plan = PlanDequantize(call);
  const at::Tensor y = Contiguous(plan.y);
  const at::Tensor scale = Contiguous(plan.scale);
  const at::Tensor values = EmptyValues(plan);

  DequantizeJob job;
  job.input = plan.input;
  job.output = plan.output;
  job.columns = values.size(-1);
  job.rows = values.numel() / job.columns;
  job.y = static_cast<const uint8_t*>(y.const_data_ptr());
  job.scale = scale.const_data_ptr();
  job.values = values.data_ptr();
  Dequantize(job, SelectCpuPath(), OnTorchThreads);
  return values;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(amct, library) {
  library.def(
      "rotate_quant(Tensor x, Tensor rotation, *, Tensor? alpha=None, int? dst_dtype=None, "
      "int? axis=-1, str? round_mode=\"rint\", int? scale_alg=0, float? dst_type_max=0.0, "
      "bool? transpose_y=False) -> (Tensor, Tensor)",
      {at::Tag::pt2_compliant_tag});
  RegisterKernels<OnCpu, OnMeta>(library, "rotate_quant");

  library.def("dequantize(Tensor y, Tensor scale, int? dtype=None) -> Tensor",
              {at::Tag::pt2_compliant_tag});
  RegisterKernels<DequantizeOnCpu, DequantizeOnMeta>(library, "dequantize");
}

}  // namespace amct::quant
