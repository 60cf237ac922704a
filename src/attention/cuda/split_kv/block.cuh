// The queries of one CTA, and the partial results that its splits of the keys give.
#pragma once

#include "attention/cuda/kernels.hpp"
#include "attention/cuda/scoring.cuh"

namespace tilewright::gpu::split_kv {

using Plan = attn::SplitKvPlan;

/// Up to Plan::kRows queries that share a head of keys. A sequence's rows are the heads of its
/// first token, then those of its second.
struct RowBlock {
  const attn::Problem& problem;
  attn::Sequence sequence;
  int kv_head;
  int first;
  int rows;  ///< 0 or less, past the end of a short sequence

  TW_DEVICE static RowBlock at(const SplitKvLaunch& request, unsigned index) {
    const attn::Problem& problem = request.problem;
    const unsigned heads = index / request.plan.row_blocks;
    const attn::Sequence sequence = problem.sequence(heads / problem.kv_heads);
    const int first = index % request.plan.row_blocks * Plan::kRows;
    return {problem, sequence, static_cast<int>(heads % problem.kv_heads), first,
            min(sequence.queries * problem.group() - first, Plan::kRows)};
  }

  TW_DEVICE int token(int row) const { return (first + row) / problem.group(); }
  TW_DEVICE int head(int row) const {
    return kv_head * problem.group() + (first + row) % problem.group();
  }

  TW_DEVICE attn::KeyRange visible(int row) const { return problem.visible(sequence, token(row)); }

  template <class T>
  TW_DEVICE T* row_of(const Matrix& matrix, int its_head, int its_token) const {
    return attn::row_at<T>(matrix, sequence.index, its_head, sequence.first_row + its_token);
  }
};

/// Four columns of one query's result over some of its keys, for flash-decoding's log-sum-exp
/// merge. In memory a whole row is a record: its kHead columns, its maximum and its sum.
template <int kHead>
struct Partial {
  static constexpr int kColumns = 4, kPerRow = kHead / kColumns, kMostMerged = 8;
  static constexpr int kRecordFloats = Plan::partial_floats(kHead);

  int column;
  float acc[kColumns] = {};  ///< unnormalised
  float row_max = kNoScore;
  float row_sum = 0;  ///< of weights, which are relative to 2^row_max

  /// Takes in the first kMostMerged of `count` records, always in the same order.
  TW_DEVICE void merge(const float* records, int stride, int count) {
    float2 stats[kMostMerged];
    Packed<float, kColumns> values[kMostMerged];
    float new_max = row_max;
#pragma unroll
    for (int i = 0; i < kMostMerged; ++i) {
      stats[i] = {kNoScore, 0};
      values[i] = {};
      if (i < count) {
        stats[i] = *reinterpret_cast<const float2*>(records + i * stride + kHead);
        values[i] =
            *reinterpret_cast<const Packed<float, kColumns>*>(records + i * stride + column);
      }
      new_max = fmaxf(new_max, stats[i].x);
    }
    const float rescale = power_of_two(row_max - new_max);
    row_max = new_max;
    row_sum *= rescale;
#pragma unroll
    for (float& value : acc) value *= rescale;
#pragma unroll
    for (int i = 0; i < kMostMerged; ++i) {
      const float weight = power_of_two(stats[i].x - row_max);
      row_sum += weight * stats[i].y;
#pragma unroll
      for (int e = 0; e < kColumns; ++e) acc[e] += weight * values[i][e];
    }
  }

  TW_DEVICE void write(float* record) const {
    *reinterpret_cast<float4*>(record + column) = {acc[0], acc[1], acc[2], acc[3]};
    if (column == 0) *reinterpret_cast<float2*>(record + kHead) = {row_max, row_sum};
  }

  template <class T>
  TW_DEVICE void finish(T* out, int head_size, float sink) const {
    const float scale = normaliser(row_max, row_sum, sink);
    store(out + column, 1, Mask<kColumns>(column, head_size),
          narrow<T, kColumns>({acc[0] * scale, acc[1] * scale, acc[2] * scale, acc[3] * scale}));
  }
};

/// In scratch memory, a row's records lie together.
template <int kHead>
TW_DEVICE float* records_of(const SplitKvLaunch& request, std::int64_t block, int row) {
  return request.partials +
         (block * request.plan.rows + row) * request.plan.splits * Partial<kHead>::kRecordFloats;
}

}  // namespace tilewright::gpu::split_kv
