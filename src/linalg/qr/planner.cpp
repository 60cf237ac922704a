#include "linalg/qr/planner.hpp"

#include <algorithm>
#include <bit>

#include "core/text.hpp"

namespace tilewright::ops {
namespace {

using namespace householder;  // NOLINT(google-build-using-namespace): this is its planner

// Scratch may exceed the input's size by this much.
constexpr std::int64_t kSpareBytes = std::int64_t{60} << 20;
// TSQR and multi-launch reductions keep within this much where they can.
constexpr std::int64_t kWorkingBytes = std::int64_t{32} << 20;
constexpr std::int64_t kMostPaddingBytes = std::int64_t{16} << 20;
constexpr std::int64_t kMostCtas = std::int64_t{1} << 30;

int panels_of(const QrShape& shape) { return ceil_div(std::min(shape.rows, shape.cols), kWidth); }

// Of that many panels in one CTA.
int panel_rows_for(int panels, const Plan& plan, const Target& target) {
  int bands = most_bands(plan.element_bytes) / panels;
  while (bands > 0 &&
         panels * panel_shared_bytes(bands, plan.element_bytes) > target.shared_mem_per_block)
    bands /= 2;
  return bands * kBandRows;
}

int update_warps_for(const Plan& plan, const Target& target) {
  RowSplit split{plan.cluster, kMostUpdateWarps, update_strips(plan.element_bytes)};
  const auto limit = static_cast<std::size_t>(target.shared_mem_per_block);
  while (split.warps > 1 && split.shared_bytes(plan.element_bytes) > limit) split.warps /= 2;
  return split.warps;
}

// Packing pays once several tiles read each panel. Its updates reduce through a cluster.
bool packs(const QrShape& shape, const Plan& plan, const Target& target) {
  const int widest = shape.job == QrJob::Multiply ? shape.q_cols : shape.cols;
  return shape.dtype == DType::Float32 && target.allows(Tier::Sm90) && plan.cluster > 1 &&
         shape.rows <= 2 * plan.cluster * kWarpgroupChunks * kChunkRows && panels_of(shape) >= 2 &&
         widest > kPackedTileCols;
}

// Longer groups pass over the trailing matrix less often, but the updates inside them are narrow.
int group_for(const QrShape& shape, const Plan& plan, const Target& target) {
  const std::int64_t strips = shape.batch * ceil_div(shape.rows, kStripRows);
  const std::int64_t bytes = shape.batch * shape.rows * shape.cols * size_of(shape.dtype);
  if (bytes <= target.l2_cache_size / 2) return 2;
  if (plan.packs) return 32;
  return strips >= 64 * target.sm_count ? 16 : 4;
}

// For a panel of up to `rows` rows. Each level has a T for every leaf, and the stack of their Rs.
std::int64_t tsqr_elements(int rows, const Plan& plan) {
  if (plan.panel_ctas(rows, 1, 1) != 0) return 0;
  const int leaf_rows = plan.rows_of_leaves(rows), leaves = leaf_count(rows, leaf_rows);
  const std::int64_t elements =
      std::int64_t{2} * leaves * kSquare +
      std::max(tsqr_elements(leaves * kWidth, plan), tsqr_elements(leaf_rows, plan));
  if (rows <= plan.tree_rows) return elements;
  // A later panel, or the last leaf, may be just short enough for a plain tree, which takes more.
  return std::max(elements, tsqr_elements(plan.tree_rows, plan));
}

// Short leaves are quickest, as long as each has an SM and one root can take them all. The tallest
// take the least scratch.
int leaf_rows_for(const QrShape& shape, const Plan& plan) {
  const int quarter = plan.panel_rows / 4, half = plan.panel_rows / 2;
  const int leaves = leaf_count(shape.rows, quarter);
  if (leaves * kWidth <= plan.panel_rows && shape.batch * leaves <= 2 * plan.sm_count)
    return quarter;
  const std::int64_t squares = std::int64_t{2} * leaf_count(shape.rows, half);
  return squares * kSquare * plan.element_bytes <= kWorkingBytes ? half : plan.panel_rows;
}

// What one tile's CTAs send and receive.
std::int64_t partial_sum_elements(int rows, const Plan& plan) {
  const RowSplit split = plan.row_split(rows, 1);
  const int squares = std::min(split.ctas, kMostCtasPerWave) + split.waves() + kMostPartialSums;
  return split.multi_launch ? std::int64_t{squares} * kSquare : 0;
}

// Aligned columns are quicker, but a very wide matrix cannot afford their padding.
int pitch_for(const QrShape& shape) {
  const int aligned = round_up(shape.rows, 4);
  const std::int64_t padding = std::int64_t{aligned - shape.rows} * shape.cols;
  return padding * size_of(shape.dtype) <= kMostPaddingBytes ? aligned : shape.rows;
}

// Updates take half as long again where columns do not end on a whole vector. With several panels
// it pays to factor in padded scratch and copy the result.
bool gains_from_padding(const QrShape& shape) {
  return shape.job == QrJob::Factor && pitch_for(shape) != shape.rows && panels_of(shape) >= 4;
}

// If Q comes from packed panels, h can be computed in R or Q, whichever has its shape.
bool lacks_room_for_factors(const QrShape& shape, const Plan& plan) {
  const bool fits_a_result = shape.q_cols > 0 || shape.rows <= shape.cols;
  return shape.job == QrJob::Decompose && !(plan.packs && fits_a_result);
}

Workspace workspace_for(const QrShape& shape, const Plan& plan, bool holds_factors) {
  const std::int64_t panels = panels_of(shape);
  Workspace workspace;
  if (holds_factors) {
    workspace.pitch = pitch_for(shape);
    workspace.factors = round_up(workspace.pitch * shape.cols, 4);
  }
  if (shape.job == QrJob::Decompose) workspace.taus = panels * kWidth;
  if (plan.packs) {
    const int kept = shape.q_cols > 0 ? panels_of(shape) : std::min(panels_of(shape), plan.group);
    workspace.packed = packed_elements(kept, ceil_div(shape.rows, kChunkRows));
  }
  if (!plan.packs || shape.job == QrJob::Multiply) workspace.triangles = panels * kSquare;
  if (plan.has_border && plan.packs) workspace.triangles = kSquare;
  const int gram_parts = ceil_div(shape.rows, plan.gram_rows);
  const std::int64_t grams = gram_parts > 1 ? panels * gram_parts * kSquare : 0;
  workspace.shared = std::max(
      shape.job == QrJob::Multiply ? grams : tsqr_elements(shape.rows, plan),
      plan.packs ? 0 : partial_sum_elements(shape.rows, plan) * (plan.multi_launch_cols / kWidth));
  return workspace;
}

std::int64_t allowed_elements(const QrShape& shape) {
  return shape.batch * shape.rows * shape.cols + kSpareBytes / size_of(shape.dtype);
}

// Where packed panels would split the batch into slices, a shorter group costs less.
int affordable_group(const QrShape& shape, Plan plan, bool holds_factors) {
  const int wanted = plan.group;
  for (; plan.group >= 4; plan.group /= 2) {
    const std::int64_t elements = shape.batch * workspace_for(shape, plan, holds_factors).total();
    if (elements <= allowed_elements(shape)) return plan.group;
  }
  return wanted;
}

// Few slices, which keep within the scratch allowance and a grid's limit.
std::int64_t slice_for(const QrShape& shape, const Plan& plan) {
  const std::int64_t allowed = allowed_elements(shape);
  const std::int64_t ctas = std::int64_t{ceil_div(shape.rows, kStripRows)} *
                            ceil_div(std::max({shape.cols, shape.q_cols, 1}), kWidth);
  const std::int64_t most = std::max<std::int64_t>(
      1, std::min(allowed / std::max<std::int64_t>(plan.workspace.total(), 1), kMostCtas / ctas));
  // A panel has a CTA, so a slice is best whole waves of them.
  if (most < shape.batch && most >= plan.sm_count) return most / plan.sm_count * plan.sm_count;
  return ceil_div(shape.batch, ceil_div(shape.batch, most));
}

// Tiles that span warps are slower than blocked QR at forming Q, unless they fill the SMs. So is
// the widest when it is nearly full, unless it has the SMs to itself and no Q to form.
std::optional<int> register_tile_for(const QrShape& shape, const Plan& plan) {
  constexpr int kNearlyFull = 112;
  const int cols = std::max(shape.cols, shape.q_cols);
  const std::optional<int> tile = plan.register_tile_for(shape.rows, cols);
  if (!tile || shape.job == QrJob::Multiply) return {};
  const bool forms_q = shape.q_cols > 0;
  const bool spans_warps = kRegisterTiles[*tile].row_lanes * kRegisterTiles[*tile].col_lanes > 32;
  if (spans_warps && forms_q && shape.batch < plan.sm_count) return {};
  if (cols > kNearlyFull && (forms_q || shape.batch > std::int64_t{4} * plan.sm_count)) return {};
  return tile;
}

// A few panels over whole groups go first. Last, they would need an update as deep as any other.
// So do those over a power of two, if the matrix is large, or if its end then fits a register tile.
int first_group_for(const QrShape& shape, const Plan& plan) {
  const int panels = panels_of(shape), paired = round_up(panels, 2);
  const bool peels = panels > 16 || panels % 2 == 1;
  const int whole =
      peels ? std::min<int>(plan.group, std::bit_floor<unsigned>(paired)) : plan.group;
  const int over = paired % whole;
  return over == 2 || over == 4 ? over : plan.group;
}

// What follows from the device and the dtype alone.
Plan limits_for(const QrShape& shape, const Target& target) {
  Plan plan;
  plan.element_bytes = static_cast<int>(size_of(shape.dtype));
  plan.sm_count = target.sm_count;
  plan.shared_bytes = static_cast<int>(target.shared_mem_per_block);
  plan.cluster = target.largest_cluster(kLargestCluster);
  plan.panel_rows = panel_rows_for(1, plan, target);
  plan.pair_rows = panel_rows_for(2, plan, target);
  const int crowded = most_paired_bands(plan.element_bytes);
  const bool fits = 2 * panel_shared_bytes(crowded, plan.element_bytes) <= plan.shared_bytes;
  plan.crowded_pair_rows = fits ? crowded * kBandRows : plan.pair_rows;
  return plan;
}

// A border costs one pass over the matrix, which is less than a band and a tile that are nearly
// empty do.
bool gains_from_border(const QrShape& shape, const Plan& plan) {
  const auto is_just_over = [](int side, int step) {
    return side > step && (side - 1) % step < kBorder;
  };
  return shape.job == QrJob::Factor && is_just_over(shape.rows, kBandRows) &&
         is_just_over(shape.cols, kPackedTileCols) && plan.panel_ctas(shape.rows, 1, 1) != 0 &&
         2 * border_shared_bytes(shape.rows, plan.element_bytes) <= plan.shared_bytes;
}

}  // namespace

householder::Plan plan_qr(const QrShape& whole, const Target& target) {
  Plan plan = limits_for(whole, target);
  plan.has_border = gains_from_border(whole, plan);
  QrShape shape = whole;
  if (plan.has_border) shape.rows -= kBorder, shape.cols -= kBorder;
  plan.register_tile = register_tile_for(shape, plan);
  if (plan.register_tile) {
    plan.workspace.triangles = plan.has_border ? kSquare : 0;
    plan.slice = plan.has_border ? slice_for(shape, plan) : std::min(shape.batch, kMostCtas);
    return plan;
  }

  if (shape.dtype == DType::Float32 && target.allows(Tier::Sm80)) {
    plan.products = shape.tf32 ? Products::Tf32 : Products::Tf32x3;
  }
  if (shape.dtype == DType::Float64 && target.has_fp64_mma()) plan.products = Products::Fp64;
  plan.leaf_rows = leaf_rows_for(shape, plan);
  plan.tree_rows =
      static_cast<int>(kWorkingBytes / 2 / kSquare / plan.element_bytes) * plan.leaf_rows;
  plan.gram_rows = 2048;

  plan.packs = packs(shape, plan, target);
  plan.group = group_for(shape, plan, target);
  plan.update_warps = update_warps_for(plan, target);
  const std::int64_t tile_bytes = partial_sum_elements(shape.rows, plan) * plan.element_bytes;
  const std::int64_t tiles = ceil_div(std::max({shape.cols, shape.q_cols, 1}), kWidth);
  plan.multi_launch_cols =
      kWidth * static_cast<int>(std::clamp<std::int64_t>(
                   kWorkingBytes / std::max<std::int64_t>(tile_bytes, 1), 1, tiles));

  const bool pads = gains_from_padding(shape) &&
                    workspace_for(shape, plan, true).total() <= allowed_elements(shape);
  const bool holds_factors = pads || lacks_room_for_factors(shape, plan);
  plan.group = affordable_group(shape, plan, holds_factors);
  plan.first_group = first_group_for(shape, plan);
  plan.workspace = workspace_for(shape, plan, holds_factors);
  plan.slice = slice_for(shape, plan);
  return plan;
}

KernelInfo describe(const Plan& plan, const QrShape& shape) {
  const KernelType fma =
      shape.dtype == DType::Float64 ? KernelType::FP64_FMA : KernelType::FP32_FMA;
  if (plan.register_tile) {
    const RegisterTile& register_tile = kRegisterTiles[*plan.register_tile];
    return {concat("qr_small_", register_tile.rows, "x", register_tile.cols), Tier::Simt, fma};
  }

  const int rows = shape.rows - (plan.has_border ? kBorder : 0);
  const bool tree = shape.job != QrJob::Multiply && plan.panel_ctas(rows, 1, 1) == 0;
  if (plan.packs) return {"qr_packed", Tier::Sm90, KernelType::FP16_MMA};
  const bool multi_launch = plan.row_split(rows, 1).multi_launch;
  KernelInfo kernel{concat(tree ? "qr_tsqr" : "qr_blocked", multi_launch ? "_multilaunch" : ""),
                    Tier::Simt, fma};
  if (plan.products != Products::Fma) {
    kernel.tier = Tier::Sm80;
    kernel.type = plan.products == Products::Fp64   ? KernelType::FP64_MMA
                  : plan.products == Products::Tf32 ? KernelType::TF32_MMA
                                                    : KernelType::TF32X3_MMA;
  }
  if (plan.cluster > 1) kernel.tier = Tier::Sm90;
  return kernel;
}

}  // namespace tilewright::ops
