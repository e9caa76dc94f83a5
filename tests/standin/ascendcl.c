// The CANN runtime on a machine with no device. add_libraries() appends a REFUSE line for every
// other function that torch_npu links to.
#include <stdint.h>
#include <stdlib.h>

#define ACL_ERROR_INTERNAL_ERROR 500000
#define REFUSE(name) \
  int name(void) { return ACL_ERROR_INTERNAL_ERROR; }

const char* aclrtGetSocName(void) { return getenv("STANDIN_CHIP"); }

const char* aclGetRecentErrMsg(void) { return "the stand-in toolkit has no device"; }

int aclrtGetDeviceCount(uint32_t* count) {
  *count = 0;
  return 0;
}
