// Runs hifloat8_cast's kernels without torch, from standard input to standard output:
//
//   driver encode|decode float16|bfloat16
//
// It runs the Ascend C kernel if it was built with -DON_NPU, and else the chosen CPU path.
#include <iostream>
#include <iterator>
#include <string>
#include <vector>

#include "cpu.h"
#include "npu.h"

using amct::Wide;
using namespace amct::hifloat8;

template <typename In, typename Out>
void Run([[maybe_unused]] Wide wide, [[maybe_unused]] const void* table) {
  const std::string bytes(std::istreambuf_iterator<char>(std::cin), {});
  // Both have their exact size, so that a sanitizer sees any access beyond them.
  std::vector<In> input(bytes.size() / sizeof(In));
  std::vector<Out> output(input.size(), 0x5A);
  bytes.copy(reinterpret_cast<char*>(input.data()), bytes.size());
#ifdef ON_NPU
  CastOnNpu(nullptr, table, input.data(), output.data(), input.size());
#else
  CastOnCpu(amct::SelectCpuPath(), wide, input.data(), output.data(), input.size());
#endif
  std::cout.write(reinterpret_cast<char*>(output.data()), output.size() * sizeof(Out));
}

int main(int, char** argv) {
  std::ios::sync_with_stdio(false);
  const Wide wide = std::string(argv[2]) == "float16" ? Wide::kFloat16 : Wide::kBfloat16;
  if (std::string(argv[1]) == "encode") {
    Run<uint16_t, uint8_t>(wide, GetEncodeTable(wide).data());
  } else {
    Run<uint8_t, uint16_t>(wide, GetDecodeTable(wide).data());
  }
}
