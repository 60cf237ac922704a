// From token ids to rows, and from logits back to ids. A block has one row.
#include "decoder/cuda/kernels.hpp"
#include "decoder/sampling.hpp"
#include "device/launch.cuh"
#include "device/model_element.cuh"
#include "device/reduce.cuh"

namespace tilewright::gpu {
namespace {

constexpr int kEmbedThreads = 256;

template <class T>
__global__ void __launch_bounds__(kEmbedThreads)
    embed_kernel(const __grid_constant__ EmbedProblem problem) {
  constexpr int kWidth = kVectorWidth<T>;
  const std::int64_t row = blockIdx.x, width = problem.width;
  const bool adds = problem.places != nullptr;
  const auto scale = static_cast<float>(static_cast<T>(problem.scale));
  wait_for_previous_kernel();

  const T* token = static_cast<const T*>(problem.tokens) + problem.token_of(row) * width;
  const T* place =
      adds ? static_cast<const T*>(problem.places) + problem.place_of(row) * width : token;
  for (int first = threadIdx.x * kWidth; first < width; first += kEmbedThreads * kWidth) {
    const Mask<kWidth> mask(first, problem.width);
    const auto of_token = load(token + first, 1, mask), of_place = load(place + first, 1, mask);
    auto sums = widen<T>(of_token);
#pragma unroll
    for (int i = 0; i < kWidth; ++i) sums[i] = scale * sums[i] + (adds ? widen<T>(of_place)[i] : 0);
    store(static_cast<T*>(problem.out) + row * width + first, 1, mask, narrow<T>(sums));
  }
}

// The Group of decoder/sampling.hpp: a thread for each bin.
struct BlockSampler {
  const float* logits;
  int vocabulary;
  std::uint32_t* bins;
  std::uint32_t* warp_sums;

  // A Subset has a bit for each of a thread's vectors, modulo 32. The last few tokens are in them
  // all.
  template <class Visit>
  TW_DEVICE Subset for_each_token(Subset among, const Visit& visit) const {
    constexpr int kVector = ChooseProblem::kVector, kStride = kSamplingBins * kVector, kDepth = 7;
    const int whole = vocabulary - vocabulary % kVector;
    Subset kept = 0;
#pragma unroll 1
    for (int vector = 0; vector * kStride < whole; vector += kDepth) {
      const int first = vector * kStride + threadIdx.x * kVector;
      const auto bit = [&](int i) { return Subset{1} << (vector + i) % 32; };
      const auto wanted = [&](int i) { return (among & bit(i)) && first + i * kStride < whole; };
      Packed<float, kVector> vectors[kDepth] = {};
#pragma unroll
      for (int i = 0; i < kDepth; ++i) {
        if (wanted(i))
          vectors[i] = widen<float>(load_aligned<kVector>(logits + first + i * kStride));
      }
#pragma unroll
      for (int i = 0; i < kDepth; ++i) {
        if (!wanted(i)) continue;
#pragma unroll
        for (int e = 0; e < kVector; ++e) {
          if (visit(first + i * kStride + e, vectors[i][e])) kept |= bit(i);
        }
      }
    }
    if (const int id = whole + threadIdx.x; id < vocabulary) visit(id, logits[id]);
    return kept;
  }

  template <class Value, class Reducer>
  TW_DEVICE Value reduce(Value value, const Reducer& reducer) const {
    __syncthreads();  // An earlier reduction may still be reading the same shared memory.
    return group_all_reduce(value, value, reducer);  // A full block has no use for the identity.
  }

  TW_DEVICE void clear() {
    __syncthreads();
    bins[threadIdx.x] = 0;
    __syncthreads();
  }

  TW_DEVICE void add(std::uint32_t bin, std::uint32_t weight) { atomicAdd(bins + bin, weight); }

  TW_DEVICE const std::uint32_t* inclusive_scan() {
    const unsigned lane = threadIdx.x % kWarpSize, warp = threadIdx.x / kWarpSize;
    __syncthreads();
    std::uint32_t sum = bins[threadIdx.x];
#pragma unroll
    for (unsigned distance = 1; distance < kWarpSize; distance *= 2) {
      const std::uint32_t before = __shfl_up_sync(~0U, sum, distance);
      if (lane >= distance) sum += before;
    }
    if (lane == kWarpSize - 1) warp_sums[warp] = sum;
    __syncthreads();
    bins[threadIdx.x] = sum + __reduce_add_sync(~0U, lane < warp ? warp_sums[lane] : 0);
    __syncthreads();
    return bins;
  }
};

__global__ void __launch_bounds__(kSamplingBins)
    choose_kernel(const __grid_constant__ ChooseProblem problem) {
  static_assert(kSamplingBins == kWarpSize * kWarpSize);
  __shared__ std::uint32_t bins[kSamplingBins], warp_sums[kWarpSize];
  const auto row = static_cast<int>(blockIdx.x);
  float* logits = problem.logits + row * ChooseProblem::pitch_for(problem.vocabulary);
  wait_for_previous_kernel();

  const Chooser chooser = problem.choosers[row];
  if (chooser.slot < 0) return;
  if (chooser.seen != nullptr) {
    for (int word = threadIdx.x; word * 32 < problem.vocabulary; word += kSamplingBins) {
      penalize(logits, chooser, word);
    }
    __syncthreads();
  }
  BlockSampler group{logits, problem.vocabulary, bins, warp_sums};
  const int token = choose_token(group, chooser.sampling, chooser.position);
  if (threadIdx.x == 0) problem.append(row, chooser, token);
}

__global__ void __launch_bounds__(kSamplingBins)
    softcap_kernel(const __grid_constant__ SoftcapProblem problem) {
  float* logits = problem.logits + blockIdx.x * problem.pitch;
  wait_for_previous_kernel();
#pragma unroll 4
  for (int col = threadIdx.x; col < problem.cols; col += kSamplingBins) {
    logits[col] = problem.cap * tanhf(logits[col] / problem.cap);
  }
}

}  // namespace

void run(const ChooseProblem& problem, void* stream) {
  launch<choose_kernel>({grid_size(problem.rows), kSamplingBins}, stream, problem);
}

void run(const SoftcapProblem& problem, void* stream) {
  launch<softcap_kernel>({grid_size(problem.rows), kSamplingBins}, stream, problem);
}

void run(const EmbedProblem& problem, void* stream) {
  with_model_type(problem.dtype, [&]<class T>(T) {
    launch<embed_kernel<T>>({grid_size(problem.rows), kEmbedThreads}, stream, problem);
  });
}

}  // namespace tilewright::gpu
