// A small symmetric eigenproblem in the registers of kLanes lanes, a row in each: Householder
// reduction, then implicit QR with Wilkinson's shift. The whole warp calls each function.
#pragma once

#include <limits>

#include "linalg/cuda/reflector.cuh"

namespace tilewright::spectral {

/// Whether the coupling of two diagonal entries is negligible, under a ColumnScale.
template <class T>
TW_DEVICE bool decouples(T coupling, T upper, T lower) {
  constexpr T kRoundoff = std::numeric_limits<T>::epsilon() / 2;
  constexpr T kFloor = ColumnScale<T>::kLargest * kRoundoff * kRoundoff;
  return coupling * coupling <= fmax(kRoundoff * kRoundoff * fabs(upper * lower), kFloor * kFloor);
}

/// The eigenvalue of a 2x2 matrix that is nearer to its `corner`.
template <class T>
TW_DEVICE T wilkinson_shift(T upper, T coupling, T corner) {
  const T gap = (upper - corner) / 2, squares = fma(gap, gap, coupling * coupling);
  const T divisor = fma(copysign(squares, gap), estimate_rsqrt(squares), gap);
  return fma(-coupling * coupling, estimate_inverse(divisor), corner);
}

/// Entries are scaled by ColumnScale, and rows past the matrix's last are zero.
template <class T, int kLanes, bool kVectors>
struct SmallEigenproblem {
  const int lane = threadIdx.x % kLanes;
  T d = 0, e = 0;              ///< e couples this row and the next
  T z[kVectors ? kLanes : 1];  ///< this lane's row of the eigenvectors

  TW_DEVICE SmallEigenproblem() {
    for_columns(0, [&](int c) { z[c] = c == lane; });
  }

  static TW_DEVICE T from(T value, int source) {
    return __shfl_sync(kAllLanes, value, source, kLanes);
  }

  TW_DEVICE void tridiagonalize(T (&a)[kLanes], int n) {
#pragma unroll
    for (int j = 0; j < kLanes; ++j) {
      if (lane == j) d = a[j];
      if (j + 1 == kLanes || j + 1 >= n) continue;  // a break would put `a` in local memory
      const T tail = lane > j + 1 ? a[j] : 0;
      const Reflector<T> reflector(from(a[j], j + 1), sum_lanes<kLanes>(tail * tail));
      if (lane == j) e = reflector.beta;
      if (j + 2 == kLanes) continue;

      const T own = lane == j + 1 ? 1 : tail * reflector.scale;
      T v[kLanes], products[2] = {}, along_v = 0;
#pragma unroll
      for (int c = j + 1; c < kLanes; ++c) {
        v[c] = from(own, c);
        products[c % 2] = fma(a[c], v[c], products[c % 2]);
      }
      T w = reflector.tau * (products[0] + products[1]);
      w = fma(-reflector.tau / 2 * sum_lanes<kLanes>(w * own), own, w);
#pragma unroll
      for (int c = j + 1; c < kLanes; ++c) a[c] -= fma(own, from(w, c), w * v[c]);
      for_columns(j + 1, [&](int c) { along_v = fma(z[c], v[c], along_v); });
      for_columns(j + 1, [&](int c) { z[c] = fma(-reflector.tau * along_v, v[c], z[c]); });
    }
  }

  /// Leaves an eigenvalue in each lane's d.
  TW_DEVICE void diagonalize() {
    constexpr unsigned kOwnLanes = kAllLanes >> (32 - kLanes);
#pragma unroll 1
    for (int sweeps = 0; sweeps < 30 * kLanes; ++sweeps) {
      if (decouples(e, d, from(d, lane + 1))) e = 0;
      const unsigned all_coupled = __ballot_sync(kAllLanes, e != 0);
      if (all_coupled == 0) return;
      // The last block that is not yet diagonal.
      const unsigned coupled = all_coupled >> (lane_index() - lane) & kOwnLanes;
      const int last = 32 - __clz(coupled);
      sweep(32 - __clz(~coupled & ((1U << last) - 1)), last);
    }
    if (sum_lanes<kLanes>(fabs(e)) != 0) d = std::numeric_limits<T>::quiet_NaN();
  }

  /// The place of this lane's eigenvalue among the first n, in ascending order.
  TW_DEVICE int rank(int n) const {
    int below = 0;
#pragma unroll
    for (int c = 0; c < kLanes; ++c) {
      const T other = from(d, c);
      below += c < n && (c < lane ? !(other > d) : other < d);
    }
    return below;
  }

  template <class Visitor>
  static TW_DEVICE void for_columns(int first, Visitor visitor) {
#pragma unroll
    for (int c = 0; c < (kVectors ? kLanes : 0); ++c) {
      if (c >= first) visitor(c);
    }
  }

 private:
  // Chases the bulge from row `first` to row `last`, in the recurrence of EISPACK's imtql2. A step
  // outside them has no link, and changes at most signs. So a whole warp needs few branches, and
  // each step's work on the vectors overlaps the next one's rotation.
  TW_DEVICE void sweep(int first, int last) {
    constexpr int kStepsAtOnce = kLanes == 32 ? 4 : 1;
    const T old_d = d, links = lane >= first ? e : 0;
    const T shift = wilkinson_shift(from(d, last - 1), from(e, last - 1), from(d, last));
    const T shifted = from(d, first) - shift;
    const int steps = kLanes == 32 ? last : __reduce_max_sync(kAllLanes, last);

    T g = 0, sine = 0, cosine = 1, moved = 0, new_e = 0, upper = from(d, 0);
    int done = 0;
#pragma unroll
    for (int i = 0; i + 1 < kLanes; ++i) {
      if (i % kStepsAtOnce == 0 && i >= steps) break;
      const T lower = from(old_d, i + 1), link = from(links, i), kept = cosine * link;
      if (kLanes < 32 && i >= last) continue;  // or signs would depend on the warp's other matrices
      const Rotation<T> rotation(i == first ? shifted : g, i == first ? link : sine * link);
      cosine = rotation.cosine, sine = rotation.sine;
      if (lane == i - 1) new_e = rotation.length;
      upper -= moved;
      const T sum = fma(lower - upper, sine, cosine * (2 * kept));
      moved = sine * sum;
      if (lane == i) d = upper + moved;
      g = fma(cosine, sum, -kept);
      if constexpr (kVectors) {
        const T left = z[i];
        z[i] = fma(cosine, left, sine * z[i + 1]);
        z[i + 1] = fma(cosine, z[i + 1], -sine * left);
      }
      upper = lower, done = i + 1;
    }
    if (lane == done) d -= moved;
    if (lane >= first) e = lane == done - 1 ? g : new_e;
  }
};

}  // namespace tilewright::spectral
