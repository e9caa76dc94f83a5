// The tables that sort a tile's elements into planes.
#include <algorithm>
#include <map>
#include <mutex>

#include "npu.h"

namespace amct::hifloat4 {
namespace {

int PlaneOf(int row) {
  constexpr int kGroups = kBlock / kGroup;
  const int group = row / kGroup;
  const int quad = row % kGroup / kQuad;
  const int element = row % kQuad;
  return (element * 2 + quad) * kGroups + group;
}

// The tile holds as many slabs of `width` columns as fit. Offsets that it does not need stay 0.
void Fill(TileOrder& order, int width) {
  const int blocks = kTileBlocks / width * width;
  for (int block = 0; block < blocks; ++block) {
    const int slab = block / width;
    const int column = block % width;
    for (int row = 0; row < kBlock; ++row) {
      const int in_tile = (slab * kBlock + row) * width + column;
      const int in_planes = PlaneOf(row) * kTileBlocks + block;
      order.to_planes[in_planes] = in_tile * sizeof(uint16_t);
      order.from_planes[in_tile] = in_planes * sizeof(uint16_t);
    }
  }
}

}  // namespace

const TileOrder& GetTileOrder(Layout layout) {
  static std::mutex mutex;
  static auto& by_width = *new std::map<int, TileOrder>;
  const int width = std::min<int64_t>(layout.columns, kTileBlocks);
  const std::lock_guard lock(mutex);
  const auto [entry, is_new] = by_width.try_emplace(width);
  if (is_new) Fill(entry->second, width);
  return entry->second;
}

}  // namespace amct::hifloat4
