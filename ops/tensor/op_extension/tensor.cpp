#include "tensor.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <stdexcept>

namespace nb = nanobind;

namespace amct {
namespace {

// Below this, getting the GIL back can take longer than the copy.
constexpr size_t kLongCopy = 1 << 16;

// Python ends a daemon thread that asks for the GIL during exit by unwinding it, which aborts the
// process in C++ frames. So this parks the thread, and the file avoids calls that drop the GIL.
class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  ~WithoutGil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      for (;;) pause();
    }
  }

 private:
  PyThreadState* state_;
};

std::shared_ptr<Storage> Copy(const void* source, int source_device, size_t bytes, int device) {
  std::optional<WithoutGil> release;
  if (bytes >= kLongCopy || source_device != kHost || device != kHost) release.emplace();
  return Storage::Copy(source, source_device, bytes, device);
}

// The name under which kTypes would list a dtype. dtype.name is slow, and runs Python code.
std::string NameOf(nb::handle dtype) {
  const auto name = nb::cast<std::string>(dtype.attr("type").attr("__name__"));
  // "str" is the type of NumPy 2's StringDType. PackStrings checks the items of an object array.
  if (name == "bytes_" || name == "object_" || name == "str") return "str_";
  if (name == "bool_") return "bool";
  if (name == "longlong") return "int64";
  if (name == "ulonglong") return "uint64";
  return name;
}

const TypeInfo* TypeOf(nb::handle dtype) {
  const std::string name = NameOf(dtype);
  for (const TypeInfo& info : kTypes) {
    if (name == info.numpy_name && nb::cast<bool>(dtype.attr("isnative"))) return &info;
  }
  throw std::runtime_error(std::string("a Tensor cannot hold dtype ") + nb::str(dtype).c_str());
}

nb::dlpack::dtype DlpackTypeOf(const TypeInfo& info) {
  return {static_cast<uint8_t>(info.code), static_cast<uint8_t>(8 * info.bytes), 1};
}

const TypeInfo* TypeOf(nb::dlpack::dtype dtype) {
  for (const TypeInfo& info : kTypes) {
    if (info.type != DataType::kString && dtype == DlpackTypeOf(info)) return &info;
  }
  throw std::runtime_error("a Tensor cannot hold the DLPack dtype with code " +
                           std::to_string(dtype.code) + " and " + std::to_string(dtype.bits) +
                           " bits");
}

// Only the newer capsules can hold read-only data, and only newer producers know the keyword.
nb::object CapsuleOf(nb::handle producer) {
  try {
    return producer.attr("__dlpack__")(nb::arg("max_version") = nb::make_tuple(1, 0));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
  }
  return producer.attr("__dlpack__")();
}

bool IsContiguous(const nb::ndarray<nb::ro>& array) {
  if (array.size() == 0) return true;
  int64_t stride = 1;
  for (size_t axis = array.ndim(); axis-- > 0;) {
    if (array.shape(axis) != 1 && array.stride(axis) != stride) return false;
    stride *= array.shape(axis);
  }
  return true;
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
    if (!nb::isinstance<nb::str>(item) && !nb::isinstance<nb::bytes>(item)) {
      throw std::runtime_error(
          std::string("a Tensor cannot hold dtype object with an item of type ") +
          nb::inst_name(item).c_str() + "; only str and bytes");
    }
    const nb::object text =
        nb::isinstance<nb::bytes>(item) ? item.attr("decode")() : nb::borrow(item);
    const auto utf8 = nb::cast<nb::bytes>(text.attr("encode")());
    const size_t size = utf8.size();
    packed.append(reinterpret_cast<const char*>(&size), sizeof size).append(utf8.c_str(), size);
  }
  return Copy(packed.data(), kHost, packed.size(), kHost);
}

std::shared_ptr<Storage> WidenBfloat16(const Storage& storage) {
  const size_t count = storage.bytes() / sizeof(uint16_t);
  auto wide = std::make_shared<Storage>(count * sizeof(float), kHost);
  const auto* from = static_cast<const uint16_t*>(storage.data());
  std::transform(from, from + count, static_cast<uint32_t*>(wide->data()),
                 [](uint32_t bits) { return bits << 16; });
  return wide;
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

// An array of dtype str would drop a NUL at the end of a string.
nb::object StringArray(const nb::list& items) {
  const nb::str nul("\0", 1);
  bool ends_in_nul = false;
  for (nb::handle item : items) ends_in_nul |= nb::cast<bool>(item.attr("endswith")(nul));
  return nb::module_::import_("numpy").attr("array")(items, ends_in_nul ? "object" : "str");
}

}  // namespace

Tensor Tensor::FromArray(nb::handle array, const TensorDesc* wanted) {
  const TensorDesc found{TypeOf(array.attr("dtype")),
                         nb::cast<std::vector<size_t>>(array.attr("shape"))};
  const TensorDesc desc = Reconcile(found, wanted);
  if (desc.Is(DataType::kString)) return {desc, PackStrings(array)};
  if (!nb::cast<bool>(array.attr("flags").attr("c_contiguous"))) {
    throw std::runtime_error("the array is not C-contiguous; pass numpy.ascontiguousarray(data)");
  }

  // Asked for plain bytes, NumPy also exports types that have no buffer format, such as bfloat16.
  Py_buffer buffer;
  if (PyObject_GetBuffer(array.ptr(), &buffer, PyBUF_SIMPLE)) throw nb::python_error();
  const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> release(&buffer, PyBuffer_Release);
  return {desc, Copy(buffer.buf, kHost, buffer.len, kHost)};
}

Tensor Tensor::FromDlpack(nb::handle producer, const TensorDesc* wanted) {
  // torch may keep a negation pending, and its capsule would then hold the wrong signs.
  const nb::object resolved =
      nb::hasattr(producer, "resolve_neg") ? producer.attr("resolve_neg")() : nb::borrow(producer);
  nb::ndarray<nb::ro> array;
  if (!nb::try_cast(CapsuleOf(resolved), array, /*convert=*/false) || !array.is_valid()) {
    throw nb::type_error("data.__dlpack__() gave no DLPack capsule that can be read");
  }
  if (array.device_type() != nb::device::cpu::value) {
    throw std::runtime_error("data is not in host memory; pass data.cpu()");
  }
  if (array.data() == nullptr && array.size() != 0) {
    throw std::runtime_error("data has a shape but no memory");
  }
  const TensorDesc found{TypeOf(array.dtype()),
                         {array.shape_ptr(), array.shape_ptr() + array.ndim()}};
  const TensorDesc desc = Reconcile(found, wanted);
  if (!IsContiguous(array)) {
    throw std::runtime_error("data is not C-contiguous; pass data.contiguous()");
  }
  return {desc, Copy(array.data(), kHost, array.nbytes(), kHost)};
}

Tensor Tensor::FromTensor(const Tensor& other, const TensorDesc* wanted) {
  return Tensor(Reconcile(other.desc_, wanted), other.storage_).CopyTo(other.device());
}

bool Tensor::IsViewable() const {
  return device() == kHost && !desc_.Is(DataType::kString) && !desc_.Is(DataType::kBfloat16);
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
  if (desc_.Is(DataType::kString)) {
    return StringArray(UnpackStrings(*storage_)).attr("reshape")(desc_.shape);
  }
  if (device() == kHost && desc_.Is(DataType::kBfloat16)) {
    return Tensor({&InfoOf(DataType::kFloat), desc_.shape}, WidenBfloat16(*storage_))
        .ToNumpy(false);
  }
  if (copy) return CopyTo(kHost).ToNumpy(false);
  const nb::object bytes =
      nb::ndarray<nb::numpy, uint8_t>(storage_->data(), {storage_->bytes()}, Owner()).cast();
  return bytes.attr("view")(desc_.info->numpy_name).attr("reshape")(desc_.shape);
}

nb::object Tensor::ToExactArray() const {
  if (desc_.Is(DataType::kBfloat16)) {
    return Tensor({&InfoOf(DataType::kUint16), desc_.shape}, storage_).ToExactArray();
  }
  return ToNumpy(/*copy=*/!IsViewable());
}

nb::object Tensor::ToDlpackProducer() const {
  if (desc_.Is(DataType::kString)) throw nb::buffer_error("DLPack has no type for DT_STRING");
  if (device() != kHost) throw nb::buffer_error("DLPack needs a host Tensor; call to('cpu') first");
  const nb::dlpack::dtype dtype = DlpackTypeOf(*desc_.info);
  return nb::ndarray<nb::array_api>(storage_->data(), desc_.shape.size(), desc_.shape.data(),
                                    Owner(), nullptr, dtype, nb::device::cpu::value)
      .cast();
}

nb::capsule Tensor::Owner() const {
  using Share = std::shared_ptr<Storage>;
  return {new Share(storage_), [](void* share) noexcept { delete static_cast<Share*>(share); }};
}

}  // namespace amct
