#include <algorithm>

#include "device/launch.cuh"
#include "linalg/cholesky/kernels.hpp"
#include "linalg/matrices.hpp"

namespace tilewright::gpu {
namespace {

constexpr int kPatch = 8;  // a sector of floats, whichever way the matrix lies
constexpr int kMirrorThreads = 256;
constexpr std::int64_t kMostCtas = 1 << 16;

template <class T>
__global__ void __launch_bounds__(kMirrorThreads)
    mirror_kernel(Matrices<T> matrices, std::int64_t n, std::int64_t patch_count) {
  constexpr int kPatchesPerCta = kMirrorThreads / (kPatch * kPatch);
  const std::int64_t side = ceil_div(n, kPatch);
  wait_for_previous_kernel();
  for (std::int64_t patch = blockIdx.x * kPatchesPerCta + threadIdx.x / (kPatch * kPatch);
       patch < patch_count; patch += gridDim.x * kPatchesPerCta) {
    const Matrices<T> matrix = matrices.from(patch / side / side);
    const std::int64_t row = patch % side * kPatch + threadIdx.x % kPatch;
    const std::int64_t col = patch / side % side * kPatch + threadIdx.x / kPatch % kPatch;
    if (col < row && row < n) matrix(col, row) = matrix(row, col);
  }
}

}  // namespace

void run(const MirrorProblem& problem, void* stream) {
  const std::int64_t n = problem.matrices.shape[1], side = ceil_div(n, kPatch);
  const std::int64_t patch_count = problem.matrices.shape[0] * side * side;
  const std::int64_t ctas =
      std::min(ceil_div(patch_count * kPatch * kPatch, kMirrorThreads), kMostCtas);
  with_real_type(problem.matrices.dtype, [&]<class T>(T) {
    launch<mirror_kernel<T>>({static_cast<unsigned>(ctas), kMirrorThreads}, stream,
                             Matrices<T>::of(&problem.matrices), n, patch_count);
  });
}

}  // namespace tilewright::gpu
