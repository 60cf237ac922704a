// Triangular solves and updates on Blocks, in place. LU is built from them too.
#pragma once

#include <utility>

#include "core/target.hpp"
#include "linalg/triangular/cuda/block.hpp"

namespace tilewright::gpu::triangular {

/// What all the launches for one stack share.
struct Queue {
  std::int64_t batch;
  bool on_tensor_cores;
  bool has_wgmma;
  int sm_count;
  void* stream;

  template <class T>
  static Queue of(std::int64_t batch, const Target& target, void* stream) {
    return {batch, std::is_same_v<T, float> ? target.allows(Tier::Sm80) : target.has_fp64_mma(),
            target.allows(Tier::Sm90), target.sm_count, stream};
  }

  template <class T>
  KernelInfo kernel(const char* name) const {
    if constexpr (std::is_same_v<T, float>) {
      if (!on_tensor_cores) return {name, Tier::Simt, KernelType::FP32_FMA};
      return {name, has_wgmma ? Tier::Sm90 : Tier::Sm80, KernelType::TF32_MMA};
    }
    if (!on_tensor_cores) return {name, Tier::Simt, KernelType::FP64_FMA};
    return {name, Tier::Sm80, KernelType::FP64_MMA};
  }
};

inline constexpr int kDeepestUpdate = 512;

/// c[rows, cols] -= a[rows, depth] @ b[depth, cols]. Either the rows of a and c are contiguous, or
/// the columns of b and c.
template <class T>
struct Update {
  Block<T> a, b, c;
  int rows, cols, depth;
  std::int64_t source_shift = 0;  ///< c is read this many bytes away, a multiple of 16.
};

template <class T>
void subtract_product(const Update<T>& update, const Queue& queue);

inline constexpr int kWgmmaTile = 128;

/// Hopper's, where the rows of a and c, and the rows or the columns of b, are made of vectors.
void subtract_product_by_wgmma(const Update<float>& update, const Queue& queue);

/// r[n, n] @ x = b, where x[n, cols] starts as b. Only one triangle of r is read, and its columns
/// have no table.
template <class T>
struct System {
  Block<T> r, x;
  int n, cols;
  bool upper, unitriangular;
  bool b_is_lower = false;        ///< b is zero above the diagonal that ends in its last entry.
  std::int64_t source_shift = 0;  ///< b is this many bytes from x, a multiple of 16.
};

inline constexpr int kLargestDiagonalBlock = 128;

template <class T>
void solve_diagonal_block(const System<T>& system, const Queue& queue);

/// For any size. The triangle is halved until its parts are diagonal blocks, which leaves most of
/// the arithmetic to a few deep updates.
template <class T>
void solve_in_place(const System<T>& system, const Queue& queue) {
  if (system.n <= kLargestDiagonalBlock) return solve_diagonal_block(system, queue);

  // The part that is solved first is no deeper than an update may be.
  const int half = round_up(system.n / 2, kLargestDiagonalBlock);
  const int middle =
      system.upper
          ? std::max(half, round_up(std::max(system.n - kDeepestUpdate, 0), kLargestDiagonalBlock))
          : std::min(half, kDeepestUpdate);
  System<T> top = system, bottom = system;
  top.n = middle;
  if (system.b_is_lower) top.cols -= system.n - middle;
  bottom.r = system.r.from(middle, middle);
  bottom.x = system.x.from(middle, 0);
  bottom.n -= middle;

  const System<T>& early = system.upper ? bottom : top;
  System<T>& late = system.upper ? top : bottom;
  solve_in_place(early, queue);
  subtract_product<T>({system.upper ? system.r.from(0, middle) : system.r.from(middle, 0), early.x,
                       late.x, late.n, early.cols, early.n, std::exchange(late.source_shift, 0)},
                      queue);
  solve_in_place(late, queue);
}

}  // namespace tilewright::gpu::triangular
