// Runs hifloat8_cast's kernels without torch, from standard input to standard output:
//
//   driver encode|decode float16|bfloat16 [ROWS]
//
// With ROWS, the input is a column-major matrix of so many rows, and the output is row-major.
// It runs the Ascend C kernel if it was built with -DON_NPU, and else the chosen CPU path.
#include <iostream>
#include <iterator>
#include <string>
#include <vector>

#include "cpu.h"
#include "npu.h"
#include "tiles.h"

using amct::Wide;
using namespace amct::hifloat8;

template <typename In, typename Out>
void Run([[maybe_unused]] Wide wide, [[maybe_unused]] const void* table,
         [[maybe_unused]] int64_t rows) {
  const std::string bytes(std::istreambuf_iterator<char>(std::cin), {});
  // Both have their exact size, so that a sanitizer sees any access beyond them.
  std::vector<In> input(bytes.size() / sizeof(In));
  std::vector<Out> output(input.size(), 0x5A);
  bytes.copy(reinterpret_cast<char*>(input.data()), bytes.size());
#ifdef ON_NPU
  CastOnNpu(nullptr, table, input.data(), output.data(), input.size());
#else
  const amct::CpuPath path = amct::SelectCpuPath();
  const auto cast = [=](const In* from, Out* to, int64_t count) {
    CastOnCpu(path, wide, from, to, count);
  };
  const int64_t count = input.size();
  if (rows == 0) {
    cast(input.data(), output.data(), count);
  } else {
    const amct::Tiles<In, Out> tiles(path, {1, rows, count / rows, 0, rows});
    tiles.Run(input.data(), output.data(), 0, tiles.count(), amct::RowByRow(cast));
  }
#endif
  std::cout.write(reinterpret_cast<char*>(output.data()), output.size() * sizeof(Out));
}

int main(int argc, char** argv) {
  std::ios::sync_with_stdio(false);
  const Wide wide = std::string(argv[2]) == "float16" ? Wide::kFloat16 : Wide::kBfloat16;
  const int64_t rows = argc > 3 ? std::stoll(argv[3]) : 0;
  if (std::string(argv[1]) == "encode") {
    Run<uint16_t, uint8_t>(wide, GetEncodeTable(wide).data(), rows);
  } else {
    Run<uint8_t, uint16_t>(wide, GetDecodeTable(wide).data(), rows);
  }
}
