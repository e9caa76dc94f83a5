#include "tensor.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstring>
#include <optional>
#include <stdexcept>

namespace nb = nanobind;
using namespace nb::literals;

namespace amct {
namespace {

// Below this, getting the GIL back can take longer than the copy.
constexpr size_t kLongCopy = 1 << 16;

std::shared_ptr<Storage> Copy(const void* source, int source_device, size_t bytes, int device) {
  std::optional<nb::gil_scoped_release> release;
  if (bytes >= kLongCopy || source_device != kHost || device != kHost) release.emplace();
  return Storage::Copy(source, source_device, bytes, device);
}

const TypeInfo* TypeOf(nb::handle dtype) {
  const auto kind = nb::cast<std::string>(dtype.attr("kind"));
  const auto name = kind == "U" || kind == "S" ? "str" : nb::cast<std::string>(dtype.attr("name"));
  for (const TypeInfo& info : kTypes) {
    if (name == info.numpy_name && nb::cast<bool>(dtype.attr("isnative"))) return &info;
  }
  throw std::runtime_error(std::string("a Tensor cannot hold dtype ") + nb::str(dtype).c_str());
}

TensorDesc Reconcile(const TensorDesc& found, const TensorDesc* wanted) {
  if (!wanted) return found;
  const bool bits = found.Is(DataType::kUint16) && wanted->Is(DataType::kBfloat16);
  if (found.shape != wanted->shape || (found.info != wanted->info && !bits)) {
    throw std::runtime_error(std::string(found.shape == wanted->shape ? "dtype" : "shape") +
                             " mismatch: the data is " + found.ToString() +
                             ", but tensor_desc is " + wanted->ToString());
  }
  return *wanted;
}

// Strings are stored one after another, each as a size_t length and that many bytes of UTF-8.
std::shared_ptr<Storage> PackStrings(nb::handle array) {
  std::string packed;
  for (nb::handle item : array.attr("ravel")().attr("tolist")()) {
    const nb::object text =
        nb::isinstance<nb::bytes>(item) ? item.attr("decode")() : nb::borrow(item);
    const auto utf8 = nb::cast<nb::bytes>(text.attr("encode")());
    const size_t size = utf8.size();
    packed.append(reinterpret_cast<const char*>(&size), sizeof size).append(utf8.c_str(), size);
  }
  return Copy(packed.data(), kHost, packed.size(), kHost);
}

nb::list UnpackStrings(const Storage& storage) {
  nb::list items;
  const char* next = static_cast<const char*>(storage.data());
  for (const char* end = next + storage.bytes(); next < end;) {
    size_t size;
    std::memcpy(&size, next, sizeof size);
    items.append(nb::str(next + sizeof size, size));
    next += sizeof size + size;
  }
  return items;
}

}  // namespace

Tensor Tensor::FromArray(nb::handle array, const TensorDesc* wanted) {
  const TensorDesc found{TypeOf(array.attr("dtype")),
                         nb::cast<std::vector<size_t>>(array.attr("shape"))};
  const TensorDesc desc = Reconcile(found, wanted);
  if (!nb::cast<bool>(array.attr("flags").attr("c_contiguous"))) {
    throw std::runtime_error("the array is not C-contiguous; pass numpy.ascontiguousarray(data)");
  }
  if (desc.Is(DataType::kString)) return {desc, PackStrings(array)};

  // Asked for plain bytes, NumPy also exports types that have no buffer format, such as bfloat16.
  Py_buffer buffer;
  if (PyObject_GetBuffer(array.ptr(), &buffer, PyBUF_SIMPLE)) throw nb::python_error();
  const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> release(&buffer, PyBuffer_Release);
  return {desc, Copy(buffer.buf, kHost, buffer.len, kHost)};
}

Tensor Tensor::FromTensor(const Tensor& other, const TensorDesc* wanted) {
  return Tensor(Reconcile(other.desc_, wanted), other.storage_).CopyTo(other.device());
}

Tensor Tensor::CopyTo(int target) const {
  if (target != kHost && desc_.Is(DataType::kString)) {
    throw std::runtime_error("a DT_STRING Tensor cannot leave the host");
  }
  return {desc_, Copy(storage_->data(), device(), storage_->bytes(), target)};
}

nb::object Tensor::ToNumpy(bool copy) const {
  if (!copy && (device() != kHost || desc_.Is(DataType::kString))) {
    throw std::runtime_error(std::string("NumPy cannot view a Tensor ") +
                             (device() == kHost ? "of DT_STRING" : "on an NPU") +
                             "; pass copy=True");
  }
  const nb::object numpy = nb::module_::import_("numpy");
  if (desc_.Is(DataType::kString)) {
    return numpy.attr("array")(UnpackStrings(*storage_), "str").attr("reshape")(desc_.shape);
  }
  const bool widen = desc_.Is(DataType::kBfloat16);
  if (device() != kHost || (copy && !widen)) return CopyTo(kHost).ToNumpy(false);

  nb::object flat = nb::ndarray<nb::numpy, uint8_t>(storage_->data(), {storage_->bytes()}, Owner())
                        .cast()
                        .attr("view")(widen ? "uint16" : desc_.info->numpy_name);
  if (widen)
    flat = numpy.attr("left_shift")(flat, 16, "dtype"_a = "uint32").attr("view")("float32");
  return flat.attr("reshape")(desc_.shape);
}

nb::object Tensor::ToDlpackProducer() const {
  if (desc_.Is(DataType::kString)) throw nb::buffer_error("DLPack has no type for DT_STRING");
  if (device() != kHost) throw nb::buffer_error("DLPack needs a host Tensor; call to('cpu') first");
  const nb::dlpack::dtype dtype{static_cast<uint8_t>(desc_.info->code),
                                static_cast<uint8_t>(8 * desc_.info->bytes), 1};
  return nb::ndarray<nb::array_api>(storage_->data(), desc_.shape.size(), desc_.shape.data(),
                                    Owner(), nullptr, dtype, nb::device::cpu::value)
      .cast();
}

nb::capsule Tensor::Owner() const {
  using Share = std::shared_ptr<Storage>;
  return {new Share(storage_), [](void* share) noexcept { delete static_cast<Share*>(share); }};
}

}  // namespace amct
