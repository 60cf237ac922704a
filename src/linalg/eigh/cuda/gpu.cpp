// A small matrix takes one kernel. A larger one is reduced to tridiagonal form, that is solved by
// divide and conquer, and QR's kernels apply the reduction's reflectors to its eigenvectors.
#include "linalg/eigh/cuda/gpu.hpp"

#include <algorithm>

#include "linalg/cuda/peaks.hpp"
#include "linalg/eigh/cuda/kernels.hpp"
#include "linalg/operands.hpp"
#include "linalg/products.hpp"
#include "linalg/steps.hpp"
#include "op/copy.hpp"

namespace tilewright::ops::gpu_eigh {
namespace {

using namespace linalg;
using namespace spectral;

// One allocation for several arrays.
class Arena {
 public:
  template <class Element>
  void reserve(Element*& array, std::int64_t count) {
    arrays_.emplace_back(reinterpret_cast<void**>(&array), bytes_);
    bytes_ += round_up(count * sizeof(Element), 256);
  }

  void allocate(const Call& call) {
    memory_.emplace(call.scratch(bytes_));
    for (const auto& [array, offset] : arrays_) *array = memory_->data() + offset;
  }

 private:
  std::vector<std::pair<void**, std::size_t>> arrays_;
  std::size_t bytes_ = 0;
  std::optional<Buffer> memory_;
};

template <class T>
class Solver {
 public:
  Solver(const Call& call, const TensorView& a) : call_(call), staging_(call), a_(a) {
    // A broadcast operand whose triangle is too large to copy is refused before it is read.
    Staging(call).allocate(a.dtype, {a.shape[0], a.shape[1], a.shape[1] / 2});
    const TensorView& peaks = staging_.allocate(a.dtype, {a.shape[0]});
    gpu::find_peaks(call, a, gpu::Entries::Lower, peaks);
    matrix_ = {a.shape[0], static_cast<int>(a.shape[1]), static_cast<T*>(peaks.data)};
    for (T** array : {&matrix_.diagonal, &matrix_.off, &values_}) arena_.reserve(*array, rows());
    arena_.allocate(call);
  }

  void find_values(const TensorView& values) {
    reduce({}, {});
    Kernels<T>::bisect(matrix_, values_, stream());
    Kernels<T>::finish(matrix_, values_, Matrices<T>::of(&values), {}, stream());
  }

  void find_pairs(const TensorView& values, const TensorView& vectors) {
    const TensorView& h = allocate_matrices(staging_, a_.dtype, a_.shape);
    const TensorView& tau = allocate_matrices(staging_, a_.dtype, values.shape);
    reduce(Matrices<T>::of(&h), Matrices<T>::of(&tau));
    divide_and_conquer(vectors);
    Kernels<T>::finish(matrix_, values_, Matrices<T>::of(&values), Matrices<T>::of(&tau), stream());
    apply_q(call_, h, tau, vectors, false);
  }

 private:
  void* stream() const { return call_.stream().handle; }
  std::int64_t rows() const { return matrix_.batch * matrix_.n; }

  void reduce(const Matrices<T>& h, const Matrices<T>& tau) const {
    const std::vector<Stage> stages =
        plan_reduction(matrix_.batch, matrix_.n, sizeof(T), call_.target());
    const auto posted_words = [](const Stage& stage) {
      return stage.groups * stage.posted_elements() * std::int64_t{sizeof(T) / 4};
    };
    std::int64_t posted = 0, spilled = 0;
    for (const Stage& stage : stages) {
      posted = std::max(posted, posted_words(stage));
      spilled = std::max(spilled, stage.groups * stage.spilled_elements());
    }
    const int blocks = stages.front().from;
    Reduction<T> reduction{matrix_, h, tau};
    Arena arena;
    arena.reserve(reduction.tiles, matrix_.batch * tile_count(blocks) * kTile);
    arena.reserve(reduction.carried, matrix_.batch * 3 * blocks * kSide);
    arena.reserve(reduction.spilled, spilled);
    arena.reserve(reduction.posted, posted);
    arena.allocate(call_);

    Kernels<T>::pack(Matrices<T>::of(&a_), reduction, stream());
    for (const Stage& stage : stages) {
      if (const std::int64_t words = posted_words(stage)) {
        fill(call_, TensorView::contiguous(reduction.posted, DType::Int64, {words}, a_.device), 0);
      }
      Kernels<T>::reduce(reduction, stage, stream());
    }
  }

  // Row-major, [batch, n, side].
  TensorView allocate_pieces(std::optional<Buffer>& memory, std::int64_t side) const {
    const std::int64_t pitch = round_up(side, 4);
    memory.emplace(call_.scratch(rows() * pitch * sizeof(T)));
    return {memory->data(),
            a_.dtype,
            a_.device,
            {matrix_.batch, matrix_.n, side},
            {matrix_.n * pitch, pitch, 1}};
  }

  void divide_and_conquer(const TensorView& result) const {
    const int n = matrix_.n;
    Level<T> level{.matrix = matrix_, .half = leaf_size(n), .values = values_};
    Arena arena;
    arena.reserve(level.summaries, matrix_.batch * level.merges());
    arena.reserve(level.rows, rows());
    arena.reserve(level.terms, rows());
    arena.reserve(level.entries, rows());
    arena.reserve(level.roots, rows());
    arena.reserve(level.order, rows());
    arena.allocate(call_);

    std::optional<Buffer> memories[2];
    TensorView pieces = allocate_pieces(memories[0], level.half);
    level.vectors = Matrices<T>::of(&pieces);
    Kernels<T>::diagonalize_leaves(level, stream());
    for (int turn = 1; level.half < n; level.half *= 2, turn ^= 1) {
      const int side = std::min(2 * level.half, n);
      std::optional<Buffer> memory;
      const TensorView mixing = allocate_pieces(memory, side).transposed();
      level.vectors = Matrices<T>::of(&pieces), level.mixing = Matrices<T>::of(&mixing);
      Kernels<T>::merge(level, stream());

      memories[turn].reset();
      const TensorView merged = side == n ? result : allocate_pieces(memories[turn], side);
      const int whole = n / (2 * level.half), rest = n % (2 * level.half);
      mix(pieces, mixing, merged, 0, whole, 2 * level.half);
      mix(pieces, mixing, merged, n - rest, rest > 0, rest);
      pieces = merged;
    }
  }

  // For `count` merges of `size` rows from row `first` on: each half's vectors times its rows of
  // the mixing matrix.
  void mix(const TensorView& pieces, const TensorView& mixing, const TensorView& merged, int first,
           int count, int size) const {
    const auto each_merge = [&](const TensorView& view, int row, int rows, int col, int cols) {
      TensorView part = narrowed(narrowed(view, 1, first + row, rows), 2, col, cols);
      part.shape = {matrix_.batch, count, rows, cols};
      part.strides = {view.strides[0], size * view.strides[1], view.strides[1], view.strides[2]};
      return part;
    };
    const int half = static_cast<int>(pieces.shape[2]);
    for (int row = 0; count > 0 && row < size; row += half) {
      const int rows = std::min(half, size - row);
      multiply(call_, each_merge(pieces, row, rows, 0, rows),
               each_merge(mixing.transposed(), 0, size, row, rows).transposed(),
               each_merge(merged, row, rows, 0, size));
    }
  }

  const Call& call_;
  Staging staging_;
  const TensorView& a_;
  Arena arena_;
  Tridiagonal<T> matrix_;
  T* values_ = nullptr;  // scaled
};

}  // namespace

void diagonalize(const Call& call, const TensorView& a, const TensorView& values,
                 const TensorView* vectors) {
  const std::int64_t n = a.shape[1];
  // A lone warp is slower over a matrix than divide and conquer, and than bisection in any batch.
  const bool is_medium = n > kSide && n <= kLargestMedium && vectors != nullptr &&
                         a.shape[0] >= std::int64_t{4} * call.target().sm_count;
  const KernelInfo kernel{n <= kSide  ? "eigh_small"
                          : is_medium ? "eigh_medium"
                          : vectors   ? "eigh_divide"
                                      : "eigh_bisect",
                          Tier::Simt, fma_type(a.dtype)};
  with_real_type(a.dtype, [&]<class T>(T) {
    const SmallProblem<T> whole{a.shape[0], static_cast<int>(n), Matrices<T>::of(&a),
                                Matrices<T>::of(&values), Matrices<T>::of(vectors)};
    if (n <= kSide) return Kernels<T>::diagonalize_small(whole, call.stream().handle);
    if (is_medium) return Kernels<T>::diagonalize_medium(whole, call.stream().handle);
    Solver<T> solver(call, a);
    vectors != nullptr ? solver.find_pairs(values, *vectors) : solver.find_values(values);
  });
  call.record(kernel);
}

}  // namespace tilewright::ops::gpu_eigh
