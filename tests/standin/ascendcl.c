// The CANN runtime. It has no device unless STANDIN_DEVICES says how many; their memory is then the
// host's, and all work is done at once. add_libraries() appends a STUB line for every other
// function that torch_npu links to.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { kSuccess = 0, kInternalError = 500000 };

static _Thread_local int32_t current_device = 0;
static _Thread_local int last_error = kSuccess;

static uint32_t Devices(void) {
  const char* count = getenv("STANDIN_DEVICES");
  return count == NULL ? 0 : atoi(count);
}

static int Status(void) { return Devices() > 0 ? kSuccess : kInternalError; }

static int NewHandle(void** handle) {
  *handle = malloc(1);
  return Status();
}

#define STUB(name) \
  int name(void) { return Status(); }

const char* aclrtGetSocName(void) { return getenv("STANDIN_CHIP"); }

const char* aclGetRecentErrMsg(void) { return "this is the stand-in toolkit"; }

// The stand-in's own, for a launch that fails.
void standin_set_last_error(int error) { last_error = error; }

int aclrtGetLastError(int level) {
  const int error = last_error;
  last_error = kSuccess;
  return error;
}

int aclrtGetDeviceCount(uint32_t* count) {
  *count = Devices();
  return kSuccess;
}

int aclrtSetDevice(int32_t device) {
  current_device = device;
  return Status();
}

int aclrtGetDevice(int32_t* device) {
  *device = current_device;
  return Status();
}

// A context is its device's number, plus one so that it is never null.
int aclrtGetCurrentContext(intptr_t* context) {
  *context = current_device + 1;
  return Status();
}

int aclrtSetCurrentContext(intptr_t context) { return aclrtSetDevice(context - 1); }

int aclrtCreateStream(void** stream) { return NewHandle(stream); }

int aclrtCreateStreamWithConfig(void** stream, uint32_t priority, uint32_t flags) {
  return NewHandle(stream);
}

int aclrtMalloc(void** memory, size_t bytes, int policy) {
  return Devices() > 0 && posix_memalign(memory, 512, bytes) == 0 ? kSuccess : kInternalError;
}

int aclrtMallocAlign32(void** memory, size_t bytes, int policy) {
  return aclrtMalloc(memory, bytes, policy);
}

int aclrtFree(void* memory) {
  free(memory);
  return Status();
}

int aclrtMemcpy(void* to, size_t room, const void* from, size_t bytes, int kind) {
  if (bytes > room) return kInternalError;
  memcpy(to, from, bytes);
  return Status();
}

int aclrtMemcpyAsync(void* to, size_t room, const void* from, size_t bytes, int kind,
                     void* stream) {
  return aclrtMemcpy(to, room, from, bytes, kind);
}

int aclrtGetSysParamOpt(int option, int64_t* value) {
  *value = 0;
  return Status();
}

// torch_npu finds these with dlsym when it first uses a device.
STUB(aclSetCompileopt)
STUB(aclrtCtxSetSysParamOpt)
STUB(aclrtDestroyStreamForce)
STUB(aclrtSetDeviceSatMode)
STUB(aclrtSetOpExecuteTimeOut)
STUB(aclrtSynchronizeStreamWithTimeout)
