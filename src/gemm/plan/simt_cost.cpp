// The cost model's part for the FMA and direct kernels, in the same units. It is fitted to an
// H100's timings of the best few dozen plans for 2,900 random products and batches.
#include <cmath>

#include "gemm/plan/cost_model.hpp"
#include "gemm/plan/fma_tiles.hpp"

namespace tilewright::ops {
namespace {

// The FMA kernel. A CTA has a warp for each scheduler, so these count one thread's work.
static_assert(std::ranges::all_of(kFmaTiles, [](FmaTile tile) { return tile.threads() == 128; }));
constexpr double kFmaStart = 2400;
constexpr double kFmaCta = 1200;
constexpr double kFmaWait = 420;    // for each block, unless other CTAs hide it
constexpr double kCrowding = 0.63;  // of a last round's CTAs: an SM frees all of its places at once
constexpr double kSharedReads = 1.4;  // for each FMA, if a thread had one row
constexpr double kLoadedValue = 14;
constexpr double kUnpackedRow = 60;       // more for each row of a block, which straddles sectors
constexpr double kTransposedValue = 3.6;  // more
constexpr double kFloat64 = 2.4;
constexpr double kStoredCoalesced = 35;  // for each sum, beyond storing it in an aligned vector
constexpr double kStoredByRows = 44;
constexpr double kSwappedResult = 2.1;  // an SM's time for each, in the memory system
constexpr double kFmaReduction = 4300;
constexpr double kFmaPerSplit = 80;
constexpr double kFmaScratchTrips = 1;

// The direct kernel: a warp's cycles on an SM.
constexpr double kDirectStart = 1000;
constexpr double kDirectWarp = 93;
constexpr double kLoneStep = 7.2;  // for each k
constexpr double kVectorStep = 17;
constexpr double kPackedStep = 4.8;
constexpr double kPerLine = 0.79;  // for each cache line that a load touches
constexpr double kDirectWait = 900;
constexpr double kDirectWarpsPerSm = 32;

constexpr double kMemoryShortfall = 1.4;  // neither keeps enough loads in flight to fill memory
constexpr double kExposed = 0.42;

bool is_packed(const MatrixLayout& layout) {
  return layout.along_rows ? layout.aligned_rows : layout.aligned_columns;
}

double with_memory(double on_sms, double stores, const GemmShape& shape, const Target& target) {
  const double memory = kMemoryShortfall * memory_cycles(shape, target) + stores;
  return overlap(on_sms, memory) + kExposed * std::min(on_sms, memory);
}

// Moving a k-block of one side of a tile to shared memory.
double load_cycles(const MatrixLayout& source, const OperandPlan& how, std::int64_t all_rows,
                   int rows, const FmaTile& tile) {
  const MatrixLayout layout = how.staged_bytes > 0 ? MatrixLayout{} : source;
  const bool packed = is_packed(layout), transposed = packed == layout.along_rows;
  const double more = (transposed ? kTransposedValue * tile.k : 0) + (packed ? 0 : kUnpackedRow);
  return (kLoadedValue * rows * tile.k + more * rows_inside(all_rows, rows)) / tile.threads();
}

double store_cycles(const GemmPlan& plan, const GemmShape& shape, const FmaTile& tile) {
  if (tile.slices > 1) return 0;
  const bool keeps_sums =
      plan.splits > 1 ||
      (fma_unrolls(shape.steps, shape.dtype, shape.out_dtype) && !shape.strided_bias);
  const bool in_vectors = shape.n % 4 == 0 && (plan.splits > 1 || shape.out.aligned_rows);
  const double per_sum = plan.swapped || !keeps_sums ? kStoredByRows
                         : in_vectors                ? 0
                                                     : kStoredCoalesced;
  return per_sum * tile.m * tile.n / tile.threads();
}

}  // namespace

double fma_cycles(const GemmPlan& plan, const GemmShape& shape, const Target& target) {
  const FmaTile& tile = kFmaTiles[plan.tile];
  const double fmas = 1.0 * tile.m * tile.n * tile.k / tile.threads();
  const double block = fmas * (1 + kSharedReads / tile.thread_rows) *
                           (shape.dtype == DType::Float64 ? kFloat64 : 1) +
                       load_cycles(shape.a, plan.a, shape.m, tile.m, tile) +
                       load_cycles(shape.b, plan.b, shape.product_cols(), tile.n, tile);
  const auto blocks = static_cast<double>(ceil_div(plan.k_per_split, tile.k));
  const double own_time = kFmaCta + blocks * block + store_cycles(plan, shape, tile);

  const double share = static_cast<double>(count_ctas(plan, shape)) / target.sm_count;
  const double resident = tile.resident(shape.dtype);
  const double full_rounds = std::ceil(share / resident) - 1;
  const auto round_of = [&](double ctas) {
    return overlap(ctas * own_time, own_time + blocks * kFmaWait);
  };
  const double spread = std::ceil(share) - full_rounds * resident;
  const double last = full_rounds == 0 ? spread : std::lerp(spread, resident, kCrowding);
  const double on_sms = full_rounds * round_of(resident) + round_of(last);
  const double results = share * rows_inside(shape.m, tile.m) * rows_inside(shape.n, tile.n);
  const double cycles =
      kFmaStart + staging_cycles(plan, target) +
      with_memory(on_sms, plan.swapped ? kSwappedResult * results : 0, shape, target);
  if (plan.splits == 1) return cycles;
  return cycles + kFmaReduction + kFmaPerSplit * plan.splits +
         kFmaScratchTrips * static_cast<double>(plan.partial_bytes) /
             (kMemoryBytesPerSm * target.sm_count);
}

double direct_cycles(const GemmPlan& plan, const GemmShape& shape, const Target& target) {
  const int width = plan.tile_n;
  const bool packed = width > 1 && shape.n % width == 0 && shape.k % width == 0 &&
                      shape.a.aligned_rows && is_packed(shape.b);
  const auto k = static_cast<double>(shape.gated ? 2 * shape.k : shape.k);
  const std::int64_t vectors = ceil_div(shape.n, width);
  const double warps = static_cast<double>(shape.batch * shape.m * vectors) / 32 / target.sm_count;

  // The cache lines that a warp touches when it loads one k of each operand.
  const double across = rows_inside(vectors, 32), down = 32 / across;
  const double matrices = std::max(1.0, down / static_cast<double>(shape.m));
  const double row_lines = static_cast<double>(shape.k) * size_of(shape.dtype) / kCacheLineBytes;
  const double of_a =
      shape.a.along_rows ? std::max(1.0, down * std::min(1.0, row_lines)) : matrices;
  const double of_b =
      matrices *
      (shape.b.along_rows ? std::max(1.0, across * std::min(1.0, width * row_lines)) : 1);

  const double step = packed ? kPackedStep : width > 1 ? kVectorStep : kLoneStep;
  const double issue = warps * (kDirectWarp + k * step);
  const double in_l1 = warps * k * kPerLine * (packed ? of_a / width + of_b : of_a + width * of_b);
  const double trips = std::ceil(k / (packed ? width : direct_loads_at_once(width)));
  const double waits = std::ceil(warps / kDirectWarpsPerSm) * trips * kDirectWait;
  return kDirectStart + with_memory(overlap(overlap(issue, in_l1), waits), 0, shape, target);
}

}  // namespace tilewright::ops
