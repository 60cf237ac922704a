// Attention as a product, a softmax and a product, for a band of queries that share a head of keys.
// A few queries read the keys where they lie. Many use BLAS on a widened copy of the head.
#include <vector>

#include "attention/cpu/kernels.hpp"
#include "cpu/element.hpp"
#include "cpu/pairwise.hpp"
#include "cpu/parallel.hpp"
#include "cpu/vectorize.hpp"
#include "gemm/cpu/gemm.hpp"
#include "math/reducers.hpp"
#include "math/scalar.hpp"

namespace tilewright::cpu {
namespace {

using attn::KeyRange;
using attn::Problem;
using attn::row_at;

constexpr int kFewRows = 16, kBandRows = 128;
constexpr int kKeysAhead = 8;  // the weights of a layer push its cache out to memory
constexpr std::int64_t kScoresPerThread = 1 << 16;

// Between a model's layers in 16 bits our threads are awake. In float32 OpenBLAS's hold the cores.
std::int64_t products_per_thread(DType dtype) { return is_half(dtype) ? 1 << 11 : 1 << 18; }

// Separate sums, as the compiler may not reorder one.
template <class F>
F dot(const F* left, const F* right, int count) {
  constexpr int kLanes = 8;
  F sums[kLanes] = {};
  int i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    for (int lane = 0; lane < kLanes; ++lane) sums[lane] += left[i + lane] * right[i + lane];
  }
  F sum = ((sums[0] + sums[4]) + (sums[2] + sums[6])) + ((sums[1] + sums[5]) + (sums[3] + sums[7]));
  for (; i < count; ++i) sum += left[i] * right[i];
  return sum;
}

template <class F>
void softmax_in_place(const Problem& problem, F* scores, int count, F sink) {
  const auto scale = static_cast<F>(problem.scale), cap = static_cast<F>(problem.softcap);
  for (int i = 0; i < count; ++i) scores[i] *= scale;
  for (int i = 0; i < count && cap > 0; ++i) scores[i] = cap * std::tanh(scores[i] / cap);

  const auto score = [scores](std::int64_t i) { return scores[i]; };
  const F row_max = std::max(
      {reduce_pairwise<MaxReducer<F>>(0, count, score), sink, std::numeric_limits<F>::lowest()});
  const auto weight = [row_max](F logit) { return power_of_two((logit - row_max) * F(kLog2E)); };
  vectorized([=] {
    for (int i = 0; i < count; ++i) scores[i] = weight(scores[i]);
  });
  const F sum = reduce_pairwise<SumReducer<F>>(0, count, score) + weight(sink);
  const F inverse_sum = sum == 0 ? 0 : 1 / sum;
  for (int i = 0; i < count; ++i) scores[i] *= inverse_sum;
}

// One head of keys of one sequence. Its rows are the queries of the first token, then the second's.
template <class T>
class KvHead {
 public:
  using F = Wide<T>;

  KvHead(const Problem& problem, std::int64_t index)
      : problem_(problem),
        sequence_(problem.sequence(static_cast<int>(index / problem.kv_heads))),
        head_(static_cast<int>(index % problem.kv_heads)),
        size_(problem.head_size),
        rows_(sequence_.queries * problem.group()) {}

  int rows() const { return rows_; }

  void attend_in_place() {
    std::vector<F> widened(size_);
    const auto read = [&](const Matrix& matrix, int key) -> const F* {
      if constexpr (std::is_same_v<T, F>) return cached(matrix, key);
      if constexpr (std::is_same_v<T, BFloat16>) {  // a shift, which costs less than a call
        std::copy_n(cached(matrix, key), size_, widened.data());
      } else {
        widen(cached(matrix, key), widened.data(), size_);
      }
      return widened.data();
    };
    const KeyRange keys = seen_by(0, rows_);
    const std::int64_t count = keys.end - keys.begin;
    load_queries(0, rows_);
    scores_.resize(rows_ * count);
    vectorized([&] {
      for (int i = 0; i < count; ++i) {
        if (i + kKeysAhead < count) prefetch(problem_.k, keys.begin + i + kKeysAhead);
        const F* key = read(problem_.k, keys.begin + i);
        for (int row = 0; row < rows_; ++row) {
          scores_[row * count + i] = dot(&band_[row * size_], key, size_);
        }
      }
    });
    softmax(0, rows_, keys);
    std::ranges::fill(band_, F{0});
    vectorized([&, size = size_] {
      for (int i = 0; i < count; ++i) {
        if (i + kKeysAhead < count) prefetch(problem_.v, keys.begin + i + kKeysAhead);
        const F* value = read(problem_.v, keys.begin + i);
        for (int row = 0; row < rows_; ++row) {
          const F weight = scores_[row * count + i];
          F* sum = &band_[row * size];
          for (int column = 0; column < size; ++column) sum[column] += weight * value[column];
        }
      }
    });
    store_results(0, rows_);
  }

  void attend_by_blas() {
    const KeyRange all = seen_by(0, rows_);
    std::vector<F> keys = widened(problem_.k, all), values = widened(problem_.v, all);
    for (int first = 0; first < rows_; first += kBandRows) {
      const int rows = std::min(kBandRows, rows_ - first);
      const KeyRange seen = seen_by(first, rows);
      const std::int64_t count = seen.end - seen.begin;
      const std::int64_t skipped = std::int64_t{seen.begin - all.begin} * size_;
      load_queries(first, rows);
      scores_.resize(rows * count);
      const Matrix band{band_.data(), size_, 1}, scores{scores_.data(), count, 1};
      if (count > 0) multiply(rows, count, size_, band, {keys.data() + skipped, size_, 1}, scores);
      softmax(first, rows, seen);
      multiply(rows, size_, count, scores, {values.data() + skipped, 1, size_}, band);
      store_results(first, rows);
    }
  }

 private:
  int token_of(int row) const { return row / problem_.group(); }
  int head_of(int row) const { return head_ * problem_.group() + row % problem_.group(); }

  T* at(const Matrix& matrix, int row) const {
    return row_at<T>(matrix, sequence_.index, head_of(row), sequence_.first_row + token_of(row));
  }

  const T* cached(const Matrix& matrix, int key) const {
    return row_at<T>(matrix, problem_.outer_of(sequence_, key), head_,
                     problem_.row_of(sequence_, key));
  }

  void prefetch(const Matrix& matrix, int key) const {
    const T* row = cached(matrix, key);
    for (int column = 0; column < size_; column += 64 / sizeof(T)) __builtin_prefetch(row + column);
  }

  KeyRange seen_by(int first, int rows) const {
    return {problem_.visible(sequence_, token_of(first)).begin,
            problem_.visible(sequence_, token_of(first + rows - 1)).end};
  }

  std::vector<F> widened(const Matrix& matrix, KeyRange keys) const {
    std::vector<F> copy(std::int64_t{keys.end - keys.begin} * size_);
    for (std::int64_t i = 0; i < keys.end - keys.begin; ++i) {
      widen(cached(matrix, keys.begin + i), &copy[i * size_], size_);
    }
    return copy;
  }

  void load_queries(int first, int rows) {
    band_.resize(rows * size_);
    for (int i = 0; i < rows; ++i) widen(at(problem_.q, first + i), &band_[i * size_], size_);
  }

  void store_results(int first, int rows) const {
    for (int i = 0; i < rows; ++i) narrow(&band_[i * size_], at(problem_.out, first + i), size_);
  }

  void softmax(int first, int rows, KeyRange keys) {
    const std::int64_t count = keys.end - keys.begin;
    if (count == 0) return;
    parallel_for(rows, ceil_div(kScoresPerThread, count), [&](int begin, int end) {
      for (int i = begin; i < end; ++i) {
        const KeyRange own = seen_by(first + i, 1);
        F* const scores = scores_.data() + i * count;
        F* const visible = scores + (own.begin - keys.begin);
        std::fill(scores, visible, F{0});
        std::fill(visible + (own.end - own.begin), scores + count, F{0});
        if (own.end == own.begin) continue;
        softmax_in_place(problem_, visible, own.end - own.begin,
                         problem_.template sink<T, F>(head_of(first + i)));
      }
    });
  }

  void multiply(std::int64_t m, std::int64_t n, std::int64_t k, const Matrix& a, const Matrix& b,
                const Matrix& out) const {
    const DType dtype = compute_dtype(problem_.dtype);
    gemm({.m = m, .n = n, .k = k, .a = a, .b = b, .out = out, .dtype = dtype, .out_dtype = dtype});
  }

  const Problem& problem_;
  attn::Sequence sequence_;
  int head_;
  int size_;
  int rows_;
  std::vector<F> band_;  // its queries, and then its results
  std::vector<F> scores_;
};

}  // namespace

void attend(const Problem& problem) {
  const std::int64_t heads = std::int64_t{problem.sequences} * problem.kv_heads;
  const std::int64_t products =
      std::int64_t{problem.sequence(0).keys + 1} * problem.group() * problem.head_size;
  with_floating_type(problem.dtype, [&]<class T>(T) {
    parallel_for(heads, ceil_div(products_per_thread(problem.dtype), products),
                 [&](auto begin, auto end) {
                   for (auto index = begin; index < end; ++index) {
                     if (KvHead<T> head(problem, index); head.rows() <= kFewRows)
                       head.attend_in_place();
                   }
                 });
    for (std::int64_t index = 0; index < heads; ++index) {
      if (KvHead<T> head(problem, index); head.rows() > kFewRows) head.attend_by_blas();
    }
  });
}

}  // namespace tilewright::cpu
