// Hands a call on to torch_npu's operator of the same name.
#pragma once

#include <ATen/core/Tensor.h>
#include <acl/acl_base.h>

#include <algorithm>
#include <cctype>
#include <string>

#include "call.h"

namespace amct::quant {

enum class Family { kA2, kA3, kA5, kOther };

struct Chip {
  std::string name;
  Family family;
};

// Asked at run time, because a wheel for one SOC also loads on the others of its arch.
inline Chip CurrentChip(const Call& call) {
  const char* name = aclrtGetSocName();
  call.Require(name != nullptr, "CANN reports no NPU");
  std::string lower = name;
  for (char& letter : lower) letter = std::tolower(static_cast<unsigned char>(letter));
  const auto starts = [&](const std::string& prefix) { return lower.rfind(prefix, 0) == 0; };
  // A plain Ascend910B is of the generation before A2.
  if (starts("ascend910b") && lower != "ascend910b") return {name, Family::kA2};
  if (starts("ascend910_93")) return {name, Family::kA3};
  return {name, starts("ascend950") ? Family::kA5 : Family::kOther};
}

// We take two codes for each dtype, but torch_npu understands some dtypes by one of them only.
inline int64_t TorchNpuCode(Format format) {
  const Dtype& dtype = DtypeOf(format);
  const bool acl_only = format == Format::kE2M1 || format == Format::kE8M0;
  return acl_only ? kAclOffset + dtype.acl : dtype.scalar_type;
}

// Arguments are matched by name, since torch_npu's schemas change between its releases.
inline Outputs CallTorchNpu(const Call& call) {
  const std::string name = "npu_" + call.name();
  constexpr const char* kAdvice = "; torch_npu 2.13 has it";
  const auto op = c10::Dispatcher::singleton().findSchema({"npu::" + name, ""});
  call.Require(op.has_value(), "the installed torch_npu has no ", name, kAdvice);

  const std::vector<c10::Argument>& theirs = op->schema().arguments();
  std::vector<std::optional<c10::IValue>> values;
  for (const c10::Argument& argument : theirs) values.push_back(argument.default_value());
  for (const c10::Argument& ours : call.schema().arguments()) {
    const auto index = op->schema().argumentIndexWithName(ours.name());
    if (index && *theirs[*index].type() == *ours.type()) {
      values[*index] = call[ours.name()];
      continue;
    }
    const c10::IValue& value = call[ours.name()];
    const bool unused = value.isNone() || (!value.isTensor() && ours.default_value() == value);
    call.Require(unused, "the installed torch_npu's ", name, " does not take `", ours.type()->str(),
                 " ", ours.name(), "`", kAdvice);
  }

  torch::jit::Stack stack;
  for (size_t i = 0; i < values.size(); ++i) {
    call.Require(values[i].has_value(), "the installed torch_npu's ", name,
                 " needs an argument that this wheel does not know: ", theirs[i].name());
    stack.push_back(*values[i]);
  }
  op->callBoxed(stack);
  const auto output = [&](int i) {
    return stack.at(i).isNone() ? at::Tensor() : stack[i].toTensor();
  };
  return {output(0), output(1)};
}

}  // namespace amct::quant
