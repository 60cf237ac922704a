// Copies an operand that the tensor-core loaders cannot read in place into aligned rows. One pass
// over memory costs far less than leaving the tensor cores would.
#include "device/launch.cuh"
#include "device/matrix.cuh"
#include "device/prefetch.cuh"
#include "device/ptx/mma.cuh"
#include "gemm/cuda/kernels.hpp"

namespace tilewright::gpu {
namespace {

constexpr int kThreads = 256;
constexpr int kSide = kStagedSide;

// A square goes through shared memory, so that it is read in the source's order, whatever its
// alignment, and written 16 bytes at a time. Words are copied as bits; floats are split.
template <class Word>
__global__ void __launch_bounds__(kThreads)
    staging_kernel(const __grid_constant__ StagingCopy copy, unsigned squares_per_row,
                   bool along_rows) {
  constexpr bool kSplit = std::is_same_v<Word, float>;
  constexpr int kWidth = 16 / sizeof(Word), kPasses = kSide * kSide / kThreads;
  constexpr int kPassStep = kThreads / kSide;
  using Vector = Packed<Word, kWidth>;
  __shared__ Word square[kSide][kSide + 4 / sizeof(Word)];  // an odd number of banks a row

  const std::int64_t first_row = std::int64_t{blockIdx.x / squares_per_row} * kSide;
  const std::int64_t first_col = std::int64_t{blockIdx.x % squares_per_row} * kSide;
  const auto rows = static_cast<int>(min(copy.rows - first_row, std::int64_t{kSide}));
  const auto cols = static_cast<int>(min(copy.cols - first_col, std::int64_t{kSide}));
  const int fast = static_cast<int>(threadIdx.x % kSide),
            slow = static_cast<int>(threadIdx.x / kSide);
  const int own_row = along_rows ? slow : fast, col = along_rows ? fast : slow;
  const int slow_left = fast >= (along_rows ? cols : rows) ? 0 : (along_rows ? rows : cols) - slow;
  const std::int64_t source_step =
      kPassStep * (along_rows ? copy.source.row_stride : copy.source.col_stride);
  const int square_step = kPassStep * (along_rows ? static_cast<int>(square[1] - square[0]) : 1);
  // A product's copies run side by side, by programmatic dependent launch. The first has waited for
  // all earlier work, and each later one waits only as it ends, so that the product need wait only
  // for the last.
  copy.follows_copy ? let_next_kernel_start() : wait_for_previous_kernel();

  for (std::int64_t outer = blockIdx.z; outer < copy.outer_batch; outer += gridDim.z) {
    for (std::int64_t inner = blockIdx.y; inner < copy.inner_batch; inner += gridDim.y) {
      const Word* source =
          element_at<const Word>(copy.source, {outer, inner, first_row + own_row, first_col + col});
      Word words[kPasses];
#pragma unroll
      for (int i = 0; i < kPasses; ++i, source += source_step) {
        words[i] = i * kPassStep < slow_left ? *source : Word{};
      }
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kPasses; ++i) (&square[own_row][col])[i * square_step] = words[i];
      __syncthreads();

      Word* destination = element_at<Word>(copy.destination,
                                           {outer, inner, first_row, first_col * (kSplit ? 2 : 1)});
#pragma unroll
      for (int first = 0; first < kSide * kSide; first += kThreads * kWidth) {
        const int index = first + static_cast<int>(threadIdx.x) * kWidth;
        const int row = index / kSide, at = index % kSide;
        if (row >= rows || at >= round_up(cols, kSplit ? kTf32x3Block : kWidth)) continue;
        Word* out = destination + row * copy.destination.row_stride + at;
        Vector vector;
#pragma unroll
        for (int e = 0; e < kWidth; ++e) vector[e] = square[row][at + e];
        if constexpr (kSplit) {
          Vector low;
#pragma unroll
          for (int e = 0; e < kWidth; ++e) {
            const ptx::SplitTf32 parts(vector[e]);
            vector[e] = parts.high;
            low[e] = parts.low;
          }
          out += at / kTf32x3Block * kTf32x3Block;
          *reinterpret_cast<Vector*>(out + kTf32x3Block) = low;
        }
        *reinterpret_cast<Vector*>(out) = vector;
      }
    }
  }
  if (copy.follows_copy) wait_for_previous_kernel();
}

}  // namespace

void launch_staging(const StagingCopy& copy, void* stream) {
  const auto per_row = static_cast<unsigned>(ceil_div(copy.cols, kSide));
  const auto capped = [](std::int64_t count) {
    return static_cast<unsigned>(std::min<std::int64_t>(count, 65535));
  };
  const LaunchShape shape{{per_row * static_cast<unsigned>(ceil_div(copy.rows, kSide)),
                           capped(copy.inner_batch), capped(copy.outer_batch)},
                          kThreads};
  const bool along_rows = runs_along_rows(copy.source, copy.rows, copy.cols);
  if (copy.split_tf32) {
    launch<staging_kernel<float>>(shape, stream, copy, per_row, along_rows);
  } else if (copy.dtype == DType::Float32) {
    launch<staging_kernel<std::uint32_t>>(shape, stream, copy, per_row, along_rows);
  } else {
    launch<staging_kernel<std::uint16_t>>(shape, stream, copy, per_row, along_rows);
  }
}

}  // namespace tilewright::gpu
