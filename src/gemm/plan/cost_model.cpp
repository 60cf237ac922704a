// The constants are SM clock cycles and bytes per cycle. They are fitted to an H200's timings of
// the best few dozen plans for each of 1,300 products, none of them from the benchmarks'
// sweep. Only the order of the estimates matters.
#include "gemm/plan/cost_model.hpp"

#include <cmath>

namespace tilewright::ops {
namespace {

constexpr double kL2BytesPerSm = 38;  // with every SM drawing on it
constexpr double kPortBytes = 64;     // the most that one SM can take in
constexpr double kContention = 0.12;  // see overlap
constexpr double kExposed = 0.17;     // of the shorter of the times on the SMs and in memory
constexpr double kStagingKernels = 3500;
constexpr double kScratchTrips = 2.7;  // to memory and back, with nothing to hide them
constexpr double kReductionKernel = 5600;
constexpr double kPerSplit = 100;

// The persistent kernel.
constexpr double kPersistentStart = 2700;  // later than the non-persistent kernel's
constexpr double kPerSharedRead = 0.08;
constexpr double kShallowRing = 74;  // for each block, if there are fewer than four stages
constexpr double kPerTile = 1200;
constexpr double kLastPingPong = 1.4;  // epilogues that nothing hides
constexpr double kClusterReduction = 2700;
constexpr double kPerSummedValue = 58;

// TMA's cycles for a 128-byte row that starts inside a sector, or inside a cache line.
constexpr double kOffSectorRow = 2.8;
constexpr double kOffCacheLineRow = 2.2;
constexpr double kMisalignedTraffic = 1.7;  // as a multiple of an aligned row's, for both kinds
constexpr double kPerCrowdedRequest = 0.16;

// Storing one accumulator of each thread, for a warp that has a scheduler to itself.
constexpr double kAlignedValue = 5.5;
constexpr double kOffSectorValue = 12;
constexpr double kMisalignedValue = 50;
constexpr double kSwappedValue = 82;
constexpr double kColumnValue = 25;
constexpr double kPartialValue = 36;

// The time that one SM spends on one tile.
struct TileCost {
  double per_k;     // in the main loop
  double epilogue;  // per tile
  bool overlapped;  // an epilogue hides behind the next tile's main loop
};

double epilogue_per_value(const GemmPlan& plan, const GemmShape& shape) {
  if (plan.cluster_k > 1) return kPerSummedValue * (shape.is_plain() ? 1 : 2);
  if (plan.swapped && plan.family == GemmFamily::Wgmma && plan.arithmetic == Arithmetic::Tf32 &&
      !kWgmmaTiles[plan.tile].ping_pong && (plan.splits > 1 || shape.is_plain())) {
    return kColumnValue;
  }
  if (plan.splits > 1) return kPartialValue + (plan.swapped ? kSwappedValue : kAlignedValue);
  double cycles = plan.swapped                      ? kSwappedValue
                  : !shape.out.aligned_rows         ? kMisalignedValue
                  : shape.out.pitch_alignment == 16 ? kOffSectorValue
                                                    : kAlignedValue;
  if (shape.gated) cycles += 35;
  if (shape.out_dtype == DType::Float32) cycles += 4;
  if (shape.has_c()) cycles += 20;
  if (shape.activation == Activation::Gelu) cycles += 26;
  if (shape.activation == Activation::GeluTanh || shape.activation == Activation::Silu)
    cycles += 14;
  return shape.gated ? cycles / 2 : cycles;
}

// One operand's part in loading a tile's 128-byte rows, for one k-block. A multicast is read once.
struct SideLoad {
  double arriving;  // cycles at the SM's port; rows past an edge are free
  double from_l2;   // 128-byte rows
  double tma;       // cycles, if its rows are misaligned
  double crowded;   // requests for the few sectors of a narrow operand, which all SMs want at once

  SideLoad(const GemmShape& shape, const MatrixLayout& layout, const OperandPlan& how,
           std::int64_t all_rows, int tile_rows, int multicast) {
    const int alignment = how.staged_bytes > 0
                              ? alignment_of(how.staged_pitch * size_of(shape.dtype))
                              : layout.pitch_alignment;
    const bool along_k = how.major == Major::K;
    const int span = shape.block_k();
    const double rows = rows_inside(all_rows, tile_rows);
    const double smem_rows = along_k ? rows : std::ceil(rows / span) * span;
    arriving = smem_rows * kSwizzleBytes / kPortBytes;
    from_l2 = (all_rows > tile_rows ? smem_rows : rows) *
              (alignment < kCacheLineBytes ? kMisalignedTraffic : 1) / multicast;
    tma = smem_rows *
          (alignment == 16   ? kOffSectorRow
           : alignment == 32 ? kOffCacheLineRow
                             : 0) /
          multicast;
    const bool is_narrow = !along_k && all_rows <= tile_rows && all_rows % span != 0;
    crowded = is_narrow ? 1.0 * span / multicast : 0;
  }
};

// Loading a tile's operands for one k.
double load_per_k(const GemmPlan& plan, const GemmShape& shape, double busy_sms, int sm_count) {
  const SideLoad a(shape, shape.a, plan.a, shape.m, plan.tile_m, plan.cluster_n);
  const SideLoad b(shape, shape.b, plan.b, shape.product_cols(), plan.tile_n, plan.cluster_m);
  const double from_l2 = (a.from_l2 + b.from_l2) * kSwizzleBytes * busy_sms / sm_count;
  double per_block = overlap(a.arriving + b.arriving, from_l2 / kL2BytesPerSm);
  if (plan.family == GemmFamily::Wgmma) {
    per_block = std::max(
        {per_block, a.tma + b.tma, (a.crowded + b.crowded) * busy_sms * kPerCrowdedRequest});
    if (plan.arithmetic == Arithmetic::Tf32x3) per_block *= 2;
  }
  return per_block * size_of(shape.dtype) / kSwizzleBytes;
}

TileCost tile_cost(const GemmPlan& plan, const GemmShape& shape) {
  const double area = plan.tile_m * plan.tile_n;
  const double stored_cols = rows_inside(round_up(shape.product_cols(), 32), plan.tile_n);
  const double epilogue = plan.tile_m * stored_cols / 128 * epilogue_per_value(plan, shape);
  const double blocks_per_k = 1.0 * size_of(shape.dtype) / kSwizzleBytes;
  const double products = plan.arithmetic == Arithmetic::Tf32x3 ? 3 : 1;
  if (plan.family == GemmFamily::Wgmma) {
    const double math = area / 32, shared_reads = plan.tile_m / 64.0 * (64 + plan.tile_n);
    const double stage = std::max(math, shared_reads) * products;
    const double stalls = kPerSharedRead * shared_reads + (plan.stages < 4 ? kShallowRing : 0);
    return {(stage + stalls) * blocks_per_k, epilogue + kPerTile, kWgmmaTiles[plan.tile].ping_pong};
  }
  const MmaTile& tile = kMmaTiles[plan.tile];
  const double shared_reads = tile.warps_m * tile.warps_n * (tile.warp_rows() + tile.warp_cols());
  return {(area / 16 * products + 0.5 * shared_reads + 100) * blocks_per_k, epilogue + 2000, false};
}

// The CTAs that the busiest SM gets.
double ctas_per_sm(const GemmPlan& plan, const GemmShape& shape, const Target& target) {
  const int cluster = plan.cluster_size();
  return static_cast<double>(
      ceil_div(count_ctas(plan, shape), cluster * target.clusters_at_once(cluster)));
}

// For the kernels whose CTAs have an SM to themselves.
double cycles_in_waves(const GemmPlan& plan, const GemmShape& shape, const Target& target) {
  const double waves = ctas_per_sm(plan, shape, target);
  const double busy_sms = static_cast<double>(count_ctas(plan, shape)) / waves;
  const TileCost tile = tile_cost(plan, shape);
  const double load = load_per_k(plan, shape, busy_sms, target.sm_count);
  const double main_loop =
      overlap(tile.per_k, load) * static_cast<double>(plan.k_per_split) / plan.cluster_k;
  const double first_block = load * kSwizzleBytes / size_of(shape.dtype);
  if (!tile.overlapped) return first_block + waves * (main_loop + tile.epilogue);
  return first_block + main_loop + (waves - 1) * std::max(main_loop, tile.epilogue) +
         kLastPingPong * tile.epilogue;
}

// The non-persistent kernel's CTAs are bound by their own instructions, and two or three share an
// SM.
double nonpersistent_cycles(const GemmPlan& plan, const GemmShape& shape, const Target& target) {
  constexpr double kFirstBlock = 1600;  // for a CTA's first block
  constexpr double kPerBlock = 520;
  constexpr double kPerRow = 2.1;
  constexpr double kPerRealignedRow = 3.5;
  constexpr double kPerArea = 0.043;
  constexpr double kCrowding = 0.55;  // of a CTA's own time, for each other one on its SM
  constexpr double kL2Bytes = 25;
  constexpr double kBoxesStart = 1300;
  constexpr double kBoxValue = 33;
  constexpr double kLoneValue = 29;  // more, where neighbours cannot be stored together
  constexpr double kFusedValue = 28;
  constexpr double kRegisterValue = 47;
  constexpr double kRegisterResult = 0.22;  // for an SM to store each result from registers
  constexpr double kUnpairedResult = 0.84;
  constexpr double kClusterStart = 2000;

  const double area = plan.tile_m * plan.tile_n, values = area / NonPersistentTile::kThreads;
  const double realigned =
      (plan.a.realigned ? plan.tile_m : 0) + (plan.b.realigned ? plan.tile_n : 0);
  const double block = kPerBlock + kPerRow * (plan.tile_m + plan.tile_n) +
                       kPerRealignedRow * realigned + kPerArea * area;
  const std::int64_t k = ceil_div(std::min(shape.k, plan.k_per_split), plan.cluster_k);

  const bool from_registers = plan.stores_from_registers || plan.cluster_k > 1;
  const bool lone = plan.swapped || (from_registers ? shape.n % 2 != 0 : !shape.out.aligned_rows);
  const double store = (plan.cluster_k > 1 ? kClusterStart
                        : from_registers   ? 0
                                           : kBoxesStart) +
                       values * ((from_registers ? kRegisterValue : kBoxValue) +
                                 (lone ? kLoneValue : 0) + (shape.is_plain() ? 0 : kFusedValue));

  const double per_sm = ctas_per_sm(plan, shape, target);
  const auto fitting = target.shared_mem_per_block / static_cast<std::int64_t>(plan.shared_bytes);
  const double rounds = std::ceil(per_sm / static_cast<double>(std::min<std::int64_t>(
                                               fitting, kNonPersistentTiles[plan.tile].resident)));
  const double own_time = static_cast<double>(ceil_div(k, shape.block_k())) * block + store;
  const double on_sm = rounds * (kFirstBlock + own_time) + (per_sm - rounds) * kCrowding * own_time;

  // What the CTAs take from each other, wherever they run.
  const double rows = rows_inside(shape.m, plan.tile_m), cols = rows_inside(shape.n, plan.tile_n);
  const double loads = size_of(shape.dtype) * (rows + cols) * static_cast<double>(k) / kL2Bytes;
  const double per_result = !from_registers         ? 0
                            : lone && !plan.swapped ? kUnpairedResult
                                                    : kRegisterResult;
  const double stores = rows * cols * per_result / plan.cluster_k;
  const double share = static_cast<double>(count_ctas(plan, shape)) / target.sm_count;
  return overlap(on_sm, kFirstBlock + share * loads) + share * stores;
}

// Float64's CTAs share an SM's tensor cores, and hide each other's start and epilogue.
double fp64_mma_cycles(const GemmPlan& plan, const GemmShape& shape, const Target& target) {
  constexpr double kFmasPerCycle = 128;
  constexpr double kPerRow = 0.03;  // for each k, to copy it
  constexpr double kL2Bytes = 30;
  constexpr double kStart = 4500;
  constexpr double kPerResult = 0.5;

  const double area = plan.tile_m * plan.tile_n;
  const auto k = static_cast<double>(round_up(std::min(shape.k, plan.k_per_split), 16));
  const double busy = k * (area / kFmasPerCycle + kPerRow * (plan.tile_m + plan.tile_n));
  const double per_sm = ctas_per_sm(plan, shape, target);
  const double rounds = std::max(1.0, per_sm / kMmaTiles[plan.tile].resident_in_fp64());
  const double loads = (rows_inside(shape.m, plan.tile_m) + rows_inside(shape.n, plan.tile_n)) * k *
                       sizeof(double) / kL2Bytes;
  return per_sm * overlap(busy, loads) + rounds * (kStart + kPerResult * area);
}

// Each of the direct kernel's warps has a tile, and waits for every block of it.
double direct_mma_cycles(const GemmPlan& plan, const GemmShape& shape, const Target& target) {
  constexpr double kWarpTile = 100;
  constexpr double kWarpBlock = 60;
  constexpr double kWarpStart = 3000;
  constexpr double kWarpWait = 600;

  const double share = static_cast<double>(count_ctas(plan, shape)) / target.sm_count;
  const auto blocks = static_cast<double>(ceil_div(shape.k, DirectMmaTile::kBlockK));
  const double rounds = std::max(1.0, share / DirectMmaTile::kResidentWarps);
  return overlap(share * (kWarpTile + blocks * kWarpBlock),
                 rounds * (kWarpStart + blocks * kWarpWait));
}

}  // namespace

std::int64_t count_ctas(const GemmPlan& plan, const GemmShape& shape) {
  return round_up(ceil_div(shape.m, plan.tile_m), plan.cluster_m) *
         round_up(ceil_div(shape.product_cols(), plan.tile_n), plan.cluster_n) * shape.batch *
         plan.splits * plan.cluster_k;
}

double overlap(double first, double second) {
  const auto [shorter, longer] = std::minmax(first, second);
  const double ratio = shorter / longer;
  return longer + kContention * shorter * ratio * ratio;
}

double memory_cycles(const GemmShape& shape, const Target& target) {
  const auto out_bytes =
      static_cast<double>(shape.batch * shape.m * shape.n * size_of(shape.out_dtype));
  return (shape.operand_bytes() + out_bytes) / (kMemoryBytesPerSm * target.sm_count);
}

double staging_cycles(const GemmPlan& plan, const Target& target) {
  const auto bytes = static_cast<double>(plan.scratch_bytes() - plan.partial_bytes);
  if (bytes == 0) return 0;
  return kStagingKernels + kScratchTrips * bytes / (kMemoryBytesPerSm * target.sm_count);
}

double estimate_cycles(const GemmPlan& plan, const GemmShape& shape, const Target& target) {
  if (plan.family == GemmFamily::Fma) return fma_cycles(plan, shape, target);
  if (plan.family == GemmFamily::Direct) return direct_cycles(plan, shape, target);
  if (plan.family == GemmFamily::DirectMma)
    return overlap(direct_mma_cycles(plan, shape, target), memory_cycles(shape, target));
  const bool is_nonpersistent = plan.family == GemmFamily::NonPersistent;
  const bool is_fp64 = plan.arithmetic == Arithmetic::Fp64;
  const double on_sms = is_nonpersistent ? nonpersistent_cycles(plan, shape, target)
                        : is_fp64        ? fp64_mma_cycles(plan, shape, target)
                                         : cycles_in_waves(plan, shape, target);
  const double bandwidth = kMemoryBytesPerSm * target.sm_count;
  const double memory = memory_cycles(shape, target);
  double cycles = overlap(on_sms, memory) + kExposed * std::min(on_sms, memory);
  if (!is_nonpersistent && !is_fp64)
    cycles += kPersistentStart + (plan.cluster_k > 1 ? kClusterReduction : 0);
  cycles += staging_cycles(plan, target);
  if (plan.splits > 1) cycles += kReductionKernel + kPerSplit * plan.splits;
  return cycles + kScratchTrips * static_cast<double>(plan.partial_bytes) / bandwidth;
}

}  // namespace tilewright::ops
