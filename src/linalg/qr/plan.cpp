#include "linalg/qr/plan.hpp"

#include <algorithm>

namespace tilewright::householder {

std::optional<int> Plan::register_tile_for(int rows, int cols) const {
  for (int index = 0; index < register_tile_count(element_bytes); ++index) {
    if (rows <= kRegisterTiles[index].rows && cols <= kRegisterTiles[index].cols) return index;
  }
  return {};
}

RowSplit Plan::row_split(int rows, std::int64_t tiles) const {
  const int strips = ceil_div(rows, kStripRows);
  const int needed = ceil_div(strips, update_strips(element_bytes));
  // Two CTAs of this size share an SM, and each multiplies while the other waits.
  const int half = std::min(update_warps, kMostUpdateWarps / 2);

  const int most_ctas = std::min(cluster, kPortableCluster);

  RowSplit split;
  if (needed <= update_warps) {
    split.warps = needed <= 2 ? needed : needed <= half ? half : update_warps;
  } else {
    split.multi_launch = needed > update_warps * most_ctas;
    split.warps = split.multi_launch || needed <= half * most_ctas ? half : update_warps;
    split.ctas = ceil_div(needed, split.warps);
  }

  // Few tiles finish sooner if they are spread thinly.
  const auto can_double = [&] {
    const int warps = 2 * split.ctas * split.warps;
    return !split.multi_launch && warps <= strips && tiles * warps <= sm_count * kMostUpdateWarps;
  };
  while (can_double() && 2 * split.warps <= update_warps) split.warps *= 2;
  while (can_double() && 2 * split.ctas <= most_ctas) split.ctas *= 2;

  split.strips = ceil_div(strips, split.ctas * split.warps);
  return split;
}

ClusterSplit Plan::cluster_split(int rows, std::int64_t tiles) const {
  const int chunks = ceil_div(rows, kChunkRows);
  int ranks = ceil_div(chunks, kWarpgroupChunks);
  // Few tiles finish sooner if they are spread thinly, unless that adds a hop to every sum.
  for (int held = kWarpgroupChunks - 1; held > 0 && ranks > 2; --held) {
    const int more = ceil_div(chunks, held);
    if (more <= cluster && tiles * more <= sm_count) ranks = more;
  }
  const int warpgroups = ranks <= cluster ? 1 : 2;
  return {ceil_div(ranks, warpgroups), warpgroups, 2 * sm_count / ranks};
}

int Plan::panel_ctas(int rows, int panels, std::int64_t batch) const {
  const int most_rows = panels == 2 ? pair_rows : panel_rows;
  if (rows <= std::max(most_rows, crowded_pair_rows)) return 1;
  if (element_bytes != 4 || rows > cluster * most_rows) return 0;
  // Each step is quicker with fewer rows, if there are SMs to spare.
  const int thin = std::min(ceil_div(rows, pair_rows / 2), cluster);
  if (batch * thin <= sm_count / 2) return thin;
  const int roomy = std::min(ceil_div(rows, pair_rows), cluster);
  // Crowding pays only where the CTA that it saves is a large part of the cluster.
  const bool may_crowd = batch * roomy > sm_count && roomy <= 4;
  return may_crowd ? std::min(ceil_div(rows, crowded_pair_rows), cluster) : roomy;
}

int Plan::rows_of_leaves(int rows) const {
  if (rows <= tree_rows) return leaf_rows;
  // Nearly equal, so that the last has a whole R too.
  constexpr int kShortest = 1 << 16, kMostLeaves = 256;
  return round_up(ceil_div(rows - kWidth, std::min(rows / kShortest, kMostLeaves)), 4);
}

}  // namespace tilewright::householder
