// What bisheng has built in, so that clangd can read Ascend C. No build includes this file.
//
// clangd reads a kernel as CUDA, because only then does it know a launch: kernel<<<...>>>(...).
// The chip's instructions are not declared here. The toolkit's headers use them in the bodies of
// functions, which clangd does not need.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

// Clang's <new> for CUDA needs this word, and cannot be read after the pragma below.
#define __device__ __attribute__((device))
#include <new>

// Where a function runs.
#define __global__ __attribute__((global))
#define __aicore__
#define __host__
#define __host_aicore__
#define __cube__
#define __vector__
#define __mix__(...)
#define __callee__
#define __simd_callee__
#define __simd_vf__
#define __simt_callee__
#define __simt_vf__

// Which memory a pointer leads to.
#define __gm__
#define __ubuf__
#define __cbuf__
#define __ca__
#define __cb__
#define __cc__
#define __fbuf__
#define __ssbuf__
#define __biasbuf__
#define __local_mem__
#define __simt_gm__
#define GM_ADDR __gm__ uint8_t*

// Hints for the optimiser.
#define __in_pipe__(...)
#define __out_pipe__(...)
#define __inout_pipe__(...)
#define __sync_alias__
#define __sync_noalias__
#define __check_sync_alias__
#define __no_simd_vf_fusion__
#define __disable_kernel_type_autoinfer__
#define __forceinline__ inline

// Clang turns the arguments of a launch into a call of one of these, by its version.
extern "C" int cudaConfigureCall(uint32_t blocks, const void* l2 = nullptr, void* stream = nullptr);
extern "C" int __cudaPushCallConfiguration(uint32_t blocks, const void* l2 = nullptr,
                                           void* stream = nullptr);

// In CUDA, a kernel may call only functions that are marked for the device. This marks them all.
#pragma clang force_cuda_host_device begin

// Huawei's headers, of which this is one, expect the compiler to have these types.
#if __has_include("kernel_tpipe.h")

// Each kind of number is a type of its own, because the headers overload on them.
template <typename Bits, int kKind>
struct BuiltInNumber {
  BuiltInNumber() = default;
  constexpr BuiltInNumber(double) : bits() {}
  operator float() const;
  Bits bits;
};
using half = BuiltInNumber<uint16_t, 0>;
using bfloat16_t = BuiltInNumber<uint16_t, 1>;
using hifloat8_t = BuiltInNumber<uint8_t, 2>;
using float8_e4m3_t = BuiltInNumber<uint8_t, 3>;
using float8_e5m2_t = BuiltInNumber<uint8_t, 4>;
using float8_e8m0_t = BuiltInNumber<uint8_t, 5>;
using float4_e2m1x2_t = BuiltInNumber<uint8_t, 6>;
using float4_e1m2x2_t = BuiltInNumber<uint8_t, 7>;

enum pipe_t { PIPE_S, PIPE_V, PIPE_M, PIPE_MTE1, PIPE_MTE2, PIPE_MTE3, PIPE_ALL, PIPE_FIX };
enum event_t {
  EVENT_ID0,
  EVENT_ID1,
  EVENT_ID2,
  EVENT_ID3,
  EVENT_ID4,
  EVENT_ID5,
  EVENT_ID6,
  EVENT_ID7
};

enum QuantMode_t { NoQuant };

#endif
