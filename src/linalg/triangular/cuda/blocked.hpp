// Triangular solves and updates on Blocks, in place. LU is built from them too.
#pragma once

#include <cstdlib>
#include <string>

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
};

inline int tuning(const char* name, int usual) {
  const char* text = std::getenv((std::string("TWLU_") + name).c_str());
  return text != nullptr ? std::atoi(text) : usual;
}

inline constexpr int kDeepestUpdate = 512;

/// c[rows, cols] -= a[rows, depth] @ b[depth, cols]. Either the rows of a and c are contiguous, or
/// the columns of b and c.
template <class T>
struct Update {
  Block<T> a, b, c;
  int rows, cols, depth;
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
  bool b_is_lower = false;  ///< b and r are both lower triangular, and so the zeros are skipped.
};

inline constexpr int kLargestDiagonalBlock = 128;

template <class T>
void solve_diagonal_block(const System<T>& system, const Queue& queue);

/// For any size. The triangle is halved until its parts are diagonal blocks, which leaves most of
/// the arithmetic to a few deep updates.
template <class T>
void solve_in_place(const System<T>& system, const Queue& queue, int first, int last) {
  const auto& [r, x, n, cols, upper, unitriangular, b_is_lower] = system;
  const int count = last - first;
  if (count <= kLargestDiagonalBlock) {
    return solve_diagonal_block<T>({r.from(first, first), x.from(first, 0), count,
                                    b_is_lower ? last : cols, upper, unitriangular},
                                   queue);
  }
  const int half = round_up(count / 2, kLargestDiagonalBlock);
  if (upper) {
    const int middle = first + std::max(half, round_up(std::max(count - kDeepestUpdate, 0),
                                                       kLargestDiagonalBlock));
    solve_in_place(system, queue, middle, last);
    subtract_product<T>({r.from(first, middle), x.from(middle, 0), x.from(first, 0), middle - first,
                         cols, last - middle},
                        queue);
    solve_in_place(system, queue, first, middle);
  } else {
    const int middle = first + std::min(half, kDeepestUpdate);
    solve_in_place(system, queue, first, middle);
    subtract_product<T>({r.from(middle, first), x.from(first, 0), x.from(middle, 0), last - middle,
                         b_is_lower ? middle : cols, middle - first},
                        queue);
    solve_in_place(system, queue, middle, last);
  }
}

template <class T>
void solve_in_place(const System<T>& system, const Queue& queue) {
  solve_in_place(system, queue, 0, system.n);
}

}  // namespace tilewright::gpu::triangular
