// Runs the quantisation kernels without torch, for emulators and sanitizers.
//
// It prints the name of its CPU path, then serves jobs from standard input until that ends. A job
// is a row of doubles, followed by arrays that each start with their size in bytes. Every array has
// an allocation of exactly that size, so that a sanitizer sees any overrun.
#include <array>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "all_to_all_quant_matmul/op_kernel/quant_matmul.h"
#include "rotate_quant/op_kernel/dequantize.h"
#include "rotate_quant/op_kernel/rotate_quant.h"

namespace {

using namespace amct::quant;
using Bytes = std::vector<uint8_t>;

double Number() {
  double value;
  if (std::fread(&value, sizeof value, 1, stdin) != 1) std::exit(0);
  return value;
}

template <class Enum>
Enum Choice() {
  return static_cast<Enum>(static_cast<int>(Number()));
}

Bytes Input() {
  Bytes bytes(Number());
  if (!bytes.empty() && std::fread(bytes.data(), bytes.size(), 1, stdin) != 1) std::exit(1);
  return bytes;
}

Bytes Output() { return Bytes(Number(), 0xA5); }

void Write(const Bytes& bytes) { std::fwrite(bytes.data(), 1, bytes.size(), stdout); }

void InTwoParts(int64_t count, int64_t, const RangeTask& task) {
  task(count / 2, count);
  if (count > 1) task(0, count / 2);
}

void ServeRotateQuant(amct::CpuPath path) {
  RotateQuantJob job;
  job.input = Choice<Format>();
  job.output = Choice<Format>();
  job.mx.alpha = Number();
  job.mx.scale_alg = Number();
  job.mx.type_max = Number();
  job.mx.rounding = Choice<Rounding>();
  for (int64_t* size : {&job.rows, &job.columns, &job.order, &job.matrices}) *size = Number();
  Bytes y = Output(), scale = Output();
  const Bytes x = Input(), rotation = Input();
  job.x = reinterpret_cast<const uint16_t*>(x.data());
  job.rotation = reinterpret_cast<const uint16_t*>(rotation.data());
  job.y = y.data();
  job.scale = scale.data();
  RotateQuant(job, path, InTwoParts);
  Write(y);
  Write(scale);
}

void ServeQuantMatmul(amct::CpuPath path) {
  QuantMatmulJob job;
  job.formats = {Choice<MatmulMode>(), Choice<Format>(), Choice<Format>(), Choice<Format>(),
                 Choice<Format>()};
  for (int64_t* size :
       {&job.rows, &job.depth, &job.columns, &job.x2_row_stride, &job.x2_column_stride}) {
    *size = Number();
  }
  Bytes y = Output();
  const Bytes a = Input(), a_scale = Input(), x2 = Input(), x2_scale = Input(), bias = Input();
  job.a = a.data();
  job.a_scale = a_scale.empty() ? nullptr : a_scale.data();
  job.x2 = x2.data();
  job.x2_scale = x2_scale.data();
  job.bias = reinterpret_cast<const float*>(bias.data());
  job.y = y.data();
  QuantMatmul(job, path, InTwoParts);
  Write(y);
}

void ServeDequantize(amct::CpuPath path) {
  DequantizeJob job;
  job.input = Choice<Format>();
  job.output = Choice<Format>();
  job.rows = Number();
  job.columns = Number();
  Bytes values = Output();
  const Bytes y = Input(), scale = Input();
  job.y = y.data();
  job.scale = scale.data();
  job.values = values.data();
  Dequantize(job, path, InTwoParts);
  Write(values);
}

}  // namespace

int main() {
  const amct::CpuPath path = amct::SelectCpuPath();
  std::puts(amct::CpuPathName(path).data());
  const std::array servers{ServeRotateQuant, ServeQuantMatmul, ServeDequantize};
  for (;;) servers.at(Number())(path);
}
