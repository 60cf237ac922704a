// A decoder's new tokens: RMSNorm and RoPE on each head, and the append to the cache.
#include <cmath>
#include <numeric>
#include <vector>

#include "attention/cpu/kernels.hpp"
#include "cpu/element.hpp"
#include "cpu/parallel.hpp"

namespace tilewright::cpu {
namespace {

using attn::NewTokens;
using attn::Problem;
using attn::row_at;

constexpr std::int64_t kValuesPerThread = 1 << 15;

template <class T>
void normalise(std::vector<float>& head, const T* weight, const NewTokens& tokens) {
  const float squares = std::inner_product(head.begin(), head.end(), head.begin(), 0.0F);
  const float scale = 1 / std::sqrt(squares / static_cast<float>(head.size()) + tokens.eps);
  for (std::size_t i = 0; i < head.size(); ++i) {
    head[i] *= scale * (static_cast<float>(weight[i]) + tokens.weight_offset);
  }
}

template <class T>
void append_token(const Problem& problem, const attn::Sequence& sequence, int query) {
  const NewTokens& tokens = problem.new_tokens;
  const int size = problem.head_size, position = sequence.keys - sequence.queries + query;
  if (position < 0) return;
  const int pairs = tokens.inverse_frequencies != nullptr ? size / 2 : 0;
  std::vector<float> head(size), cosines(pairs), sines(pairs);
  for (int i = 0; i < pairs; ++i) {
    const float angle = static_cast<float>(position) * tokens.inverse_frequencies[i];
    cosines[i] = std::cos(angle) * tokens.rope_factor;
    sines[i] = std::sin(angle) * tokens.rope_factor;
  }

  const auto input = [&](int index) {
    return row_at<T>(problem.q, sequence.index, index, sequence.first_row + query);
  };
  const auto transform = [&](const T* from, const void* norm, T* to) {
    widen(from, head.data(), size);
    if (norm != nullptr) normalise(head, static_cast<const T*>(norm), tokens);
    for (int i = 0; i < pairs; ++i) {
      const float first = head[i], second = head[i + pairs];
      head[i] = first * cosines[i] - second * sines[i];
      head[i + pairs] = second * cosines[i] + first * sines[i];
    }
    narrow(head.data(), to, size);
  };

  for (int index = 0; index < problem.heads && tokens.changes_queries(); ++index) {
    transform(input(index), tokens.query_norm, input(index));
  }
  const int page = problem.outer_of(sequence, position), row = problem.row_of(sequence, position);
  for (int index = 0; index < problem.kv_heads; ++index) {
    transform(input(problem.heads + index), tokens.key_norm,
              row_at<T>(problem.k, page, index, row));
    std::copy_n(input(problem.heads + problem.kv_heads + index), size,
                row_at<T>(problem.v, page, index, row));
  }
}

}  // namespace

void append_tokens(const Problem& problem) {
  const std::int64_t width = std::int64_t{problem.heads + 2 * problem.kv_heads} * problem.head_size;
  const auto append = problem.dtype == DType::Float16    ? append_token<Half>
                      : problem.dtype == DType::BFloat16 ? append_token<BFloat16>
                                                         : append_token<float>;
  for (int index = 0; index < problem.sequences; ++index) {
    const attn::Sequence sequence = problem.sequence(index);
    parallel_for(sequence.queries, ceil_div(kValuesPerThread, width), [&](auto begin, auto end) {
      for (auto query = begin; query < end; ++query) append(problem, sequence, query);
    });
  }
}

}  // namespace tilewright::cpu
