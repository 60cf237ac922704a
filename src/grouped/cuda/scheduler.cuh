// The grouped tile scheduler. Group sizes are known only on the device, so each CTA's producers
// number the tiles as they go, a window of groups at a time.
#pragma once

#include "device/ptx/barrier.cuh"
#include "device/ptx/opaque.cuh"
#include "grouped/plan/plan.hpp"

namespace tilewright::gpu::grouped {

struct Tile {
  std::int64_t first_row;  ///< of the result
  int tokens;              ///< 0 when there are no more tiles
  int first_col;
  short product;
  bool is_whole_group;  ///< so no other tile reads its weights
  int matrix;
  int group;
  int row_in_group;
};

/// How every group is cut into tiles.
struct Tiling {
  unsigned tokens;   ///< of a tile, at most
  int log_tokens;    ///< unless the plan is wide
  int cols[2];       ///< of a tile, in each product
  int first_tiles;   ///< along the first product's columns
  int column_tiles;  ///< along those of both
};

/// A group for each producer thread. It is kept in shared memory, since a load from global memory
/// would wait for all the copies that are in flight.
struct GroupWindow {
  static constexpr int kGroups = 32 * GroupedGeometry::kWarpgroups;

  struct alignas(16) Entry {
    std::int64_t offset;
    int matrix;
    int rows;
  };
  Entry entries[kGroups];
  unsigned ends[kGroups];  ///< inclusive prefix sums of token tiles, in each 32 groups
};

/// Swizzled rasterisation: a group's tiles are numbered down a band of a few token tiles, then
/// across, so that CTAs that run together share weights and tokens in L2. CTAs take the numbers
/// round-robin. All the producer warps of a CTA call `next` alike. A group's tiles start at
/// multiples of kStep rows. The CTAs of a cluster take the same tiles.
template <unsigned kStep, bool kIsWide = false>
class Scheduler {
 public:
  TW_DEVICE Scheduler(const Groups& groups, const Tiling& tiling, GroupWindow& window)
      : groups_(groups), tiling_(tiling), window_(window), item_(blockIdx.y) {}

  TW_DEVICE Tile next(int warp, bool is_first) {
    const unsigned across = tiling_.column_tiles;
    for (bool stale = is_first; true; stale = first_group_ % GroupWindow::kGroups == 0) {
      if (stale) read_window(warp);
      const std::uint64_t end =
          std::uint64_t{window_.ends[first_group_ % GroupWindow::kGroups + ptx::fresh_lane()]} *
          across;
      if (const unsigned later = __ballot_sync(~0U, item_ < end); later != 0) {
        const int lane = __ffs(later) - 1;
        const unsigned from_end = __shfl_sync(~0U, static_cast<unsigned>(end - item_), lane);
        item_ += gridDim.y;
        return tile_of(first_group_ + lane, from_end);
      }
      item_ -= __shfl_sync(~0U, end, 31);
      if ((first_group_ += 32) >= groups_.count) return {};
    }
  }

 private:
  static constexpr unsigned kBand = 8;

  static TW_DEVICE void sync_producers() { ptx::sync_named_barrier(15, GroupWindow::kGroups); }

  TW_DEVICE unsigned token_tiles(unsigned rows) const {
    if constexpr (kIsWide) return ceil_div(rows, tiling_.tokens);
    return (rows + (1U << tiling_.log_tokens) - 1) >> tiling_.log_tokens;
  }

  /// An entry's first and last word. Nothing waits for them until `value`.
  struct PendingIndex {
    const IndexVector& vector;
    unsigned low = 0, high = 0;

    TW_DEVICE PendingIndex(const IndexVector& entries, unsigned index) : vector(entries) {
      if (vector.data == nullptr) return;
      const auto* words = static_cast<const unsigned*>(vector.address(index));
      low = words[0];
      high = words[vector.dtype == DType::Int64];
    }

    TW_DEVICE std::int64_t value(std::int64_t if_absent) const {
      if (vector.data == nullptr) return if_absent;
      if (vector.dtype == DType::Int32) return static_cast<int>(low);
      return vector.dtype == DType::Int64 ? std::int64_t{high} << 32 | low : low;
    }
  };

  // Groups::operator[] would wait for memory three times.
  TW_DEVICE Group read_group(unsigned index) const {
    const PendingIndex matrix(groups_.indices, index), offset(groups_.offsets, index),
        rows(groups_.rows, index);
    return groups_.checked({matrix.value(index), offset.value(index * groups_.max_rows),
                            rows.value(groups_.max_rows)});
  }

  TW_DEVICE void read_window(int warp) {
    const unsigned lane = ptx::fresh_lane(), index = 32 * warp + lane;
    const Group group =
        first_group_ + index < groups_.count ? read_group(first_group_ + index) : Group{};
    if (first_group_ > 0) sync_producers();
    window_.entries[index] = {group.offset, static_cast<int>(group.matrix),
                              static_cast<int>(group.rows)};
    unsigned end = token_tiles(static_cast<unsigned>(group.rows));
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      const unsigned before = __shfl_up_sync(~0U, end, distance);
      if (lane >= distance) end += before;
    }
    window_.ends[index] = end;
    sync_producers();
  }

  // One group's tiles can be counted in 32 bits, since its results fit in memory.
  TW_DEVICE Tile tile_of(unsigned index, unsigned from_end) const {
    const auto group = window_.entries[index % GroupWindow::kGroups];
    const unsigned tiles = token_tiles(group.rows), across = tiling_.column_tiles;
    const unsigned number = tiles * across - from_end;
    int column = static_cast<int>(number), first = 0, tokens = group.rows;
    if (tiles > 1) {
      const unsigned band = number / (kBand * across), in_band = number % (kBand * across);
      const unsigned band_tiles = min(kBand, tiles - band * kBand);
      const unsigned down = band * kBand + in_band % band_tiles;
      column = static_cast<int>(in_band / band_tiles);

      // Equal shares: a last tile of a few tokens would cost as much decoding as a full one.
      const unsigned steps = ceil_div(static_cast<unsigned>(group.rows), kStep);
      const unsigned share = steps / tiles, longer = steps % tiles;
      first = static_cast<int>((down * share + min(down, longer)) * kStep);
      tokens = min(static_cast<int>((share + (down < longer)) * kStep), group.rows - first);
    }
    const int product = column >= tiling_.first_tiles;
    return {.first_row = group.offset + first,
            .tokens = tokens,
            .first_col = (column - product * tiling_.first_tiles) * tiling_.cols[product],
            .product = static_cast<short>(product),
            .is_whole_group = tiles == 1,
            .matrix = group.matrix,
            .group = static_cast<int>(index),
            .row_in_group = first};
  }

  const Groups& groups_;
  const Tiling& tiling_;
  GroupWindow& window_;
  std::uint64_t item_;        ///< counted from the first tile of first_group_
  unsigned first_group_ = 0;  ///< of the 32 that the warp is searching
};

}  // namespace tilewright::gpu::grouped
