// The two 16-bit floating-point types that the casts take. Their values travel as bit patterns.
#pragma once

namespace amct {

enum class Wide { kFloat16, kBfloat16 };

constexpr int FractionBits(Wide wide) { return wide == Wide::kFloat16 ? 10 : 7; }
constexpr int Bias(Wide wide) { return wide == Wide::kFloat16 ? 15 : 127; }
constexpr int InfinityBits(Wide wide) { return (2 * Bias(wide) + 1) << FractionBits(wide); }

}  // namespace amct
