// A host version of the Ascend C calls that our kernels make. It takes only the types and sizes
// that dav-2201 and dav-3510 both take, and aborts where a chip would fault or corrupt data.
#pragma once

#include "standin_memory.h"
#include "standin_vector.h"

namespace AscendC {

inline int64_t GetBlockIdx() { return standin::block_index; }
inline int64_t GetBlockNum() { return standin::block_count; }

}  // namespace AscendC
