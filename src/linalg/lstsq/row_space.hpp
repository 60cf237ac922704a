// The numerical rank of a matrix and a basis of its rows, in float64: pivoted QR, then the SVD
// of R.
#pragma once

#include <cmath>
#include <limits>

#include "linalg/lstsq/pivoted_qr.hpp"

namespace tilewright::least_squares {

inline constexpr double kEpsilon64 = std::numeric_limits<double>::epsilon();

/// Singular values up to this count as zero.
struct Cutoff {
  double absolute, relative;

  TW_HOST_DEVICE double below(double largest) const {
    return std::fmax(absolute, relative * largest);
  }
};

template <class Block>
struct RowSpace {
  PivotedQr<Block> qr;
  double* basis;  ///< [cols, min(rows, cols)], column-major

  /// Returns the rank. If that is less than `cols`, the first columns of `basis` become the right
  /// singular vectors. The matrix is destroyed.
  TW_OUT_OF_LINE int find(Cutoff cutoff) {
    qr.factor();
    if (qr.steps == qr.cols && is_clear_of(cutoff)) return qr.cols;
    Block::for_each_warp(qr.steps, [&](int i) {
      Block::for_each_lane(qr.cols,
                           [&](int j) { vector(i)[qr.order[j]] = j >= i ? qr.column(j)[i] : 0; });
    });
    Block::orthogonalize(basis, qr.cols, qr.steps);

    Block::for_each_warp(qr.steps, [&](int i) { note(i, std::sqrt(dot(vector(i), vector(i)))); });
    const double least = cutoff.below(Block::max(qr.steps, [&](int i) { return qr.peaks[i]; }));
    int rank = 0;
    for (int i = 0; i < qr.steps; ++i) {
      const double sigma = qr.peaks[i];
      if (sigma <= least) continue;
      Block::for_each_warp(1, [&](int) {
        Block::for_each_lane(qr.cols, [&](int j) { vector(rank)[j] = vector(i)[j] / sigma; });
      });
      ++rank;
    }
    return rank;
  }

  TW_HOST_DEVICE double* vector(int i) const { return basis + std::int64_t{i} * qr.cols; }

 private:
  TW_HOST_DEVICE double dot(const double* x, const double* y) const {
    return Block::sum(qr.cols, [&](int j) { return x[j] * y[j]; });
  }

  TW_HOST_DEVICE void note(int i, double value) const {
    Block::once([&] { qr.peaks[i] = value; });
  }

  // The Frobenius norms of R and its inverse bound the singular values, at a tenth of their cost.
  TW_HOST_DEVICE bool is_clear_of(Cutoff cutoff) const {
    const auto norm = [&] {
      return std::sqrt(Block::sum(qr.cols, [&](int j) { return qr.peaks[j]; }));
    };
    Block::for_each_warp(qr.cols, [&](int j) {
      note(j, Block::sum(j + 1, [&](int i) { return qr.column(j)[i] * qr.column(j)[i]; }));
    });
    const double least = cutoff.below(norm());
    Block::for_each_warp(qr.cols, [&](int j) {
      Block::for_each_lane(qr.cols, [&](int i) { vector(j)[i] = i == j; });
      qr.solve_r(vector(j), j + 1);
      note(j, dot(vector(j), vector(j)));
    });
    return norm() * least < 1;
  }
};

}  // namespace tilewright::least_squares
