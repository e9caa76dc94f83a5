// Runs hifloat4_cast's kernels without torch, from standard input to standard output:
//
//   driver float16|bfloat16 COLUMNS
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

int main(int, char** argv) {
  std::ios::sync_with_stdio(false);
  const Wide wide = std::string(argv[1]) == "float16" ? Wide::kFloat16 : Wide::kBfloat16;
  const int64_t columns = std::stoll(argv[2]);
  std::ostringstream stream;
  stream << std::cin.rdbuf();
  const std::string bytes = stream.str();

  // Both have their exact size, so that a sanitizer sees any access beyond them.
  std::vector<uint16_t> input(bytes.size() / sizeof(uint16_t));
  std::vector<uint16_t> output(input.size(), 0x5A5A);
  bytes.copy(reinterpret_cast<char*>(input.data()), bytes.size());
  const int64_t blocks = input.size() / kBlock;
#ifdef ON_NPU
  const Layout layout = {blocks / columns, columns};
  FakeQuantOnNpu(nullptr, &GetTileOrder(layout), wide, input.data(), output.data(), layout);
#else
  FakeQuantOnCpu(amct::SelectCpuPath(), wide, input.data(), output.data(), columns, 0, blocks);
#endif
  std::cout.write(reinterpret_cast<char*>(output.data()), bytes.size());
}
