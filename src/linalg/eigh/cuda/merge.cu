// The eigenpairs of a merge, once it has been deflated.
//
// The roots that were computed are exact for a slightly different z. Gu and Eisenstat (1995) find
// that z by Löwner's formula, and the eigenvectors that it gives are orthogonal however close the
// roots are.
#include "device/launch.cuh"
#include "linalg/eigh/cuda/secular.cuh"

namespace tilewright::spectral {
namespace {

constexpr int kMergeThreads = 128;

// Calls `body(merge, row in it)`, with kLanes threads to each row of the batch.
template <int kLanes, class T, class Body>
TW_DEVICE void for_own_row(const Level<T>& level, Body body) {
  const std::int64_t index = (std::int64_t{blockIdx.x} * kMergeThreads + threadIdx.x) / kLanes;
  const std::int64_t matrix = index / level.matrix.n;
  const int row = static_cast<int>(index - matrix * level.matrix.n);
  gpu::wait_for_previous_kernel();
  if (matrix >= level.matrix.batch) return;
  const Merge<T> merge(level, matrix, row);
  body(merge, row - merge.first);
}

template <class T>
__global__ void __launch_bounds__(kMergeThreads) roots_kernel(const Level<T> level) {
  for_own_row<1>(level, [](const Merge<T>& merge, int k) {
    if (k >= merge.summary.poles) return;
    const Root<T> root = SecularEquation<T>(merge.terms, merge.summary.poles).root(k);
    merge.roots[k] = root;
    merge.rows[merge.order[k]].value = root.origin + root.offset;
  });
}

// rho z^2 for pole k. Each root is paired with its own pole, which keeps the product in range.
template <class T>
TW_DEVICE T lowner_weight(const Merge<T>& merge, int k) {
  const T pole = merge.terms[k].pole;
  const int poles = merge.summary.poles;
  T product = 1;
#pragma unroll 8
  for (int j = 0; j < poles; ++j) {
    product *=
        refined_quotient(merge.roots[j].below(pole), j == k ? -1 : pole - merge.terms[j].pole);
  }
  return product;
}

template <class T>
__global__ void __launch_bounds__(kMergeThreads) weights_kernel(const Level<T> level) {
  for_own_row<1>(level, [](const Merge<T>& merge, int index) {
    MergedRow<T>& row = merge.rows[index];
    const T value = row.value;
    int rank = 0;
#pragma unroll 8
    for (int j = 0; j < merge.size; ++j) {
      const T other = merge.rows[j].value;
      rank += j < index ? !(other > value) : other < value;
    }
    row.rank = rank;
    merge.values[rank] = value * merge.summary.back;

    Term<T> entry{T{1e9}, 0};  // far from every root
    if (row.pole >= 0) {
      const Term<T> term = merge.terms[row.pole];
      entry = {term.pole, row.z * sqrt(lowner_weight(merge, row.pole) / term.weight)};
    }
    merge.entries[index] = entry;
  });
}

template <class T>
__global__ void __launch_bounds__(kMergeThreads) vectors_kernel(const Level<T> level) {
  for_own_row<32>(level, [&](const Merge<T>& merge, int index) {
    const MergedRow<T> own = merge.rows[index];
    T* const column = level.mixing.from(merge.matrix, 0, merge.first + own.rank).data;
    const auto for_rows = [&](auto body) {
#pragma unroll 4
      for (int row = lane_index(); row < merge.size; row += 32) body(row);
    };

    if (own.pole < 0) return for_rows([&](int row) { column[row] = row == index; });
    if (own.before > 0) {
      // What a rotation leaves when it adds this row to those ahead of it.
      const T inverse = 1 / sqrt(fma(own.before, own.before, own.z * own.z));
      const T factor = own.z * inverse / own.before;
      return for_rows([&](int row) {
        const MergedRow<T>& other = merge.rows[row];
        const bool is_ahead = other.pole == own.pole && other.place < own.place;
        column[row] = row == index ? -own.before * inverse : is_ahead ? other.z * factor : 0;
      });
    }

    const Root<T> root = merge.roots[own.pole];
    const auto entry = [&](int row) {
      const Term<T> term = merge.entries[row];
      return term.weight * estimate_inverse(root.below(term.pole));
    };
    T squares = 0;
    for_rows([&](int row) {
      const T value = entry(row);
      squares = fma(value, value, squares);
    });
    const T inverse = 1 / sqrt(sum_lanes<32>(squares));
    for_rows([&](int row) { column[row] = entry(row) * inverse; });
  });
}

}  // namespace

template <class T>
void Kernels<T>::merge(const Level<T>& level, void* stream) {
  const auto shape = [&](int lanes) {
    const std::int64_t threads = level.matrix.batch * level.matrix.n * lanes;
    return gpu::LaunchShape{static_cast<unsigned>(ceil_div(threads, kMergeThreads)), kMergeThreads};
  };
  deflate(level, stream);
  gpu::launch<roots_kernel<T>>(shape(1), stream, level);
  gpu::launch<weights_kernel<T>>(shape(1), stream, level);
  gpu::launch<vectors_kernel<T>>(shape(32), stream, level);
}

template void Kernels<float>::merge(const Level<float>&, void*);
template void Kernels<double>::merge(const Level<double>&, void*);

}  // namespace tilewright::spectral
