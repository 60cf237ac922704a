// Softmax and the norms. A thread widens a whole row, and takes the op's steps over it.
#include <vector>

#include "cpu/chunks.hpp"
#include "cpu/element.hpp"
#include "cpu/pairwise.hpp"
#include "pointwise/cpu/kernels.hpp"
#include "pointwise/math.hpp"

namespace tilewright::cpu {
namespace {

template <class Op, class F>
void normalise(F* row, std::int64_t length, F eps) {
  const auto value = [row](std::int64_t i) { return row[i]; };
  RowSummary<F> summary{static_cast<F>(length)};
  if constexpr (Op::kOp != RowOp::RmsNorm) {
    const F centre =
        Op::centre(reduce_pairwise<typename Op::Reducer>(0, length, value), summary.count);
    for (std::int64_t i = 0; i < length; ++i) row[i] = Op::term(row[i] - centre);
    summary.sum = reduce_pairwise<SumReducer<F>>(0, length, value);
  }
  if constexpr (Op::kOp != RowOp::Softmax) {
    summary.sum_of_squares = reduce_pairwise<SumReducer<F>>(
        0, length, [row](std::int64_t i) { return row[i] * row[i]; });
  }
  const auto [scale, shift] = Op::finish(summary, eps);
  for (std::int64_t i = 0; i < length; ++i) row[i] = row[i] * scale + shift;
}

template <class Op, class T>
void run_rows(const RowProblem& problem) {
  const Chunks<2> rows(problem.nest, 1);
  const std::int64_t length = rows.length;
  const auto widened = [&](const void* weights) {
    std::vector<Wide<T>> wide(weights != nullptr ? length : 0);
    if (!wide.empty()) widen(static_cast<const T*>(weights), wide.data(), length);
    return wide;
  };
  const auto gamma = widened(problem.gamma);
  const auto beta = widened(problem.beta);
  const auto offset = static_cast<Wide<T>>(problem.gamma_offset);
  const auto* const residual = static_cast<const T*>(problem.residual);

  parallel_for(rows.count, ceil_div(kThreadGrain, length), [&](auto begin, auto end) {
    std::vector<Wide<T>> row(length);
    for (auto index = begin; index < end; ++index) {
      const auto place = rows.locate(index);
      widen(static_cast<const T*>(problem.x) + place.row_start[1], row.data(), length);
      normalise<Op>(row.data(), length, static_cast<Wide<T>>(problem.eps));
      if constexpr (Op::kOp == RowOp::LayerNorm) {
        for (std::int64_t i = 0; i < length; ++i) row[i] = row[i] * gamma[i] + beta[i];
      } else if constexpr (Op::kOp == RowOp::RmsNorm) {
        for (std::int64_t i = 0; i < length; ++i) row[i] *= gamma[i] + offset;
        if (residual != nullptr) {
          for (std::int64_t i = 0; i < length; ++i) row[i] += residual[place.row_start[0] + i];
        }
      }
      narrow(row.data(), static_cast<T*>(problem.out) + place.row_start[0], length);
    }
  });
}

}  // namespace

void run(const RowProblem& problem) {
  with_floating_type(problem.dtype, [&]<class T>(T) {
    with_row_op<T, Wide<T>>(problem.op, [&]<class Op>(Op) { run_rows<Op, T>(problem); });
  });
}

}  // namespace tilewright::cpu
