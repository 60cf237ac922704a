// A thread converts whole blocks of 16 values. The grid's x is the group, and the CTAs along y
// stride through its blocks, whose number only the device knows.
#include "device/launch.cuh"
#include "device/reduce.cuh"
#include "device/vector.cuh"
#include "formats/nvfp4/problem.hpp"

namespace tilewright::gpu {
namespace {

using nvfp4::kBlock, nvfp4::QuantizedRows;
using BlockIndex = QuantizedRows::BlockIndex;

constexpr int kThreads = 256;

// `most_ctas` is for all the groups together, but any one group gets enough to keep a GPU busy.
LaunchShape shape_for(const QuantizedRows& rows, std::int64_t most_ctas) {
  constexpr std::int64_t kLeastPerGroup = 128;
  const Groups& groups = rows.groups;
  const std::int64_t per_group = std::min(ceil_div(groups.max_rows * rows.blocks, kThreads),
                                          std::max(most_ctas / groups.count, kLeastPerGroup));
  return {dim3(grid_size(groups.count), static_cast<unsigned>(per_group)), kThreads};
}

template <class Body>
TW_DEVICE void for_each_block(const QuantizedRows& rows, const Group& group,
                              const Divisor& blocks_per_row, const Body& body) {
  for (std::int64_t block = blockIdx.y * kThreads + threadIdx.x; block < group.rows * rows.blocks;
       block += gridDim.y * kThreads) {
    BlockIndex at{blockIdx.x, group, block, 0};
    at.block = blocks_per_row.split(at.row);
    body(at);
  }
}

template <class T>
TW_DEVICE void load_block(const T* first, std::int64_t stride, float (&values)[kBlock]) {
  constexpr int kWidth = kVectorWidth<T>;
  if (stride != 1 || misalignment<kWidth>(first) != 0) {
#pragma unroll
    for (int i = 0; i < kBlock; ++i) values[i] = static_cast<float>(first[i * stride]);
    return;
  }
#pragma unroll
  for (int start = 0; start < kBlock; start += kWidth) {
    const auto wide = widen<T>(load_aligned<kWidth>(first + start));
#pragma unroll
    for (int i = 0; i < kWidth; ++i) values[start + i] = static_cast<float>(wide[i]);
  }
}

template <class T>
TW_DEVICE void store_block(const Wide<T> (&values)[kBlock], T* first, std::int64_t stride) {
  constexpr int kWidth = kVectorWidth<T>;
#pragma unroll
  for (int start = 0; start < kBlock; start += kWidth) {
    Packed<Wide<T>, kWidth> wide;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) wide[i] = values[start + i];
    store(first + start * stride, stride, Mask<kWidth>(0, kWidth), narrow<T>(wide));
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    amax_kernel(const __grid_constant__ nvfp4::AmaxProblem problem, Divisor blocks_per_row) {
  __shared__ nvfp4::Magnitude of_warps[kThreads / kWarpSize];
  wait_for_previous_kernel();
  const Group group = problem.rows.groups[blockIdx.x];
  nvfp4::Magnitude largest = 0;
  for_each_block(problem.rows, group, blocks_per_row, [&](const BlockIndex& at) {
    float values[kBlock];
    load_block(problem.rows.values_at<const T>(at), problem.rows.dense.col_stride, values);
    largest = nvfp4::largest_finite(values, largest);
  });
  largest = __reduce_max_sync(~0U, largest);
  if (threadIdx.x % kWarpSize == 0) of_warps[threadIdx.x / kWarpSize] = largest;
  __syncthreads();
  if (threadIdx.x != 0) return;
  for (const nvfp4::Magnitude other : of_warps) largest = max(largest, other);
  if (largest > 0) atomicMax(problem.amax + group.matrix, largest);
}

template <class T, bool kLeastError>
__global__ void __launch_bounds__(kThreads)
    quantize_kernel(const __grid_constant__ nvfp4::QuantizeProblem problem,
                    Divisor blocks_per_row) {
  wait_for_previous_kernel();
  const Group group = problem.rows.groups[blockIdx.x];
  if (group.rows == 0) return;
  const float global_scale = problem.global_scale(group.matrix);
  if (blockIdx.y == 0 && threadIdx.x == 0) problem.keep(group.matrix, global_scale);
  for_each_block(problem.rows, group, blocks_per_row, [&](const BlockIndex& at) {
    float values[kBlock];
    load_block(problem.rows.values_at<const T>(at), problem.rows.dense.col_stride, values);
    problem.rows.store(at, nvfp4::encode_block<kLeastError>(values, global_scale));
  });
}

// A CTA for each row, which it reads twice: for its amax, and then from cache to round it. A thread
// writes only the blocks that it has read, so `out` may be `in`.
template <class T>
__global__ void __launch_bounds__(kThreads)
    round_rows_kernel(const __grid_constant__ nvfp4::RoundRowsProblem problem) {
  const Matrix &in = problem.in, &out = problem.out;
  wait_for_previous_kernel();
  const Group row = problem.rows[blockIdx.x];
  if (row.rows == 0) return;

  float values[kBlock];
  nvfp4::Magnitude amax = 0;
  for (std::int64_t block = threadIdx.x; block < problem.blocks; block += blockDim.x) {
    load_block(problem.block_at<const T>(in, row.offset, block), in.col_stride, values);
    amax = nvfp4::largest_finite(values, amax);
  }
  amax = group_all_reduce(amax, 0U, [](auto left, auto right) { return max(left, right); });

  const float global_scale = nvfp4::global_scale_for(amax);
  for (std::int64_t block = threadIdx.x; block < problem.blocks; block += blockDim.x) {
    load_block(problem.block_at<const T>(in, row.offset, block), in.col_stride, values);
    Wide<T> rounded[kBlock];
    nvfp4::decode_block(nvfp4::encode_block(values, global_scale), global_scale, rounded);
    store_block(rounded, problem.block_at<T>(out, row.offset, block), out.col_stride);
  }
}

constexpr std::int64_t kMostCtas = 8192;
constexpr std::int64_t kMostCtasWithAtomics = 2048;

}  // namespace

void run(const nvfp4::AmaxProblem& problem, void* stream) {
  with_floating_type(problem.rows.dtype, [&]<class T>(T) {
    launch<amax_kernel<T>>(shape_for(problem.rows, kMostCtasWithAtomics), stream, problem,
                           Divisor(problem.rows.blocks));
  });
}

void run(const nvfp4::QuantizeProblem& problem, void* stream) {
  with_floating_type(problem.rows.dtype, [&]<class T>(T) {
    const LaunchShape shape = shape_for(problem.rows, kMostCtas);
    const Divisor blocks(problem.rows.blocks);
    if (problem.least_error)
      return launch<quantize_kernel<T, true>>(shape, stream, problem, blocks);
    launch<quantize_kernel<T, false>>(shape, stream, problem, blocks);
  });
}

void run(const nvfp4::RoundRowsProblem& problem, void* stream) {
  const auto threads = std::min<std::int64_t>(round_up(problem.blocks, kWarpSize), kThreads);
  with_floating_type(problem.dtype, [&]<class T>(T) {
    launch<round_rows_kernel<T>>({grid_size(problem.rows.count), static_cast<unsigned>(threads)},
                                 stream, problem);
  });
}

}  // namespace tilewright::gpu
