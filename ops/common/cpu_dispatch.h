// Chooses among a CPU kernel's implementations at run time, so that one wheel suits every host.
//
// The environment variable AMCT_OPS_CPU (portable, avx2 or neon) forces a path. It is read at
// each call, so one test process can reach all the paths that its machine runs.
#pragma once

#include <cstdlib>
#include <stdexcept>
#include <string>
#include <string_view>

#if defined(__x86_64__)
#define AMCT_HAS_AVX2 1
// Marks each function that uses AVX2. A -mavx2 on the whole file could leak those instructions
// into inline functions that the portable path shares. With FMA on, GCC fuses a * b + c unless
// it is given -ffp-contract=off, as it does on aarch64.
#define AMCT_TARGET_AVX2 __attribute__((target("avx2,fma,f16c")))
#elif defined(__aarch64__)
#define AMCT_HAS_NEON 1
#endif

namespace amct {

enum class CpuPath { kPortable, kAvx2, kNeon };

inline CpuPath FastestCpuPath() {
#if defined(AMCT_HAS_AVX2)
  // Every processor with these two has F16C, which older compilers cannot ask about.
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  return avx2 ? CpuPath::kAvx2 : CpuPath::kPortable;
#elif defined(AMCT_HAS_NEON)
  return CpuPath::kNeon;
#else
  return CpuPath::kPortable;
#endif
}

inline std::string_view CpuPathName(CpuPath path) {
  return path == CpuPath::kAvx2 ? "avx2" : path == CpuPath::kNeon ? "neon" : "portable";
}

// Call it once for each operator call, outside any parallel region. It throws std::runtime_error
// (Python's RuntimeError) if AMCT_OPS_CPU names a path that this machine cannot run.
inline CpuPath SelectCpuPath() {
  const CpuPath fastest = FastestCpuPath();
  const char* forced = std::getenv("AMCT_OPS_CPU");
  if (forced == nullptr || *forced == '\0' || forced == CpuPathName(fastest)) return fastest;
  if (forced == CpuPathName(CpuPath::kPortable)) return CpuPath::kPortable;

  std::string choices = "portable";
  if (fastest != CpuPath::kPortable) choices.append(" or ").append(CpuPathName(fastest));
  throw std::runtime_error("AMCT_OPS_CPU is '" + std::string(forced) +
                           "', but on this machine it must be " + choices);
}

}  // namespace amct
