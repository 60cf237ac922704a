#include <algorithm>
#include <limits>

#include "device/launch.cuh"
#include "linalg/cuda/failed.hpp"
#include "linalg/matrices.hpp"

namespace tilewright::gpu {
namespace {

constexpr int kFillThreads = 256;
constexpr std::int64_t kMostCtas = 1024;

template <class T>
__global__ void __launch_bounds__(kFillThreads)
    fill_failed_kernel(Matrices<T> results, Matrices<int> info, std::int64_t batch,
                       std::int64_t rows, std::int64_t cols) {
  wait_for_previous_kernel();
  for (std::int64_t matrix = blockIdx.x; matrix < batch; matrix += gridDim.x) {
    if (info.from(matrix)(0) == 0) continue;
    for (std::int64_t i = blockIdx.y * kFillThreads + threadIdx.x; i < rows * cols;
         i += gridDim.y * kFillThreads) {
      results.from(matrix)(i % rows, i / rows) = std::numeric_limits<T>::quiet_NaN();
    }
  }
}

}  // namespace

void fill_failed_with_nan(const TensorView& results, const TensorView& info, void* stream) {
  const std::int64_t batch = results.shape[0], rows = results.shape[1], cols = results.shape[2];
  const std::int64_t across = std::min(batch, kMostCtas);
  const std::int64_t each = std::min(ceil_div(rows * cols, kFillThreads), kMostCtas / across);
  with_real_type(results.dtype, [&]<class T>(T) {
    launch<fill_failed_kernel<T>>(
        {dim3(static_cast<unsigned>(across), static_cast<unsigned>(each)), kFillThreads}, stream,
        Matrices<T>::of(&results), Matrices<int>::of(&info), batch, rows, cols);
  });
}

}  // namespace tilewright::gpu
