// The launch of the Ascend C kernel, and the table that it needs.
#pragma once

#include <cstdint>

#include "format.h"

namespace amct::hifloat4 {

// A core works on this many blocks at a time.
constexpr int kTileBlocks = 64;
constexpr int kTile = kTileBlocks * kBlock;

// Byte offsets for Gather, which turn a tile into planes and back. A plane holds one element of
// each block. Element e of quad q of group g is in plane 16 e + 8 q + g, so the two halves of the
// planes hold the same quads, and the two halves of those the same groups.
struct TileOrder {
  uint32_t to_planes[kTile];
  uint32_t from_planes[kTile];
};

// The result lives as long as the process.
const TileOrder& GetTileOrder(Layout layout);

// Pointers are to device memory, `order` is a copy of GetTileOrder's, and there is a block or more.
void FakeQuantOnNpu(void* stream, const void* order, Wide wide, const uint16_t* input,
                    uint16_t* output, Layout layout);

}  // namespace amct::hifloat4
