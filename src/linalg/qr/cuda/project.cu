// diag(tau) V.T C in float64, on tensor cores. The GEMM engine adds all the terms of a sum in
// order, and where they round alike, that misses QR's gates. Here each slice is summed from zero.
#include "device/launch.cuh"
#include "device/ptx/cp_async.cuh"
#include "device/ptx/mma.cuh"
#include "device/ptx/shared.cuh"
#include "linalg/cuda/lanes.cuh"
#include "linalg/qr/cuda/blocks.hpp"

namespace tilewright::ops::gpu_qr {
namespace {

namespace ptx = gpu::ptx;

constexpr int kProjectThreads = 256, kStages = 3;
constexpr int kSliceRows = 16;

// A warp has 64 columns of C by 32 reflectors, as mma tiles of 16 by 8.
constexpr int kTiles = 4;

// Some rows of kBlock columns. The padding keeps a warp's reads clear of bank conflicts.
struct alignas(16) Slice {
  double columns[kBlock][kSliceRows + 2];

  // Starts to copy them, or zeros past `rows` and `cols`.
  TW_DEVICE void fetch(const Matrices<double>& from, int rows, int cols) {
    constexpr int kAtOnce = kProjectThreads / kSliceRows;
    const int row = threadIdx.x % kSliceRows, first = threadIdx.x / kSliceRows;
    const double* source = &from(row, first);
#pragma unroll
    for (int i = 0; i < kBlock; i += kAtOnce, source += kAtOnce * from.col_stride) {
      ptx::copy_small_async<sizeof(double)>(ptx::shared_address(&columns[first + i][row]), source,
                                            row < rows && first + i < cols ? sizeof(double) : 0);
    }
  }

  // A sum may take its terms in any order, so a lane has four neighbouring rows.
  TW_DEVICE Quad<double> fragment(int first_col) {
    return quad_at(columns[first_col + lane_index() / 4][lane_index() % 4 * 4]);
  }
};

struct Stage {
  Slice v, c;
};

__global__ void __launch_bounds__(kProjectThreads, 1) project_kernel(const Projection in) {
  Stage* const stages = ptx::dynamic_shared<Stage, 16>();
  const unsigned tiles = ceil_div(in.cols, kBlock), parts = ceil_div(in.rows, in.part_rows);
  const unsigned part = blockIdx.x / tiles, matrix = part / parts;
  const int left = blockIdx.x % tiles * kBlock, top = part % parts * in.part_rows;
  const int rows = min(in.part_rows, in.rows - top), cols = in.cols - left;
  const int first_col = warp_index() / 4 * 16 * kTiles, first = warp_index() % 4 * 8 * kTiles;
  const auto fetch = [&](int slice) {
    const int row = slice * kSliceRows;
    if (row < rows) {
      Stage& stage = stages[slice % kStages];
      stage.v.fetch(in.v.from(matrix, top + row), rows - row, in.reflectors);
      stage.c.fetch(in.c.from(matrix, top + row, left), rows - row, cols);
    }
    ptx::commit_copies();
  };

  gpu::wait_for_previous_kernel();
#pragma unroll 1
  for (int slice = 0; slice < kStages - 1; ++slice) fetch(slice);
  double totals[kTiles][kTiles][4] = {};
#pragma unroll 1
  for (int slice = 0; slice * kSliceRows < rows; ++slice) {
    ptx::wait_copies<kStages - 2>(kStages - 2);
    __syncthreads();
    fetch(slice + kStages - 1);
    Stage& stage = stages[slice % kStages];
    Quad<double> v[kTiles];
#pragma unroll
    for (int n = 0; n < kTiles; ++n) v[n] = stage.v.fragment(first + 8 * n);
#pragma unroll
    for (int m = 0; m < kTiles; ++m) {
      const Quad<double> upper = stage.c.fragment(first_col + 16 * m),
                         lower = stage.c.fragment(first_col + 16 * m + 8);
      double sums[kTiles][4] = {};
#pragma unroll
      for (int i = 0; i < 4 * kTiles; ++i) {
        const int k = i / kTiles, n = i % kTiles;
        ptx::mma(sums[n], upper[k], lower[k], v[n][k]);
      }
#pragma unroll
      for (int i = 0; i < 4 * kTiles; ++i) totals[m][i / 4][i % 4] += sums[i / 4][i % 4];
    }
  }

  double* const out = in.parts + (std::int64_t{part} * in.cols + left) * in.reflectors;
#pragma unroll
  for (int i = 0; i < 2 * kTiles; ++i) {
    const int reflector = first + i / 2 * 8 + lane_index() % 4 * 2 + i % 2;
    if (reflector >= in.reflectors) continue;
    const double tau = in.tau.from(matrix)(reflector);
#pragma unroll
    for (int j = 0; j < 2 * kTiles; ++j) {
      const int col = first_col + 8 * j + lane_index() / 4;
      if (col < cols)
        out[col * in.reflectors + reflector] = tau * totals[j / 2][i / 2][j % 2 * 2 + i % 2];
    }
  }
}

}  // namespace

void project(const Projection& problem, void* stream) {
  gpu::launch<project_kernel>(
      {static_cast<unsigned>(problem.ctas()), kProjectThreads, kStages * sizeof(Stage)}, stream,
      problem);
}

}  // namespace tilewright::ops::gpu_qr
