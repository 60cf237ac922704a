#include "gemm/plan/planner.hpp"

#include <array>

#include "gemm/plan/blackwell_tiles.hpp"
#include "gemm/plan/candidates.hpp"
#include "gemm/plan/cost_model.hpp"
#include "gemm/plan/gemv_plans.hpp"
#include "gemm/plan/hopper_plans.hpp"
#include "gemm/plan/simt_plans.hpp"

namespace tilewright::ops {
namespace {

// The collective has one large tile and never splits K. A product that would leave most of that
// tile or most SMs idle is left to the next family.
void list_tcgen05(const Candidates& candidates) {
  constexpr CollectiveTile kTile = kTcgen05Tile;
  constexpr std::int64_t kLongSum = 4096;
  const GemmShape& shape = candidates.shape;
  const std::int64_t down = ceil_div(shape.m, kTile.m) * kTile.cluster_m;
  const std::int64_t across = ceil_div(shape.n, kTile.n), sms = candidates.target.sm_count;
  if (std::max({down, across, shape.batch}) >= kLongestGridAxis || sms < kTile.cluster_m ||
      std::min(shape.m, shape.n) <= kTile.n / 2 ||
      (shape.k >= kLongSum && 8 * down * across * shape.batch < sms)) {
    return;
  }
  const auto along_k = [&](const MatrixLayout& layout, std::int64_t rows) {
    return plan_operand(shape, layout, rows, true, false, false);
  };
  const GemmPlan plan{.family = GemmFamily::Tcgen05,
                      .arithmetic = arithmetic_of(shape),
                      .tile_m = kTile.m,
                      .tile_n = kTile.n,
                      .stages = kTile.stages,
                      .cluster_m = kTile.cluster_m,
                      .k_per_split = shape.k,
                      .a = along_k(shape.a, shape.m),
                      .b = along_k(shape.b, shape.n),
                      .up = shape.gated ? along_k(shape.up, shape.n) : OperandPlan{},
                      .shared_bytes = kTile.shared_bytes};

  // A staged copy has gaps too, if its rows are padded.
  const auto breaks_tma = [&](const MatrixLayout& layout, const OperandPlan& how,
                              std::int64_t rows) {
    if (how.staged_bytes == 0) return layout.small_with_gaps;
    const Matrix copy{nullptr, how.staged_pitch, 1, 0, rows * how.staged_pitch};
    return is_small_with_gaps(copy, shape.batch, rows, shape.k, shape.dtype);
  };
  if (breaks_tma(shape.a, plan.a, shape.m) || breaks_tma(shape.b, plan.b, shape.n) ||
      (shape.gated && breaks_tma(shape.up, plan.up, shape.n)) || shape.out.small_with_gaps ||
      (shape.has_c() && shape.c.small_with_gaps)) {
    return;
  }
  candidates.add(plan);
}

void list_mma(const Candidates& candidates) {
  const GemmShape& shape = candidates.shape;
  const Target& target = candidates.target;
  // With two stages a copy has as little as a quarter of a block's time. That covers a hit in L2,
  // which is the rule only where L2 is large, as on 8.9.
  const int fewest_stages = target.l2_cache_size >= std::int64_t{32} << 20 ? 2 : 3;
  for (int index = 0; index < std::ssize(kMmaTiles); ++index) {
    const MmaTile& tile = kMmaTiles[index];
    GemmPlan plan = plan_tensor_tile(shape, GemmFamily::Mma, index, tile.m, tile.n,
                                     tile.n / 2 % kSwizzleElements == 0);
    const auto fitting = static_cast<int>(target.shared_mem_per_block / tile.stage_bytes());
    if (!tile.fits(plan.arithmetic) || (shape.gated && !can_gate(tile.warp_cols())) ||
        stages_needlessly(plan, shape) || fitting < fewest_stages) {
      continue;
    }
    // Four warps cannot fill an SM, so such CTAs leave room for a second one where they can.
    const int ctas_per_sm = tile.threads() <= 128 && fitting >= 6 ? 2 : 1;
    const int block_k = shape.block_k();
    // The kernel starts with all stages but one in flight.
    plan.stages = static_cast<int>(std::min<std::int64_t>(
        ceil_div(shape.k, block_k) + 1, std::min(fitting / ctas_per_sm, MmaTile::kMaxStages)));
    plan.shared_bytes = static_cast<std::size_t>(plan.stages) * tile.stage_bytes();
    candidates.add_tiled(plan, block_k, ctas_per_sm);
  }
}

// Float64 is copied an element at a time, so either major is read in place at any alignment.
void list_fp64_mma(const Candidates& candidates) {
  constexpr int kBlockK = kSwizzleBytes / sizeof(double);
  const GemmShape& shape = candidates.shape;
  const Target& target = candidates.target;
  if (!target.has_fp64_mma()) return;
  for (int index = 0; index < std::ssize(kMmaTiles); ++index) {
    const MmaTile& tile = kMmaTiles[index];
    if (!tile.fits(Arithmetic::Fp64) || (shape.gated && !can_gate(tile.warp_cols()))) continue;
    const int resident = tile.resident_in_fp64();
    const std::int64_t fitting = target.shared_mem_per_block / resident / tile.stage_bytes();
    const auto stages = static_cast<int>(
        std::min<std::int64_t>({ceil_div(shape.k, kBlockK) + 1, fitting, MmaTile::kMaxStages}));
    const GemmPlan plan{.family = GemmFamily::Mma,
                        .arithmetic = Arithmetic::Fp64,
                        .tile = index,
                        .tile_m = tile.m,
                        .tile_n = tile.n,
                        .stages = stages,
                        .a = {shape.a.major()},
                        .b = {shape.b.major()},
                        .shared_bytes = static_cast<std::size_t>(stages) * tile.stage_bytes()};
    candidates.add_tiled(plan, kBlockK, resident);
  }
}

void list_direct_mma(const Candidates& candidates) {
  const GemmShape& shape = candidates.shape;
  const Arithmetic arithmetic = arithmetic_of(shape);
  if (arithmetic > Arithmetic::Tf32 || !shape.is_plain() || !shape.a.has_unit_stride ||
      !shape.b.has_unit_stride || !shape.out.has_unit_stride || !shape.out.along_rows) {
    return;
  }
  candidates.add_split({.family = GemmFamily::DirectMma,
                        .arithmetic = arithmetic,
                        .tile_m = DirectMmaTile::kSide,
                        .tile_n = DirectMmaTile::kSide,
                        .a = {shape.a.major()},
                        .b = {shape.b.major()}},
                       1, DirectMmaTile::kBlockK);
}

void list_blas(const Candidates& candidates) { candidates.add({.family = GemmFamily::Blas}); }

bool always(const GemmShape& /*shape*/) { return true; }

bool is_gemv(const GemmShape& shape) { return shape.m == 1 || shape.n == 1; }

constexpr std::int64_t kManyMatrices = 64;

bool is_too_small_to_share(const GemmShape& shape) {
  const bool are_many_small = shape.batch >= kManyMatrices && shape.m * shape.n <= 256;
  return shape.k == 0 || (is_gemv(shape) && shape.k <= (are_many_small ? 32 : 8));
}

// Small matrices leave most of every tile empty. A few of them stay on the tensor cores even so,
// unless there is next to nothing to multiply.
bool may_skip_tiles(const GemmPlan& tiled, const GemmShape& shape) {
  return tiled.stages > 0 && tiled.family != GemmFamily::Tcgen05 && shape.batch > 1 &&
         shape.k <= 512 &&
         (tiled.family == GemmFamily::Fma || shape.batch >= kManyMatrices || shape.k <= 4);
}

bool may_skip_stages(const GemmPlan& tiled, const GemmShape& shape) {
  return (tiled.family == GemmFamily::Mma || tiled.family == GemmFamily::Wgmma ||
          tiled.family == GemmFamily::NonPersistent) &&
         shape.batch > 1 && (shape.k <= 512 || DirectMmaTile::folds(shape.m, shape.n, shape.k) > 1);
}

bool counts_in_32_bits(const GemmShape& shape) {
  return std::max({shape.m, shape.n, 2 * shape.k}) <= kMostIn32Bits;
}

bool suits_fp64_mma(const GemmShape& shape) {
  return shape.dtype == DType::Float64 && counts_in_32_bits(shape) && shape.a.has_unit_stride &&
         shape.b.has_unit_stride &&
         (!shape.gated || (shape.up.has_unit_stride && shape.up.along_rows == shape.b.along_rows));
}

bool suits_tensor_cores(const GemmShape& shape) {
  return (is_half(shape.dtype) ||
          (shape.dtype == DType::Float32 && shape.precision != Precision::Fp32)) &&
         counts_in_32_bits(shape);
}

// CUTLASS moves every matrix by TMA, in rows of whole 16-byte units along one batch axis.
bool suits_tcgen05(const GemmShape& shape) {
  const int unit = 16 / size_of(shape.dtype);
  const auto batched = [&](const MatrixLayout& layout) { return layout.distinct == shape.batch; };
  return suits_tensor_cores(shape) && shape.precision != Precision::Tf32x3 &&
         shape.out_dtype == shape.dtype && shape.n % unit == 0 && shape.k % unit == 0 &&
         shape.out.aligned_rows && includes(tcgen05_steps(shape.gated), shape.steps) &&
         !shape.strided_bias && !shape.two_batch_axes && batched(shape.a) && batched(shape.b) &&
         (!shape.gated || batched(shape.up)) &&
         (!shape.has_c() || (shape.c.aligned_rows && batched(shape.c)));
}

// Tiles are narrow only in n, so a small m has to go there. And TF32 can be MN-major only in a.
bool may_gain_by_swapping(const GemmShape& shape, Tier tier) {
  const bool avoids_staging = tier == Tier::Sm90 && shape.precision == Precision::Tf32 &&
                              shape.a.aligned_rows && !shape.b.aligned_rows &&
                              shape.b.aligned_columns && shape.n >= 64;
  return !shape.gated && shape.m != 1 && (shape.m < shape.n || shape.n == 1 || avoids_staging);
}

struct KernelEntry {
  Tier tier;
  bool (*supports)(const GemmShape&);
  void (*list)(const Candidates&);
  bool may_swap;
};

// The kernel table. The first entry that the target allows, and that has a plan, is taken. For
// a batch, the direct kernels may then compete with it.
constexpr std::array kKernels = {
    KernelEntry{Tier::Cpu, always, list_blas, false},
    KernelEntry{Tier::Simt, is_too_small_to_share, list_direct, false},
    KernelEntry{Tier::Simt, is_gemv, list_gemv, true},
    KernelEntry{Tier::Sm100, suits_tcgen05, list_tcgen05, false},
    KernelEntry{Tier::Sm90, suits_tensor_cores, list_hopper, true},
    KernelEntry{Tier::Sm80, suits_tensor_cores, list_mma, true},
    KernelEntry{Tier::Sm80, suits_fp64_mma, list_fp64_mma, true},
    KernelEntry{Tier::Simt, always, list_fma, true},
    KernelEntry{Tier::Simt, always, list_direct, false},
};

}  // namespace

GemmPlan plan_gemm(const GemmShape& shape, const Target& target, std::size_t rank) {
  std::vector<Candidates::Scored> found;
  for (const KernelEntry& entry : kKernels) {
    if (!target.allows(entry.tier) || !entry.supports(shape)) continue;
    entry.list({shape, false, target, found});
    if (entry.may_swap && may_gain_by_swapping(shape, entry.tier))
      entry.list({shape, true, target, found});
    if (!found.empty()) break;
  }
  const GemmPlan first = found.front().plan;
  if (may_skip_tiles(first, shape)) list_direct({shape, false, target, found});
  if (may_skip_stages(first, shape)) list_direct_mma({shape, false, target, found});
  if (rank == 0) return std::ranges::min_element(found, {}, &Candidates::Scored::cycles)->plan;
  std::ranges::stable_sort(found, {}, &Candidates::Scored::cycles);
  return found[std::min(rank, found.size() - 1)].plan;
}

}  // namespace tilewright::ops
