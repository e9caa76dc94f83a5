// The schema of rotate_quant, and its CPU and Meta kernels.
#include <torch/library.h>

#include "../../common/quant/threads.h"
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

}  // namespace

TORCH_LIBRARY_FRAGMENT(amct, library) {
  library.def(
      "rotate_quant(Tensor x, Tensor rotation, *, Tensor? alpha=None, int? dst_dtype=None, "
      "int? axis=-1, str? round_mode=\"rint\", int? scale_alg=0, float? dst_type_max=0.0, "
      "bool? transpose_y=False) -> (Tensor, Tensor)",
      {at::Tag::pt2_compliant_tag});
  RegisterKernels<OnCpu, OnMeta>(library, "rotate_quant");
}

}  // namespace amct::quant
