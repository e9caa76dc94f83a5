// Makes the OpenMP code that Clang compiles obey torch.set_num_threads. AmctOps.cmake links it.
//
// torch runs on GNU's OpenMP runtime, libgomp. Clang emits calls to LLVM's, libomp, which has its
// own threads and its own count of them. Here a parallel region is started through GOMP_parallel,
// which both runtimes have, and every reference to a runtime is weak. So under --as-needed:
//
// - A library that has only plain parallel regions, as at::parallel_for does, needs no libomp. It
//   runs on torch's own threads. (lld keeps libomp even then.)
// - A library that uses more of OpenMP keeps libomp, and is given torch's count for each region.

#include <cstdarg>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <utility>

#define AMCT_IMPORT __attribute__((visibility("default")))
#define AMCT_WEAK_IMPORT __attribute__((weak, visibility("default")))

// As in ATen/Parallel.h, which takes seconds to compile.
namespace at {
AMCT_IMPORT int get_num_threads();
AMCT_IMPORT void set_num_threads(int count);
}  // namespace at

// The linker's --wrap turns a call of f into one of __wrap_f, and one of __real_f into one of f.
extern "C" {
AMCT_WEAK_IMPORT void GOMP_parallel(void (*run)(void*), void* data, unsigned threads,
                                    unsigned flags);
AMCT_WEAK_IMPORT int32_t __kmpc_global_thread_num(void* location);
AMCT_WEAK_IMPORT int __real_omp_get_num_threads();
AMCT_WEAK_IMPORT int __real_omp_get_thread_num();
AMCT_WEAK_IMPORT void __real_omp_set_num_threads(int count);
}

namespace {

constexpr int kMostVariables = 256;

// Clang makes a function of a region's body. It takes two thread ids, and then one pointer-sized
// argument for each variable that the body uses.
struct Region {
  void* location;
  void* body;
  void* variables[kMostVariables];
};

template <size_t>
using Variable = void*;

// On x86_64 and aarch64 the caller removes the arguments, so those beyond the body's do no harm.
template <size_t... kIndex>
__attribute__((no_sanitize("function", "cfi"))) void CallBody(const Region& region,
                                                              std::index_sequence<kIndex...>) {
  int32_t global_id = __kmpc_global_thread_num ? __kmpc_global_thread_num(region.location) : 0;
  int32_t team_id = __real_omp_get_thread_num();
  using Body = void (*)(int32_t*, int32_t*, Variable<kIndex>...);
  reinterpret_cast<Body>(region.body)(&global_id, &team_id, region.variables[kIndex]...);
}

void RunOnThisThread(void* region) {
  CallBody(*static_cast<const Region*>(region), std::make_index_sequence<kMostVariables>());
}

}  // namespace

extern "C" {

// What Clang calls for `#pragma omp parallel`.
void __kmpc_fork_call(void* location, int32_t count, void* body, ...) {
  if (count > kMostVariables) {
    std::fprintf(stderr, "An OpenMP region uses over %d variables. Build it with GCC.\n",
                 kMostVariables);
    std::abort();
  }
  Region region = {location, body, {}};
  va_list variables;
  va_start(variables, body);
  for (int32_t index = 0; index < count; ++index) {
    region.variables[index] = va_arg(variables, void*);
  }
  va_end(variables);

  // Only the default is set, so that a num_threads clause still wins.
  __real_omp_set_num_threads(at::get_num_threads());
  GOMP_parallel(RunOnThisThread, &region, /*threads=*/0, /*flags=*/0);
}

int __wrap_omp_get_max_threads() { return at::get_num_threads(); }
void __wrap_omp_set_num_threads(int count) { at::set_num_threads(count > 0 ? count : 1); }
int __wrap_omp_get_num_threads() { return __real_omp_get_num_threads(); }
int __wrap_omp_get_thread_num() { return __real_omp_get_thread_num(); }

}  // extern "C"
