// Small matrices: each in the registers of a few lanes or warps, and no memory in between.
//
// The lanes form a grid, to which rows and columns are dealt in turn, so all stay
// busy as the elimination leaves registers behind. A matrix that is smaller than one of the large
// register tiles lies towards its bottom right, and skips the first steps.
#include <algorithm>

#include "device/launch.cuh"
#include "linalg/qr/cuda/compact_wy.cuh"

namespace tilewright::householder {
namespace {

template <class T, int kTile>
struct SmallMatrix {
  static constexpr RegisterTile kShape = kRegisterTiles[kTile];
  static constexpr int kRowLanes = kShape.row_lanes, kColLanes = kShape.col_lanes;
  static constexpr int kLanes = kRowLanes * kColLanes, kPhase = kShape.phase;
  static constexpr int kRows = kShape.rows / kRowLanes, kSlots = kShape.cols / kColLanes;
  static constexpr int kThreads = std::max(kLanes, 64);
  static constexpr bool kSpansWarps = kLanes > 32;
  static_assert(kColLanes % kPhase == 0 &&
                (kRowLanes == 4 ? kPhase >= 4 : kRowLanes * kPhase == 1));

  // The registers of a column that the diagonal crosses during one phase.
  static constexpr int kCrossed = kPhase / kRowLanes;

  using Column = Quad<T>[kRows / 4][1];

  // A column on its way to other warps, in shared memory. Steps take turns with two of them.
  struct Posted {
    Quad<T> quads[kRows / 4][kRowLanes];
    T tau;
  };

  Column a[kSlots];
  T taus[kSlots] = {}, scales[kSlots] = {};
  const int row_lane = threadIdx.x % kRowLanes, col_lane = threadIdx.x / kRowLanes % kColLanes;
  int turn = 0;

  // A lane's rows are numbered by `i`, and its columns by `slot`.
  static TW_DEVICE T& at(Column& column, int i) { return column[i / 4][0][i % 4]; }
  TW_DEVICE int row(int i) const { return i * kRowLanes + row_lane; }
  TW_DEVICE int col(int slot) const { return slot * kColLanes + col_lane; }

  template <class Visitor>
  static TW_DEVICE void for_rows(int first, Visitor visitor) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      if (i >= first) visitor(i);
    }
  }

  template <class Visitor>
  static TW_DEVICE void for_slots(int first, Visitor visitor) {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      if (slot >= first) visitor(slot);
    }
  }

  TW_DEVICE void load(const Window<T>& from, int begin) {
    Window<T> own{from.matrix.from(0, row_lane), ceil_div(from.rows - row_lane, kRowLanes),
                  from.cols};
    own.matrix.row_stride *= kRowLanes;
    for_slots(0, [&](int slot) {
      if (kRowLanes == 1) return own.load(a[slot], 0, 4, col(slot));
      own.template load_by_rows<1>(a[slot], -begin / kRowLanes, 4, col(slot) - begin);
    });
  }

  // Turns single rows into the quads that memory wants.
  TW_DEVICE void regroup(Column& column) const {
#pragma unroll
    for (int bit = 1; bit < kRowLanes; bit *= 2) {
      const bool upper = row_lane & bit;
      for_rows(0, [&](int i) {
        if (i & bit) return;
        T &first = at(column, i), &second = at(column, i + bit);
        const T received = __shfl_xor_sync(kAllLanes, upper ? first : second, bit);
        first = upper ? received : first;
        second = upper ? second : received;
      });
    }
  }

  template <class Combine>
  static TW_DEVICE T combine_rows(T value, Combine combine) {
#pragma unroll
    for (int bit = 1; bit < kRowLanes; bit *= 2) {
      value = combine(value, __shfl_xor_sync(kAllLanes, value, bit));
    }
    return value;
  }

  TW_DEVICE T from_column(T value, int j) const {
    return __shfl_sync(kAllLanes, value, j % kColLanes * kRowLanes + row_lane, kLanes);
  }

  // Gives every lane its rows of column j, from register `first` on, and that column's `tau`.
  TW_DEVICE void broadcast(Column& to, int slot, int first, int j, T* tau = nullptr) {
    if constexpr (kSpansWarps) {
      __shared__ Posted both[2];
      Posted& posted = both[turn ^= 1];
      const auto entry = [&](int i) -> T& { return posted.quads[i / 4][row_lane][i % 4]; };
      if (col(slot) == j) {
        for_rows(first / 4 * 4, [&](int i) { entry(i) = at(a[slot], i); });
        if (tau != nullptr) posted.tau = taus[slot];
      }
      __syncthreads();
      for_rows(first / 4 * 4, [&](int i) { at(to, i) = entry(i); });
      if (tau != nullptr) *tau = posted.tau;
    } else {
      for_rows(first, [&](int i) { at(to, i) = from_column(at(a[slot], i), j); });
      if (tau != nullptr) *tau = from_column(taus[slot], j);
    }
  }

  // The entry in row j, which the diagonal crosses from register `top` on.
  static TW_DEVICE T head_of(Column& column, int top, int j) {
    T head = at(column, top);
#pragma unroll
    for (int i = 1; i < kCrossed; ++i) {
      if ((top + i) * kRowLanes <= j) head = at(column, top + i);
    }
    return kRowLanes > 1 ? __shfl_sync(kAllLanes, head, j, kRowLanes) : head;
  }

  TW_DEVICE T dot(Column& left, Column& right, int first) const {
    constexpr int kChains = kSlots * kRows > 32 ? 1 : 2;  // many columns hide the latency
    T sums[2] = {};
    for_rows(first,
             [&](int i) { sums[i % kChains] = fma(at(left, i), at(right, i), sums[i % kChains]); });
    return combine_rows(kChains == 1 ? sums[0] : sums[0] + sums[1], [](T l, T r) { return l + r; });
  }

  // Eliminates column j. That keeps x, which is scaled to v only at the end. `phase`, the first
  // column of j's, picks registers, so it must be a constant.
  TW_DEVICE void eliminate(int phase, int j) {
    const int slot = phase / kColLanes, top = phase / kRowLanes;
    const int below = kPhase == 1 ? top + 1 : top;
    Column x = {};
    broadcast(x, slot, below, j);
    // Only the warp that holds column j has its head and its length among its own.
    const T alpha = kSpansWarps ? head_of(x, top, j) : 0;
    for_rows(below, [&](int i) {
      if (i < top + kCrossed && row(i) <= j) at(x, i) = 0;
    });
    const T squares = kSpansWarps ? dot(x, x, below) : 0;
    T heads[kSlots], dots[kSlots];
    for_slots(slot, [&](int s) {
      heads[s] = head_of(a[s], top, j);
      dots[s] = dot(a[s], x, below);
    });
    const Reflector<T> reflector(kSpansWarps ? alpha : from_column(heads[slot], j),
                                 kSpansWarps ? squares : from_column(dots[slot], j));
    for_slots(slot, [&](int s) {
      const T weight =
          s > slot || col(s) > j ? reflector.tau * fma(reflector.scale, dots[s], heads[s]) : 0;
      const T head = s == slot && col(s) == j ? reflector.beta : heads[s] - weight;
      for_rows(top, [&](int i) {
        T& entry = at(a[s], i);
        entry = i < top + kCrossed && row(i) == j ? head
                                                  : fma(at(x, i), -weight * reflector.scale, entry);
      });
    });
    if (col(slot) == j) taus[slot] = reflector.tau, scales[slot] = reflector.scale;
  }

  // With V up to column j and Q after it: makes that a column of Q too.
  TW_DEVICE void accumulate(int phase, int j) {
    const int slot = phase / kColLanes, top = phase / kRowLanes;
    const int below = kPhase == 1 ? top + 1 : top;
    Column v = {};
    T tau;
    broadcast(v, slot, below, j, &tau);
    for_slots(slot, [&](int s) {
      // Row j of the later columns is still zero. Column j is v, and becomes e - tau v.
      const T along_v = dot(a[s], v, below);
      const T factor = s > slot || col(s) > j ? -tau * along_v : col(s) == j ? -1 - tau : 0;
      for_rows(top, [&](int i) {
        T& entry = at(a[s], i);
        if (i < top + kCrossed && row(i) == j) {
          entry = s == slot && col(s) <= j ? (col(s) == j ? 1 - tau : entry) : factor;
        } else {
          entry = fma(at(v, i), factor, entry);
        }
      });
    });
  }

  // Calls `step(phase, j)` for the j from `begin` up to `end`, or in reverse.
  template <bool kReverse, class Step>
  static TW_DEVICE void for_steps(int begin, int end, Step step) {
#pragma unroll
    for (int passed = 0; passed < kShape.cols; passed += kPhase) {
      const int phase = kReverse ? kShape.cols - kPhase - passed : passed;
      if constexpr (kPhase == 1) {
        if (phase < end) step(phase, phase);
        if (phase >= end && !kReverse) break;
      } else {
        const int first = max(begin, phase), last = min(end, phase + kPhase) - 1;
#pragma unroll 1
        for (int j = kReverse ? last : first; j >= first && j <= last; j += kReverse ? -1 : 1)
          step(phase, j);
      }
    }
  }

  // Eliminates the columns from `begin` to `end`.
  TW_DEVICE void factor(int begin, int end) {
    T backs[kSlots];
    for_slots(0, [&](int slot) {
      T largest = 0;
      for_rows(0, [&](int i) { largest = fmax(largest, fabs(at(a[slot], i))); });
      const ColumnScale<T> scaling(combine_rows(largest, [](T l, T r) { return fmax(l, r); }));
      for_rows(0, [&](int i) { at(a[slot], i) *= scaling.forward; });
      backs[slot] = scaling.back;
    });
    for_steps<false>(begin, end, [&](int phase, int j) { eliminate(phase, j); });
    for_slots(0, [&](int slot) {
      for_rows(0, [&](int i) { at(a[slot], i) *= is_below(i, slot) ? scales[slot] : backs[slot]; });
    });
  }

  TW_DEVICE void form_q(int begin, int end) {
    for_slots(0, [&](int slot) {
      for_rows(0, [&](int i) {
        if (!is_below(i, slot)) at(a[slot], i) = row(i) == col(slot);
      });
    });
    for_steps<true>(begin, end, [&](int phase, int j) { accumulate(phase, j); });
  }

  TW_DEVICE bool is_below(int i, int slot) const { return row(i) > col(slot); }
};

template <class T, int kTile>
__global__ void __launch_bounds__(SmallMatrix<T, kTile>::kThreads)
    small_kernel(const Factorisation<T> problem) {
  using Matrix = SmallMatrix<T, kTile>;
  Matrix m;
  const std::int64_t matrix =
      (std::int64_t{blockIdx.x} * Matrix::kThreads + threadIdx.x) / Matrix::kLanes;
  const int spare = min(Matrix::kShape.rows - problem.rows,
                        Matrix::kShape.cols - max(problem.cols, problem.q_cols));
  const int begin = Matrix::kPhase == 1 ? 0 : spare / 4 * 4;
  const int steps = min(problem.rows, problem.cols);
  // Lanes past the end of the batch still take part in shuffles.
  const auto window = [&](const Matrices<T>& matrices, int rows, int cols) {
    return Window<T>{matrices.from(matrix), rows, matrix < problem.batch ? cols : 0};
  };
  const auto store = [&](const Window<T>& to, typename Matrix::Column& column, int slot) {
    m.regroup(column);
    to.store(column, 4 * m.row_lane - begin, 4 * Matrix::kRowLanes, m.col(slot) - begin);
  };

  gpu::wait_for_previous_kernel();
  m.load(window(problem.a, problem.rows, problem.cols), begin);
  m.factor(begin, begin + steps);

  Window<T> last = window(problem.h, problem.rows, problem.cols);
  if (problem.h.data != nullptr) {
    m.for_slots(0, [&](int slot) {
      const int j = m.col(slot) - begin;
      if (matrix < problem.batch && m.row_lane == 0 && j >= 0 && j < steps) {
        problem.tau.from(matrix)(j) = m.taus[slot];
      }
    });
  } else {
    m.for_slots(0, [&](int slot) {
      typename Matrix::Column r;
      m.for_rows(0, [&](int i) { m.at(r, i) = m.is_below(i, slot) ? 0 : m.at(m.a[slot], i); });
      store(window(problem.r, problem.r_rows, problem.cols), r, slot);
    });
    if (problem.q_cols == 0) return;
    m.form_q(begin, begin + steps);
    last = window(problem.q, problem.rows, problem.q_cols);
  }
  m.for_slots(0, [&](int slot) { store(last, m.a[slot], slot); });
}

template <class T, int kTile = 0>
void launch_for_tile(const Factorisation<T>& problem, int register_tile, void* stream) {
  if constexpr (kTile < register_tile_count(sizeof(T))) {
    if (register_tile != kTile)
      return launch_for_tile<T, kTile + 1>(problem, register_tile, stream);
    constexpr unsigned kThreads = SmallMatrix<T, kTile>::kThreads;
    const std::int64_t threads = problem.batch * SmallMatrix<T, kTile>::kLanes;
    gpu::launch<small_kernel<T, kTile>>(
        {static_cast<unsigned>(ceil_div(threads, kThreads)), kThreads}, stream, problem);
  }
}

}  // namespace

template <class T>
void Kernels<T>::factor_small(const Factorisation<T>& problem, int register_tile, void* stream) {
  launch_for_tile(problem, register_tile, stream);
}

template void Kernels<float>::factor_small(const Factorisation<float>&, int, void*);
template void Kernels<double>::factor_small(const Factorisation<double>&, int, void*);

}  // namespace tilewright::householder
