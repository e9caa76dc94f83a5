// How torch and torch_npu name each Format.
#pragma once

#include <c10/core/ScalarType.h>

#include <cstdint>
#include <optional>
#include <string>

#include "formats.h"

namespace amct::quant {

// A dtype argument holds a ScalarType number, or this plus an ACL code.
constexpr int64_t kAclOffset = 256;

struct Dtype {
  Format format;
  const char* name;
  int64_t scalar_type;  // A number, because older releases of torch lack some of the names.
  int64_t acl;
};

inline constexpr Dtype kDtypes[] = {
    {Format::kFloat32, "float32", 6, 0},       {Format::kFloat16, "float16", 5, 1},
    {Format::kBFloat16, "bfloat16", 15, 27},   {Format::kInt8, "int8", 1, 2},
    {Format::kInt4, "int4", 16, 29},           {Format::kE4M3, "float8_e4m3fn", 24, 36},
    {Format::kE5M2, "float8_e5m2", 23, 35},    {Format::kE2M1, "float4_e2m1fn_x2", 45, 40},
    {Format::kE8M0, "float8_e8m0fnu", 44, 37},
};

inline const Dtype& DtypeOf(Format format) {
  return *std::find_if(std::begin(kDtypes), std::end(kDtypes),
                       [format](const Dtype& dtype) { return dtype.format == format; });
}

inline const char* Name(Format format) { return DtypeOf(format).name; }

inline c10::ScalarType ScalarTypeOf(Format format) {
  return static_cast<c10::ScalarType>(DtypeOf(format).scalar_type);
}

inline std::optional<Format> FormatOfCode(int64_t code) {
  constexpr int64_t kTorchInt4 = 40;  // The table has torch.quint4x2, which torch_npu uses.
  if (code == kTorchInt4) return Format::kInt4;
  for (const Dtype& dtype : kDtypes) {
    if (code == dtype.scalar_type || code == kAclOffset + dtype.acl) return dtype.format;
  }
  return std::nullopt;
}

// What a tensor of this dtype holds. The names of int4 are only labels: it is stored in int32.
inline std::optional<Format> FormatOf(c10::ScalarType type) {
  const auto format = FormatOfCode(static_cast<int64_t>(type));
  return format == Format::kInt4 ? std::nullopt : format;
}

inline std::string Name(c10::ScalarType type) {
  return std::string(c10::getDtypeNames(type).first);
}

// For a message about a dtype argument.
inline std::string DescribeCode(int64_t code) {
  if (const auto format = FormatOfCode(code)) return Name(*format);
  const bool named = code >= 0 && code < static_cast<int64_t>(c10::ScalarType::Undefined);
  return named ? Name(static_cast<c10::ScalarType>(code)) : "code " + std::to_string(code);
}

}  // namespace amct::quant
