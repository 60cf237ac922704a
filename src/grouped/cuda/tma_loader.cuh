// Hopper's operand loaders: TMA boxes take a few instructions and no addresses, and every issue
// slot that a producer uses is lost to the consumers.
#pragma once

#include "device/ptx/tma.cuh"
#include "device/sm90/tensor_map.hpp"
#include "grouped/cuda/weight_loader.cuh"

namespace tilewright::gpu::grouped {

/// A warpgroup's 64 rows of dense values or codes, as a box for each half.
template <int kPitch>
class TmaValues {
 public:
  TW_DEVICE explicit TmaValues(const TileSource& source)
      : source_(source),
        inside_(source.role.first_col(source.tile, source.gemm().gated) < source.gemm().n),
        first_row_(source.role.first_col(source.tile, source.gemm().gated) >>
                   int{!source.gemm().gated}),
        matrix_(source.gemm().b.outer_stride == 0 ? 0 : source.tile.matrix) {}

  /// Starts on a tile's first block, while the other loaders work out their addresses.
  TW_DEVICE void prefetch() const {
    if (!inside_ || !ptx::elect_one()) return;
    for (const CUtensorMap& half : source_.maps.halves) {
      ptx::prefetch_box(half, origin(source_.loads.first_block() + source_.role.split()), policy());
    }
  }

  TW_DEVICE void load(std::byte* rows, int block) const {
    if (!inside_ || !ptx::elect_one()) return;
    const ptx::Barrier barrier = source_.pipeline.expect(GroupedGeometry::kRows * kPitch);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      ptx::load_box(ptx::shared_address(rows) + half * kHalfRows * kPitch,
                    source_.maps.halves[half], origin(block), barrier, policy());
    }
  }

 private:
  TW_DEVICE ptx::BoxOrigin origin(int block) const {
    return {block * kPitch / 2, first_row_, 0, matrix_};
  }
  TW_DEVICE std::uint64_t policy() const {
    return ptx::box_policy(source_.tile.is_whole_group && !source_.loads.keeps_weights);
  }

  const TileSource& source_;
  bool inside_;
  int first_row_;  ///< of each half
  int matrix_;     ///< in the map, which has just one of a broadcast bank
};

/// Dense tokens that are not gathered. The warps of a split take boxes round-robin, and the last
/// box may reach into the next group.
template <int kAtoms>
class TmaTokens {
 public:
  static constexpr int kBoxTokens = GroupedGeometry{.atoms = kAtoms}.width_step();

  TW_DEVICE explicit TmaTokens(const TileSource& source) : source_(source) {}

  TW_DEVICE void load(std::byte* tokens, int block) const {
    const Tile& tile = source_.tile;
    const int pitch = round_up(tile.tokens, kBoxTokens) * kSwizzleBytes;
    if (!ptx::elect_one()) return;
#pragma unroll 1
    for (int token = kBoxTokens * source_.role.row_block(); token < tile.tokens;
         token += kBoxTokens * source_.role.row_blocks()) {
      const ptx::Barrier barrier = source_.pipeline.expect(kAtoms * kBoxTokens * kSwizzleBytes);
#pragma unroll
      for (int i = 0; i < kAtoms; ++i) {
        ptx::load_box(ptx::shared_address(tokens) + i * pitch + token * kSwizzleBytes,
                      source_.maps.tokens,
                      {(kAtoms * block + i) * kSwizzleBytes / 2,
                       static_cast<int>(tile.first_row) + token, 0, 0},
                      barrier, ptx::box_policy(false));
      }
    }
  }

 private:
  const TileSource& source_;
};

TW_DEVICE void prefetch_maps(const TensorMaps& maps, const LoadPlan& loads) {
  if (!loads.tma_weights) return;
  ptx::prefetch_map(maps.halves[0]);
  ptx::prefetch_map(maps.halves[1]);
  if (loads.tma_tokens) ptx::prefetch_map(maps.tokens);
}

/// Maps what TMA can read of each product, in 16-bit elements, and says so in its LoadPlan.
template <class Weights>
void map_operands(Params& params) {
  const Groups& groups = params.problem.groups;
  for (int i = 0; i < params.problem.product_count; ++i) {
    const GroupedProduct& product = params.problem.products[i];
    const GemmProblem& gemm = product.gemm;
    LoadPlan& loads = params.loads[i];
    loads.tma_weights = loads.is_aligned() && tma_can_read_weights(product, groups);
    if (!loads.tma_weights) continue;

    constexpr int kPerElement = Weights::kQuantized ? 2 : 1;  // of the Matrix's units
    for (const int half : {0, 1}) {
      Matrix rows = gemm.gated && half == 1 ? gemm.up : gemm.b;
      rows.row_stride /= kPerElement;
      rows.outer_stride /= kPerElement;
      if (!gemm.gated) {
        rows.data = static_cast<std::uint16_t*>(rows.data) + half * rows.row_stride;
        rows.row_stride *= 2;
      }
      params.maps[i].halves[half] = sm90::make_tensor_map(
          rows, sm90::MapElement::Bits16, gemm.gated ? gemm.n : (gemm.n + 1 - half) / 2,
          loads.length / kPerElement, groups.matrices, 1, kHalfRows, Weights::kPitch);
    }

    loads.tma_tokens = !Weights::kInterleaved && tma_can_read_tokens(product, groups);
    if (!loads.tma_tokens) continue;
    params.maps[i].tokens =
        sm90::make_tensor_map(gemm.a, sm90::MapElement::Bits16, groups.capacity, gemm.k, 1, 1,
                              TmaTokens<Weights::kAtoms>::kBoxTokens);
  }
}

}  // namespace tilewright::gpu::grouped
