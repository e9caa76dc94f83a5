#include "rotate_quant.h"

#include <algorithm>
#include <vector>

#include "../../common/quant/rows.h"
#include "mx.h"

namespace amct::quant {
namespace {

// Less work than this, in elements, is not worth waking another thread for.
constexpr int64_t kGrain = 1 << 14;

class PackedRotation {
 public:
  PackedRotation(const RotateQuantJob& job, CpuPath path, ParallelFor parallel_for)
      : order_(job.order), matrices_(job.matrices), data_(matrices_ * MatrixSize()) {
    const auto pack = [&](int64_t begin, int64_t end) {
      std::vector<float> row(RoundUp(order_, kPanelWidth));
      Vectorised(path, [&](auto isa) {
        for (int64_t i = begin; i < end; ++i) {
          Widen(isa, job.input, job.rotation + i * order_, order_, row.data());
          ForRun(i / order_).Store(i % order_, {row.data(), 0}, order_);
        }
      });
    };
    parallel_for(matrices_ * order_, CeilDiv(4 * kGrain, order_), pack);
  }

  Panels<float> ForRun(int64_t run) const {
    return {data_.get() + run % matrices_ * MatrixSize(), order_};
  }

 private:
  int64_t MatrixSize() const { return Panels<float>::Size(order_, order_); }

  int64_t order_;
  int64_t matrices_;
  Buffer<float> data_;
};

// Returns the row's scale. `halves` is scratch space.
template <class Isa>
float QuantiseIntegerRow(Isa isa, const RotateQuantJob& job, float* values, uint16_t* halves,
                         uint8_t* codes) {
  float largest;
  if (job.input == Format::kFloat16) {
    isa.NarrowFloat16(values, job.columns, halves);
    isa.WidenFloat16(halves, job.columns, values);
    largest = LargestMagnitude(values, job.columns);
    QuantiseToInteger(job.output, values, job.columns, largest, kAsItIs, codes);
  } else {
    // Rounding keeps the order, so it can wait until the values are read for the last time.
    largest = RoundToBFloat16(LargestMagnitude(values, job.columns));
    const auto round = [](float value) { return RoundNumberToBFloat16(value); };
    QuantiseToInteger(job.output, values, job.columns, largest, round, codes);
  }
  return IsFinite(largest) ? largest * (1 / Largest(job.output)) : kNan;
}

template <class Isa>
void QuantiseRow(Isa isa, const RotateQuantJob& job, int64_t row, float* values,
                 uint16_t* scratch) {
  const int64_t columns = job.columns;
  const bool packed = IsNibble(job.output);
  uint8_t* codes = packed ? reinterpret_cast<uint8_t*>(scratch) : job.y + row * columns;
  if (IsInteger(job.output)) {
    static_cast<float*>(job.scale)[row] = QuantiseIntegerRow(isa, job, values, scratch, codes);
  } else {
    uint8_t* scales = static_cast<uint8_t*>(job.scale) + row * RoundUp(columns / kMxBlock, 2);
    QuantiseToMx(job.output, job.mx, values, columns, codes, scales);
  }
  if (packed) PackNibbles(codes, columns, job.y + row * columns / 2);
}

void QuantiseRows(const RotateQuantJob& job, CpuPath path, int64_t first, int64_t rows,
                  Rows<float> rotated) {
  const Buffer<uint16_t> scratch(job.columns);
  Vectorised(path, [&](auto isa) {
    for (int64_t i = 0; i < rows; ++i) QuantiseRow(isa, job, first + i, rotated[i], scratch.get());
  });
}

// Takes a batch of rows at a time from input to output, so that their fp32 forms stay in the cache.
void ProcessRows(const RotateQuantJob& job, CpuPath path, const PackedRotation& rotation,
                 int64_t begin, int64_t end) {
  // A large rotation does not stay there itself, and needs more rows to repay reading it.
  const bool large = job.matrices * job.order * job.order > 2 * kBlockDepth<float> * kBlockWidth;
  const int64_t batch = std::min<int64_t>(end - begin, (large ? 16 : 2) * kTileRows);
  const int64_t stride = PaddedStride(job.columns);
  const Buffer<float> floats(2 * batch * stride);
  const Rows<float> wide{floats.get(), stride};
  const Rows<float> rotated = wide.From(batch, 0);

  for (int64_t first = begin; first < end; first += batch) {
    const int64_t rows = std::min(batch, end - first);
    Vectorised(path, [&](auto isa) {
      for (int64_t i = 0; i < rows; ++i) {
        Widen(isa, job.input, job.x + (first + i) * job.columns, job.columns, wide[i]);
      }
    });
    // From left to right, so that each run overwrites the overhang of the one before it.
    for (int64_t column = 0; column < job.columns; column += job.order) {
      Multiply(path, wide.From(0, column), rows, rotation.ForRun(column / job.order), job.order,
               /*add=*/false, rotated.From(0, column));
    }
    QuantiseRows(job, path, first, rows, rotated);
  }
}

// The sums of so many runs stay in the cache.
constexpr int64_t kFewRuns = 3 * kTileRows;

// How many runs of x are multiplied by each matrix.
int64_t RunsPerMatrix(const RotateQuantJob& job) {
  return job.rows * job.columns / job.order / job.matrices;
}

// Whether packing the rotation would cost more than it saves.
bool HasFewRows(const RotateQuantJob& job, CpuPath path) {
  if (job.order % kPanelWidth != 0) return false;
  // Each tile of runs converts the rotation again, which is slow without vector instructions.
  if (path == CpuPath::kPortable) return RunsPerMatrix(job) < kTileRows;
  const bool small = job.rows < kTileRows && job.rows * job.columns <= 4 * kGrain;
  return small || RunsPerMatrix(job) <= kFewRuns;
}

// Rotates by some columns of one matrix, read where it lies. Each of its runs is a row of the left
// operand, so even one row of x can fill a tile.
template <Format kFormat>
void RotateRuns(const RotateQuantJob& job, CpuPath path, int64_t matrix, int64_t column,
                int64_t width, float* wide, float* rotated) {
  const int64_t order = job.order;
  const Rows<float> in{wide + matrix * order, job.matrices * order};
  const Rows<float> out{rotated + matrix * order + column, in.stride};
  const Rows<const uint16_t> rotation{job.rotation + matrix * order * order + column, order};
  // As many of its rows at a time as stay in the level 1 cache, however they fall into its sets.
  const int64_t depth = std::max<int64_t>(8, 8192 / order);
  const int64_t runs = RunsPerMatrix(job);
  for (int64_t run = 0; run < runs; run += kFewRuns) {
    for (int64_t k = 0; k < order; k += depth) {
      MultiplyBlock(path, in.From(run, k), std::min(kFewRuns, runs - run),
                    Halves<kFormat>{rotation.From(k, 0)}, std::min(depth, order - k), width,
                    /*add=*/k > 0, out.From(run, 0));
    }
  }
}

// Threads share out the rotation's columns, since there are too few rows for them.
void ProcessFewRows(const RotateQuantJob& job, CpuPath path, ParallelFor parallel_for) {
  const int64_t count = job.rows * job.columns;
  const Buffer<float> floats(2 * count);
  float* const wide = floats.get();
  float* const rotated = wide + count;
  Vectorised(path, [&](auto isa) { Widen(isa, job.input, job.x, count, wide); });

  const auto rotate =
      job.input == Format::kFloat16 ? RotateRuns<Format::kFloat16> : RotateRuns<Format::kBFloat16>;
  const int64_t panels = job.order / kPanelWidth;
  const int64_t grain = CeilDiv(2 * kGrain, RunsPerMatrix(job) * job.order);
  parallel_for(job.matrices * panels, grain, [&](int64_t begin, int64_t end) {
    while (begin < end) {
      const int64_t first = begin % panels;
      const int64_t taken = std::min(panels - first, end - begin);
      rotate(job, path, begin / panels, first * kPanelWidth, taken * kPanelWidth, wide, rotated);
      begin += taken;
    }
  });

  parallel_for(job.rows, CeilDiv(kGrain, job.columns), [&](int64_t begin, int64_t end) {
    QuantiseRows(job, path, begin, end - begin, {rotated + begin * job.columns, job.columns});
  });
}

}  // namespace

void RotateQuant(const RotateQuantJob& job, CpuPath path, ParallelFor parallel_for) {
  if (job.rows == 0) return;
  if (HasFewRows(job, path)) return ProcessFewRows(job, path, parallel_for);
  const PackedRotation rotation(job, path, parallel_for);
  parallel_for(job.rows, CeilDiv(kGrain, job.columns),
               [&](int64_t begin, int64_t end) { ProcessRows(job, path, rotation, begin, end); });
}

}  // namespace amct::quant
