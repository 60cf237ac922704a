// A layernorm, a product and its epilogue in one kernel, for the few rows of a decoding step.
//
// Such a product is over in a microsecond, so what counts is how little is left to do once x
// exists. A warp therefore holds its weights, 8 rows by a slice of k, in registers while earlier
// kernels still run (programmatic dependent launch). The slices are split-K within the block. The
// layernorm is folded into the weights:
//
//     layernorm(x) . w = (x . gamma w - mean(x) sum(gamma w)) / deviation(x) + beta . w
//
// so x goes from global memory straight to the tensor cores, which also find its moments.
#include <algorithm>

#include "decoder/cuda/kernels.hpp"
#include "device/launch.cuh"
#include "device/prefetch.cuh"
#include "device/ptx/mma.cuh"
#include "device/ptx/shared.cuh"
#include "device/vector.cuh"
#include "formats/nvfp4/cuda/decoder.cuh"
#include "math/activation.hpp"

namespace tilewright::gpu::sm80 {
namespace {

constexpr int kRows = 4;  // of x, for each block
constexpr int kCols = 8;  // of the result, for each warp
constexpr int kLeastWarps = 4;
constexpr int kMostWarps = 16;  // also about what an SM's registers hold
constexpr int kPauseCycles = 500;

// Any order of k will do for mma if both operands follow it, so lanes keep the vectors that they
// load. A step has two halves of four vectors. The 16 rows of A are the weight's 8 in either half,
// and the 8 columns of B are the rows of x in either half; of the result, the matching halves are
// kept.
constexpr int kVector = 8;
constexpr int kHalf = 4 * kVector;
constexpr int kSteps = 6;
constexpr int kSlice = kSteps * 2 * kHalf;

using Vector = Words<kVectorBytes>;

template <class T>
using Pair = PairOf<T>;

template <class T>
constexpr std::uint32_t kOnes = std::is_same_v<T, Half> ? 0x3C003C00 : 0x3F803F80;

// The B operands of a slice. A lane has half lane / 4 % 2 of row lane / 8.
template <class T>
struct RowSlice {
  Vector vectors[kSteps] = {};

  /// `first` is this lane's first element, and the row ends `length` after it.
  TW_DEVICE void load(const T* first, int length) {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      if (step * 2 * kHalf < length)
        vectors[step] = load_aligned<kVector>(first + step * 2 * kHalf);
    }
  }

  /// The sum and the sum of squares of row lane % 4: the products with ones, and with itself.
  TW_DEVICE float2 moments(int lane) const {
    float sums[4] = {};
#pragma unroll
    for (const Vector& vector : vectors) {
      ptx::mma<T>(sums, {vector[0], kOnes<T>, vector[1], kOnes<T>}, vector.values);
      ptx::mma<T>(sums, {vector[2], kOnes<T>, vector[3], kOnes<T>}, vector.values + 2);
    }
    const int diagonal = lane % 4 * 9;
    return {sums[2] + sums[3],
            __shfl_sync(~0U, sums[0], diagonal) + __shfl_sync(~0U, sums[1], diagonal + 4)};
  }
};

// The A operands of a slice. A lane has both halves of row lane / 4.
template <class T>
class WeightSlice {
 public:
  TW_DEVICE void load(const T* first, int length, int pause) {
#pragma unroll
    for (int i = 0; i < 2 * kSteps; ++i) {
      vectors_[i / 2][i % 2] =
          i * kHalf < length ? reinterpret<Vector>(load_once(first + i * kHalf)) : Vector{};
      if (i % 2 == 1 && i < 2 * kSteps - 1 && pause > 0) pace_prefetches(pause);
    }
  }

  /// From NVFP4. The values are Decoder::kDeferredScale times too small, and lack the global scale.
  TW_DEVICE void decode(const std::uint8_t* codes, const std::uint8_t* scales, int length) {
    using Decoder = Nvfp4Decoder<T>;
    std::uint32_t words[2 * kSteps] = {}, scale_bytes[2 * kSteps] = {};
#pragma unroll
    for (int i = 0; i < 2 * kSteps; ++i) {
      if (i * kHalf < length) {
        words[i] = *reinterpret_cast<const std::uint32_t*>(codes + i * kHalf / 2);
        scale_bytes[i] = scales[i * kHalf / nvfp4::kBlock];
      }
    }
#pragma unroll
    for (int i = 0; i < 2 * kSteps; ++i) {
      const auto scale = Decoder::scale(scale_bytes[i]);
#pragma unroll
      for (int byte = 0; byte < 4; ++byte) {
        vectors_[i / 2][i % 2][byte] = Decoder::times(
            Decoder::Codes::pair(words[i], Decoder::Codes::selector(byte)), scale, 0);
      }
    }
  }

  /// Weight row lane / 4 times row lane % 4 of x.
  TW_DEVICE float times(const RowSlice<T>& x) const {
    float sums[2][4] = {};
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const auto& [low, high] = vectors_[step];
      ptx::mma<T>(sums[0], {low[0], high[0], low[1], high[1]}, x.vectors[step].values);
      ptx::mma<T>(sums[1], {low[2], high[2], low[3], high[3]}, x.vectors[step].values + 2);
    }
    return (sums[0][0] + sums[0][3]) + (sums[1][0] + sums[1][3]);
  }

  /// Multiplies every row by row 0 of `gains`.
  TW_DEVICE void scale(const RowSlice<T>& gains, int lane) {
#pragma unroll
    for (int i = 0; i < 2 * kSteps; ++i) {
#pragma unroll
      for (int word = 0; word < 4; ++word) {
        const auto gain = __shfl_sync(~0U, gains.vectors[i / 2][word], i % 2 * 4 + lane % 4);
        std::uint32_t& weights = vectors_[i / 2][i % 2][word];
        weights = reinterpret<std::uint32_t>(
            __hmul2(reinterpret<Pair<T>>(weights), reinterpret<Pair<T>>(gain)));
      }
    }
  }

 private:
  Vector vectors_[kSteps][2];
};

// A block's threads are [column tiles, slices, lanes]. The first slice's warp gets the sums over
// all slices. The whole block must call it.
template <int kCount>
TW_DEVICE void add_slices(Packed<float, kCount>& values) {
  constexpr int kAtOnce = kCount == 1 ? 7 : 1;
  auto* const shared = ptx::dynamic_shared<float4>();  // one for each thread
  auto* mine = reinterpret_cast<Packed<float, kCount>*>(shared) +
               (threadIdx.z * blockDim.y + threadIdx.y) * kWarpSize + threadIdx.x;
  *mine = values;
  __syncthreads();
  if (threadIdx.y != 0) return;
#pragma unroll 1
  for (unsigned first = 1; first < blockDim.y; first += kAtOnce) {
#pragma unroll
    for (unsigned slice = first; slice < first + kAtOnce; ++slice) {
      const auto other = slice < blockDim.y ? mine[slice * kWarpSize] : Packed<float, kCount>{};
#pragma unroll
      for (int i = 0; i < kCount; ++i) values[i] += other[i];
    }
  }
}

// Scales the weights by gamma. Returns sum(gamma w) and beta . w.
template <class T>
TW_DEVICE Packed<float, 2> fold_in_norm(const FewRowsProblem& problem, WeightSlice<T>& weights,
                                        int first_k, int lane) {
  RowSlice<T> gamma_then_beta, ones;
  gamma_then_beta.load(static_cast<const T*>(lane < 8 ? problem.gamma : problem.beta) + first_k,
                       problem.k - first_k);
  const float of_beta = __shfl_sync(~0U, weights.times(gamma_then_beta), lane | 1);
  weights.scale(gamma_then_beta, lane);
#pragma unroll
  for (Vector& vector : ones.vectors) vector = {kOnes<T>, kOnes<T>, kOnes<T>, kOnes<T>};
  Packed<float, 2> sums{weights.times(ones), of_beta};
  add_slices(sums);
  __syncthreads();  // before the shared memory is used again
  return sums;
}

// The bound keeps ptxas from trading the loads in flight for occupancy.
template <class T, bool kNormalises, bool kQuantized>
__global__ void __launch_bounds__(kMostWarps* kWarpSize, 1)
    few_rows_kernel(const __grid_constant__ FewRowsProblem problem, float inverse_k, int pause) {
  let_next_kernel_start();
  const int lane = threadIdx.x;
  const int first_row = blockIdx.x * kRows, row = first_row + lane % 4;
  const int col = (blockIdx.y * blockDim.z + threadIdx.z) * kCols + lane / 4;
  const int weight_k = threadIdx.y * kSlice + lane % 4 * kVector;
  const int x_k = weight_k + lane / 4 % 2 * kHalf, x_row = first_row + lane / 8;
  const bool stores = threadIdx.y == 0 && row < problem.m && col < problem.n;

  const std::int64_t first = std::int64_t{col} * problem.k + weight_k;
  const int length = col < problem.n ? problem.k - weight_k : 0;
  WeightSlice<T> weights;
  if constexpr (kQuantized) {
    weights.decode(static_cast<const std::uint8_t*>(problem.weight) + first / 2,
                   problem.scales + first / nvfp4::kBlock, length);
  } else {
    weights.load(static_cast<const T*>(problem.weight) + first, length, pause);
  }
  const T bias = stores && problem.bias ? static_cast<const T*>(problem.bias)[col] : T{};
  Packed<float, 2> norm{};
  if constexpr (kNormalises) norm = fold_in_norm(problem, weights, x_k, lane);
  const T* x = static_cast<const T*>(problem.x) + x_row * problem.k + x_k;
  char* out = static_cast<char*>(problem.out) +
              (row * problem.out_pitch + col) * (problem.wide_out ? sizeof(float) : sizeof(T));
  const int x_length = x_row < problem.m ? problem.k - x_k : 0;
  if (x_length > 0) prefetch_address(x);
  if (stores) prefetch_address(out);
  RowSlice<T> rows;

  wait_for_previous_kernel();
  rows.load(x, x_length);
  const T residual = stores && problem.adds_to_out ? *reinterpret_cast<const T*>(out) : T{};
  __syncwarp();  // so that no load is put off until after the first product
  Packed<float, kNormalises ? 4 : 1> sums{weights.times(rows)};
  if constexpr (kNormalises) {
    const float2 moments = rows.moments(lane);
    sums[1] = moments.x, sums[2] = moments.y;
  }
  add_slices(sums);
  if (!stores) return;

  float value = sums[0];
  if constexpr (kNormalises) {
    // A mean large enough to spoil this has already rounded the spread out of 16-bit inputs.
    const float mean = sums[1] * inverse_k;
    const float variance = at_least(sums[2] * inverse_k - mean * mean, 0.0F);
    value = (value - mean * norm[0]) * rsqrtf(variance + problem.eps) + norm[1];
  }
  if constexpr (kQuantized) value *= problem.global_scale * Nvfp4Decoder<T>::kDeferredScale;
  value += static_cast<float>(bias);
  with_activation(problem.activation,
                  [&](auto kind) { value = activate<decltype(kind)::value>(value); });
  value += static_cast<float>(residual);
  if (problem.wide_out) {
    *reinterpret_cast<float*>(out) = value;
  } else {
    *reinterpret_cast<T*>(out) = value;
  }
}

template <class T, bool kQuantized>
void launch_few_rows_of(const FewRowsProblem& problem, const Target& target, void* stream) {
  const int slices = ceil_div(problem.k, kSlice), tiles = std::max(kLeastWarps / slices, 1);
  // Blocks that share weights are neighbours, so that all but the first find them in L2.
  const LaunchShape shape{
      .grid = dim3(ceil_div(problem.m, kRows), ceil_div(problem.n, tiles * kCols)),
      .block = dim3(kWarpSize, slices, tiles),
      .shared_bytes = kWarpSize * slices * tiles * sizeof(float4),
      .overlaps_previous = problem.prefetches};
  // Only a grid that leaves room for its predecessor starts soon enough to pace its prefetches.
  const std::int64_t warps = std::int64_t{shape.grid.x} * shape.grid.y * slices * tiles;
  const bool has_time = problem.prefetches && 2 * warps <= target.sm_count * kMostWarps;
  const int pause = has_time ? kPauseCycles : 0;
  const float inverse_k = 1.0F / problem.k;
  problem.gamma != nullptr
      ? launch<few_rows_kernel<T, true, kQuantized>>(shape, stream, problem, inverse_k, pause)
      : launch<few_rows_kernel<T, false, kQuantized>>(shape, stream, problem, inverse_k, pause);
}

}  // namespace

bool supports(const FewRowsProblem& problem) {
  constexpr int kMostBlocks = 65535;
  const auto is_aligned = [](const void* data) {
    return reinterpret_cast<std::uintptr_t>(data) % kVectorBytes == 0;
  };
  return is_half(problem.dtype) && problem.m <= FewRowsProblem::kMostRows &&
         problem.n <= kMostBlocks * kCols && problem.k <= kMostWarps * kSlice &&
         problem.k % kVector == 0 && is_aligned(problem.x) && is_aligned(problem.weight) &&
         is_aligned(problem.gamma) && is_aligned(problem.beta);
}

void run(const FewRowsProblem& problem, const Target& target, void* stream) {
  const auto with_type = [&]<class T>(T) {
    problem.scales != nullptr ? launch_few_rows_of<T, true>(problem, target, stream)
                              : launch_few_rows_of<T, false>(problem, target, stream);
  };
  problem.dtype == DType::Float16 ? with_type(Half{}) : with_type(BFloat16{});
}

}  // namespace tilewright::gpu::sm80
