// How x reaches one CTA of matvec, which normalises it for itself in shared memory.
#pragma once

#include "decoder/cuda/matvec_chunks.cuh"
#include "decoder/cuda/matvec_shared.cuh"
#include "device/ptx/cp_async.cuh"
#include "device/reduce.cuh"
#include "math/reducers.hpp"

namespace tilewright::gpu::sm80 {

template <class Format>
class MatvecInput {
  using T = typename Format::Element;

  // The norm's factor waits for the epilogue, which saves a barrier, if x times gamma fits in T.
  static constexpr bool kDefersNorm = std::is_same_v<T, BFloat16>;

 public:
  static constexpr int kChunkVectors = Format::kValues / 8;
  static constexpr int kStepVectors = kStepChunks * kChunkVectors;

  /// Starts to fetch gamma.
  TW_DEVICE MatvecInput(const MatvecProblem& problem, const MatvecPlan& plan)
      : problem_(problem), plan_(plan) {
    if (problem.gamma != nullptr) fetch_row(problem.gamma, shared<Pairs>(plan.gamma));
  }

  /// Starts to fetch x, as one group of copies.
  TW_DEVICE void fetch() const {
    const T* x = static_cast<const T*>(problem_.x) + blockIdx.y * plan_.x_rows * problem_.k;
    for_own_rows([&](int row) { fetch_row(x + row * problem_.k, x_row(row)); });
    ptx::commit_copies();
  }

  /// Once this thread's copies have landed: normalises x, and puts it in the order of the weights.
  TW_DEVICE void prepare() const {
    if (problem_.gamma != nullptr) {
#pragma unroll 1
      for (int token = 0; token < plan_.tokens; ++token) normalise<kDefersNorm>(token, 1);
      if constexpr (!kDefersNorm) {
        __syncthreads();
#pragma unroll 1
        for (int token = 0; token < plan_.tokens; ++token)
          normalise<true>(token, norm_factor(token));
      }
    } else if constexpr (Format::kValues == 32) {
      for_own_rows([&](int row) {
        Pairs* x = x_row(row);
        for_own_vectors([&](int vector) { x[vector] = Format::in_order(x[vector]); });
      });
    }
    __syncthreads();
  }

  /// A sum of products with that token, times what `prepare` left out.
  TW_DEVICE float normalised(float sum, int token) const {
    return kDefersNorm && problem_.gamma != nullptr ? sum * norm_factor(token) : sum;
  }

 private:
  // A thread has the same vectors of x as it fetches them and as it prepares them.
  template <class Visit>
  TW_DEVICE void for_own_rows(const Visit& visit) const {
#pragma unroll 1
    for (int row = threadIdx.x >> plan_.log_x_threads; row < plan_.x_rows;
         row += kWarps * kWarpSize >> plan_.log_x_threads)
      visit(row);
  }

  template <class Visit>
  TW_DEVICE void for_own_vectors(const Visit& visit) const {
    const int threads = 1 << plan_.log_x_threads;
#pragma unroll 1
    for (int vector = threadIdx.x & (threads - 1); vector < plan_.steps * kStepVectors;
         vector += threads)
      visit(vector);
  }

  // In order: a copy that moved vectors about would ask L2 for each by itself.
  TW_DEVICE void fetch_row(const void* source, Pairs* row) const {
    for_own_vectors([&](int vector) {
      const bool exists = vector * 8 < problem_.k;
      ptx::copy_whole_async<kVectorBytes>(ptx::shared_address(row + vector),
                                          static_cast<const Pairs*>(source) + (exists ? vector : 0),
                                          exists);
    });
  }

  TW_DEVICE Pairs* x_row(int row) const { return shared<Pairs>(0) + row * plan_.x_pitch; }

  // Each warp's sum of the squares of each token.
  static TW_DEVICE Packed<float, kWarps>& squares(int token) {
    __shared__ Packed<float, kWarps> sums[MatvecProblem::kMostRows];
    return sums[token];
  }

  TW_DEVICE float norm_factor(int token) const {
    const Packed<float, kWarps> sums = squares(token);
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kWarps; ++i) sum += sums[i];
    return rsqrtf(__fdividef(sum, problem_.k) + problem_.eps);
  }

  // x becomes x * gamma * factor if `changes`. Either way, it notes the squares.
  template <bool kChanges>
  TW_DEVICE void normalise(int token, float factor) const {
    float sum = 0;
    for_own_vectors([&](int vector) {
      Pairs& x = x_row(token)[vector];
      auto values = widen<T>(x);
      const auto gamma = widen<T>(shared<Pairs>(plan_.gamma)[vector]);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        sum += values[i] * values[i];
        values[i] *= factor * (gamma[i] + problem_.gamma_offset);
      }
      if (kChanges) x = Format::in_order(reinterpret<Pairs>(narrow<T>(values)));
    });
    if (kChanges && !kDefersNorm) return;
    sum = warp_all_reduce(sum, kWarpSize, SumReducer<float>{});
    if (lane() == 0) squares(token)[warp()] = sum;
  }

  const MatvecProblem& problem_;
  const MatvecPlan& plan_;
};

}  // namespace tilewright::gpu::sm80
