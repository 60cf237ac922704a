#include "linalg/lu/kernels.hpp"

#include "linalg/cpu/lapack.hpp"
#include "linalg/cpu/strided.hpp"
#include "linalg/cpu/triangle.hpp"
#include "linalg/lu/determinant.hpp"

namespace tilewright::cpu {
namespace lapack {

#define TW_DECLARE_LU(T, prefix)                                                        \
  void getrf(const int& m, const int& n, T* a, const int& lda, int* pivots, int& info)  \
      TW_BLAS_SYMBOL(prefix##getrf_);                                                   \
  void getrf2(const int& m, const int& n, T* a, const int& lda, int* pivots, int& info) \
      TW_BLAS_SYMBOL(prefix##getrf2_);

TW_DECLARE_LU(float, s)
TW_DECLARE_LU(double, d)

#undef TW_DECLARE_LU

}  // namespace lapack

namespace {

// Returns info.
template <class T>
int factor(const Strided<T>& a, const Strided<T>& lu, int* pivots) {
  int info = 0;
  copy_matrix(a, lu);
  lapack::getrf(lu.rows, lu.cols, lu.data, lu.pitch(), pivots, info);
  // OpenBLAS's own routine does not divide by a pivot that is subnormal or NaN. LAPACK's does.
  for (int k = 0; k < std::min(lu.rows, lu.cols); ++k) {
    if (std::isnormal(lu(k, k))) continue;
    copy_matrix(a, lu);
    lapack::getrf2(lu.rows, lu.cols, lu.data, lu.pitch(), pivots, info);
    break;
  }
  // Both multiply by a huge pivot's subnormal reciprocal, which can take a multiplier past 1.
  for (int k = 0; k < std::min(lu.rows, lu.cols); ++k) {
    if (!needs_division(lu(k, k))) continue;
    for (int row = k + 1; row < lu.rows; ++row) lu(row, k) = std::clamp<T>(lu(row, k), -1, 1);
  }
  return info;
}

// `x` holds the right-hand sides. `lu` is column-major.
template <class T>
void substitute(const Strided<T>& lu, const Strided<int>& pivots, const Strided<T>& x,
                bool transposed) {
  const int n = x.rows;
  const auto swap_rows = [&] {
    for (int col = 0; col < x.cols; ++col) {
      for (int step = 0; step < n; ++step) {
        const int row = transposed ? n - 1 - step : step;
        std::swap(x(row, col), x(pivots(row, 0) - 1, col));
      }
    }
  };
  const auto divide_by = [&](const char* triangle, const char* diagonal) {
    divide_by_triangle(triangle, transposed ? "T" : "N", diagonal, lu, x);
  };
  if (transposed) {
    divide_by("U", "N");
    divide_by("L", "U");
    swap_rows();
  } else {
    swap_rows();
    divide_by("L", "U");
    divide_by("U", "N");
  }
}

// Factors that belong to one thread.
template <class T>
struct Factors {
  Owned<T> lu;
  Owned<int> pivots;

  explicit Factors(std::int64_t n) : lu(n, n), pivots(n, 1) {}

  int compute(const Strided<T>& a) const { return factor(a, *lu, (*pivots).data); }
};

}  // namespace

void run(const LuProblem& problem) {
  const std::int64_t depth = ceil_div(problem.pivots.shape[1], 3);
  for_ranges(problem.lu, depth, [&]<class T>(T, std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) {
      matrix_of<int>(problem.info, i)(0, 0) =
          factor(matrix_of<T>(problem.a, i), matrix_of<T>(problem.lu, i),
                 matrix_of<int>(problem.pivots, i).data);
    }
  });
}

void run(const LuSolveProblem& problem) {
  const std::int64_t n = problem.lu.shape[1];
  for_ranges(problem.x, n, [&]<class T>(T, std::int64_t begin, std::int64_t end) {
    const bool in_place = matrix_of<T>(problem.lu, 0).is_column_major();
    const Owned<T> copy(in_place ? 0 : n, n);
    for (std::int64_t i = begin; i < end; ++i) {
      const Strided<T> lu = matrix_of<T>(problem.lu, i), x = matrix_of<T>(problem.x, i);
      copy_matrix(matrix_of<T>(problem.b, i), x);
      substitute(in_place ? lu : copy.holding(lu), matrix_of<int>(problem.pivots, i), x,
                 problem.transposed);
    }
  });
}

void run(const SolveProblem& problem) {
  const std::int64_t n = problem.a.shape[1], depth = n / 3 + problem.x.shape[2];
  for_ranges(problem.a, depth, [&]<class T>(T, std::int64_t begin, std::int64_t end) {
    const Factors<T> factors(n);
    for (std::int64_t i = begin; i < end; ++i) {
      const Strided<T> x = matrix_of<T>(problem.x, i);
      matrix_of<int>(problem.info, i)(0, 0) = factors.compute(matrix_of<T>(problem.a, i));
      if (problem.b) {
        copy_matrix(matrix_of<T>(*problem.b, i), x);
      } else {
        for (int col = 0; col < n; ++col) {
          std::fill_n(&x(0, col), n, T{0});
          x(col, col) = 1;
        }
      }
      substitute(*factors.lu, *factors.pivots, x, /*transposed=*/false);
    }
  });
}

void run(const DeterminantProblem& problem) {
  const std::int64_t n = problem.a.shape[1];
  for_ranges(problem.a, ceil_div(n, 3), [&]<class T>(T, std::int64_t begin, std::int64_t end) {
    const Factors<T> factors(n);
    for (std::int64_t i = begin; i < end; ++i) {
      factors.compute(matrix_of<T>(problem.a, i));
      Determinant product;
      for (int k = 0; k < n; ++k) {
        const T pivot = (*factors.lu)(k, k);
        product *= Determinant::of((*factors.pivots)(k, 0) == k + 1 ? pivot : -pivot);
      }
      product.store(matrix_of<T>(problem.value, i).data,
                    problem.sign ? matrix_of<T>(*problem.sign, i).data : nullptr);
    }
  });
}

}  // namespace tilewright::cpu
