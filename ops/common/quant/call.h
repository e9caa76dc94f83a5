// One call of a boxed torch kernel. Reading the arguments by name lets the CPU, Meta and NPU
// kernels share their checks without each spelling out a long signature.
#pragma once

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/stack.h>
#include <torch/library.h>

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "dtypes.h"

namespace amct::quant {

using Outputs = std::pair<at::Tensor, at::Tensor>;

class Call {
 public:
  Call(const c10::FunctionSchema& schema, torch::jit::Stack& stack)
      : schema_(schema), values_(torch::jit::pop(stack, schema.arguments().size())) {}

  const c10::FunctionSchema& schema() const { return schema_; }

  // Without the namespace.
  std::string name() const { return schema_.name().substr(schema_.name().rfind(':') + 1); }

  const c10::IValue& operator[](std::string_view name) const { return values_[Index(name)]; }
  void Set(std::string_view name, c10::IValue value) { values_[Index(name)] = std::move(value); }
  bool Has(std::string_view name) const { return !(*this)[name].isNone(); }

  // Undefined for None.
  at::Tensor Tensor(std::string_view name) const {
    return Has(name) ? (*this)[name].toTensor() : at::Tensor();
  }

  template <class T>
  T Get(std::string_view name, T if_none) const {
    return Has(name) ? (*this)[name].to<T>() : if_none;
  }
  int64_t Int(std::string_view name, int64_t if_none) const { return Get(name, if_none); }

  template <class... Parts>
  [[noreturn]] void Fail(const Parts&... parts) const {
    C10_THROW_ERROR(Error, c10::str(name(), ": ", parts...));
  }

  template <class... Parts>
  void Require(bool holds, const Parts&... parts) const {
    if (!holds) Fail(parts...);
  }

  // A dtype argument that must be one of `allowed`. None means the first.
  Format Choice(std::string_view name, std::initializer_list<Format> allowed) const {
    if (!Has(name)) return *allowed.begin();
    const int64_t code = (*this)[name].toInt();
    const auto chosen = std::find(allowed.begin(), allowed.end(), FormatOfCode(code));
    if (chosen != allowed.end()) return *chosen;
    std::string names;
    for (const Format& format : allowed) {
      names += names.empty() ? "" : &format + 1 == allowed.end() ? " or " : ", ";
      names += Name(format);
    }
    Fail(name, " must be ", names, ", not ", DescribeCode(code));
  }

  void RequireShape(std::string_view name, c10::SymIntArrayRef shape) const {
    const at::Tensor tensor = Tensor(name);
    Require(tensor.sym_sizes() == shape, name, " must have shape ", shape, ", not ",
            tensor.sym_sizes());
  }

  void RequireOneDevice() const {
    const c10::Device device = values_[0].toTensor().device();
    for (size_t i = 1; i < values_.size(); ++i) {
      if (!values_[i].isTensor()) continue;
      const c10::Device other = values_[i].toTensor().device();
      Require(other == device, schema_.arguments()[i].name(), " is on ", other, ", but ",
              schema_.arguments()[0].name(), " is on ", device);
    }
  }

 private:
  size_t Index(std::string_view name) const { return schema_.argumentIndexWithName(name).value(); }

  const c10::FunctionSchema& schema_;
  std::vector<c10::IValue> values_;
};

inline void Push(torch::jit::Stack& stack, at::Tensor output) {
  torch::jit::push(stack, std::move(output));
}

inline void Push(torch::jit::Stack& stack, Outputs outputs) {
  torch::jit::push(stack, std::move(outputs.first), std::move(outputs.second));
}

// A kernel takes a Call, and returns one tensor or Outputs.
template <auto kKernel>
void RunKernel(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  Call call(op.schema(), *stack);
  Push(*stack, kKernel(call));
}

template <auto kKernel>
torch::CppFunction Boxed() {
  return torch::CppFunction::makeFromBoxedFunction<RunKernel<kKernel>>();
}

// The Autograd kernel. Without one, outputs would claim a gradient that nothing computes.
inline void WithoutGradient(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                            torch::jit::Stack* stack) {
  const at::AutoDispatchBelowADInplaceOrView guard;
  op.redispatchBoxed(keys & c10::after_ADInplaceOrView_keyset, stack);
}

template <auto kOnCpu, auto kOnMeta>
void RegisterKernels(torch::Library& library, const char* name) {
  library.impl(name, c10::DispatchKey::CPU, Boxed<kOnCpu>());
  library.impl(name, c10::DispatchKey::Meta, Boxed<kOnMeta>());
  library.impl(name, c10::DispatchKey::Autograd,
               torch::CppFunction::makeFromBoxedFunction<WithoutGradient>());
}

// Tensor::contiguous, also for None and for the one-byte dtypes that torch cannot copy.
inline at::Tensor Contiguous(const at::Tensor& tensor) {
  if (!tensor.defined() || tensor.is_contiguous()) return tensor;
  if (tensor.itemsize() > 1) return tensor.contiguous();
  return tensor.view(at::kByte).contiguous().view(tensor.scalar_type());
}

}  // namespace amct::quant
