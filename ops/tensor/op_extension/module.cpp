// The Python classes. Arguments arrive as handles and are checked here, because nanobind would
// take an int for a DataType or a bool for a size, and its errors do not say which one is wrong.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <charconv>

#include "tensor.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace amct {
namespace {

constexpr int kDlpackExtensionDevice = 12;

void Require(bool holds, const char* rule, nb::handle value) {
  if (!holds) nb::raise_type_error("%s, not %s", rule, Py_TYPE(value.ptr())->tp_name);
}

[[noreturn]] void RejectValue(const char* format, nb::handle value) {
  throw nb::value_error(nb::str(format).format(value).c_str());
}

TensorDesc ParseDesc(nb::handle dtype, nb::handle shape) {
  DataType type{};
  Require(nb::try_cast(dtype, type, /*convert=*/false), "dtype must be a DataType", dtype);
  Require(nb::isinstance<nb::list>(shape) || nb::isinstance<nb::tuple>(shape),
          "shape must be a list or tuple", shape);
  TensorDesc desc{&InfoOf(type), {}};
  int64_t bytes = desc.info->bytes;
  for (nb::handle item : nb::tuple(shape)) {
    Require(PyIndex_Check(item.ptr()) && !PyBool_Check(item.ptr()), "shape must hold ints", item);
    int overflow;
    const int64_t size = PyLong_AsLongLongAndOverflow(item.ptr(), &overflow);
    if (PyErr_Occurred()) throw nb::python_error();
    if (size < 0 && overflow <= 0) RejectValue("shape {} has a negative dimension", shape);
    // As in NumPy, a zero does not excuse the other dimensions.
    if (overflow || __builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes)) {
      RejectValue("the size of shape {} overflows 63 bits", shape);
    }
    desc.shape.push_back(size);
  }
  return desc;
}

Tensor ParseTensor(nb::handle data, nb::handle desc) {
  Require(desc.is_none() || nb::isinstance<TensorDesc>(desc),
          "tensor_desc must be a TensorDesc or None", desc);
  const TensorDesc* wanted = desc.is_none() ? nullptr : nb::cast<const TensorDesc*>(desc);
  if (nb::isinstance<Tensor>(data))
    return Tensor::FromTensor(nb::cast<const Tensor&>(data), wanted);
  const nb::object numpy = nb::module_::import_("numpy");
  if (nb::isinstance(data, numpy.attr("ndarray"))) {
    // A subclass may redefine the attributes that say how much memory there is.
    return Tensor::FromArray(numpy.attr("asarray")(data), wanted);
  }
  Require(nb::hasattr(data, "__dlpack__"), "data must be an ndarray or a Tensor, or support DLPack",
          data);
  return Tensor::FromDlpack(data, wanted);
}

int ParseDevice(nb::handle device) {
  Require(nb::isinstance<nb::str>(device), "device must be a str", device);
  const std::string name = nb::cast<std::string>(device);
  if (name == "cpu") return kHost;
  int number = -1;
  if (name.rfind("npu:", 0) == 0) std::from_chars(&name[4], &name[name.size()], number);
  if (number < 0 || name != "npu:" + std::to_string(number)) {
    RejectValue("device must be 'cpu' or 'npu:N', not {!r}", device);
  }
  return number;
}

std::string DeviceName(const Tensor& tensor) {
  return tensor.device() == kHost ? "cpu" : "npu:" + std::to_string(tensor.device());
}

nb::object Numpy(const Tensor& tensor, nb::handle copy) {
  Require(PyBool_Check(copy.ptr()), "copy must be a bool", copy);
  return tensor.ToNumpy(copy.is(Py_True));
}

// NumPy's protocol: copy=None copies only if it must, and copy=False raises ValueError then.
nb::object AsArray(const Tensor& tensor, nb::handle dtype, std::optional<bool> copy) {
  const bool view_only = copy == false;
  if (view_only && !tensor.IsViewable()) {
    throw nb::value_error(("copy=False, but NumPy cannot view a Tensor of " +
                           std::string(tensor.desc().info->name) + " on " + DeviceName(tensor))
                              .c_str());
  }
  const nb::object array = tensor.ToNumpy(copy == true || !tensor.IsViewable());
  const nb::object converted = nb::module_::import_("numpy").attr("asarray")(array, dtype);
  if (view_only && !array.attr("dtype").equal(converted.attr("dtype"))) {
    RejectValue("copy=False, but dtype {} needs a copy", converted.attr("dtype"));
  }
  return converted;
}

// For pickle and copy. The state includes a subclass's attributes.
nb::tuple Reduce(nb::pointer_and_handle<Tensor> self) {
  const Tensor& tensor = *self.p;
  const nb::object attributes = nb::getattr(self.h, "__dict__", nb::dict());
  const nb::tuple state = nb::make_tuple(tensor.ToExactArray(), TensorDesc(tensor.desc()),
                                         DeviceName(tensor), attributes);
  const nb::object make_empty = nb::module_::import_("copyreg").attr("__newobj__");
  return nb::make_tuple(make_empty, nb::make_tuple(self.h.type()), state);
}

void SetState(nb::pointer_and_handle<Tensor> self, nb::tuple state) {
  const Tensor on_host = ParseTensor(state[0], state[1]);
  const int device = ParseDevice(state[2]);
  for (const auto [name, value] : nb::cast<nb::dict>(state[3])) nb::setattr(self.h, name, value);
  new (self.p) Tensor(device == kHost ? on_host : on_host.CopyTo(device));
}

nb::object Dlpack(const Tensor& tensor, nb::handle stream, nb::handle max_version,
                  nb::handle dl_device, std::optional<bool> copy) {
  if (!stream.is_none()) throw nb::buffer_error("a Tensor has no stream; pass stream=None");
  const Tensor source = copy.value_or(false) ? tensor.CopyTo(tensor.device()) : tensor;
  return source.ToDlpackProducer().attr("__dlpack__")("max_version"_a = max_version,
                                                      "dl_device"_a = dl_device);
}

std::pair<int, int> DlpackDevice(const Tensor& tensor) {
  if (tensor.device() == kHost) return {nb::device::cpu::value, 0};
  return {kDlpackExtensionDevice, tensor.device()};
}

nb::str Describe(const Tensor& tensor) {
  const bool copy = tensor.device() != kHost || tensor.desc().Is(DataType::kString);
  return nb::str("Tensor({!s},tensor_desc={})")
      .format(tensor.ToNumpy(copy), tensor.desc().ToString());
}

}  // namespace

NB_MODULE(_tensor, module) {
  // A Tensor that is still alive at exit is the program's business.
  nb::set_leak_warnings(false);

  nb::enum_<DataType> types(module, "DataType", "The type of a Tensor's elements.");
  for (const TypeInfo& info : kTypes) types.value(info.name, info.type);

  nb::class_<TensorDesc>(module, "TensorDesc", "An element type and a shape.")
      .def(
          "__init__",
          [](TensorDesc* self, nb::handle dtype, nb::handle shape) {
            new (self) TensorDesc(ParseDesc(dtype, shape));
          },
          "dtype"_a.none(), "shape"_a.none())
      .def_prop_ro("dtype", [](const TensorDesc& desc) { return desc.info->type; })
      .def_prop_ro("shape", [](const TensorDesc& desc) { return desc.shape; })
      .def("__eq__", &TensorDesc::operator==, nb::is_operator())
      .def("__hash__", [](const TensorDesc& desc) { return nb::hash(nb::cast(desc.ToString())); })
      .def("__reduce__",
           [](nb::pointer_and_handle<TensorDesc> self) {
             return nb::make_tuple(self.h.type(),
                                   nb::make_tuple(self.p->info->type, self.p->shape));
           })
      .def("__repr__", &TensorDesc::ToString);

  nb::class_<Tensor>(module, "Tensor", "A copy of an array or a tensor, in storage of its own.")
      .def(
          "__init__",
          [](Tensor* self, nb::handle data, nb::handle desc) {
            new (self) Tensor(ParseTensor(data, desc));
          },
          "data"_a.none(), "tensor_desc"_a = nb::none())
      .def_prop_ro("tensor_desc", &Tensor::desc, nb::rv_policy::copy)
      .def_prop_ro("device", DeviceName, "'cpu' or 'npu:N'.")
      .def("numpy", Numpy, "copy"_a.none() = false,
           "Return a writable view, or a copy. DT_BF16 always gives a new float32 array.")
      .def(
          "to",
          [](const Tensor& self, nb::handle device) { return self.CopyTo(ParseDevice(device)); },
          "device"_a.none(), "Return a copy on 'cpu' or 'npu:N'.")
      .def("__array__", AsArray, "dtype"_a = nb::none(), "copy"_a = nb::none())
      .def("__reduce__", Reduce)
      .def("__setstate__", SetState, "state"_a)
      .def("__dlpack__", Dlpack, nb::kw_only(), "stream"_a = nb::none(),
           "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack_device__", DlpackDevice)
      .def("__repr__", Describe);
}

}  // namespace amct
