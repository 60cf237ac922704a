// The method of implicit_qr.cuh for matrices just past 32 rows, held by a warp in shared memory.
#include <cstdlib>

#include "device/launch.cuh"
#include "device/ptx/shared.cuh"
#include "linalg/eigh/cuda/implicit_qr.cuh"
#include "linalg/eigh/cuda/kernels.hpp"

namespace tilewright::spectral {
namespace {

constexpr int kRoom = 64;  // two rows for each lane
static_assert(kLargestMedium <= kRoom);

template <class T>
struct alignas(2 * sizeof(T)) Pair {
  T first, second;
};

// The matrix follows them.
template <class T>
struct alignas(16) Vectors {
  Pair<T> given[kRoom];  // d and e, before a sweep
  Pair<T> fresh[kRoom];  // after it, with e a place later; in the reduction, v and w
  T taus[kRoom];
};

// An odd pitch keeps both rows and columns clear of bank conflicts.
TW_HOST_DEVICE int pitch_for(int n) { return n | 1; }

template <class T>
class MediumEigenproblem {
 public:
  TW_DEVICE MediumEigenproblem(Vectors<T>* shared, int n)
      : vectors_(*shared), entries_(reinterpret_cast<T*>(shared + 1)), n_(n) {}

  /// Returns the largest magnitude.
  TW_DEVICE T load(const Matrices<T>& a) {
    const bool by_rows = llabs(a.col_stride) < llabs(a.row_stride);
    T peak = 0;
    for_own(n_, [&](int own) {
#pragma unroll 8
      for (int other = 0; other < n_; ++other) {
        const int row = by_rows ? other : own, col = by_rows ? own : other;
        const T entry = row >= col ? a(row, col) : 0;
        if (row >= col) at(row, col) = at(col, row) = entry;
        peak = fmax(peak, magnitude(entry));
      }
    });
    return max_lanes<32>(peak);
  }

  template <class Function>
  TW_DEVICE void transform(Function function) {
    for_own(n_ * pitch_, [&](int i) { entries_[i] = function(entries_[i]); });
  }

  /// From the last column back. Column m keeps the reflector that acts on the m rows above it.
  TW_DEVICE void tridiagonalize() {
    Pair<T>* const vw = vectors_.fresh;
#pragma unroll 1
    for (int m = n_ - 1; m > 0; --m) {
      T squares = 0, along_v = 0;
      for_own(m - 1, [&](int row) { squares = fma(at(row, m), at(row, m), squares); });
      const T head = at(m - 1, m);
      const Reflector<T> reflector(head, squares = sum_lanes<32>(squares));
      const T tau = refined_tau(reflector.tau, reflector.scale, squares);
      __syncwarp();
      if (lane_ == 0) vectors_.given[m - 1].second = reflector.beta, vectors_.taus[m] = tau;
      for_own(m, [&](int row) {
        vw[row].first = at(row, m) = row == m - 1 ? 1 : at(row, m) * reflector.scale;
      });
      for_own(m, [&](int row) {
        vw[row].second =
            tau * dot(m, [&](int col) { return Pair<T>{at(row, col), vw[col].first}; });
        along_v = fma(vw[row].first, vw[row].second, along_v);
      });
      along_v = -tau / 2 * sum_lanes<32>(along_v);
      for_own(m, [&](int row) { vw[row].second = fma(along_v, vw[row].first, vw[row].second); });
      for_own(m, [&](int row) {
        const Pair<T> own = vw[row];
        update(m, &at(row, 0), pitch_, [&](int col, T entry) {
          const Pair<T> other = vw[col];
          return entry - fma(own.first, other.second, own.second * other.first);
        });
      });
    }
    for_own(n_, [&](int i) {
      vectors_.given[i].first = at(i, i);
      if (i == n_ - 1) vectors_.given[i].second = 0;
    });
  }

  /// Replaces the reflectors by their product, which grows from the top left corner.
  TW_DEVICE void form_q() {
#pragma unroll 1
    for (int m = 1; m <= n_; ++m) {
      for_own(m, [&](int i) { at(i, m - 1) = at(m - 1, i) = i == m - 1; });
      for_own(m < n_ ? m : 0, [&](int col) {
        const T weight =
            -vectors_.taus[m] * dot(m, [&](int row) { return Pair<T>{at(row, col), at(row, m)}; });
        update(m, &at(0, col), 1, [&](int row, T entry) { return fma(weight, at(row, m), entry); });
      });
    }
  }

  TW_DEVICE void diagonalize() {
    Pair<T>* const given = vectors_.given;
#pragma unroll 1
    for (int sweeps = 0; sweeps < 30 * n_; ++sweeps) {
      std::uint64_t coupled = 0;
#pragma unroll
      for (int first = 0; first < kRoom; first += 32) {
        const int i = first + lane_;
        const bool couples =
            i + 1 < n_ && !decouples(given[i].second, given[i].first, given[i + 1].first);
        if (!couples) given[i].second = 0;
        coupled |= std::uint64_t{__ballot_sync(kAllLanes, couples)} << first;
      }
      __syncwarp();
      if (coupled == 0) return;
      // The last block that is not yet diagonal.
      const int last = 64 - __clzll(coupled), first = 64 - __clzll(~coupled & ((1ULL << last) - 1));
      sweep(first, last);
      __syncwarp();
      for_own(last - first + 1, [&](int offset) {
        const int i = first + offset;
        given[i] = {vectors_.fresh[i].first, i < last ? vectors_.fresh[i + 1].second : 0};
      });
    }
    for_own(n_, [&](int i) { given[i].first = std::numeric_limits<T>::quiet_NaN(); });
  }

  /// In ascending order, through `value` and `vector`.
  template <class Value, class Vector>
  TW_DEVICE void store(const Matrices<T>& values, const Matrices<T>& vectors, Value value,
                       Vector vector) {
    int* const ranks = reinterpret_cast<int*>(vectors_.taus);
    for_own(n_, [&](int i) {
      const T own = vectors_.given[i].first;
      int rank = 0;
#pragma unroll 4
      for (int j = 0; j < n_; ++j) {
        const T other = vectors_.given[j].first;
        rank += j < i ? !(other > own) : other < own;
      }
      values(ranks[i] = rank) = value(own);
    });
    for_own(n_, [&](int row) {
#pragma unroll 4
      for (int col = 0; col < n_; ++col) vectors(row, ranks[col]) = vector(at(row, col));
    });
  }

 private:
  TW_DEVICE T& at(int row, int col) const { return entries_[col * pitch_ + row]; }

  // The lanes share out the indices, and then wait for each other.
  template <class Body>
  TW_DEVICE void for_own(int count, Body body) const {
#pragma unroll 1
    for (int i = lane_; i < count; i += 32) body(i);
    __syncwarp();
  }

  template <class Factors>
  static TW_DEVICE T dot(int count, Factors factors) {
    Quad<T> sums{};
    int i = 0;
#pragma unroll 2
    for (; i + 4 <= count; i += 4) {
#pragma unroll
      for (int k = 0; k < 4; ++k)
        sums[k] = fma(factors(i + k).first, factors(i + k).second, sums[k]);
    }
#pragma unroll
    for (int k = 0; k < 3; ++k) {
      if (i + k < count) sums[k] = fma(factors(i + k).first, factors(i + k).second, sums[k]);
    }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }

  // line[i * step] = function(i, that entry). Loads cannot pass stores, so several go first.
  template <class Function>
  static TW_DEVICE void update(int count, T* line, int step, Function function) {
    constexpr int kAtOnce = 8;
#pragma unroll 1
    for (int i = 0; i < count; i += kAtOnce, line += kAtOnce * step) {
      T results[kAtOnce];
#pragma unroll
      for (int k = 0; k < kAtOnce; ++k)
        results[k] = i + k < count ? function(i + k, line[k * step]) : 0;
#pragma unroll
      for (int k = 0; k < kAtOnce; ++k) {
        if (i + k < count) line[k * step] = results[k];
      }
    }
  }

  // Chases the bulge from row `first` to row `last`, in the recurrence of EISPACK's imtql2.
  TW_DEVICE void sweep(int first, int last) {
    const Pair<T>* const given = vectors_.given;
    const bool owns[2] = {true, lane_ + 32 < n_};
    Pair<T> upper = given[first], lower = given[first + 1];
    T g = upper.first -
          wilkinson_shift(given[last - 1].first, given[last - 1].second, given[last].first);
    T sine = 1, cosine = 1, moved = 0, left[2];
    T* column = &at(lane_, first);
#pragma unroll
    for (int k = 0; k < 2; ++k) left[k] = owns[k] ? column[32 * k] : 0;
#pragma unroll 4
    for (int i = first; i < last; ++i, column += pitch_) {
      const Pair<T> next = given[min(i + 2, last)];
      const T kept = cosine * upper.second, diagonal = upper.first - moved;
      const Rotation<T> rotation(g, sine * upper.second);
      cosine = rotation.cosine, sine = rotation.sine;
      const T sum = fma(lower.first - diagonal, sine, cosine * (2 * kept));
      moved = sine * sum, g = fma(cosine, sum, -kept);
      T right[2];
#pragma unroll
      for (int k = 0; k < 2; ++k) right[k] = owns[k] ? column[pitch_ + 32 * k] : 0;
      if (lane_ == 0) vectors_.fresh[i] = {diagonal + moved, rotation.length};
#pragma unroll
      for (int k = 0; k < 2; ++k) {
        if (owns[k]) column[32 * k] = fma(cosine, left[k], sine * right[k]);
        left[k] = fma(cosine, right[k], -sine * left[k]);
      }
      upper = lower, lower = next;
    }
    if (lane_ == 0) vectors_.fresh[last] = {upper.first - moved, g};
#pragma unroll
    for (int k = 0; k < 2; ++k) {
      if (owns[k]) column[32 * k] = left[k];
    }
  }

  Vectors<T>& vectors_;
  T* const entries_;
  const int n_, pitch_ = pitch_for(n_), lane_ = lane_index();
};

template <class T>
__global__ void __launch_bounds__(32) medium_eigh_kernel(const SmallProblem<T> problem) {
  constexpr T kNan = std::numeric_limits<T>::quiet_NaN();
  MediumEigenproblem<T> solver(gpu::ptx::dynamic_shared<Vectors<T>, 16>(), problem.n);
  gpu::wait_for_previous_kernel();

  const T peak = solver.load(problem.a.from(blockIdx.x));
  // The solver's floor needs the whole lift, which for a tiny matrix no one factor can give.
  const ColumnScale<T> scale(peak), rest(peak * scale.forward);
  solver.transform(
      [&](T entry) { return isfinite(peak) ? entry * scale.forward * rest.forward : 0; });
  solver.tridiagonalize();
  solver.form_q();
  solver.diagonalize();
  solver.store(
      problem.values.from(blockIdx.x), problem.vectors.from(blockIdx.x),
      [&](T value) { return isfinite(peak) ? value * rest.back * scale.back : kNan; },
      [&](T entry) { return isfinite(peak) ? entry : kNan; });
}

}  // namespace

template <class T>
void Kernels<T>::diagonalize_medium(const SmallProblem<T>& problem, void* stream) {
  const std::size_t bytes = sizeof(Vectors<T>) + sizeof(T) * problem.n * pitch_for(problem.n);
  gpu::launch<medium_eigh_kernel<T>>({static_cast<unsigned>(problem.batch), 32, bytes}, stream,
                                     problem);
}

template void Kernels<float>::diagonalize_medium(const SmallProblem<float>&, void*);
template void Kernels<double>::diagonalize_medium(const SmallProblem<double>&, void*);

}  // namespace tilewright::spectral
