// A libopapi.so that records what torch_npu asks CANN to do, and computes nothing but copies.
//
// Each operator that is launched appends one line of JSON to the file named by OPAPI_LOG. The
// parameters have the order and the names that Huawei documents.
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <functional>
#include <map>
#include <sstream>
#include <string>
#include <vector>

namespace {

using Ints = std::vector<int64_t>;

struct Dtype {
  std::string name;
  int64_t bits;
};

const std::map<int, Dtype> kDtypes = {
    {0, {"float32", 32}}, {1, {"float16", 16}}, {2, {"int8", 8}},       {3, {"int32", 32}},
    {4, {"uint8", 8}},    {9, {"int64", 64}},   {27, {"bfloat16", 16}}, {29, {"int4", 4}},
    {35, {"e5m2", 8}},    {36, {"e4m3", 8}},    {37, {"e8m0", 8}},      {40, {"fp4", 4}},
};

struct Tensor {
  Dtype dtype;
  Ints shape;
  Ints strides;
  char* data;
};

struct Executor {
  std::string record;
  std::function<void()> work;
};

template <class Number>
std::string Json(Number number) {
  std::ostringstream text;
  text << std::boolalpha << number;
  return text.str();
}

std::string Json(const char* text) { return '"' + std::string(text) + '"'; }

std::string Json(const Ints* values) {
  if (values == nullptr) return "null";
  std::string text;
  for (const int64_t value : *values) text += (text.empty() ? "" : ", ") + Json(value);
  return "[" + text + "]";
}

std::string Json(const Tensor* tensor) {
  if (tensor == nullptr) return "null";
  return "{\"dtype\": " + Json(tensor->dtype.name.c_str()) +
         ", \"shape\": " + Json(&tensor->shape) + ", \"strides\": " + Json(&tensor->strides) +
         ", \"address\": " + Json(reinterpret_cast<intptr_t>(tensor->data)) + "}";
}

// `names` lists the values' names, with commas between them.
template <class... Values>
Executor* Prepare(const char* function, const char* names, Values... values) {
  std::string text;
  ((text += (text.empty() ? "" : ", ") + Json(values)), ...);
  return new Executor{"[" + Json(function) + ", " + Json(names) + ", [" + text + "]]", [] {}};
}

int Launch(Executor* executor) {
  executor->work();
  std::ofstream(std::getenv("OPAPI_LOG"), std::ios::app) << executor->record << '\n';
  delete executor;
  return 0;
}

// Both have one shape, and one dtype of whole bytes.
void Copy(const Tensor& to, const Tensor& from) {
  const int64_t size = to.dtype.bits / 8;
  int64_t count = 1;
  for (const int64_t length : to.shape) count *= length;
  const auto element = [size](const Tensor& tensor, int64_t index) {
    char* address = tensor.data;
    for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
      address += index % tensor.shape[axis] * tensor.strides[axis] * size;
      index /= tensor.shape[axis];
    }
    return address;
  };
  for (int64_t i = 0; i < count; ++i) std::memcpy(element(to, i), element(from, i), size);
}

}  // namespace

// An operator is two functions: NAMEGetWorkspaceSize takes the arguments, and NAME launches it.
#define OPERATOR(name, ...)                                                         \
  int name(void*, uint64_t, Executor* executor, void*) { return Launch(executor); } \
  int name##GetWorkspaceSize(__VA_ARGS__, uint64_t* workspace_size, Executor** executor)

#define RECORD(...)    \
  *workspace_size = 0; \
  *executor = Prepare(__func__, #__VA_ARGS__, __VA_ARGS__)

using In = const Tensor*;
using Out = const Tensor*;

extern "C" {

// As in CANN, the offset counts elements of the dtype, even if they have four bits.
Tensor* aclCreateTensor(const int64_t* shape, uint64_t rank, int acl_dtype, const int64_t* strides,
                        int64_t offset, int, const int64_t*, uint64_t, char* storage) {
  const Dtype& dtype = kDtypes.at(acl_dtype);
  return new Tensor{dtype, Ints(shape, shape + rank), Ints(strides, strides + rank),
                    storage + offset * dtype.bits / 8};
}

int aclDestroyTensor(const Tensor* tensor) {
  delete tensor;
  return 0;
}

Ints* aclCreateIntArray(const int64_t* values, uint64_t count) {
  return new Ints(values, values + count);
}

int aclDestroyIntArray(const Ints* values) {
  delete values;
  return 0;
}

// Only a Python float is expected here.
double* aclCreateScalar(const void* value, int acl_dtype) {
  constexpr int kAclDouble = 11;
  if (acl_dtype != kAclDouble) std::abort();
  return new double(*static_cast<const double*>(value));
}

int aclDestroyScalar(const double* scalar) {
  delete scalar;
  return 0;
}

OPERATOR(aclnnRotateQuant, In x, In rotation, In alpha, int64_t axis, const char* roundMode,
         int64_t scaleAlg, double dstTypeMax, bool trans, Out y, Out scale) {
  RECORD(x, rotation, alpha, axis, roundMode, scaleAlg, dstTypeMax, trans, y, scale);
  return 0;
}

OPERATOR(aclnnAlltoAllQuantMatmul, In x1, In x2, In bias, In x1Scale, In x2Scale, In commScale,
         In x1Offset, In x2Offset, const char* group, const Ints* alltoAllAxes, int64_t x1QuantMode,
         int64_t x2QuantMode, int64_t commQuantMode, int64_t commQuantDtype, int64_t x1QuantDtype,
         int64_t groupSize, bool transposeX1, bool transposeX2, Out output, Out alltoAllOut) {
  RECORD(x1, x2, bias, x1Scale, x2Scale, commScale, x1Offset, x2Offset, group, alltoAllAxes,
         x1QuantMode, x2QuantMode, commQuantMode, commQuantDtype, x1QuantDtype, groupSize,
         transposeX1, transposeX2, output, alltoAllOut);
  return 0;
}

OPERATOR(aclnnAlltoAllQuantMatmulV2, In x1, In x2, In bias, In x1Scale, In x2Scale, In commScale,
         In x1Offset, In x2Offset, const char* group, const char* commMode,
         const Ints* alltoAllAxes, int64_t x1QuantMode, int64_t x2QuantMode, int64_t commQuantMode,
         int64_t commQuantDtype, int64_t x1QuantDtype, int64_t groupSize, bool transposeX1,
         bool transposeX2, Out output, Out alltoAllOut) {
  RECORD(x1, x2, bias, x1Scale, x2Scale, commScale, x1Offset, x2Offset, group, commMode,
         alltoAllAxes, x1QuantMode, x2QuantMode, commQuantMode, commQuantDtype, x1QuantDtype,
         groupSize, transposeX1, transposeX2, output, alltoAllOut);
  return 0;
}

OPERATOR(aclnnInplaceCopy, Out self, In src) {
  RECORD(self, src);
  if (self->dtype.name == src->dtype.name) {
    (*executor)->work = [to = *self, from = *src] { Copy(to, from); };
  }
  return 0;
}

OPERATOR(aclnnInplaceFillScalar, Out self, const double* scalar) {
  const double value = *scalar;
  RECORD(self, value);
  return 0;
}

OPERATOR(aclnnIndexSelect, In self, int64_t dim, In index, Out out) {
  RECORD(self, dim, index, out);
  return 0;
}

OPERATOR(aclnnInplaceMul, Out self, In other) {
  RECORD(self, other);
  return 0;
}

// torch_npu multiplies two tensors only if it also finds the operator for a tensor and a number.
OPERATOR(aclnnInplaceMuls, Out self, const void*) {
  RECORD(self);
  return 0;
}

}  // extern "C"
