// The weighted sum of each token's routes. A thread owns one vector of the result.
#include "device/launch.cuh"
#include "device/matrix.cuh"
#include "device/vector.cuh"
#include "moe/cuda/kernels.hpp"

namespace tilewright::gpu {
namespace {

constexpr int kThreads = 128;
constexpr int kLoadsInFlight = 8;

template <class Real>
TW_DEVICE void store_as(DType dtype, void* data, std::int64_t offset, Real value) {
  if (dtype == DType::Float32) static_cast<float*>(data)[offset] = static_cast<float>(value);
  if (dtype == DType::Float16) static_cast<Half*>(data)[offset] = static_cast<Half>(value);
  if (dtype == DType::BFloat16) static_cast<BFloat16*>(data)[offset] = static_cast<BFloat16>(value);
  if (dtype == DType::Float64) static_cast<double*>(data)[offset] = value;
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    combine_kernel(const __grid_constant__ CombineProblem problem, Divisor vectors_per_row) {
  constexpr int kWidth = kVectorWidth<T>;
  static_assert(CombineProblem::kRowAlignment % kWidth == 0);
  std::int64_t token = std::int64_t{blockIdx.x} * kThreads + threadIdx.x;
  const std::int64_t col = vectors_per_row.split(token) * kWidth;
  const std::int64_t top_k = problem.routes.top_k;
  const T* results = static_cast<const T*>(problem.results.data) + col;
  const Mask<kWidth> mask(col, problem.width);
  wait_for_previous_kernel();
  if (token >= problem.routes.tokens) return;

  const auto add_row = [&](Packed<Wide<T>, kWidth>& to, const Matrix& addend, std::int64_t row) {
    const auto terms =
        widen<T>(load(element_at<const T>(addend, {0, 0, row, col}), addend.col_stride, mask));
#pragma unroll
    for (int j = 0; j < kWidth; ++j) to[j] += terms[j];
  };

  Packed<Wide<T>, kWidth> sums{};
  for (std::int64_t first = 0; first < top_k; first += kLoadsInFlight) {
    int rows[kLoadsInFlight];
    float weights[kLoadsInFlight];
    Words<kVectorBytes> loaded[kLoadsInFlight];
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      const bool inside = first + i < top_k;
      rows[i] = inside ? static_cast<int>(problem.row_of(token * top_k + first + i)) : -1;
      weights[i] = inside ? problem.weight(token, first + i) : 0;
    }
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      if (rows[i] >= 0) loaded[i] = load(results + rows[i] * problem.results.row_stride, 1, mask);
    }
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      if (rows[i] < 0) continue;
      auto terms = widen<T>(loaded[i]);
      if (problem.bias.data != nullptr)
        add_row(terms, problem.bias, problem.routes.ids[token * top_k + first + i]);
#pragma unroll
      for (int j = 0; j < kWidth; ++j) sums[j] += weights[i] * terms[j];
    }
  }

  if (problem.residual.data != nullptr) add_row(sums, problem.residual, token);

  const Matrix& out = problem.out;
  const std::int64_t offset = out.offset(0, 0, token, col);
  if (problem.out_dtype == problem.dtype) {
    return store(static_cast<T*>(out.data) + offset, out.col_stride, mask, narrow<T>(sums));
  }
#pragma unroll
  for (int j = 0; j < kWidth; ++j) {
    if (mask[j]) store_as(problem.out_dtype, out.data, offset + j * out.col_stride, sums[j]);
  }
}

}  // namespace

void run(const CombineProblem& problem, void* stream) {
  with_floating_type(problem.dtype, [&]<class T>(T) {
    const std::int64_t per_row = ceil_div(problem.width, kVectorWidth<T>);
    const LaunchShape shape{grid_size(ceil_div(problem.routes.tokens * per_row, kThreads)),
                            kThreads};
    launch<combine_kernel<T>>(shape, stream, problem, Divisor(per_row));
  });
}

}  // namespace tilewright::gpu
