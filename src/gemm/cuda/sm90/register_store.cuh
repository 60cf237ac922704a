// The store path for a few results: straight from registers, a fragment of 16 rows by 8 columns at
// a time. Staging in shared memory coalesces better, but takes longer to get going.
#pragma once

#include "device/ptx/global.cuh"
#include "gemm/cuda/fragment_epilogue.cuh"
#include "gemm/cuda/kernels.hpp"

namespace tilewright::gpu::sm90 {

/// A lane's values of fragment `index` of a row block: two neighbours, and the two 8 rows below
/// them.
template <int kValues>
TW_DEVICE float4 fragment_of(const float (&sums)[kValues], int index) {
  return {sums[4 * index], sums[4 * index + 1], sums[4 * index + 2], sums[4 * index + 3]};
}

class RegisterStore {
 public:
  explicit RegisterStore(const GemmLaunch& launch)
      : RegisterStore(launch.problem, size_of(launch.problem.dtype), launch.plan.splits) {}

  /// Finishes the fragment at `corner`. T is the inputs' type.
  template <class T>
  TW_DEVICE void finish(const GemmProblem& problem, const Corner& corner, float4 values) const {
    if (plain_) return store<T>(matrix<T>(problem, corner), corner, values);
    Position at{corner.outer, corner.inner, row_of(corner), col_of(corner)};
    if (at.col >= cols_) return;
#pragma unroll 1
    for (int half = 0; half < 2 && at.row < rows_; ++half, at.row += 8) {
      float pair[] = {half == 0 ? values.x : values.z, half == 0 ? values.y : values.w};
      finish_vector<T>(problem, at, pair, pair);
    }
  }

  /// Whether sums need only be rounded to the inputs' type, and so may go to `store`.
  TW_HOST_DEVICE bool is_plain() const { return plain_; }

  template <class T>
  TW_DEVICE std::byte* matrix(const GemmProblem& problem, const Corner& at) const {
    return batched_ ? data_ + sizeof(T) * problem.out.offset(at.outer, at.inner, 0, 0) : data_;
  }

  template <class T>
  TW_DEVICE void store(std::byte* matrix, const Corner& corner, float4 values) const {
    const unsigned col = col_of(corner);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const unsigned row = row_of(corner) + 8 * half;
      const RoundedPair<T> pair =
          half == 0 ? round_pair<T>(values.x, values.y) : round_pair<T>(values.z, values.w);
      std::byte* to = matrix + std::uint64_t{row} * row_step_ + std::uint64_t{col} * col_step_;
      const bool inside = row < rows_ && col < cols_;
      const bool has_first = inside && !paired_, has_second = has_first && col + 1 < cols_;
      if constexpr (kIs16BitFloat<T>) {
        ptx::store_if(inside && paired_, to, pair);
        ptx::store_if(has_first, to, static_cast<std::uint16_t>(pair));
        ptx::store_if(has_second, to + col_step_, static_cast<std::uint16_t>(pair >> 16));
      } else {
        if (inside && paired_) *reinterpret_cast<float2*>(to) = pair;
        ptx::store_if(has_first, to, __float_as_uint(pair.x));
        ptx::store_if(has_second, to + col_step_, __float_as_uint(pair.y));
      }
    }
  }

 private:
  RegisterStore(const GemmProblem& problem, int bytes, int splits)
      : data_(static_cast<std::byte*>(problem.out.data)),
        row_step_(static_cast<std::uint32_t>(bytes * problem.out.row_stride)),
        col_step_(static_cast<std::uint32_t>(bytes * problem.out.col_stride)),
        rows_(static_cast<unsigned>(problem.m)),
        cols_(static_cast<unsigned>(problem.n)),
        plain_(problem.steps() == EpilogueSteps::None && problem.out_dtype == problem.dtype &&
               row_step_ == bytes * problem.out.row_stride &&
               col_step_ == bytes * problem.out.col_stride),
        paired_(problem.out.col_stride == 1 &&
                (reinterpret_cast<std::intptr_t>(data_) / bytes | problem.n |
                 problem.out.row_stride | problem.out.outer_stride | problem.out.inner_stride) %
                        2 ==
                    0),
        batched_(problem.batch() > 1 || splits > 1) {}

  static TW_DEVICE unsigned row_of(const Corner& at) { return at.row + threadIdx.x % 32 / 4; }
  static TW_DEVICE unsigned col_of(const Corner& at) { return at.col + threadIdx.x % 4 * 2; }

  std::byte* data_;
  std::uint32_t row_step_, col_step_;  ///< in bytes
  unsigned rows_, cols_;
  bool plain_;
  bool paired_;  ///< two neighbours are one aligned store
  bool batched_;
};

}  // namespace tilewright::gpu::sm90
