// HiFloat4's constants, and where its blocks lie in a tensor. README.md defines the format.
#pragma once

#include <cstdint>

#include "wide.h"

namespace amct::hifloat4 {

// Elements in a block, a group and a quad.
constexpr int kBlock = 64;
constexpr int kGroup = 8;
constexpr int kQuad = 4;

constexpr float kLargestCode = 7;
// 1/7 as a bfloat16.
constexpr float kOneSeventh = 0.142578125f;
constexpr float kSmallestScale = 0x1p-48f;
constexpr float kLargestScale = 49152;
constexpr int kScaleFractionBits = 2;

// A group or a quad doubles its scale when its largest magnitude is this many scales, or more.
constexpr float kGroupLimit = 4;
constexpr float kQuadLimit = 2;

constexpr uint16_t NanBits(Wide wide) { return InfinityBits(wide) | 1 << (FractionBits(wide) - 1); }

// A contiguous tensor seen with the shape (slabs, kBlock, columns). Each column of a slab is one
// block. If qdim is the last axis, `columns` is 1.
struct Layout {
  int64_t slabs;
  int64_t columns;
};

}  // namespace amct::hifloat4
