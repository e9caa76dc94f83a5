// What the real compiler has built in: qualifiers, launches and the embedding of device code.
#pragma once

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#ifndef __global__
#define __global__
#endif
#define __aicore__
#define __vector__
#define __gm__
#define GM_ADDR uint8_t*

#define STANDIN_QUOTE_(x) #x
#define STANDIN_QUOTE(x) STANDIN_QUOTE_(x)

// A whole ELF file for the AI Core. The padding is there because real ones need not be at offset 0.
#ifndef STANDIN_HOST_ONLY
asm(R"(
  .pushsection .aicore_binary, "a"
  .balign 8
  .zero 8
  .byte 0x7f, 0x45, 0x4c, 0x46, 2, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0
  .2byte 2, 0x1029                   /* e_type, e_machine */
  .4byte 1                           /* e_version */
  .8byte 0, 0, 80                    /* e_entry, e_phoff, e_shoff */
  .4byte )" STANDIN_QUOTE(STANDIN_E_FLAGS) R"(
  .2byte 64, 56, 0, 64, 2, 1         /* sizes and counts; section 1 holds the names */
  .ascii "\0.shstrtab\0\0\0\0\0\0"
  .zero 64
  .4byte 1, 3
  .8byte 0, 0, 64, 11, 0, 1, 0
  .popsection
)");
#endif

// In libascendcl.so. It is weak, because a program that only runs kernels links no library.
extern "C" __attribute__((weak, visibility("default"))) void standin_set_last_error(int error);

namespace standin {

inline void Require(bool condition, const char* rule) {
  if (condition) return;
  fprintf(stderr, "Ascend C rule broken: %s\n", rule);
  abort();
}

inline uint32_t Setting(const char* name, uint32_t fallback) {
  const char* text = getenv(name);
  return text == nullptr ? fallback : static_cast<uint32_t>(atol(text));
}

inline uint32_t Cores() { return Setting("STANDIN_CORES", STANDIN_ARCH == 3510 ? 64 : 48); }
inline uint32_t UbBytes() {
  return Setting("STANDIN_UB_BYTES", (STANDIN_ARCH == 3510 ? 248 : 192) * 1024);
}

inline thread_local int64_t block_index = 0;
inline thread_local int64_t block_count = 0;

template <typename Call>
struct BoundLaunch {
  uint32_t blocks;
  Call call;
};

// bisheng turns `kernel<<<blocks, l2, stream>>>(args)` into `kernel * Launch(blocks, ...)(args)`.
class Launch {
 public:
  Launch(uint32_t blocks, const void* /*l2*/, void* /*stream*/) : blocks_(blocks) {}

  template <typename... Args>
  auto operator()(Args... args) const {
    auto call = [=](auto* kernel) { kernel(args...); };
    return BoundLaunch<decltype(call)>{blocks_, call};
  }

 private:
  uint32_t blocks_;
};

template <typename... Params, typename Call>
void operator*(void (*kernel)(Params...), const BoundLaunch<Call>& launch) {
  Require(launch.blocks >= 1 && launch.blocks <= 65535, "a launch has 1 to 65535 blocks");
  if (const uint32_t error = Setting("STANDIN_LAUNCH_ERROR", 0)) {
    Require(standin_set_last_error != nullptr, "a launch can fail only beside libascendcl.so");
    standin_set_last_error(error);
    return;
  }
  block_count = launch.blocks;
  // Last to first, so that a block that writes past its end spoils a finished neighbour.
  for (block_index = block_count - 1; block_index >= 0; --block_index) launch.call(kernel);
}

}  // namespace standin
