// The grouped kernel's epilogue. A warp holds 16 columns of the result for all tokens, transposed,
// so its sums go through a buffer in shared memory, 16 tokens at a time. Before that the splits of
// k are reduced, through the same buffers and in a fixed order.
#pragma once

#include "device/ptx/barrier.cuh"
#include "gemm/cuda/epilogue.cuh"
#include "grouped/cuda/gate.cuh"
#include "grouped/cuda/shared_memory.cuh"

namespace tilewright::gpu::grouped {

template <class T>
class Epilogue {
 public:
  using W = Wide<T>;

  /// `buffers` are those of all consumer warps.
  TW_DEVICE Epilogue(std::byte* buffers, int warp, Role role)
      : buffer_(reinterpret_cast<W*>(buffers) + warp * kBufferSize), warp_(warp), role_(role) {}

  TW_DEVICE W* buffer() const { return buffer_; }

  /// Into the sums of split 0. With several splits, a tile has at most half of the tokens.
  template <int kValues>
  TW_DEVICE void reduce_splits(W (&sums)[kValues], int tokens) const {
    using Vector = Packed<W, kVector>;
    Vector* vectors = reinterpret_cast<Vector*>(buffer_) + ptx::fresh_lane();
#pragma unroll
    for (int first = 0; first < kValues / 2; first += 2 * kVector) {
      if (2 * first >= tokens) return;
      W* values = sums + first;
      if (role_.split() > 0) {
        vectors[0] = {values[0], values[1], values[2], values[3]};
        vectors[32] = {values[4], values[5], values[6], values[7]};
      }
      sync_splits();
#pragma unroll 1
      for (int split = 1; split < role_.splits() && role_.split() == 0; ++split) {
        const Vector* theirs = vectors + split * 4 * kBufferSize / kVector;
        const Vector more[] = {theirs[0], theirs[32]};
#pragma unroll
        for (int i = 0; i < 2 * kVector; ++i) values[i] += more[i / kVector][i % kVector];
      }
      sync_splits();
    }
  }

  /// For split 0. `scale` is for the sums of b, and `deferred_scale` as TileInfo's for those of up.
  template <int kValues>
  TW_DEVICE void finish_tile(const GroupedProduct& product, const TileInfo& tile_info,
                             StorePath path, W (&sums)[1][kValues], W scale,
                             float deferred_scale) const {
    const GemmProblem& gemm = product.gemm;
    const Tile& tile = tile_info.tile;
    const int first_col =
        role_.first_col(tile, gemm.gated) + warp_ % 4 * (kCols >> int{gemm.gated});
    if (first_col >= gemm.n) return;

    if constexpr (kIs16BitFloat<T>) {
      if (path == StorePath::Direct) return store_directly<T>(gemm, tile, first_col, sums, scale);
      if (path == StorePath::DirectFloat)
        return store_directly<float>(gemm, tile, first_col, sums, scale);
    }
    // A lane finishes 4 columns at a time. If gated, the buffer's second half is up.
    const W up_scale = gemm.gated ? tile_info.scale(product, deferred_scale, true) : 0;
    const int log_vectors = gemm.gated ? 1 : 2;
    const int tokens = tile.tokens;
#pragma unroll 1
    for (int first = 0; first < tokens; first += kTokens) {
      W values_of_step[2 * kVector];
      select_vector(values_of_step, sums, first / kTokens);
      const int lane = ptx::fresh_lane();
      write(values_of_step, lane, path == StorePath::Stacked);
      __syncwarp();
      const int col = (lane & ((1 << log_vectors) - 1)) * kVector;
      const int end = first_col + col < gemm.n ? min(kTokens, tokens - first) : 0;
#pragma unroll 1
      for (int token = lane >> log_vectors; token < end; token += 32 >> log_vectors) {
        W values[kVector], ups[kVector] = {};
        gather(values, token, col, scale);
        if (gemm.gated) gather(ups, token, col + kCols / 2, up_scale);
        if (product.gate.is_set()) {
#pragma unroll
          for (int i = 0; i < kVector; ++i) {
            if (first_col + col + i < gemm.n)
              apply_gate(product.gate, tile.matrix, first_col + col + i, values[i], ups[i]);
          }
        }
        finish_vector<T>(gemm, {blockIdx.z, 0, tile.first_row + first + token, first_col + col},
                         values, ups);
      }
      __syncwarp();
    }
  }

 private:
  static constexpr int kTokens = GroupedGeometry::kEpilogueTokens, kCols = 16,
                       kBufferSize = kTokens * kCols;
  static constexpr int kVector = 4;

  // Swizzled, since the lanes of a store hold tokens that lie 2 apart.
  static TW_DEVICE int offset_of(int token, int col) {
    return (token * kCols + col) ^ (token / 2 % 4 * 8);
  }

  // The tensor cores idle meanwhile, so the commonest case is unrolled. A lane holds neighbouring
  // columns, and eight lanes fill a sector.
  template <class Out, int kValues>
  static TW_DEVICE void store_directly(const GemmProblem& gemm, const Tile& tile, int first_col,
                                       const W (&sums)[1][kValues], W scale) {
    const int lane = ptx::fresh_lane(), token = lane % 4 * 2, col = first_col + lane / 4 * 2;
    const int tokens = tile.tokens, left = col < gemm.n ? tokens - token : 0;
    const std::int64_t stride = gemm.out.row_stride;
    Out* out = element_at<Out>(gemm.out, {blockIdx.z, 0, tile.first_row + token, col});
#pragma unroll
    for (int i = 0; i < kValues; i += 4, out += 8 * stride) {
      if (2 * i % kTokens == 0 && 2 * i >= tokens) return;
#pragma unroll
      for (int e = 0; e < 2; ++e) {
        const auto pair = round_pair<Out>(sums[0][i + e] * scale, sums[0][i + 2 + e] * scale);
        if (2 * i + e < left) *reinterpret_cast<RoundedPair<Out>*>(out + e * stride) = pair;
      }
    }
  }

  TW_DEVICE void write(const W (&values)[2 * kVector], int lane, bool stacked) const {
#pragma unroll
    for (int i = 0; i < 2 * kVector; ++i) {
      const int token = i / 4 * 8 + lane % 4 * 2 + i % 2, half = i / 2 % 2;
      buffer_[offset_of(token, stacked ? 8 * half + lane / 4 : lane / 4 * 2 + half)] = values[i];
    }
  }

  TW_DEVICE void gather(W* vector, int token, int col, W scale) const {
    const auto total =
        *reinterpret_cast<const Packed<W, kVector>*>(buffer_ + offset_of(token, col));
#pragma unroll
    for (int i = 0; i < kVector; ++i) vector[i] = total[i] * scale;
  }

  // A named barrier for the warps that have the same rows.
  TW_DEVICE void sync_splits() const {
    ptx::sync_named_barrier(1 + role_.row_block() * 4 + warp_ % 4, 32 * role_.splits());
  }

  W* buffer_;
  int warp_;
  Role role_;
};

}  // namespace tilewright::gpu::grouped
