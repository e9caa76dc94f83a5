// Checks the arguments of all_to_all_quant_matmul, alike for every device.
#pragma once

#include "../../common/quant/call.h"
#include "../op_kernel/quant_matmul.h"

namespace amct::quant {

// They differ only in how torch.compile treats them. _ordering.py says why there are two.
inline constexpr const char* kOverloads[] = {"all_to_all_quant_matmul",
                                             "all_to_all_quant_matmul._unordered"};

// The values of x1_quant_mode and x2_quant_mode, as torch_npu numbers them.
enum QuantMode : int64_t { kPerChannel = 2, kPerToken = 3, kMxBlocks = 6, kDynamicPerToken = 7 };

struct MatmulPlan {
  MatmulFormats formats;
  int64_t world_size;
  c10::SymInt rows;     // m
  c10::SymInt depth;    // W * H, in elements
  c10::SymInt columns;  // N, in elements
};

inline void CheckSettings(const Call& call) {
  const int64_t world_size = call["world_size"].toInt();
  call.Require(world_size == 2 || world_size == 4 || world_size == 8 || world_size == 16,
               "world_size must be 2, 4, 8 or 16, not ", world_size);
  const size_t length = call["hcom"].toStringRef().size();
  call.Require(length >= 1 && length <= 127, "hcom must have 1 to 127 bytes, not ", length);

  for (const char* name :
       {"common_scale", "x1_offset", "x2_offset", "output_scale_dtype", "comm_scale_dtype"}) {
    call.Require(!call.Has(name), name, " is reserved and must be None");
  }
  const int64_t common_mode = call.Int("common_quant_mode", 0);
  call.Require(common_mode == 0, "common_quant_mode must be None or 0, not ", common_mode);
  // "No dtype" is -1 to ACL, and 28 to Huawei's graph engine.
  const int64_t comm_dtype = call.Int("comm_quant_dtype", -1);
  call.Require(comm_dtype == -1 || comm_dtype == 28,
               "comm_quant_dtype must be None, -1 or 28, not ", comm_dtype);

  const std::vector<int64_t> last_two{-2, -1};
  const std::vector<int64_t> axes = call.Get("all2all_axes", last_two);
  call.Require(axes.empty() || axes == last_two, "all2all_axes must be None, [] or [-2, -1], not ",
               c10::IntArrayRef(axes));
  const std::string comm_mode = call.Get<std::string>("comm_mode", "aiv");
  call.Require(comm_mode == "aiv" || comm_mode == "ai_cpu" || comm_mode == "ccu",
               "comm_mode must be None, 'aiv', 'ai_cpu' or 'ccu', not '", comm_mode, "'");
}

inline void CheckGroupSizes(const Call& call, MatmulMode mode) {
  const std::vector<int64_t> sizes = call.Get("group_sizes", std::vector<int64_t>());
  if (sizes.empty()) return;
  const auto in_range = [](int64_t size) { return size >= 0 && size <= 65535; };
  call.Require(sizes.size() == 3 && std::all_of(sizes.begin(), sizes.end(), in_range),
               "group_sizes must be empty or three sizes from 0 to 65535, not ",
               c10::IntArrayRef(sizes));
  const bool fits_mx = sizes[0] <= 1 && sizes[1] <= 1 && (sizes[2] == 0 || sizes[2] == kMxBlock);
  call.Require(mode != MatmulMode::kMx || fits_mx,
               "group_sizes must be [1, 1, 32] for MX, where 0 stands for any of them, not ",
               c10::IntArrayRef(sizes));
}

// What a tensor holds, going by its dtype and by its `<name>_dtype` argument.
inline Format Content(const Call& call, const std::string& name) {
  const c10::ScalarType storage = call.Tensor(name).scalar_type();
  const std::string label = name + "_dtype";
  if (storage == at::kByte) {
    call.Require(call.Has(label), name, " is uint8, so ", label, " must say what it holds");
    return call.Choice(label, {Format::kE4M3, Format::kE5M2, Format::kE2M1, Format::kE8M0});
  }
  const auto format = storage == at::kInt ? Format::kInt4 : FormatOf(storage);
  call.Require(format.has_value(), name, " cannot be ", Name(storage));

  constexpr int64_t kInt32Code = static_cast<int64_t>(at::kInt);  // In torch and ACL alike.
  const int64_t code = call.Int(label, static_cast<int64_t>(storage));
  const bool says_int32 = code == kInt32Code || code == kAclOffset + kInt32Code;
  call.Require((says_int32 ? Format::kInt4 : FormatOfCode(code)) == format, label, " says ",
               DescribeCode(code), ", but ", name, " is ", Name(storage), " and is not converted");
  return *format;
}

inline MatmulMode ReadMode(const Call& call, Format x1, Format x2) {
  const std::pair modes{call.Int("x1_quant_mode", kDynamicPerToken),
                        call.Int("x2_quant_mode", kPerChannel)};
  const auto are = [&](int64_t first, int64_t second) { return modes == std::pair{first, second}; };
  const auto need = [&](bool holds, const char* operands) {
    call.Require(holds, "quant modes (", modes.first, ", ", modes.second, ") need ", operands,
                 ", not x1 of ", Name(x1), " and x2 of ", Name(x2));
  };
  if (are(kDynamicPerToken, kPerChannel)) {
    need(IsHalf(x1) && (IsInteger(x2) || IsFp8(x2)),
         "x1 of float16 or bfloat16 and x2 of int8, int4 or fp8");
    return IsInteger(x2) ? MatmulMode::kDynamicInteger : MatmulMode::kDynamicFp8;
  }
  if (are(kPerToken, kPerChannel)) {
    need(x1 == Format::kInt4 && x2 == Format::kInt4, "both operands of int4, packed in int32");
    return MatmulMode::kStaticInt4;
  }
  call.Require(are(kMxBlocks, kMxBlocks),
               "(x1_quant_mode, x2_quant_mode) must be (7, 2), (3, 2) or (6, 6), not (",
               modes.first, ", ", modes.second, ")");
  need((IsFp8(x1) && IsFp8(x2)) || (x1 == Format::kE2M1 && x2 == x1),
       "both operands of fp8 or both of fp4");
  return MatmulMode::kMx;
}

inline MatmulFormats ReadFormats(const Call& call) {
  MatmulFormats formats;
  formats.x1 = Content(call, "x1");
  formats.x2 = Content(call, "x2");
  formats.mode = ReadMode(call, formats.x1, formats.x2);
  formats.quantised = formats.mode == MatmulMode::kDynamicFp8
                          ? call.Choice("x1_quant_dtype", {Format::kE5M2, Format::kE4M3})
                          : formats.x2;
  formats.y = call.Int("y_dtype", -1) == -1
                  ? Format::kFloat32
                  : call.Choice("y_dtype", {Format::kFloat32, Format::kFloat16, Format::kBFloat16});
  return formats;
}

inline void RequireScale(const Call& call, const std::string& name, Format format,
                         c10::SymIntArrayRef shape) {
  call.Require(call.Has(name), name, " is required: ", Name(format), " of shape ", shape);
  const Format content = Content(call, name);
  call.Require(content == format, name, " must be ", Name(format), ", not ", Name(content));
  call.RequireShape(name, shape);
}

inline void CheckScales(const Call& call, const MatmulPlan& plan) {
  const c10::SymInt batch = plan.rows * plan.world_size;
  const c10::SymInt hidden = plan.depth / plan.world_size;
  switch (plan.formats.mode) {
    case MatmulMode::kDynamicInteger:
      if (call.Has("x1_scale")) RequireScale(call, "x1_scale", plan.formats.x1, {plan.depth});
      break;
    case MatmulMode::kStaticInt4:
      RequireScale(call, "x1_scale", Format::kFloat32, {batch});
      break;
    case MatmulMode::kDynamicFp8:
      call.Require(!call.Has("x1_scale"),
                   "x1_scale must be None with fp8 weights, because this mode has no smoothing "
                   "and computes its own row scales");
      break;
    case MatmulMode::kMx:
      call.Require(hidden % 64 == 0, "H must be divisible by 64 for MX, not ", hidden);
      RequireScale(call, "x1_scale", Format::kE8M0, {batch, hidden / 64, 2});
      RequireScale(call, "x2_scale", Format::kE8M0, {plan.columns, plan.depth / 64, 2});
      return;
  }
  RequireScale(call, "x2_scale", Format::kFloat32, {plan.columns});
}

inline void CheckBias(const Call& call, const MatmulPlan& plan) {
  if (!call.Has("bias")) return;
  const c10::ScalarType type = call.Tensor("bias").scalar_type();
  const bool like_y = IsInteger(plan.formats.x2) && IsHalf(plan.formats.y);
  call.Require(type == at::kFloat || (like_y && FormatOf(type) == plan.formats.y),
               "bias must be float32", like_y ? " or " : "", like_y ? Name(plan.formats.y) : "",
               ", not ", Name(type));
  call.RequireShape("bias", {plan.columns});
}

inline MatmulPlan PlanMatmul(const Call& call) {
  call.RequireOneDevice();
  CheckSettings(call);
  for (const char* name : {"x1", "x2"}) {
    const at::Tensor operand = call.Tensor(name);
    call.Require(operand.dim() == 2 && operand.sym_numel() > 0, name,
                 " must have 2 dimensions and not be empty, but has shape ", operand.sym_sizes());
  }

  const at::Tensor x1 = call.Tensor("x1");
  const at::Tensor x2 = call.Tensor("x2");
  const MatmulFormats formats = ReadFormats(call);
  const int64_t world_size = call["world_size"].toInt();
  // In x2, int4 is packed along N, and fp4 along W * H.
  const bool packs_columns = formats.x2 == Format::kInt4;
  const int64_t columns_in_unit = packs_columns ? ElementsInUnit(formats.x2) : 1;
  const int64_t rows_in_unit = packs_columns ? 1 : ElementsInUnit(formats.x2);
  const MatmulPlan plan{formats, world_size, x1.sym_size(0) / world_size,
                        x1.sym_size(1) * (ElementsInUnit(formats.x1) * world_size),
                        x2.sym_size(1) * columns_in_unit};
  call.Require(x1.sym_size(0) % world_size == 0, "the rows of x1 must be divisible by world_size ",
               world_size, ", not ", x1.sym_size(0));
  call.Require(plan.depth <= 65535, "W * H must be at most 65535, not ", plan.depth);
  call.RequireShape("x2", {plan.depth / rows_in_unit, x2.sym_size(1)});
  CheckScales(call, plan);
  CheckBias(call, plan);
  CheckGroupSizes(call, formats.mode);
  return plan;
}

inline bool WantsExchanged(const Call& call) { return call["all2all_out_flag"].toBool(); }

// What stands for all2all_out when it is not wanted.
inline at::Tensor NoExchanged(const Call& call) { return call.Tensor("x1").new_empty({0}); }

}  // namespace amct::quant
