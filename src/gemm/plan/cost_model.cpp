// The constants are SM clock cycles and bytes per cycle. They are fitted to an H200's timings of
// the best few dozen plans for each of 15,000 products, none of them from the benchmarks'
// sweep. Only the order of the estimates matters.
#include "gemm/plan/cost_model.hpp"

#include <bit>
#include <cmath>

namespace tilewright::ops {
namespace {

constexpr double kL2BytesPerSm = 58.2;     // with every SM drawing on it
constexpr double kPortBytes = 96.7;        // the most that one SM can take in
constexpr double kContention = 0.12;       // see overlap
constexpr double kExposed = 0.485;         // of the shorter of the times on the SMs and in memory
constexpr double kMemoryByThreads = 0.97;  // times TMA's time
constexpr double kScatteredTrips = 1.17;   // more, for a result that is stored in parts of sectors
constexpr double kStagingKernels = 2750;
constexpr double kScratchTrips = 2.35;  // to memory and back, with nothing to hide them
constexpr double kPerStagedSquare = 948;
constexpr double kReductionKernel = 5780;
constexpr double kPerSplit = 40.2;
constexpr double kPartialTrips = 1.9;

// The persistent kernel.
constexpr double kPersistentStart = 4100;   // later than the non-persistent kernel's
constexpr double kMulticastStart = 11.4;    // for each doubling of a cluster
constexpr double kPerMultiplied = 0.0265;   // for each block and each result of a tile
constexpr double kThroughRegisters = 86.1;  // for each block of an MN-major TF32 a
constexpr double kMulticastStall = 4.54;    // for each block and each doubling
constexpr double kLongestWait = 1480;       // for a block, of which the ring hides its share
constexpr double kShortRingStall = 77.2;    // for each block, with only three stages
constexpr double kPerSharedRead = 0.012;
constexpr double kPerTile = 298;
constexpr double kPingPongTile = 590;
constexpr double kFirstLoad = 1.09;     // times a later block's
constexpr double kZeroedRow = 0.256;    // of an MN-major box, past the end of k
constexpr double kUnhidden = 0.381;     // of the shorter of a ping-pong main loop and epilogue
constexpr double kLastPingPong = 1.09;  // epilogues that nothing hides
constexpr double kClusterReduction = 1560;
constexpr double kMemoryInParts = 1.14;  // times its time, if a cluster splits K
constexpr double kPerSummedValue = 34.5;

// TMA's cycles for a 128-byte row that starts inside a sector, or inside a cache line.
constexpr double kOffSectorRow = 1.93;
constexpr double kOffCacheLineRow = 1.37;
constexpr double kOffSectorTraffic = 1.73;  // as a multiple of an aligned row's
constexpr double kOffCacheLineTraffic = 1.25;
constexpr double kExposedTraffic = 0.0482;     // the share of its time in L2 that nothing hides
constexpr double kMulticastTraffic = 0.00699;  // the share of a row that each receiver pays even so
constexpr double kCoalescedTraffic = 0.647;  // of b, if neighbouring SMs outside a cluster share it
constexpr double kNarrowRow = 2.44;          // of an MN-major operand that fills little of a box
constexpr double kPerCrowdedRequest = 0.0101;
constexpr double kPerRowInHalfALine = 3.28;  // such requests, for each further row that shares it

// Storing one accumulator of each thread, for a warp that has a scheduler to itself.
constexpr double kAlignedValue = 6.9;
constexpr double kOffSectorValue = 10.3;
constexpr double kMisalignedValue = 39.4;
constexpr double kSwappedValue = 55.7;
constexpr double kColumnValue = 10;
constexpr double kMisalignedColumnValue = 14.7;
constexpr double kWideValue = 1.3;       // times any of those, in float32
constexpr double kOneBoxValue = 1.15;    // and if each store waits for the last
constexpr double kRaggedValue = 1.25;    // and in a tile that is not whole boxes wide
constexpr double kNarrowValue = 54.8;    // in a tile too narrow for TMA
constexpr double kExposedStall = 0.481;  // of a misaligned store, which more warps would hide
constexpr double kPartialValue = 13.7;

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
    return plan.splits > 1 || shape.out.aligned_columns ? kColumnValue : kMisalignedColumnValue;
  }
  if (plan.splits > 1) return kPartialValue + (plan.swapped ? kSwappedValue : kAlignedValue);
  double cycles = plan.swapped                      ? kSwappedValue
                  : !shape.out.aligned_rows         ? kMisalignedValue
                  : shape.out.pitch_alignment == 16 ? kOffSectorValue
                                                    : kAlignedValue;
  if (plan.family == GemmFamily::Wgmma && !plan.swapped && shape.out.aligned_rows) {
    if (kWgmmaTiles[plan.tile].boxes == 1) cycles *= kOneBoxValue;
    if (plan.tile_n * size_of(shape.out_dtype) % kSwizzleBytes != 0) cycles *= kRaggedValue;
    if (plan.tile_n * size_of(shape.out_dtype) < kSwizzleBytes) cycles = kNarrowValue;
  }
  if (shape.out_dtype == DType::Float32) cycles *= kWideValue;
  if (shape.gated) cycles += 35;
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
  double zeroed;    // rows of the last block
  double crowded;   // requests for the few sectors of a narrow operand, which all SMs want at once

  SideLoad(const GemmShape& shape, const MatrixLayout& layout, const OperandPlan& how,
           std::int64_t all_rows, int tile_rows, int multicast) {
    const bool along_k = how.major == Major::K;
    const int of_pitch = how.staged_bytes > 0
                             ? alignment_of(how.staged_pitch * size_of(shape.dtype))
                             : layout.pitch_alignment;
    const bool tiles_shift = !along_k && all_rows > tile_rows;
    const int alignment =
        std::min(of_pitch, alignment_of(tiles_shift ? tile_rows * size_of(shape.dtype) : 0));
    const int span = shape.block_k();
    const double rows = rows_inside(all_rows, tile_rows);
    const double smem_rows = along_k ? rows : std::ceil(rows / span) * span;
    arriving = smem_rows * kSwizzleBytes / kPortBytes;
    from_l2 = (all_rows > tile_rows ? smem_rows : rows) *
              (alignment == 16   ? kOffSectorTraffic
               : alignment == 32 ? kOffCacheLineTraffic
                                 : 1) *
              std::lerp(1.0 / multicast, 1.0, kMulticastTraffic);
    tma = smem_rows *
          (alignment == 16   ? kOffSectorRow
           : alignment == 32 ? kOffCacheLineRow
                             : 0) /
          multicast;
    const bool is_narrow = !along_k && all_rows <= tile_rows && all_rows % span != 0;
    if (is_narrow) tma += kNarrowRow * span * std::max(0.0, 1 - rows / span) / multicast;
    zeroed =
        along_k ? 0 : smem_rows / span * static_cast<double>(-shape.k & (span - 1)) / multicast;
    const double sharers = kCacheLineBytes / 2.0 / (rows * size_of(shape.dtype));
    const double requests = 1 + kPerRowInHalfALine * std::max(0.0, sharers - 1);
    crowded = is_narrow ? requests * span / multicast : 0;
  }
};

struct TileLoad {
  double per_k;
  double per_tile;
  double exposed_per_k;
};

TileLoad tile_load(const GemmPlan& plan, const GemmShape& shape, double busy_sms, int sm_count) {
  const SideLoad a(shape, shape.a, plan.a, shape.m, plan.tile_m, plan.cluster_n);
  const SideLoad b(shape, shape.b, plan.b, shape.product_cols(), plan.tile_n, plan.cluster_m);
  const bool is_coalesced = plan.cluster_size() == 1 && shape.m > plan.tile_m;
  const double from_l2 = (a.from_l2 + b.from_l2 * (is_coalesced ? kCoalescedTraffic : 1)) *
                         kSwizzleBytes * busy_sms / sm_count;
  double per_block = overlap(a.arriving + b.arriving, from_l2 / kL2BytesPerSm);
  double per_tile = 0;
  if (plan.family == GemmFamily::Wgmma) {
    per_tile = kZeroedRow * (a.zeroed + b.zeroed);
    per_block = std::max(
        {per_block, a.tma + b.tma, (a.crowded + b.crowded) * busy_sms * kPerCrowdedRequest});
    if (plan.arithmetic == Arithmetic::Tf32x3) per_block *= 2;
  }
  return {per_block / shape.block_k(), per_tile,
          kExposedTraffic * from_l2 / kL2BytesPerSm / shape.block_k()};
}

int multicast_doublings(const GemmPlan& plan) {
  return std::countr_zero(static_cast<unsigned>(plan.cluster_m * plan.cluster_n));
}

TileCost tile_cost(const GemmPlan& plan, const GemmShape& shape) {
  const double area = plan.tile_m * plan.tile_n;
  const double stored_cols = rows_inside(round_up(shape.product_cols(), 32), plan.tile_n);
  const double epilogue = plan.tile_m * stored_cols / 128 * epilogue_per_value(plan, shape);
  const double blocks_per_k = 1.0 * size_of(shape.dtype) / kSwizzleBytes;
  const double products = plan.arithmetic == Arithmetic::Tf32x3 ? 3 : 1;
  if (plan.family == GemmFamily::Wgmma) {
    const double math = area * kPerMultiplied,
                 shared_reads = plan.tile_m / 64.0 * (64 + plan.tile_n);
    const double stage = std::max(math, shared_reads) * products;
    const double stalls =
        kPerSharedRead * shared_reads + kMulticastStall * multicast_doublings(plan) +
        (plan.stages <= 3 ? kShortRingStall : 0) +
        (plan.arithmetic == Arithmetic::Tf32 && plan.a.major == Major::MN ? kThroughRegisters : 0);
    const bool ping_pong = kWgmmaTiles[plan.tile].ping_pong;
    const int storing = ping_pong ? 2 : kWgmmaTiles[plan.tile].consumers;
    const double stalled =
        shape.out.aligned_rows ? 1 : std::lerp(1.0, 2.0 / storing, kExposedStall);
    return {overlap(stage + stalls, kLongestWait / (plan.stages - 1)) * blocks_per_k,
            stalled * epilogue + (ping_pong ? kPingPongTile : kPerTile), ping_pong};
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
  const TileLoad load = tile_load(plan, shape, busy_sms, target.sm_count);
  const double k = static_cast<double>(plan.k_per_split) / plan.cluster_k;
  const double main_loop =
      overlap(tile.per_k * k, load.per_k * k + load.per_tile) + load.exposed_per_k * k;
  const double first_block = kFirstLoad * load.per_k * shape.block_k();
  if (!tile.overlapped) return first_block + waves * (main_loop + tile.epilogue);
  return first_block + main_loop +
         (waves - 1) *
             (std::max(main_loop, tile.epilogue) + kUnhidden * std::min(main_loop, tile.epilogue)) +
         kLastPingPong * tile.epilogue;
}

// The non-persistent kernel's CTAs are bound by their own instructions, and two or three share an
// SM.
struct CtaCost {
  double own;     // if it has an SM to itself
  double shared;  // of the SM's port, which no other CTA can hide
};

CtaCost nonpersistent_loop(const GemmPlan& plan, const GemmShape& shape) {
  constexpr double kCtaRow = 3.75;  // to set up, and for the last block
  constexpr double kCtaRealignedRow = 0.0623;
  constexpr double kPerBlock = 399;
  constexpr double kPerTf32Block = 347;
  constexpr double kPerRow = 0.301;
  constexpr double kPerTf32Row = 4.4;
  constexpr double kPerRealignedRow = 4.91;
  constexpr double kPerShiftedTf32Row = 0.363;
  constexpr double kPerArea = 0.0135;
  constexpr double kCopyWait = 3030;
  constexpr double kCopiedRow = 2.12;
  constexpr double kCopiedOffLineRow = 0.924;
  constexpr double kCopiedRealignedRow = 9.04;

  const bool is_tf32 = plan.arithmetic == Arithmetic::Tf32;
  const double rows = plan.tile_m + plan.tile_n;
  const double realigned =
      (plan.a.realigned ? plan.tile_m : 0) + (plan.b.realigned ? plan.tile_n : 0);
  const double block =
      kPerArea * plan.tile_m * plan.tile_n +
      (is_tf32 ? kPerTf32Block + kPerTf32Row * rows + kPerShiftedTf32Row * realigned
               : kPerBlock + kPerRow * rows + kPerRealignedRow * realigned);
  const std::int64_t k = ceil_div(std::min(shape.k, plan.k_per_split), plan.cluster_k);
  const auto blocks = static_cast<double>(ceil_div(k, shape.block_k()));
  const int ahead = kNonPersistentTiles[plan.tile].stages_for(plan.arithmetic) - (is_tf32 ? 0 : 1);

  const auto copied = [&](const MatrixLayout& layout, const OperandPlan& how, std::int64_t all_rows,
                          int tile_rows) {
    const double tiles = static_cast<double>(ceil_div(all_rows, tile_rows));
    return static_cast<double>(all_rows) / tiles *
           (how.realigned                              ? kCopiedRealignedRow
            : layout.pitch_alignment < kCacheLineBytes ? kCopiedOffLineRow
                                                       : kCopiedRow);
  };
  return {kCtaRow * rows + kCtaRealignedRow * realigned + block +
              (blocks - 1) * overlap(block, kCopyWait / ahead),
          (copied(shape.a, plan.a, shape.m, plan.tile_m) +
           copied(shape.b, plan.b, shape.n, plan.tile_n)) *
              static_cast<double>(k) / shape.block_k()};
}

CtaCost nonpersistent_store(const GemmPlan& plan, const GemmShape& shape) {
  constexpr double kBoxesStart = 1210;
  constexpr double kBoxValue = 28;
  constexpr double kSectorsStart = 431;
  constexpr double kSectorsValue = 19.7;
  constexpr double kRegisterValue = 25.1;
  constexpr double kClusterStart = 986;
  constexpr double kPerClusterCta = 2.16;
  constexpr double kClusterValue = 98.9;
  constexpr double kFusedValue = 28;
  constexpr double kStoredByte = 0.00962;
  constexpr double kRegisterResult = 0.218;
  constexpr double kUnpairedResult = 0.752;
  constexpr double kTransposedResult = 0.188;
  constexpr double kPartOfSector = 4.2;

  const double values = 1.0 * plan.tile_m * plan.tile_n / NonPersistentTile::kThreads;
  const double rows = rows_inside(shape.m, plan.tile_m), cols = rows_inside(shape.n, plan.tile_n);
  const double results = rows * cols / plan.cluster_k;
  const double fused = shape.is_plain() ? 0 : kFusedValue;
  const bool has_whole_sectors = shape.out.pitch_alignment > 16;
  const double bytes = kStoredByte * results * size_of(shape.out_dtype);
  if (plan.stores_from_registers || plan.cluster_k > 1) {
    const double own = plan.cluster_k > 1 ? kClusterStart + kPerClusterCta * plan.cluster_k +
                                                values * (kClusterValue + fused)
                                          : values * kRegisterValue;
    const bool fills_sectors = has_whole_sectors && shape.out_dtype == DType::Float32;
    const double per_result = fills_sectors      ? 0
                              : plan.swapped     ? kTransposedResult
                              : shape.n % 2 != 0 ? kUnpairedResult
                                                 : kRegisterResult;
    return {own, bytes + results * per_result};
  }
  const bool in_sectors = !plan.swapped && includes(EpilogueSteps::Bias, shape.steps) &&
                          shape.dtype == (plan.splits > 1 ? DType::Float32 : shape.out_dtype);
  if (in_sectors)
    return {kSectorsStart + values * kSectorsValue,
            bytes + (has_whole_sectors ? 0 : rows * kPartOfSector)};
  return {kBoxesStart + values * (kBoxValue + fused),
          bytes + (has_whole_sectors ? 0 : results * kTransposedResult)};
}

double nonpersistent_cycles(const GemmPlan& plan, const GemmShape& shape, const Target& target) {
  constexpr double kFirstBlock = 2970;
  constexpr double kLaterRound = 507;
  constexpr double kCrowding = 0.581;  // of a CTA's own time, for each other one on its SM
  constexpr double kUneven = 0.124;    // how far the busiest SM sets the pace of loads

  const CtaCost loop = nonpersistent_loop(plan, shape), store = nonpersistent_store(plan, shape);
  const auto resident = std::min<std::int64_t>(
      target.shared_mem_per_block / static_cast<std::int64_t>(plan.shared_bytes),
      kNonPersistentTiles[plan.tile].resident);
  const double per_sm = ctas_per_sm(plan, shape, target);
  const double rounds = std::ceil(per_sm / static_cast<double>(resident));
  const double on_sm = (rounds - 1) * kLaterRound +
                       (rounds + (per_sm - rounds) * kCrowding) * (loop.own + store.own);
  const double share = static_cast<double>(count_ctas(plan, shape)) / target.sm_count;
  return kFirstBlock + overlap(on_sm, std::lerp(share, per_sm, kUneven) * loop.shared) +
         share * store.shared;
}

// Float64's CTAs share an SM's tensor cores, and hide each other's start and epilogue.
double fp64_mma_cycles(const GemmPlan& plan, const GemmShape& shape, const Target& target) {
  constexpr double kFmasPerCycle = 130;
  constexpr double kCopiedValue = 0.03;  // for each k, to copy it
  constexpr double kL2Bytes = 30;
  constexpr double kStart = 4500;
  constexpr double kPerResult = 0.5;

  const double area = plan.tile_m * plan.tile_n;
  const auto k = static_cast<double>(round_up(std::min(shape.k, plan.k_per_split), 16));
  const double busy = k * (area / kFmasPerCycle + kCopiedValue * (plan.tile_m + plan.tile_n));
  const double per_sm = ctas_per_sm(plan, shape, target);
  const double rounds = std::max(1.0, per_sm / kMmaTiles[plan.tile].resident_in_fp64());
  const double loads = (rows_inside(shape.m, plan.tile_m) + rows_inside(shape.n, plan.tile_n)) * k *
                       sizeof(double) / kL2Bytes;
  return per_sm * overlap(busy, loads) + rounds * (kStart + kPerResult * area);
}

// Each of the direct kernel's warps has a tile, and waits for every block of it.
double direct_mma_cycles(const GemmPlan& plan, const GemmShape& shape, const Target& target) {
  constexpr double kFirstWarps = 2140;
  constexpr double kWarpTile = 32.1;
  constexpr double kWarpBlock = 85.7;
  constexpr double kVectorRow = 0.527;  // for each block
  constexpr double kLoneRow = 1.71;
  constexpr double kWideRow = 2.24;  // times those, in float32
  constexpr double kVectorResult = 0.021;
  constexpr double kLoneResult = 0.0821;
  constexpr double kSplitRow = 0.928;  // a row of a tile that ends inside a sector
  constexpr double kUnfold = 32;
  constexpr double kWarpStart = 81.3;
  constexpr double kWarpWait = 1130;
  constexpr double kLoneWait = 2050;

  const auto in_vectors = [&](const OperandPlan& how, std::int64_t rows) {
    return (how.major == Major::K ? shape.k : rows) % 4 == 0;
  };
  const bool loads_vectors = in_vectors(plan.a, shape.m) && in_vectors(plan.b, shape.n);
  const auto mean_side = [](std::int64_t size) {
    return static_cast<double>(size) / static_cast<double>(ceil_div(size, DirectMmaTile::kSide));
  };
  const double rows = mean_side(shape.m), cols = mean_side(shape.n);
  const int folds = DirectMmaTile::folds(shape.m, shape.n, shape.k);
  const auto blocks = static_cast<double>(ceil_div(shape.k, folds * DirectMmaTile::kBlockK));
  const double block = kWarpBlock + folds * (rows + cols) *
                                        (loads_vectors ? kVectorRow : kLoneRow) *
                                        (is_half(shape.dtype) ? 1 : kWideRow);
  const bool splits_sectors = shape.n > DirectMmaTile::kSide && shape.out.pitch_alignment == 16;
  const double store = rows * (cols * (shape.n % 4 == 0 ? kVectorResult : kLoneResult) +
                               (splits_sectors ? kSplitRow : 0));
  const double share = static_cast<double>(count_ctas(plan, shape)) / target.sm_count;
  const double rounds = std::max(1.0, share / DirectMmaTile::kResidentWarps);
  return kFirstWarps +
         overlap(share * (kWarpTile + kUnfold * std::log2(folds) + blocks * block + store),
                 rounds * (kWarpStart + blocks * (loads_vectors ? kWarpWait : kLoneWait)));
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
  return (shape.operand_bytes() + shape.out_bytes()) / (kMemoryBytesPerSm * target.sm_count);
}

double staging_cycles(const GemmPlan& plan, const GemmShape& shape, const Target& target) {
  const auto bytes = static_cast<double>(plan.scratch_bytes() - plan.partial_bytes);
  if (bytes == 0) return 0;
  const auto squares = [&](const MatrixLayout& layout, const OperandPlan& how, std::int64_t rows) {
    if (how.staged_bytes == 0) return 0.0;
    return static_cast<double>(layout.distinct * ceil_div(rows, kStagedSide) *
                               ceil_div(shape.k, kStagedSide));
  };
  const double all_squares = squares(shape.a, plan.a, shape.m) + squares(shape.b, plan.b, shape.n) +
                             squares(shape.up, plan.up, shape.n);
  return kStagingKernels +
         overlap(kScratchTrips * bytes / kMemoryBytesPerSm, kPerStagedSquare * all_squares) /
             target.sm_count;
}

double estimate_cycles(const GemmPlan& plan, const GemmShape& shape, const Target& target) {
  if (plan.family == GemmFamily::Fma) return fma_cycles(plan, shape, target);
  if (plan.family == GemmFamily::Gemv) return gemv_cycles(plan, shape, target);
  if (plan.family == GemmFamily::Direct) return direct_cycles(plan, shape, target);
  const bool is_fp64 = plan.arithmetic == Arithmetic::Fp64;
  const bool is_nonpersistent = plan.family == GemmFamily::NonPersistent;
  const bool is_direct = plan.family == GemmFamily::DirectMma;
  const double on_sms = is_nonpersistent ? nonpersistent_cycles(plan, shape, target)
                        : is_direct      ? direct_mma_cycles(plan, shape, target)
                        : is_fp64        ? fp64_mma_cycles(plan, shape, target)
                                         : cycles_in_waves(plan, shape, target);
  const double bandwidth = kMemoryBytesPerSm * target.sm_count;
  const bool by_threads = is_nonpersistent || is_direct;
  const bool is_scattered =
      !by_threads && plan.swapped && plan.splits == 1 && !shape.out.aligned_columns;
  const double memory = memory_cycles(shape, target) * (by_threads           ? kMemoryByThreads
                                                        : plan.cluster_k > 1 ? kMemoryInParts
                                                                             : 1) +
                        (is_scattered ? kScatteredTrips * shape.out_bytes() / bandwidth : 0);
  double cycles = overlap(on_sms, memory) + kExposed * std::min(on_sms, memory);
  if (!by_threads && !is_fp64) {
    cycles += kPersistentStart + kMulticastStart * multicast_doublings(plan) +
              (plan.cluster_k > 1 ? kClusterReduction : 0);
  }
  cycles += staging_cycles(plan, shape, target);
  if (plan.splits > 1) cycles += kReductionKernel + kPerSplit * plan.splits;
  return cycles + kPartialTrips * static_cast<double>(plan.partial_bytes) / bandwidth;
}

}  // namespace tilewright::ops
