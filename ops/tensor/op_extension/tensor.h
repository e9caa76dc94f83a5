// A descriptor with its storage, and the ways between that and NumPy. All of it needs the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <memory>

#include "../op_kernel/storage.h"
#include "tensor_desc.h"

namespace amct {

class Tensor {
 public:
  // All three copy. `wanted` may be null.
  static Tensor FromArray(nanobind::handle array, const TensorDesc* wanted);
  static Tensor FromDlpack(nanobind::handle producer, const TensorDesc* wanted);
  static Tensor FromTensor(const Tensor& other, const TensorDesc* wanted);

  const TensorDesc& desc() const { return desc_; }
  int device() const { return storage_->device(); }

  // Whether ToNumpy can do without a copy.
  bool IsViewable() const;

  Tensor CopyTo(int device) const;
  nanobind::object ToNumpy(bool copy) const;
  // An array from which FromArray makes an equal Tensor, if it is given the descriptor.
  nanobind::object ToExactArray() const;
  // An object that shares the storage, and whose __dlpack__ makes the capsule.
  nanobind::object ToDlpackProducer() const;

 private:
  Tensor(TensorDesc desc, std::shared_ptr<Storage> storage)
      : desc_(std::move(desc)), storage_(std::move(storage)) {}

  // An owner for a view, so that the storage outlives the Tensor.
  nanobind::capsule Owner() const;

  TensorDesc desc_;
  std::shared_ptr<Storage> storage_;
};

}  // namespace amct
