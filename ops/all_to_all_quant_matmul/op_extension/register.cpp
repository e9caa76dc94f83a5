// The schema of all_to_all_quant_matmul, and its CPU and Meta kernels.
#include <torch/library.h>

#include "../../common/quant/threads.h"
#include "exchange.h"
#include "plan.h"

namespace amct::quant {
namespace {

at::Tensor EmptyY(const at::Tensor& x1, const MatmulPlan& plan) {
  return x1.new_empty_symint({plan.rows, plan.columns},
                             x1.options().dtype(ScalarTypeOf(plan.formats.y)));
}

Outputs OnMeta(Call& call) {
  const MatmulPlan plan = PlanMatmul(call);
  const at::Tensor x1 = call.Tensor("x1");
  if (!WantsExchanged(call)) return {EmptyY(x1, plan), NoExchanged(call)};
  return {EmptyY(x1, plan), x1.new_empty_symint({plan.rows, x1.sym_size(1) * plan.world_size})};
}

// The part of x1_scale that goes with this rank's rows.
at::Tensor OwnScale(c10d::ProcessGroup& group, MatmulMode mode, const at::Tensor& scale,
                    int64_t rows) {
  if (mode == MatmulMode::kMx) return Exchange(group, scale);
  if (mode != MatmulMode::kStaticInt4) return Contiguous(scale);
  return scale.narrow(0, group.getRank() * rows, rows).contiguous();
}

const void* Data(const at::Tensor& tensor) {
  return tensor.defined() ? tensor.const_data_ptr() : nullptr;
}

Outputs OnCpu(Call& call) {
  // All that this rank can check alone comes before any communication.
  const MatmulPlan plan = PlanMatmul(call);
  const CpuPath path = SelectCpuPath();
  const auto group = FindGroup(call);
  RequireSameX1(call, *group, plan.formats.x1);

  const at::Tensor a = Exchange(*group, call.Tensor("x1"));
  const at::Tensor a_scale =
      OwnScale(*group, plan.formats.mode, call.Tensor("x1_scale"), a.size(0));
  const at::Tensor x2 = call.Tensor("x2");
  const at::Tensor x2_scale = Contiguous(call.Tensor("x2_scale"));
  const at::Tensor bias =
      call.Has("bias") ? call.Tensor("bias").to(at::kFloat).contiguous() : at::Tensor();
  const at::Tensor y = EmptyY(a, plan);

  QuantMatmulJob job;
  job.formats = plan.formats;
  job.rows = y.size(0);
  job.depth = plan.depth.expect_int();
  job.columns = y.size(1);
  job.a = Data(a);
  job.a_scale = Data(a_scale);
  job.x2 = Data(x2);
  job.x2_row_stride = x2.stride(0);
  job.x2_column_stride = x2.stride(1);
  job.x2_scale = Data(x2_scale);
  job.bias = static_cast<const float*>(Data(bias));
  job.y = y.data_ptr();
  QuantMatmul(job, path, OnTorchThreads);
  return {y, WantsExchanged(call) ? a : NoExchanged(call)};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(amct, library) {
  const std::string signature =
      "(Tensor x1, Tensor x2, str hcom, int world_size, *, "
      "bool all2all_out_flag=True, Tensor? bias=None, Tensor? x1_scale=None, "
      "Tensor? x2_scale=None, Tensor? common_scale=None, Tensor? x1_offset=None, "
      "Tensor? x2_offset=None, int? x1_quant_mode=None, int? x2_quant_mode=None, "
      "int? common_quant_mode=None, int[]? group_sizes=None, int[]? all2all_axes=None, "
      "int? comm_quant_dtype=None, int? x1_quant_dtype=None, int? x1_dtype=None, "
      "int? x2_dtype=None, int? x1_scale_dtype=None, int? x2_scale_dtype=None, "
      "int? output_scale_dtype=None, int? comm_scale_dtype=None, int? y_dtype=None, "
      "str? comm_mode=None) -> (Tensor, Tensor)";
  for (const char* name : kOverloads) {
    library.def((name + signature).c_str(), {at::Tag::pt2_compliant_tag});
    RegisterKernels<OnCpu, OnMeta>(library, name);
  }
}

}  // namespace amct::quant
