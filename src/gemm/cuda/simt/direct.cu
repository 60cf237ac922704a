// Kernels with a thread for each output or short vector of them: products too small to tile, and
// the split-K reduction.
#include "core/loop_nest.hpp"
#include "device/launch.cuh"
#include "device/load_ahead.cuh"
#include "device/ptx/cache.cuh"
#include "gemm/cuda/epilogue.cuh"
#include "gemm/cuda/kernels.hpp"

namespace tilewright::gpu {
namespace {

constexpr int kThreads = 128;

// The results, cut into vectors of kWidth columns, for 2^`lane_bits` neighbouring threads each.
template <int kWidth>
class ResultVectors {
 public:
  explicit ResultVectors(const GemmProblem& problem, int lane_bits = 0)
      : threads_(problem.batch() * problem.m * ceil_div(problem.n, kWidth) << lane_bits),
        lane_bits_(lane_bits),
        per_row_(ceil_div(problem.n, kWidth)),
        rows_(problem.m),
        inner_batch_(problem.inner_batch) {}

  TW_DEVICE int lanes() const { return 1 << lane_bits_; }

  LaunchShape launch_shape() const {
    constexpr std::int64_t kMostCtas = 1 << 30;
    return {static_cast<unsigned>(std::min(ceil_div(threads_, kThreads), kMostCtas)), kThreads};
  }

  /// Calls `body(position)` for this thread's vectors.
  template <class Body>
  TW_DEVICE void for_each(Body&& body) const {
    for (std::int64_t thread = std::int64_t{blockIdx.x} * kThreads + threadIdx.x; thread < threads_;
         thread += std::int64_t{gridDim.x} * kThreads) {
      Position at{.outer = thread >> lane_bits_};
      at.col = per_row_.split(at.outer) * kWidth;
      at.row = rows_.split(at.outer);
      at.inner = inner_batch_.split(at.outer);
      body(at);
    }
  }

 private:
  std::int64_t threads_;
  int lane_bits_;
  Divisor per_row_, rows_, inner_batch_;
};

// The sums of a vector, from operands with any strides.
template <class T, int kWidth>
TW_DEVICE void multiply_elements(Wide<T> (&sums)[kWidth], const GemmProblem& problem,
                                 const Matrix& weights, const Position& at) {
  constexpr int kAtOnce = direct_loads_at_once(kWidth);
  const T* left = element_at<const T>(problem.a, {at.outer, at.inner, at.row, 0});
  const T* right = element_at<const T>(weights, {at.outer, at.inner, at.col, 0});
#pragma unroll 1
  for (std::int64_t k_left = problem.k; k_left > 0; k_left -= kAtOnce) {
    T factors[kAtOnce] = {}, columns[kAtOnce][kWidth] = {};
#pragma unroll
    for (int k = 0; k < kAtOnce; ++k, left += problem.a.col_stride, right += weights.col_stride) {
      if (k < k_left) factors[k] = *left;
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        if (k < k_left && at.col + i < problem.n) columns[k][i] = right[i * weights.row_stride];
      }
    }
#pragma unroll
    for (int k = 0; k < kAtOnce; ++k) {
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        sums[i] = fma(Wide<T>(factors[k]), Wide<T>(columns[k][i]), sums[i]);
      }
    }
  }
}

// The same, in the same order, from operands that has_packed_vectors accepts.
template <class T, int kWidth>
TW_DEVICE void multiply_packed(Wide<T> (&sums)[kWidth], const GemmProblem& problem,
                               const Matrix& weights, const Position& at) {
  using Vector = Packed<T, kWidth>;
  const T* left = element_at<const T>(problem.a, {at.outer, at.inner, at.row, 0});
  const T* right = element_at<const T>(weights, {at.outer, at.inner, at.col, 0});
  const bool along_k = weights.col_stride == 1;
  const std::int64_t pitch = along_k ? weights.row_stride : weights.col_stride;
#pragma unroll 1
  for (const T* end = left + problem.k; left != end;
       left += kWidth, right += kWidth * weights.col_stride) {
    const Vector factors = *reinterpret_cast<const Vector*>(left);
    Vector square[kWidth];
#pragma unroll
    for (int i = 0; i < kWidth; ++i)
      square[i] = *reinterpret_cast<const Vector*>(right + i * pitch);
#pragma unroll
    for (int k = 0; k < kWidth; ++k) {
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        sums[i] = fma(Wide<T>(factors[k]), Wide<T>(along_k ? square[i][k] : square[k][i]), sums[i]);
      }
    }
  }
}

bool has_packed_vectors(const GemmProblem& problem, int width) {
  const int bytes = size_of(problem.dtype);
  const auto suits = [&](const Matrix& weights) {
    return has_aligned_rows(weights, problem.n, problem.k, bytes) ||
           has_aligned_rows(weights.transposed(), problem.k, problem.n, bytes);
  };
  return problem.n % width == 0 && problem.k % width == 0 &&
         has_aligned_rows(problem.a, problem.m, problem.k, bytes) && suits(problem.b) &&
         (!problem.gated || suits(problem.up));
}

// A thread mostly waits for memory, so what counts is how many an SM holds.
template <class T, int kWidth, bool kPacked>
__global__ void __launch_bounds__(kThreads, std::is_same_v<T, double> ? 6 : 8)
    direct_kernel(const __grid_constant__ GemmProblem problem,
                  const ResultVectors<kWidth> vectors) {
  vectors.for_each([&](const Position& at) {
    // The threads of a matrix all walk b in step. This asks for its later cache lines meanwhile.
    if (at.row < problem.k) {
      ptx::prefetch_to_l2(element_at<const T>(problem.b, {at.outer, at.inner, at.col, at.row}));
    }
    wait_for_previous_kernel();
    const auto multiply = [&](Wide<T>(&sums)[kWidth], const Matrix& weights) {
      if constexpr (kPacked) {
        multiply_packed<T>(sums, problem, weights, at);
      } else {
        multiply_elements<T>(sums, problem, weights, at);
      }
    };
    Wide<T> sums[kWidth] = {}, ups[kWidth] = {};
    multiply(sums, problem.b);
    if (problem.gated) multiply(ups, problem.up);
    finish_vector<T>(problem, at, sums, ups);
  });
}

template <class T, int kWidth, bool kPacked = false>
void launch_with_width(const GemmLaunch& request) {
  const ResultVectors<kWidth> vectors(request.problem);
  launch<direct_kernel<T, kWidth, kPacked>>(vectors.launch_shape(), request.stream, request.problem,
                                            vectors);
}

// Splits that a thread loads at once.
constexpr int kSplitsInFlight = 8;

// The lanes of a vector take the splits in turn, and then add up their sums in a tree.
template <class T>
__global__ void __launch_bounds__(kThreads)
    reduce_splits_kernel(const __grid_constant__ GemmProblem problem,
                         const ResultVectors<kPartialWidth> vectors, Matrix partials, int splits) {
  using Vector = Packed<Wide<T>, kPartialWidth>;
  const int lanes = vectors.lanes(), lane = static_cast<int>(threadIdx.x) & (lanes - 1);
  const unsigned group = ~0U >> (32 - lanes) << (threadIdx.x % 32 - lane);
  vectors.for_each([&](const Position& at) {
    wait_for_previous_kernel();  // only now, so that finding `at` overlaps the product
    const Wide<T>* source = element_at<const Wide<T>>(partials, at);
    const std::int64_t split_stride = problem.outer_batch * partials.outer_stride;
    Wide<T> sums[kPartialWidth] = {};
    const auto add_up = [&](auto&& load) {
      load_ahead<kSplitsInFlight>(
          lane, splits, lanes, [&](int split) { return load(source + split * split_stride); },
          [&](const Vector& vector) {
#pragma unroll
            for (int e = 0; e < kPartialWidth; ++e) sums[e] += vector[e];
          });
    };
    if (at.col + kPartialWidth <= problem.n) {
      add_up([](const Wide<T>* first) { return *reinterpret_cast<const Vector*>(first); });
    } else {
      add_up([&](const Wide<T>* first) {  // a row's padding was never written
        Vector vector{};
#pragma unroll
        for (int e = 0; e < kPartialWidth - 1; ++e) {
          if (at.col + e < problem.n) vector[e] = first[e];
        }
        return vector;
      });
    }
#pragma unroll 1
    for (int distance = 1; distance < lanes; distance *= 2) {
#pragma unroll
      for (int e = 0; e < kPartialWidth; ++e) sums[e] += __shfl_xor_sync(group, sums[e], distance);
    }
    if (lane == 0) finish_vector<T>(problem, at, sums, sums);
  });
}

}  // namespace

void simt::launch_direct(const GemmLaunch& request) {
  with_floating_type(request.problem.dtype, [&]<class T>(T) {
    if (request.plan.tile_n == 1) return launch_with_width<T, 1>(request);
    if (!has_packed_vectors(request.problem, kDirectWidth))
      return launch_with_width<T, kDirectWidth>(request);
    launch_with_width<T, kDirectWidth, true>(request);
  });
}

void launch_split_reduction(const GemmProblem& problem, const Matrix& partials, int splits,
                            void* stream) {
  // Lanes save trips to memory, until the results alone keep it busy.
  constexpr std::int64_t kManyResults = 1 << 18;
  const std::int64_t results = problem.batch() * problem.m * problem.n;
  int lane_bits = 0;
  while (lane_bits < 5 && splits > kSplitsInFlight << lane_bits &&
         results << lane_bits < kManyResults)
    ++lane_bits;
  with_floating_type(problem.dtype, [&]<class T>(T) {
    const ResultVectors<kPartialWidth> vectors(problem, lane_bits);
    launch<reduce_splits_kernel<T>>(vectors.launch_shape(), stream, problem, vectors, partials,
                                    splits);
  });
}

}  // namespace tilewright::gpu
