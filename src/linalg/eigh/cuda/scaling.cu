// The two ends of a large eigenproblem: scaling it into tiles, and scaling its eigenvalues back.
#include <limits>

#include "device/launch.cuh"
#include "linalg/eigh/cuda/kernels.hpp"
#include "linalg/eigh/cuda/tiles.cuh"

namespace tilewright::spectral {
namespace {

constexpr int kScaleThreads = 256;

// A CTA to each tile. It reads along whichever lines of `a` are contiguous.
template <class T>
__global__ void __launch_bounds__(kScaleThreads) pack_kernel(Matrices<T> a, const Reduction<T> to) {
  __shared__ T tile[kSide][kSide + 1];
  const int n = to.result.n;
  const unsigned tiles = tile_count(ceil_div(n, kSide));
  const TilePlace place(blockIdx.x % tiles);
  const bool by_columns = a.row_stride == 1;
  a = a.from(blockIdx.x / tiles);
  gpu::wait_for_previous_kernel();

  const T peak = to.result.peaks[blockIdx.x / tiles], scale = ReductionScale<T>(peak).forward;
#pragma unroll
  for (int index = threadIdx.x; index < kTile; index += kScaleThreads) {
    const int r = by_columns ? index % kSide : index / kSide;
    const int c = by_columns ? index / kSide : index % kSide;
    const int row = n - 1 - place.row * kSide - r, col = n - 1 - place.col * kSide - c;
    const T entry = min(row, col) >= 0 ? a(max(row, col), min(row, col)) : 0;
    tile[c][r] = isfinite(peak) ? entry * scale : 0;
  }
  __syncthreads();
#pragma unroll
  for (int index = threadIdx.x; index < kTile; index += kScaleThreads) {
    to.tiles[std::int64_t{blockIdx.x} * kTile + index] = tile[index / kSide][index % kSide];
  }
}

template <class T>
__global__ void __launch_bounds__(kScaleThreads)
    finish_kernel(const Tridiagonal<T> problem, const T* values, Matrices<T> out, Matrices<T> tau) {
  constexpr T kNan = std::numeric_limits<T>::quiet_NaN();
  const std::int64_t index = std::int64_t{blockIdx.x} * kScaleThreads + threadIdx.x;
  const std::int64_t matrix = index / problem.n, i = index % problem.n;
  gpu::wait_for_previous_kernel();
  if (matrix >= problem.batch) return;
  const T peak = problem.peaks[matrix];
  out.from(matrix)(i) = isfinite(peak) ? values[index] * ReductionScale<T>(peak).back : kNan;
  if (!isfinite(peak) && tau.data != nullptr) tau.from(matrix)(i) = kNan;
}

}  // namespace

template <class T>
void Kernels<T>::pack(const Matrices<T>& a, const Reduction<T>& reduction, void* stream) {
  const std::int64_t tiles =
      reduction.result.batch * tile_count(ceil_div(reduction.result.n, kSide));
  gpu::launch<pack_kernel<T>>({static_cast<unsigned>(tiles), kScaleThreads}, stream, a, reduction);
}

template <class T>
void Kernels<T>::finish(const Tridiagonal<T>& matrix, const T* values, const Matrices<T>& out,
                        const Matrices<T>& tau, void* stream) {
  const auto ctas = static_cast<unsigned>(ceil_div(matrix.batch * matrix.n, kScaleThreads));
  gpu::launch<finish_kernel<T>>({ctas, kScaleThreads}, stream, matrix, values, out, tau);
}

template void Kernels<float>::pack(const Matrices<float>&, const Reduction<float>&, void*);
template void Kernels<double>::pack(const Matrices<double>&, const Reduction<double>&, void*);
template void Kernels<float>::finish(const Tridiagonal<float>&, const float*,
                                     const Matrices<float>&, const Matrices<float>&, void*);
template void Kernels<double>::finish(const Tridiagonal<double>&, const double*,
                                      const Matrices<double>&, const Matrices<double>&, void*);

}  // namespace tilewright::spectral
