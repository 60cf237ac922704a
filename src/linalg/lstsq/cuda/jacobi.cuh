// The SVD inside a kernel, for the flagged matrices that a CTA finds there: one-sided Jacobi, which
// needs few sweeps after pivoted QR (Drmač and Veselić, 2008).
#pragma once

#include "linalg/lstsq/cuda/block.cuh"
#include "linalg/lstsq/row_space.hpp"

namespace tilewright::least_squares {

struct JacobiBlock : Block<CtaGroup> {
  /// In each round of a sweep, a round-robin tournament pairs every vector with another.
  static TW_DEVICE void orthogonalize(double* vectors, int length, int count) {
    constexpr int kMostSweeps = 60;
    const int rounds = (count - 1) | 1;
    const auto vector = [&](int i) { return vectors + std::int64_t{i} * length; };
    bool rotated = true;
    for (int sweep = 0; rotated && sweep < kMostSweeps; ++sweep) {
      rotated = false;
      for (int round = 0; round < rounds; ++round) {
        rotated |= any_warp(rounds / 2 + 1, [&](int pair) {
          const int first = (round + pair) % rounds;
          const int second = pair == 0 ? rounds : (round + rounds - pair) % rounds;
          return second < count && rotate(vector(first), vector(second), length);
        });
      }
    }
  }

 private:
  // False if the two are orthogonal already.
  static TW_DEVICE bool rotate(double* x, double* y, int length) {
    double xx = 0, yy = 0, xy = 0;
    for_each_lane(length, [&](int j) { xx += x[j] * x[j], yy += y[j] * y[j], xy += x[j] * y[j]; });
    xx = sum_lanes<32>(xx), yy = sum_lanes<32>(yy), xy = sum_lanes<32>(xy);
    if (fmin(xx, yy) < kNegligible * kNegligible) return false;
    if (fabs(xy) <= kEpsilon64 * sqrt(xx * length) * sqrt(yy)) return false;
    const double gap = yy - xx;
    const double tangent = 2 * xy / (gap + copysign(std::hypot(gap, 2 * xy), gap));
    const double cosine = 1 / sqrt(1 + tangent * tangent), sine = cosine * tangent;
    for_each_lane(length, [&](int j) {
      const double old = x[j];
      x[j] = cosine * old - sine * y[j];
      y[j] = sine * old + cosine * y[j];
    });
    return true;
  }
};

}  // namespace tilewright::least_squares
