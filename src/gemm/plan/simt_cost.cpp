// The cost model's part for the FMA, GEMV and direct kernels, in the same units. It is fitted to
// Hopper's timings of the best few dozen plans for each of many random products and batches.
#include <cmath>

#include "gemm/plan/cost_model.hpp"
#include "gemm/plan/fma_tiles.hpp"

namespace tilewright::ops {
namespace {

// The FMA kernel. An SM issues an instruction for each of 128 threads in a cycle.
constexpr double kLanes = 128;
constexpr double kFmaStart = 2530;

struct FmaTileCost {
  double per_fma;
  double per_cta;
};

// In the order of kFmaTiles. Those that float32 does not use are not fitted.
constexpr auto kTileCosts = std::to_array<FmaTileCost>({
    {0.899, 1940},
    {1.05, 900},
    {1.15, 600},
    {1.15, 600},
    {1.3, 600},
    {1.7, 700},
    {1.04, 440},
    {1.11, 282},
    {0.983, 1090},
    {1.19, 385},
    {1.27, 706},
    {1.51, 698},
    {2.44, 737},
    {1.13, 203},
    {1.37, 132},
});
static_assert(kTileCosts.size() == kFmaTiles.size());
constexpr double kFloat64 = 2.4;

// Instructions, or their equal in stalls, for each value that is loaded.
constexpr double kVector = 1.71;
constexpr double kElement = 4.08;
constexpr double kTransposed = 6.77;
constexpr double kStraddle = 1.96;  // more, if rows straddle sectors
constexpr double kThroughRegisters = 6.28;
constexpr double kTransposedInRegisters = 2.63;  // more
constexpr double kUnpackedRow = 110;             // more, for each row of a block
constexpr double kPerL2Byte = 0.0459;

// The same for each sum that is stored.
constexpr double kSum = 5.32;
constexpr double kCoalescedSum = 10;  // more
constexpr double kSumByRows = 29.5;
constexpr double kSlicedSum = 3.88;

// A CTA that has an SM to itself: its waits, and the share of each cost that it cannot overlap.
constexpr double kCtaWait = 203;
constexpr double kBlockWait = 677;  // shared among the blocks in flight
constexpr double kLoneFma = 0.953;
constexpr double kLoneLoad = 0.465;
constexpr double kLoneStore = 2.83;
constexpr double kExposedWait = 0.237;
constexpr double kCrowding = 0.0412;  // of a last round's idle places

// The memory system, and an SM's time in it for each result that is not stored in vectors.
constexpr double kFmaShortfall = 1.21;
constexpr double kFmaExposed = 0.342;
constexpr double kWritten = 0.732;  // a byte, beside one that is read
constexpr double kSwappedResult = 1.42;
constexpr double kCoalescedResult = 0.187;
constexpr double kScatteredResult = 0.407;

constexpr double kClusterReduction = 2050;
constexpr double kClusterLoss = 0.102;  // of the SMs, to clusters of more than two
constexpr double kFmaReduction = 4770;
constexpr double kFmaPerSplit = 12.4;
constexpr double kFmaScratchTrips = 1.24;

// The GEMV kernels. Where there are two costs, the first is for a matrix that is read in vectors.
constexpr double kGemvStart = 5680;
constexpr double kGemvCta = 3710;
constexpr std::array kGemvTrip{720.0, 951.0};
constexpr std::array kGemvPerByte{0.0129, 0.0213};  // on its SM
constexpr std::array kNarrowStrip{1.6, 3.53};       // more traffic, over the strip's lanes
constexpr double kGemvShortfall = 1.11;
constexpr double kGemvExposed = 0.614;
constexpr double kGemvClusterReduction = 902;
constexpr double kGemvReduction = 3010;

// The direct kernel: a warp's cycles on an SM.
constexpr double kDirectStart = 1810;
constexpr double kDirectWarp = 84.1;
constexpr double kLoneStep = 5.86;  // for each k
constexpr double kVectorStep = 17.6;
constexpr double kPackedStep = 4.89;
constexpr double kPerLine = 0.733;  // for each cache line that a load touches
constexpr double kDirectWait = 970;
constexpr double kDirectWarpsPerSm = 32;

constexpr double kDirectShortfall = 1.4;  // it keeps too few loads in flight to fill memory
constexpr double kDirectExposed = 0.42;

bool is_packed(const MatrixLayout& layout) {
  return layout.along_rows ? layout.aligned_rows : layout.aligned_columns;
}

// The larger of two times, and the `exposed` share of the other.
double partly_overlap(double first, double second, double exposed) {
  return overlap(first, second) + exposed * std::min(first, second);
}

// Moving a k-block of one side of a tile to shared memory.
double load_cycles(const MatrixLayout& source, const OperandPlan& how, std::int64_t all_rows,
                   int rows, const FmaTile& tile) {
  const MatrixLayout layout = how.staged_bytes > 0 ? MatrixLayout{} : source;
  const bool packed = is_packed(layout);
  const double inside = rows_inside(all_rows, rows);
  if (tile.is_async()) {
    const double per_value = layout.along_rows ? kTransposed : packed ? kVector : kElement;
    return (per_value * rows + (packed ? 0 : kStraddle * inside)) * tile.k / kLanes;
  }
  const double more = (packed == layout.along_rows ? kTransposedInRegisters * tile.k : 0) +
                      (packed ? 0 : kUnpackedRow);
  return (kThroughRegisters * rows * tile.k + more * inside) / kLanes;
}

struct StoreCost {
  double per_cta;
  double per_result;  // in the memory system
};

StoreCost store_cost(const GemmPlan& plan, const GemmShape& shape, const FmaTile& tile) {
  const bool is_unrolled =
      !plan.swapped &&
      (plan.splits > 1 ||
       (fma_unrolls(shape.steps, shape.dtype, shape.out_dtype) && !shape.strided_bias));
  const bool in_vectors = shape.n % 4 == 0 && (plan.splits > 1 || shape.out.aligned_rows);
  const double sums = tile.m * tile.n / kLanes;
  const double inside = rows_inside(shape.m, tile.m) * tile.n / kLanes;
  if (tile.slices > 1) {
    return {kSlicedSum * tile.slices * sums, plan.swapped || in_vectors ? 0 : kScatteredResult};
  }
  if (!is_unrolled) return {kSumByRows * inside, plan.swapped ? kSwappedResult : 0};
  if (in_vectors) return {kSum * sums, 0};
  return {kSum * sums + kCoalescedSum * inside, kCoalescedResult};
}

}  // namespace

double fma_cycles(const GemmPlan& plan, const GemmShape& shape, const Target& target) {
  const FmaTile& tile = kFmaTiles[plan.tile];
  const FmaTileCost& cost = kTileCosts[plan.tile];
  const double fmas =
      tile.m * tile.n * tile.k / kLanes * (shape.dtype == DType::Float64 ? kFloat64 : 1);
  const double loads = load_cycles(shape.a, plan.a, shape.m, tile.m, tile) +
                       load_cycles(shape.b, plan.b, shape.product_cols(), tile.n, tile);
  const StoreCost store = store_cost(plan, shape, tile);
  const auto blocks = static_cast<double>(ceil_div(plan.k_per_split, tile.k * plan.cluster_k));

  // What a CTA takes of its SM, and how long it would last there alone.
  const double busy = cost.per_cta + blocks * (cost.per_fma * fmas + loads) + store.per_cta;
  const double alone =
      kCtaWait + blocks * kBlockWait / (tile.is_async() ? tile.stages - 1 : 4) +
      (blocks * (kLoneFma * fmas + kLoneLoad * loads) + kLoneStore * store.per_cta) * kLanes /
          tile.threads();
  const auto round_of = [&](double ctas) {
    return partly_overlap(ctas * busy, alone, kExposedWait);
  };

  const double share = static_cast<double>(count_ctas(plan, shape)) / target.sm_count *
                       (plan.cluster_k > 2 ? 1 + kClusterLoss : 1);
  const auto fitting = target.shared_mem_per_block / static_cast<std::int64_t>(plan.shared_bytes);
  const auto resident =
      static_cast<double>(std::clamp<std::int64_t>(fitting, 1, tile.resident(shape.dtype)));
  const double full_rounds = std::ceil(share / resident) - 1;
  const double spread = std::ceil(share) - full_rounds * resident;
  const double last = full_rounds == 0 ? spread : std::lerp(spread, resident, kCrowding);

  const double rows = rows_inside(shape.m, tile.m), cols = rows_inside(shape.n, tile.n);
  const double from_l2 =
      share * blocks * tile.k * (rows + cols) * size_of(shape.dtype) * kPerL2Byte;
  const double on_sms = overlap(full_rounds * round_of(resident) + round_of(last), from_l2);
  const double bandwidth = kMemoryBytesPerSm * target.sm_count;
  const double memory = kFmaShortfall * std::lerp(shape.operand_bytes() / bandwidth,
                                                  memory_cycles(shape, target), kWritten) +
                        store.per_result * share * rows * cols / plan.cluster_k;

  const double cycles = kFmaStart + staging_cycles(plan, shape, target) +
                        partly_overlap(on_sms, memory, kFmaExposed) +
                        (plan.cluster_k > 1 ? kClusterReduction : 0);
  if (plan.splits == 1) return cycles;
  return cycles + kFmaReduction + kFmaPerSplit * plan.splits +
         kFmaScratchTrips * static_cast<double>(plan.partial_bytes) / bandwidth;
}

double gemv_cycles(const GemmPlan& plan, const GemmShape& shape, const Target& target) {
  const bool along_k = shape.b.along_rows, packed = is_packed(shape.b);
  const int bytes = size_of(shape.dtype), path = packed ? 0 : 1;
  const int sms = plan.cluster_k * target.clusters_at_once(plan.cluster_k);
  const double share = static_cast<double>(count_ctas(plan, shape)) / std::max(sms, 1);
  const double rounds = std::ceil(share / (along_k || bytes > 2 ? 3 : 2));

  // A CTA's bytes for each output, and those that a thread has in flight.
  const auto length =
      static_cast<double>(std::min(plan.k_per_split / plan.cluster_k, shape.k) * bytes);
  const int lone_values = along_k ? (bytes < 8 ? 20 : 8) : (bytes < 8 ? 32 : 16);
  const int in_flight = packed ? 128 : lone_values * bytes;
  const double trips = std::ceil(length * plan.tile_n / (kGemvThreads * in_flight));
  const double on_sms =
      rounds * (kGemvCta + trips * kGemvTrip[path]) +
      std::ceil(share) * length * rows_inside(shape.n, plan.tile_n) * kGemvPerByte[path];
  const double memory = kGemvShortfall * memory_cycles(shape, target) *
                        (along_k ? 1 : 1 + kNarrowStrip[path] * 16 / (plan.tile_n * bytes));
  return kGemvStart + std::max(on_sms, memory) + kGemvExposed * std::min(on_sms, memory) +
         (plan.cluster_k > 1 ? kGemvClusterReduction : 0) + (plan.splits > 1 ? kGemvReduction : 0);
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
  return kDirectStart + partly_overlap(overlap(overlap(issue, in_l1), waits),
                                       kDirectShortfall * memory_cycles(shape, target),
                                       kDirectExposed);
}

}  // namespace tilewright::ops
