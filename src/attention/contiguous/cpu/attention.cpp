// Causal attention as two batched products and a softmax, for a band of queries at a time.
#include <algorithm>
#include <cstring>

#include "attention/contiguous/cpu/kernels.hpp"
#include "cpu/element.hpp"
#include "cpu/pairwise.hpp"
#include "cpu/parallel.hpp"
#include "cpu/vectorize.hpp"
#include "gemm/cpu/gemm.hpp"
#include "math/reducers.hpp"
#include "math/scalar.hpp"
#include "tilewright/memory.hpp"

namespace tilewright::cpu {
namespace {

constexpr int kBand = 64;
constexpr std::int64_t kScoresPerThread = 1 << 17;

enum Part { kQueries, kKeys, kValues };

void* at(const void* data, std::int64_t offset, DType dtype) {
  return static_cast<char*>(const_cast<void*>(data)) + offset * size_of(dtype);
}

// A [tokens, head_size] matrix for each head, from `row` on.
Matrix rows_of(const Attention& problem, std::int64_t row, Part part) {
  const std::int64_t width = problem.width();
  return {at(problem.qkv, (3 * row + part) * width, problem.dtype), 3 * width, 1, 0,
          problem.head_size};
}

Matrix cache_of(const Attention& problem, int sequence, Part part) {
  const void* data = part == kKeys ? problem.cache.keys : problem.cache.values;
  return {at(data, problem.cache_offset(sequence, 0, 0), problem.dtype),
          problem.cache_offset(0, 0, 1), 1, 0, problem.cache_offset(0, 1, 0)};
}

void append_to_cache(const Attention& problem, std::int64_t row, int sequence, int position) {
  for (const Part part : {kKeys, kValues}) {
    const Matrix from = rows_of(problem, row, part), to = cache_of(problem, sequence, part);
    for (int head = 0; head < problem.heads; ++head) {
      std::memcpy(at(to.data, to.offset(0, head, position, 0), problem.dtype),
                  at(from.data, from.offset(0, head, 0, 0), problem.dtype),
                  problem.head_size * size_of(problem.dtype));
    }
  }
}

void softmax_in_place(float* scores, int count, float scale_log2) {
  const auto score = [scores](std::int64_t i) { return scores[i]; };
  const float row_max = reduce_pairwise<MaxReducer<float>>(0, count, score);
  vectorized([=] {
    for (int i = 0; i < count; ++i) {
      scores[i] = power_of_two((scores[i] - row_max) * scale_log2);
    }
  });
  const float inverse_sum = 1 / reduce_pairwise<SumReducer<float>>(0, count, score);
  for (int i = 0; i < count; ++i) scores[i] *= inverse_sum;
}

// For the `queries` rows from `row` on, the last of which sees `seen` keys.
void attend(const Attention& problem, std::int64_t row, int queries, int seen, const Matrix& keys,
            const Matrix& values) {
  const DType dtype = problem.dtype;
  const std::int64_t score_rows = std::int64_t{problem.heads} * queries, pitch = seen;
  const bool narrows = dtype != DType::Float32;
  const Buffer scores(score_rows * pitch * sizeof(float), Device::cpu());
  const Buffer narrowed(narrows ? score_rows * pitch * size_of(dtype) : 0, Device::cpu());
  const auto by_head = [&](void* data) { return Matrix{data, pitch, 1, 0, queries * pitch}; };

  gemm({.m = queries,
        .n = seen,
        .k = problem.head_size,
        .inner_batch = problem.heads,
        .a = rows_of(problem, row, kQueries),
        .b = keys,
        .out = by_head(scores.data()),
        .dtype = dtype});

  parallel_for(score_rows, ceil_div(kScoresPerThread, pitch), [&](auto begin, auto end) {
    for (auto index = begin; index < end; ++index) {
      float* row_scores = reinterpret_cast<float*>(scores.data()) + index * pitch;
      const int visible = seen - queries + static_cast<int>(index % queries) + 1;
      softmax_in_place(row_scores, visible, problem.scale_log2());
      std::fill(row_scores + visible, row_scores + seen, 0.0F);
      void* to = narrowed.data();
      if (dtype == DType::Float16) narrow(row_scores, static_cast<Half*>(to) + index * pitch, seen);
      if (dtype == DType::BFloat16)
        narrow(row_scores, static_cast<BFloat16*>(to) + index * pitch, seen);
    }
  });

  const std::int64_t width = problem.width();
  gemm({.m = queries,
        .n = problem.head_size,
        .k = seen,
        .inner_batch = problem.heads,
        .a = by_head(narrows ? narrowed.data() : scores.data()),
        .b = values.transposed(),
        .out = {at(problem.out, row * width, dtype), width, 1, 0, problem.head_size},
        .dtype = dtype,
        .out_dtype = dtype});
}

}  // namespace

void run(const PromptAttention& problem) {
  for (int sequence = 0; sequence < problem.sequences; ++sequence) {
    const int start = problem.starts[sequence], length = problem.starts[sequence + 1] - start;
    for (int position = 0; position < length && problem.cache.keys != nullptr; ++position) {
      append_to_cache(problem, start + position, sequence, position);
    }
    for (int first = 0; first < length; first += kBand) {
      const int queries = std::min(kBand, length - first);
      attend(problem, start + first, queries, first + queries, rows_of(problem, start, kKeys),
             rows_of(problem, start, kValues));
    }
  }
}

void run(const StepAttention& problem) {
  for (int sequence = 0; sequence < problem.sequences; ++sequence) {
    const int position = problem.positions[sequence];
    append_to_cache(problem, sequence, sequence, position);
    attend(problem, sequence, 1, position + 1, cache_of(problem, sequence, kKeys),
           cache_of(problem, sequence, kValues));
  }
}

}  // namespace tilewright::cpu
