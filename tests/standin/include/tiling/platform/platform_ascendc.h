// The chip's facts, as launch code asks for them.
#pragma once

#include <cstdint>

namespace platform_ascendc {

enum class CoreMemType { UB };

class PlatformAscendC {
 public:
  uint32_t GetCoreNumAiv() const { return standin::Cores(); }
  void GetCoreMemSize(const CoreMemType&, uint64_t& size) const { size = standin::UbBytes(); }
};

class PlatformAscendCManager {
 public:
  static PlatformAscendC* GetInstance() {
    static PlatformAscendC platform;
    return &platform;
  }
};

}  // namespace platform_ascendc
