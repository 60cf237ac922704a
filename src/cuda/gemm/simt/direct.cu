// Kernels with a thread for each output or short run of them: products too small to tile, and the
// sum over the splits of K.
#include "cuda/gemm/epilogue.cuh"
#include "cuda/gemm/kernels.hpp"
#include "cuda/gemm/simt/load_ahead.cuh"
#include "cuda/launch.cuh"

namespace tilewright::gpu {
namespace {

constexpr int kThreads = 128;

__host__ __device__ std::int64_t count_runs(const GemmProblem& problem, int run) {
  return problem.batch() * problem.m * ceil_div(problem.n, run);
}

LaunchShape shape_for(const GemmProblem& problem, int run) {
  constexpr std::int64_t kMostCtas = 1 << 30;
  return {static_cast<unsigned>(std::min(ceil_div(count_runs(problem, run), kThreads), kMostCtas)),
          kThreads};
}

// Calls `body(position)` for this thread's runs of kRun columns.
template <int kRun, class Body>
TW_DEVICE void for_each_run(const GemmProblem& problem, Body&& body) {
  const std::int64_t per_row = ceil_div(problem.n, kRun), count = count_runs(problem, kRun);
  for (std::int64_t run = std::int64_t{blockIdx.x} * kThreads + threadIdx.x; run < count;
       run += std::int64_t{gridDim.x} * kThreads) {
    const std::int64_t row = run / per_row, matrix = row / problem.m;
    body(Position{matrix / problem.inner_batch, matrix % problem.inner_batch, row % problem.m,
                  run % per_row * kRun});
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    direct_kernel(const __grid_constant__ GemmProblem problem) {
  wait_for_previous_kernel();
  for_each_run<1>(problem, [&](const Position& at) {
    const auto dot_with = [&](const Matrix& matrix) {
      const T* left = element_at<const T>(problem.a, {at.outer, at.inner, at.row, 0});
      const T* right = element_at<const T>(matrix, {at.outer, at.inner, at.col, 0});
      Wide<T> sum = 0;
#pragma unroll 8
      for (std::int64_t k = 0; k < problem.k; ++k) {
        sum = fma(Wide<T>(left[k * problem.a.col_stride]), Wide<T>(right[k * matrix.col_stride]),
                  sum);
      }
      return sum;
    };
    finish<T>(problem, at, dot_with(problem.b), problem.gated ? dot_with(problem.up) : 0);
  });
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    reduce_splits_kernel(const __grid_constant__ GemmProblem problem, Matrix partials, int splits) {
  using Run = Packed<Wide<T>, kPartialRun>;
  constexpr int kBytesInFlight = 256;
  for_each_run<kPartialRun>(problem, [&](const Position& at) {
    wait_for_previous_kernel();  // only now, so that finding `at` overlaps the product
    const Wide<T>* source = element_at<const Wide<T>>(partials, at);
    const std::int64_t split_stride = problem.outer_batch * partials.outer_stride;
    Wide<T> sums[kPartialRun] = {};
    const auto add_up = [&](auto&& load) {
      load_ahead<kBytesInFlight / sizeof(Run)>(
          0, splits, 1, [&](int split) { return load(source + split * split_stride); },
          [&](const Run& run) {
#pragma unroll
            for (int e = 0; e < kPartialRun; ++e) sums[e] += run[e];
          });
    };
    if (at.col + kPartialRun <= problem.n) {
      add_up([](const Wide<T>* first) { return *reinterpret_cast<const Run*>(first); });
    } else {
      add_up([&](const Wide<T>* first) {  // a row's padding was never written
        Run run{};
#pragma unroll
        for (int e = 0; e < kPartialRun - 1; ++e) {
          if (at.col + e < problem.n) run[e] = first[e];
        }
        return run;
      });
    }
    finish_run<T>(problem, at, sums, sums);
  });
}

}  // namespace

void simt::launch_direct(const GemmLaunch& request) {
  with_floating_type(request.problem.dtype, [&]<class T>(T) {
    launch<direct_kernel<T>>(shape_for(request.problem, 1), request.stream, request.problem);
  });
}

void launch_split_reduction(const GemmProblem& problem, const Matrix& partials, int splits,
                            void* stream) {
  with_floating_type(problem.dtype, [&]<class T>(T) {
    launch<reduce_splits_kernel<T>>(shape_for(problem, kPartialRun), stream, problem, partials,
                                    splits);
  });
}

}  // namespace tilewright::gpu
