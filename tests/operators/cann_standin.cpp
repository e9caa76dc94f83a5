// A stand-in for the CANN libraries under ONNX Runtime's CANN provider, against Huawei's headers.
//
// It logs calls and computes nothing: every compiled model has one float input, and copies it to
// its one output. Device memory is host memory. It has two devices, and reads these variables:
//
//   CANN_LOG    the file that gets one line for each logged call: the function, then key=value
//   CANN_FAIL   the name of a logged function that must fail, or an input such as x:1,2 that
//               must not compile
#include <acl/acl.h>
#include <acl/acl_op_compiler.h>
#include <graph/graph.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>
#include <mutex>
#include <sstream>

struct aclDataBuffer {
  void* data;
  size_t size;
};
struct aclTensorDesc {};
struct aclopAttr {};
struct aclmdlDataset {
  std::vector<aclDataBuffer*> buffers;
};
struct aclmdlDesc {
  std::vector<int64_t> shape;
};

namespace {

using Options = std::map<ge::AscendString, ge::AscendString>;
constexpr int kDevices = 2;
constexpr int kFailure = 500002;

// Never freed: the provider still calls in while the process exits.
std::mutex& mutex = *new std::mutex;
auto& models = *new std::map<uint32_t, aclmdlDesc>;
uint32_t next_model = 0;
std::atomic<uintptr_t> streams{0};
thread_local int device = 0;

// Logs a call, and returns its status.
int record(const std::string& function, const std::string& details = "") {
  std::lock_guard lock(mutex);
  std::ofstream(getenv("CANN_LOG"), std::ios::app)
      << function + " pid=" + std::to_string(getpid()) + " device=" + std::to_string(device) +
             details + "\n";
  const char* failing = getenv("CANN_FAIL");
  return failing && function == failing ? kFailure : 0;
}

std::string describe(const Options& options) {
  std::string text;
  for (const auto& [key, value] : options) {
    text += std::string(" ") + key.GetString() + "=" + value.GetString();
  }
  return text;
}

// A compiled model is only the text of its input's shape, such as "x:2,3".
void load(std::string compiled, uint32_t* id) {
  std::replace(compiled.begin(), compiled.end(), ',', ' ');
  std::istringstream sizes(compiled.substr(compiled.rfind(':') + 1));
  aclmdlDesc model;
  for (int64_t size; sizes >> size;) model.shape.push_back(size);
  std::lock_guard lock(mutex);
  *id = next_model++;
  models[*id] = model;
}

size_t bytes(const aclmdlDesc* model) {
  size_t total = sizeof(float);
  for (int64_t size : model->shape) total *= size;
  return total;
}

template <typename T>
aclError destroy(const T* object) {
  delete object;
  return 0;
}

}  // namespace

namespace ge {

// The headers that torch_npu carries lack this one.
struct ModelBufferData {
  std::shared_ptr<uint8_t> data;
  uint64_t length;
};

AscendString::AscendString(const char* const name) : name_(std::make_shared<std::string>(name)) {}
const char* AscendString::GetString() const { return name_->c_str(); }
bool AscendString::operator<(const AscendString& other) const { return *name_ < *other.name_; }
Graph::Graph(const char*) {}

graphStatus aclgrphParseONNXFromMem(const char*, size_t, const Options&, Graph&) {
  return record(__func__);
}
graphStatus aclgrphBuildInitialize(Options& options) { return record(__func__, describe(options)); }
void aclgrphBuildFinalize() {}

graphStatus aclgrphBuildModel(const Graph&, const Options& options, ModelBufferData& model) {
  const char* shape = options.at("input_shape").GetString();
  model.data.reset(reinterpret_cast<uint8_t*>(strdup(shape)), free);
  model.length = strlen(shape);
  const char* failing = getenv("CANN_FAIL");
  if (failing && !strcmp(failing, shape)) return kFailure;
  return record(__func__, describe(options));
}

graphStatus aclgrphSaveModel(const char* name, const ModelBufferData& model) {
  std::ofstream(std::string(name) + ".om") << model.data.get();
  return record(__func__);
}

}  // namespace ge

aclError aclInit(const char*) {
  static std::atomic<bool> done{false};
  const int status = done.exchange(true) ? ACL_ERROR_REPEAT_INITIALIZE : 0;
  record(__func__, " status=" + std::to_string(status));
  return status;
}
aclError aclFinalize() { return record(__func__); }
const char* aclGetRecentErrMsg() {
  return getenv("CANN_FAIL") ? "the stand-in was told to fail" : nullptr;
}
const char* aclrtGetSocName() { return "Ascend910B3"; }

aclError aclrtGetDeviceCount(uint32_t* count) {
  *count = kDevices;
  return 0;
}
aclError aclrtGetDevice(int32_t* id) {
  *id = device;
  return 0;
}
aclError aclrtSetDevice(int32_t id) {
  if (id >= kDevices) return kFailure;
  device = id;
  return 0;
}
aclError aclrtSynchronizeDevice() { return 0; }

aclError aclrtCreateStream(aclrtStream* stream) {
  *stream = reinterpret_cast<aclrtStream>(++streams);
  return 0;
}
aclError aclrtDestroyStream(aclrtStream) { return 0; }
aclError aclrtSynchronizeStream(aclrtStream) { return 0; }
aclError aclrtCreateEvent(aclrtEvent*) { return 0; }
aclError aclrtDestroyEvent(aclrtEvent) { return 0; }
aclError aclrtRecordEvent(aclrtEvent, aclrtStream) { return 0; }
aclError aclrtSynchronizeEvent(aclrtEvent) { return 0; }
aclError aclrtStreamWaitEvent(aclrtStream, aclrtEvent) { return 0; }

aclError aclrtMallocHost(void** memory, size_t size) { return posix_memalign(memory, 256, size); }
aclError aclrtFreeHost(void* memory) {
  free(memory);
  return 0;
}
aclError aclrtMalloc(void** memory, size_t size, aclrtMemMallocPolicy) {
  record(__func__);
  return aclrtMallocHost(memory, size);
}
aclError aclrtFree(void* memory) {
  record(__func__);
  return aclrtFreeHost(memory);
}
aclError aclrtMemcpy(void* to, size_t room, const void* from, size_t size, aclrtMemcpyKind) {
  if (size > room) return kFailure;
  memcpy(to, from, size);
  return 0;
}
aclError aclrtMemcpyAsync(void* to, size_t room, const void* from, size_t size,
                          aclrtMemcpyKind kind, aclrtStream) {
  return aclrtMemcpy(to, room, from, size, kind);
}

aclError aclmdlLoadFromMem(const void* compiled, size_t size, uint32_t* id) {
  load(std::string(static_cast<const char*>(compiled), size), id);
  return record(__func__);
}
aclError aclmdlLoadFromFile(const char* path, uint32_t* id) {
  std::string compiled;
  std::ifstream(path) >> compiled;
  load(compiled, id);
  return record(__func__);
}
aclError aclmdlUnload(uint32_t id) {
  {
    std::lock_guard lock(mutex);
    models.erase(id);
  }
  return record(__func__);
}

aclmdlDesc* aclmdlCreateDesc() { return new aclmdlDesc; }
aclError aclmdlDestroyDesc(aclmdlDesc* model) { return destroy(model); }
aclError aclmdlGetDesc(aclmdlDesc* model, uint32_t id) {
  std::lock_guard lock(mutex);
  *model = models.at(id);
  return 0;
}
size_t aclmdlGetNumInputs(aclmdlDesc*) { return 1; }
size_t aclmdlGetNumOutputs(aclmdlDesc*) { return 1; }
size_t aclmdlGetInputSizeByIndex(aclmdlDesc* model, size_t) { return bytes(model); }
size_t aclmdlGetOutputSizeByIndex(aclmdlDesc* model, size_t) { return bytes(model); }
aclError aclmdlGetOutputDims(const aclmdlDesc* model, size_t, aclmdlIODims* dims) {
  dims->dimCount = model->shape.size();
  std::copy(model->shape.begin(), model->shape.end(), dims->dims);
  return 0;
}

aclDataBuffer* aclCreateDataBuffer(void* data, size_t size) {
  return new aclDataBuffer{data, size};
}
aclError aclDestroyDataBuffer(const aclDataBuffer* buffer) { return destroy(buffer); }
aclmdlDataset* aclmdlCreateDataset() { return new aclmdlDataset; }
aclError aclmdlDestroyDataset(const aclmdlDataset* dataset) { return destroy(dataset); }
aclError aclmdlAddDatasetBuffer(aclmdlDataset* dataset, aclDataBuffer* buffer) {
  dataset->buffers.push_back(buffer);
  return 0;
}

aclError aclmdlExecuteAsync(uint32_t id, const aclmdlDataset* inputs, aclmdlDataset* outputs,
                            aclrtStream stream) {
  const aclDataBuffer* input = inputs->buffers.at(0);
  memcpy(outputs->buffers.at(0)->data, input->data, input->size);
  usleep(2000);  // so that the calls of several threads overlap
  const auto number = reinterpret_cast<uintptr_t>(stream);
  return record(__func__, " model=" + std::to_string(id) + " stream=" + std::to_string(number));
}

aclTensorDesc* aclCreateTensorDesc(aclDataType, int, const int64_t*, aclFormat) {
  return new aclTensorDesc;
}
void aclDestroyTensorDesc(const aclTensorDesc* description) { delete description; }
aclopAttr* aclopCreateAttr() { return new aclopAttr; }
void aclopDestroyAttr(const aclopAttr* attributes) { delete attributes; }

aclError aclopCompileAndExecute(const char*, int, const aclTensorDesc* const[],
                                const aclDataBuffer* const inputs[], int,
                                const aclTensorDesc* const[], aclDataBuffer* const outputs[],
                                const aclopAttr*, aclopEngineType, aclopCompileType, const char*,
                                aclrtStream) {
  memcpy(outputs[0]->data, inputs[0]->data, std::min(inputs[0]->size, outputs[0]->size));
  return record(__func__);
}

// The provider links these for other single operators and for outputs of unknown shape. No test
// gets there. The assembler names keep them apart from the headers' declarations.
#define UNUSED(name)                   \
  void unused_##name() __asm__(#name); \
  void unused_##name() { abort(); }

UNUSED(aclDataTypeSize)
UNUSED(aclGetDataBufferAddr)
UNUSED(aclGetTensorDescDimV2)
UNUSED(aclGetTensorDescNumDims)
UNUSED(aclGetTensorDescSize)
UNUSED(aclSetTensorConst)
UNUSED(aclmdlExecute)
UNUSED(aclmdlGetDatasetBuffer)
UNUSED(aclmdlGetDatasetTensorDesc)
UNUSED(aclopSetAttrBool)
UNUSED(aclopSetAttrFloat)
UNUSED(aclopSetAttrInt)
UNUSED(aclopSetAttrListInt)
UNUSED(aclopSetAttrString)
UNUSED(aclrtMemsetAsync)
