// Numbers the tiles of groups whose sizes only the device knows. Every warp does so for itself,
// with a lane for each of 32 groups, and keeps just two counts between tiles.
#pragma once

#include "device/fragment.cuh"
#include "device/ptx/barrier.cuh"
#include "formats/groups.hpp"

namespace tilewright::gpu::fp8_mma {

struct Tile {
  int row;      ///< the first of this CTA's
  int row_end;  ///< of its group, or 0 when there are no more tiles. It may be less than `row`
  int across;   ///< in tiles
  int split;
  int matrix;
};

struct Tiling {
  unsigned cta_rows;
  unsigned cluster_rows;
  unsigned across;
  unsigned splits;
};

/// A group's tiles are numbered down a band of a few tile rows, then across, so that the clusters
/// that run together share their operands in L2.
class Scheduler {
 public:
  TW_DEVICE Scheduler(const Groups& groups, const Tiling& tiling)
      : groups_(groups), tiling_(tiling), item_(ptx::cluster_index()) {}

  TW_DEVICE Tile next() {
    const unsigned lane = ptx::fresh_lane(), per_tile_row = tiling_.across * tiling_.splits;
    for (; first_group_ < groups_.count; first_group_ += 32) {
      const Group own =
          first_group_ + lane < groups_.count ? groups_[first_group_ + lane] : Group{};
      const unsigned items = tile_rows(static_cast<unsigned>(own.rows)) * per_tile_row;
      unsigned end = items;
#pragma unroll
      for (int distance = 1; distance < 32; distance *= 2) {
        const unsigned before = __shfl_up_sync(~0U, end, distance);
        if (lane >= distance) end += before;
      }
      if (const unsigned later = __ballot_sync(~0U, item_ < end); later != 0) {
        const auto found = [source = __ffs(later) - 1](auto value) {
          return __shfl_sync(~0U, static_cast<int>(value), source);
        };
        const unsigned number = item_ - found(end - items);
        item_ += ptx::cluster_count();
        return tile_of(number, found(own.offset), found(own.rows), found(own.matrix));
      }
      item_ -= __shfl_sync(~0U, end, 31);
    }
    return {};
  }

 private:
  static constexpr unsigned kBand = 8;

  TW_DEVICE unsigned tile_rows(unsigned rows) const { return ceil_div(rows, tiling_.cluster_rows); }

  TW_DEVICE Tile tile_of(unsigned number, int offset, int rows, int matrix) const {
    const unsigned per_band = kBand * tiling_.across * tiling_.splits;
    const unsigned band = number / per_band, in_band = number % per_band;
    const unsigned height = min(kBand, tile_rows(rows) - band * kBand);
    const unsigned down = band * kBand + in_band % height, column = in_band / height;
    return {.row = offset + static_cast<int>(down * tiling_.cluster_rows +
                                             ptx::rank_in_cluster() * tiling_.cta_rows),
            .row_end = offset + rows,
            .across = static_cast<int>(column % tiling_.across),
            .split = static_cast<int>(column / tiling_.across),
            .matrix = matrix};
  }

  const Groups& groups_;
  const Tiling& tiling_;
  unsigned item_;  ///< counted from the first tile of first_group_
  unsigned first_group_ = 0;
};

}  // namespace tilewright::gpu::fp8_mma
