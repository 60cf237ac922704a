// The kernels of QR. Each launcher queues its work on a stream of the current device.
//
// A panel's reflectors are the columns of V, which has ones on its diagonal and zeros above. Their
// product is I - V T V.T, where T is an upper triangle, stored as a row-major square.
#pragma once

#include <cstdint>

#include "linalg/matrices.hpp"
#include "linalg/qr/plan.hpp"

namespace tilewright::householder {

/// The packed panels of a batch, from some panel on.
struct PackedPanels {
  float* data = nullptr;
  std::int64_t batch_stride = 0;
  int chunks = 0;  ///< of the first
  int odd = 0;     ///< 1 if the first is an odd panel

  /// The rows of zeros above the first.
  TW_HOST_DEVICE int top() const { return odd * kWidth; }

  TW_HOST_DEVICE PackedPanels from(std::int64_t matrix, int panel) const {
    const std::int64_t offset = packed_elements(odd + panel, chunks) - packed_elements(odd, chunks);
    return {data + matrix * batch_stride + offset, batch_stride, chunks - (odd + panel) / 2,
            (odd + panel) % 2};
  }
};

/// A batch of factorisations. Results that are not wanted are null.
template <class T>
struct Factorisation {
  std::int64_t batch;
  int rows, cols;
  int q_cols, r_rows;
  Matrices<T> a, h, tau, q, r;
};

/// Factors `a`, which is one panel or two, into `h`, `tau` and, if it is given, `t`.
///
/// With `leaf_rows`, each leaf is factored by itself instead: its V stays in `h`, while its R and
/// T go to its own kWidth rows of `stack` and `t`.
template <class T>
struct Panel {
  std::int64_t batch;
  int rows, cols;
  Matrices<T> a, h, tau, t;
  PackedPanels packed = {};  ///< If given, an even panel, which is written instead of `t`.
  int ctas = 1;              ///< of a cluster
  std::size_t least_shared_bytes = 0;
  int leaf_rows = 0;
  Matrices<T> stack = {};
};

/// c = Q @ source, or Q.T @ source, where Q is the product of the reflectors in `v`.
template <class T>
struct Update {
  std::int64_t batch;
  int rows, cols, reflectors;
  Matrices<T> v;
  Matrices<T> t;       ///< kWidth rows for each panel
  Matrices<T> source;  ///< If null, the columns of the identity from `identity_col` on.
  Matrices<T> c;
  bool transpose = false;
  int identity_col = 0;
};

/// One launch of an update. If there are several, it finishes the panel before `step`, and starts
/// the next.
template <class T>
struct UpdateLaunch {
  int first_rank = 0, ranks = 0;  ///< the CTAs of each tile that it runs
  int step = 0;
  T* received = nullptr;  ///< the split's terms() squares for every tile
  T* sent = nullptr;      ///< a square for every CTA
};

/// Q.T @ source, for the kBorder reflectors in `v`. Its first kBorder rows go to `top`.
template <class T>
struct Border {
  std::int64_t batch;
  int rows, cols;
  Matrices<T> v, t, source, top, rest;
};

/// Finds each panel's T from `v` and `tau`. `t` has no gaps.
template <class T>
struct Triangles {
  std::int64_t batch;
  int rows, reflectors;
  Matrices<T> v, tau, t;
  int gram_rows;
  T* grams;  ///< a square for every `gram_rows` rows of every panel, if there are more rows
};

/// Copies `h`, or its upper triangle and zeros, to `out`, which may have fewer rows.
template <class T>
struct Extraction {
  std::int64_t batch;
  int rows, cols;
  Matrices<T> h, out;
  bool upper;
};

/// The launchers, for float and double.
template <class T>
struct Kernels {
  static void factor_small(const Factorisation<T>& problem, int register_tile, void* stream);
  static void factor_panel(const Panel<T>& panel, void* stream);

  /// Once the stack has been factored, turns the leaves in `h` into the whole panel's factors.
  static void expand_leaves(const Panel<T>& panel, void* stream);

  static void update(const Update<T>& update, const RowSplit& split, Products products,
                     const UpdateLaunch<T>& launch, void* stream);
  static void reflect_border(const Border<T>& border, void* stream);
  static void build_triangles(const Triangles<T>& problem, void* stream);

  /// Adds up each of `runs` runs of `length` squares, into every `spacing`-th square of `sums`.
  static void sum_squares(T* sums, int spacing, const T* squares, std::int64_t runs, int length,
                          void* stream);

  static void extract(const Extraction<T>& problem, void* stream);
};

}  // namespace tilewright::householder
