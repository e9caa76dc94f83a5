// A stand-in for AscendCL's memory calls, behind the real header. It has two devices, counts
// allocations, can fail any call, and refuses what the real library documents as misuse.
// Device addresses are unreadable pages, so host code that touches one crashes.
#include <acl/acl.h>
#include <sys/mman.h>

#include <cstring>
#include <map>
#include <mutex>
#include <string>
#include <vector>

namespace {

constexpr int kDevices = 2;
constexpr aclError kInjected = 507899;

struct Block {
  int device;
  std::vector<char> bytes;
};

std::mutex mutex;
std::map<const void*, Block> blocks;
std::map<std::string, int> calls_until_failure;
bool initialized = false;
int contexts[kDevices] = {0, 1};
thread_local int* context = nullptr;

bool Fails(const char* call) { return --calls_until_failure[call] == 0; }

// The bytes behind an address, if the current device holds `count` of them there.
char* OnDevice(const void* address, size_t count) {
  const auto found = blocks.find(address);
  if (found == blocks.end() || !context || found->second.device != *context) return nullptr;
  return count <= found->second.bytes.size() ? found->second.bytes.data() : nullptr;
}

}  // namespace

extern "C" {

// Makes the nth call from now fail; 0 disarms.
void standin_fail(const char* call, int nth) {
  const std::lock_guard lock(mutex);
  calls_until_failure[call] = nth;
}

int standin_blocks(int device) {
  const std::lock_guard lock(mutex);
  int count = 0;
  for (const auto& entry : blocks) count += entry.second.device == device;
  return count;
}

int standin_current_device() { return context ? *context : -1; }

aclError aclInit(const char*) {
  const std::lock_guard lock(mutex);
  if (Fails(__func__)) return kInjected;
  if (initialized) return ACL_ERROR_REPEAT_INITIALIZE;
  initialized = true;
  return ACL_SUCCESS;
}

aclError aclrtGetDeviceCount(uint32_t* count) {
  const std::lock_guard lock(mutex);
  if (Fails(__func__)) return kInjected;
  *count = kDevices;
  return ACL_SUCCESS;
}

aclError aclrtSetDevice(int32_t device) {
  const std::lock_guard lock(mutex);
  if (Fails(__func__)) return kInjected;
  if (!initialized) return ACL_ERROR_UNINITIALIZE;
  if (device < 0 || device >= kDevices) return ACL_ERROR_INVALID_PARAM;
  context = &contexts[device];
  return ACL_SUCCESS;
}

aclError aclrtGetCurrentContext(aclrtContext* current) {
  const std::lock_guard lock(mutex);
  if (Fails(__func__)) return kInjected;
  if (!context) return ACL_ERROR_INVALID_PARAM;
  *current = context;
  return ACL_SUCCESS;
}

aclError aclrtSetCurrentContext(aclrtContext current) {
  const std::lock_guard lock(mutex);
  if (Fails(__func__)) return kInjected;
  context = static_cast<int*>(current);
  return ACL_SUCCESS;
}

aclError aclrtMalloc(void** address, size_t size, aclrtMemMallocPolicy policy) {
  const std::lock_guard lock(mutex);
  if (Fails(__func__)) return kInjected;
  if (!context || size == 0 || policy != ACL_MEM_MALLOC_HUGE_FIRST) return ACL_ERROR_INVALID_PARAM;
  *address = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  blocks[*address] = {*context, std::vector<char>(size)};
  return ACL_SUCCESS;
}

aclError aclrtFree(void* address) {
  const std::lock_guard lock(mutex);
  if (Fails(__func__)) return kInjected;
  if (!OnDevice(address, 0)) return ACL_ERROR_INVALID_PARAM;
  munmap(address, blocks[address].bytes.size());
  blocks.erase(address);
  return ACL_SUCCESS;
}

aclError aclrtMemcpy(void* to, size_t room, const void* from, size_t count, aclrtMemcpyKind kind) {
  const std::lock_guard lock(mutex);
  if (Fails(__func__)) return kInjected;
  const bool within = kind == ACL_MEMCPY_DEVICE_TO_DEVICE;
  if (within || kind == ACL_MEMCPY_HOST_TO_DEVICE) to = OnDevice(to, room);
  if (within || kind == ACL_MEMCPY_DEVICE_TO_HOST) from = OnDevice(from, count);
  if (!to || !from || count > room) return ACL_ERROR_INVALID_PARAM;
  std::memcpy(to, from, count);
  return ACL_SUCCESS;
}

}  // extern "C"
