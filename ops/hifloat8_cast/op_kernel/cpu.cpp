#include "cpu.h"

namespace amct::hifloat8 {
namespace {

// Each table is filled at its first use, so that importing costs nothing.
template <typename Table, auto entry, Wide wide>
const Table& Tabulate() {
  static const Table table = [] {
    Table filled;
    for (size_t i = 0; i < filled.size(); ++i) filled[i] = entry(wide, i);
    return filled;
  }();
  return table;
}

}  // namespace

const EncodeTable& GetEncodeTable(Wide wide) {
  return wide == Wide::kFloat16 ? Tabulate<EncodeTable, EncodeMagnitude, Wide::kFloat16>()
                                : Tabulate<EncodeTable, EncodeMagnitude, Wide::kBfloat16>();
}

const DecodeTable& GetDecodeTable(Wide wide) {
  return wide == Wide::kFloat16 ? Tabulate<DecodeTable, Decode, Wide::kFloat16>()
                                : Tabulate<DecodeTable, Decode, Wide::kBfloat16>();
}

void CastOnCpu(CpuPath path, Wide wide, const uint16_t* values, uint8_t* codes, int64_t count) {
  int64_t i = path == CpuPath::kPortable ? 0 : CastVectors(wide, values, codes, count);
  const EncodeTable& table = GetEncodeTable(wide);
  for (; i < count; ++i) codes[i] = WithSign(table[values[i] & 0x7FFF], values[i]);
}

void CastOnCpu(CpuPath path, Wide wide, const uint8_t* codes, uint16_t* values, int64_t count) {
  int64_t i = path == CpuPath::kPortable ? 0 : CastVectors(wide, codes, values, count);
  const DecodeTable& table = GetDecodeTable(wide);
  for (; i < count; ++i) values[i] = table[codes[i]];
}

}  // namespace amct::hifloat8
