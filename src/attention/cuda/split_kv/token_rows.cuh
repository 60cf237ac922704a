// A CTA's queries in shared memory, and behind them the key and value of a step's new token.
#pragma once

#include "attention/cuda/head_transform.cuh"
#include "attention/cuda/split_kv/ring.cuh"
#include "device/prefetch.cuh"

namespace tilewright::gpu::split_kv {

template <class T, int kHead>
class TokenRows {
 public:
  using Layout = Stage<T, kHead>;
  static constexpr int kBytes = (Plan::kRows + 2) * Layout::kPitch;

  /// Does all that can be done before the queries exist.
  TW_DEVICE TokenRows(std::byte* memory, const RowBlock& block, bool has_new_token)
      : memory_(memory),
        block_(block),
        rows_(block.rows + (has_new_token ? 2 : 0)),
        transform_(block.problem, block.sequence.keys - 1),
        first_source_(source(threadIdx.x)) {
    if (threadIdx.x < rows_ * Layout::kVectors) prefetch_address(first_source_);
    if (has_new_token) page_ = block.problem.outer_of(block.sequence, block.sequence.keys - 1);
  }

  /// Every thread calls this.
  TW_DEVICE void load() const {
    const attn::NewTokens& tokens = block_.problem.new_tokens;
    const T* from = first_source_;
#pragma unroll 1
    for (int i = threadIdx.x; i < rows_ * Layout::kVectors; from = source(i)) {
      const Mask<kWidth> mask(i % Layout::kVectors * kWidth, block_.problem.head_size);
      vector(memory_, i / Layout::kVectors, i % Layout::kVectors) = gpu::load(from, 1, mask);
      if ((i += blockDim.x) >= rows_ * Layout::kVectors) break;
    }
    __syncthreads();
    if (!tokens.changes_queries() && tokens.key_norm == nullptr) return;
#pragma unroll 1
    for (int row = threadIdx.x / kWarpSize; row < min(rows_, block_.rows + 1);
         row += blockDim.x / kWarpSize) {
      T* head = reinterpret_cast<T*>(memory_ + row * Layout::kPitch);
      transform_.apply(head, head, row == block_.rows);
    }
    __syncthreads();
  }

  /// By a warp: puts the new token in its row of a stage, which the cache could not fill.
  TW_DEVICE void insert_new_token(std::byte* stage) const {
    const int row = (block_.sequence.keys - 1) % Plan::kChunk;
    for_each_new_vector([&](int is_value, int index, const Vector& bits) {
      vector(stage, is_value * Plan::kChunk + row, index) = bits;
    });
    __syncwarp();
  }

  /// By a warp.
  TW_DEVICE void append_new_token() const {
    const attn::Problem& problem = block_.problem;
    const int row = problem.row_of(block_.sequence, block_.sequence.keys - 1);
    for_each_new_vector([&](int is_value, int index, const Vector& bits) {
      T* to = attn::row_at<T>(is_value ? problem.v : problem.k, page_, block_.kv_head, row);
      if (index * kWidth < problem.head_size) reinterpret_cast<Vector*>(to)[index] = bits;
    });
  }

 private:
  using Vector = Words<kVectorBytes>;
  static constexpr int kWidth = kVectorWidth<T>;

  TW_DEVICE static Vector& vector(std::byte* rows, int row, int index) {
    return reinterpret_cast<Vector*>(rows + row * Layout::kPitch)[index];
  }

  // Where vector i comes from, counting along the rows.
  TW_DEVICE const T* source(int i) const {
    const attn::Problem& problem = block_.problem;
    const int row = i / Layout::kVectors, past = row - block_.rows;
    const int head =
        past < 0 ? block_.head(row) : problem.heads + past * problem.kv_heads + block_.kv_head;
    return block_.row_of<T>(problem.q, head, past < 0 ? block_.token(row) : 0) +
           i % Layout::kVectors * kWidth;
  }

  template <class Body>
  TW_DEVICE void for_each_new_vector(const Body& body) const {
#pragma unroll 1
    for (int i = lane_index(); i < 2 * Layout::kVectors; i += kWarpSize) {
      const int is_value = i / Layout::kVectors, index = i % Layout::kVectors;
      body(is_value, index, vector(memory_, block_.rows + is_value, index));
    }
  }

  std::byte* memory_;
  const RowBlock& block_;
  int rows_;
  HeadTransform<T, kHead> transform_;
  const T* first_source_;
  int page_ = 0;
};

}  // namespace tilewright::gpu::split_kv
