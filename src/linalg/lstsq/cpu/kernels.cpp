#include <functional>

#include "cpu/pairwise.hpp"
#include "cpu/parallel.hpp"
#include "linalg/cpu/spectral.hpp"
#include "linalg/cpu/strided.hpp"
#include "linalg/lstsq/condition.hpp"
#include "linalg/lstsq/refit.hpp"

namespace tilewright::cpu {
namespace {

using namespace least_squares;

// A block of one warp of one lane.
struct Serial {
  struct Sum : std::plus<double> {
    static constexpr double kIdentity = 0;
  };

  struct Max {
    static constexpr double kIdentity = 0;
    double operator()(double largest, double value) const { return std::max(largest, value); }
  };

  static void for_each_lane(std::int64_t count, const auto& body) {
    for (int i = 0; i < count; ++i) body(i);
  }

  static void for_each_warp(std::int64_t count, const auto& body) { for_each_lane(count, body); }
  static void once(const auto& body) { body(); }

  static bool any_warp(int count, const auto& body) {
    bool found = false;
    for (int i = 0; i < count; ++i) found |= body(i);
    return found;
  }

  static double sum(int count, const auto& value) { return fold<Sum>(count, value); }
  static double max(int count, const auto& value) { return fold<Max>(count, value); }

  static void orthogonalize(double* vectors, int length, int count) {
    if (count == 0) return;
    const Owned<double> u(length, count), s(count, 1), v(count, count);
    const auto stack = [](double* data, std::int64_t rows, std::int64_t cols) {
      return TensorView{data, DType::Float64, Device::cpu(), {1, rows, cols}, {0, 1, rows}};
    };
    const TensorView left = stack((*u).data, length, count), right = stack((*v).data, count, count);
    decompose_singular("lstsq", stack(vectors, length, count), &left, stack((*s).data, count, 1),
                       &right);
    for (int col = 0; col < count; ++col) {
      for (int row = 0; row < length; ++row) *vectors++ = (*u)(row, col) * (*s)(col, 0);
    }
  }

 private:
  template <class Fold>
  static double fold(int count, const auto& value) {
    return reduce_pairwise<Fold>(0, count, [&](std::int64_t i) -> double { return value(i); });
  }
};

// Calls `body(T{}, begin, end)`, which does not call OpenBLAS.
void for_plain_ranges(const TensorView& stack, const auto& body) {
  const std::int64_t grain = ceil_div(std::int64_t{1} << 16, stack.shape[1] * stack.shape[2] + 64);
  parallel_for(stack.shape[0], grain, [&](std::int64_t begin, std::int64_t end) {
    with_real_type(stack.dtype, [&](auto zero) { body(zero, begin, end); });
  });
}

}  // namespace

void run(const Scales& problem) {
  for_plain_ranges(problem.r, [&]<class T>(T, std::int64_t begin, std::int64_t end) {
    for (auto index = begin; index < end; ++index) {
      write_scales<Serial>(Matrices<T>::of(&problem.r).from(index),
                           Matrices<T>::of(&problem.scales).from(index),
                           static_cast<int>(problem.r.shape[1]), problem.by_column);
    }
  });
}

void run(const Flags& problem) {
  for_plain_ranges(problem.solved, [&]<class T>(T, std::int64_t begin, std::int64_t end) {
    for (auto index = begin; index < end; ++index) {
      write_flag<Serial>(Matrices<T>::of(&problem.solved).from(index),
                         Matrices<T>::of(&problem.flags).from(index)(0),
                         static_cast<int>(problem.solved.shape[1]), problem.limit);
    }
  });
}

void run(const Refit& problem) {
  const RefitShape shape = RefitShape::of(problem, 1);
  for_ranges(problem.a, std::min(shape.rows, shape.cols),
             [&]<class T>(T, std::int64_t begin, std::int64_t end) {
               const auto at = [](const TensorView& stack, std::int64_t index) {
                 return Matrices<T>::of(&stack).from(index);
               };
               while (begin < end && at(problem.flags, begin)(0) == 0) ++begin;
               if (begin == end) return;
               const Buffer workspace(shape.workspace_length() * sizeof(double), Device::cpu());
               Refitter<Serial, T> refitter(shape, problem.rcond,
                                            reinterpret_cast<double*>(workspace.data()));
               for (auto index = begin; index < end; ++index) {
                 if (at(problem.flags, index)(0) == 0) continue;
                 refitter.solve(at(problem.a, index), at(problem.b, index), at(problem.x, index),
                                problem.b.shape[2]);
               }
             });
}

}  // namespace tilewright::cpu
