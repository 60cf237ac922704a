#include "linalg/cpu/linalg.hpp"

#include <algorithm>

#include "linalg/cpu/lapack.hpp"
#include "linalg/cpu/strided.hpp"
#include "linalg/cpu/triangle.hpp"

namespace tilewright::cpu {
namespace {

// The Householder routines, with workspace for results of up to `cols` columns. They fail only for
// illegal arguments, and never because of a matrix's values.
template <class T>
class Householder {
 public:
  explicit Householder(std::int64_t cols) : work_(work_size(cols), 1) {}

  void factor(const Strided<T>& a, T* tau) {
    lapack::geqrf(a.rows, a.cols, a.data, a.pitch(), tau, (*work_).data, (*work_).rows, info_);
  }

  /// In place: the first `count` columns of `q` hold the reflectors.
  void form(const Strided<T>& q, const T* tau, int count) {
    lapack::orgqr(q.rows, q.cols, count, q.data, q.pitch(), tau, (*work_).data, (*work_).rows,
                  info_);
  }

  /// LAPACK may write to `h` for a moment, so it must be a private copy.
  void apply(const Strided<T>& h, const T* tau, const Strided<T>& c, bool transpose) {
    lapack::ormqr("L", transpose ? "T" : "N", c.rows, c.cols, h.cols, h.data, h.pitch(), tau,
                  c.data, c.pitch(), (*work_).data, (*work_).rows, info_);
  }

 private:
  // A row of blocks and one triangular factor. With less, down to `cols`, blocks are narrower.
  static std::int64_t work_size(std::int64_t cols) {
    constexpr std::int64_t kBlock = 32;
    constexpr std::int64_t kFactor = 65 * 64;
    constexpr std::int64_t kPlenty = 1 << 22;
    return std::max(std::min(cols * kBlock + kFactor, kPlenty), cols);
  }

  Owned<T> work_;
  int info_ = 0;
};

}  // namespace

void factor(const TensorView& a, const TensorView& h, const TensorView& tau) {
  for_ranges(h, tau.shape[1], [&]<class T>(T, std::int64_t begin, std::int64_t end) {
    Householder<T> householder(a.shape[2]);
    for (auto index = begin; index < end; ++index) {
      copy_matrix(matrix_of<T>(a, index), matrix_of<T>(h, index));
      householder.factor(matrix_of<T>(h, index), matrix_of<T>(tau, index).data);
    }
  });
}

void decompose(const TensorView& a, const TensorView* q, const TensorView& r) {
  const int k = static_cast<int>(std::min(a.shape[1], a.shape[2]));
  const TensorView& widest = q != nullptr && q->shape[2] > a.shape[2] ? *q : a;
  for_ranges(widest, k, [&]<class T>(T, std::int64_t begin, std::int64_t end) {
    Householder<T> householder(widest.shape[2]);
    // Q has room for the factors of a tall matrix.
    const bool factors_in_q = q != nullptr && k == a.shape[2];
    const Owned<T> spare(a.shape[1], factors_in_q ? 0 : a.shape[2]);
    const Owned<T> tau(k, 1);
    for (auto index = begin; index < end; ++index) {
      const Strided<T> h = factors_in_q ? matrix_of<T>(*q, index).left(k) : *spare;
      copy_matrix(matrix_of<T>(a, index), h);
      householder.factor(h, (*tau).data);

      const Strided<T> triangle = matrix_of<T>(r, index);
      for (int col = 0; col < triangle.cols; ++col) {
        const int count = std::min(col + 1, k);
        std::copy_n(&h(0, col), count, &triangle(0, col));
        std::fill_n(&triangle(0, col) + count, triangle.rows - count, T{0});
      }
      if (q == nullptr) continue;
      copy_matrix(h.left(k), matrix_of<T>(*q, index));
      householder.form(matrix_of<T>(*q, index), (*tau).data, k);
    }
  });
}

void form_q(const TensorView& h, const TensorView& tau, const TensorView& q) {
  const int count = static_cast<int>(tau.shape[1]);
  for_ranges(q, count, [&]<class T>(T, std::int64_t begin, std::int64_t end) {
    Householder<T> householder(q.shape[2]);
    const Owned<T> scales(count, 1);
    for (auto index = begin; index < end; ++index) {
      copy_matrix(matrix_of<T>(h, index).left(count), matrix_of<T>(q, index));
      householder.form(matrix_of<T>(q, index), scales.holding(matrix_of<T>(tau, index)).data,
                       count);
    }
  });
}

void apply_q(const TensorView& h, const TensorView& tau, const TensorView& c, bool transpose) {
  const int count = static_cast<int>(tau.shape[1]);
  for_ranges(c, 2 * tau.shape[1], [&]<class T>(T, std::int64_t begin, std::int64_t end) {
    Householder<T> householder(c.shape[2]);
    const Owned<T> vectors(h.shape[1], count);
    const Owned<T> scales(count, 1);
    for (auto index = begin; index < end; ++index) {
      householder.apply(vectors.holding(matrix_of<T>(h, index).left(count)),
                        scales.holding(matrix_of<T>(tau, index)).data, matrix_of<T>(c, index),
                        transpose);
    }
  });
}

void substitute(const TriangularProblem& problem) {
  const std::int64_t n = problem.r.shape[1];
  for_ranges(problem.x, n / 2, [&]<class T>(T, std::int64_t begin, std::int64_t end) {
    const Strided<T> layout = matrix_of<T>(problem.r, 0);
    const bool by_rows = layout.transposed().is_column_major();
    const bool in_place = by_rows || layout.is_column_major();
    const Owned<T> spare(n, in_place ? 0 : n);
    for (auto index = begin; index < end; ++index) {
      const Strided<T> given = matrix_of<T>(problem.r, index);
      const Strided<T> r = by_rows ? given.transposed() : in_place ? given : spare.holding(given);
      const Strided<T> x = matrix_of<T>(problem.x, index);
      copy_matrix(matrix_of<T>(problem.b, index), x);
      divide_by_triangle(problem.upper != by_rows ? "U" : "L", by_rows ? "T" : "N",
                         problem.unitriangular ? "U" : "N", r, x);
    }
  });
}

}  // namespace tilewright::cpu
