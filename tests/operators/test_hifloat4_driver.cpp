// Runs hifloat4_cast's kernels without torch, from standard input to standard output:
//
//   driver float16|bfloat16|float32 COLUMNS
//
// It runs the Ascend C kernel if it was built with -DON_NPU, and else the chosen CPU path.
#include <iostream>
#include <sstream>
#include <string>
#include <vector>

#include "cpu.h"
#include "npu.h"

using amct::Wide;
using namespace amct::hifloat4;

template <typename T>
void Run(Wide wide, int64_t columns) {
  std::ostringstream stream;
  stream << std::cin.rdbuf();
  const std::string bytes = stream.str();

  // Both have their exact size, so that a sanitizer sees any access beyond them.
  std::vector<T> input(bytes.size() / sizeof(T));
  std::vector<T> output(input.size(), 0x5A5A);
  bytes.copy(reinterpret_cast<char*>(input.data()), bytes.size());
  const int64_t blocks = input.size() / kBlock;
#ifdef ON_NPU
  const Layout layout = {blocks / columns, columns};
  FakeQuantOnNpu(nullptr, &GetTileOrder(layout), wide, input.data(), output.data(), layout);
#else
  const CpuKernel<T> kernel{amct::SelectCpuPath(), wide};
  kernel.DoBlocks(input.data(), output.data(), columns, 0, blocks);
#endif
  std::cout.write(reinterpret_cast<char*>(output.data()), bytes.size());
}

int main(int, char** argv) {
  std::ios::sync_with_stdio(false);
  const std::string dtype = argv[1];
  const Wide wide = dtype == "float16" ? Wide::kFloat16 : Wide::kBfloat16;
  auto run = Run<uint16_t>;
#ifndef ON_NPU
  if (dtype == "float32") run = Run<float>;
#endif
  run(wide, std::stoll(argv[2]));
}
