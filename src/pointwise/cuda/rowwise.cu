// Softmax and the norms. A group of threads holds a row in registers, so it is read once and
// written once. A row too long for that is cut into segments, which are read a second time once
// their summaries have been merged.
#include "device/launch.cuh"
#include "device/reduce.cuh"
#include "pointwise/cuda/kernels.hpp"
#include "pointwise/math.hpp"

namespace tilewright::gpu {
namespace {

constexpr int kLargestGroup = 1024;
constexpr int kSegmentThreads = 256;  // Several to an SM, so that one loads while another reduces.

/// The vectors that a thread holds. Their values take at most half of the 64 registers that a
/// thread of the largest group can have.
constexpr int kSlots = 4;

enum class Pass : std::uint8_t { WholeRows, SummariseSegments, FinishSegments };

template <class T>
struct RowPlan {
  RowVectors<kVectorWidth<T>> row_vectors;
  dim3 block;
  int vectors_per_segment;
  std::int64_t segments_per_row;

  explicit RowPlan(const RowProblem& problem)
      : row_vectors(static_cast<T*>(problem.out), problem.nest) {
    const std::int64_t threads = ceil_div(row_vectors.per_row, kSlots);
    block = block_of_groups(threads <= kLargestGroup ? static_cast<unsigned>(threads)
                                                     : kSegmentThreads);
    vectors_per_segment = static_cast<int>(block.x) * kSlots;
    segments_per_row = ceil_div(row_vectors.per_row, vectors_per_segment);
  }
};

template <class T>
struct RowArguments {
  T* out;
  const T* x;
  const T* gamma;
  const T* beta;
  const T* residual;
  Wide<T> eps;
  Wide<T> gamma_offset;
  RowSummary<Wide<T>>* summaries;  ///< one for each segment
  Pass pass;
  RowPlan<T> plan;
  Chunks<2> segments;
};

/// The part of a segment that one thread holds: a vector in each of its slots. `kAligned` promises
/// that every vector is whole and aligned, which saves a quarter of a kernel's instructions.
template <class T, bool kAligned>
class ThreadSlice {
 public:
  static constexpr int kWidth = kVectorWidth<T>;

  TW_DEVICE ThreadSlice(const RowPlan<T>& plan, std::int64_t segment, const T* out_row,
                        std::int64_t row_length)
      : step_(static_cast<int>(blockDim.x) * kWidth) {
    const std::int64_t vector = segment * plan.vectors_per_segment;
    const std::int64_t start =
        kAligned ? vector * kWidth : plan.row_vectors.start_of(vector, out_row);
    const std::int64_t end = min(start + plan.vectors_per_segment * kWidth, row_length);
    origin_ = kAligned ? start : max(start, std::int64_t{0});
    length_ = max(static_cast<int>(end - origin_), 0);
    first_ = static_cast<int>(start - origin_) + static_cast<int>(threadIdx.x) * kWidth;
  }

  /// The elements of the whole segment.
  TW_DEVICE int length() const { return length_; }

  /// Calls `body(slot)` for each slot that the segment reaches.
  template <class Body>
  TW_DEVICE void for_each_slot(const Body& body) const {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      if (first_ + slot * step_ < length_) body(slot);
    }
  }

  TW_DEVICE Words<kVectorBytes> load(const T* row, int slot, T padding = T{}) const {
    const T* first = row + (origin_ + first_) + slot * step_;
    if constexpr (kAligned) {
      return load_aligned<kWidth>(first);
    } else {
      return gpu::load(first, 1, mask(slot), padding);
    }
  }

  TW_DEVICE void store(T* row, int slot, const Packed<T, kWidth>& vector) const {
    T* first = row + (origin_ + first_) + slot * step_;
    if constexpr (kAligned) {
      store_aligned(first, vector);
    } else {
      gpu::store(first, 1, mask(slot), vector);
    }
  }

  TW_DEVICE void clear_padding(int slot, Packed<Wide<T>, kWidth>& values) const {
    if (mask(slot).all()) return;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) values[i] = mask(slot)[i] ? values[i] : 0;
  }

 private:
  TW_DEVICE Mask<kWidth> mask(int slot) const { return {first_ + slot * step_, length_}; }

  int step_;
  std::int64_t origin_;  // the segment's first element, in its row
  int length_;
  int first_;  // this thread's first element, in the segment
};

template <class Op, class T, bool kAligned>
__global__ void __launch_bounds__(kLargestGroup)
    row_kernel(const __grid_constant__ RowArguments<T> arguments) {
  using F = Wide<T>;
  using Reducer = typename Op::Reducer;
  using Sums = Packed<F, 2>;
  constexpr int kWidth = kVectorWidth<T>;
  const auto& segments = arguments.segments;
  const Pass pass = arguments.pass;
  wait_for_previous_kernel();

  // Groups past the last row hold nothing, but stay for the shuffles.
  const std::int64_t index = std::int64_t{blockIdx.x} * blockDim.y + threadIdx.y;
  const auto place = segments.locate(min(index, segments.count - 1));
  T* const out = arguments.out + place.row_start[0];
  const T* const x = arguments.x + place.row_start[1];
  const ThreadSlice<T, kAligned> mine(arguments.plan, place.chunk, out,
                                      index < segments.count ? segments.length : 0);

  Words<kVectorBytes> loaded[kSlots];
  mine.for_each_slot(
      [&](int slot) { loaded[slot] = mine.load(x, slot, static_cast<T>(Reducer::kIdentity)); });

  Packed<F, kWidth> values[kSlots];
  F reduced = Reducer::kIdentity;
  mine.for_each_slot([&](int slot) {
    values[slot] = widen<T>(loaded[slot]);
#pragma unroll
    for (const F value : values[slot].values) reduced = Reducer{}(reduced, value);
  });

  RowSummary<F> summary{static_cast<F>(mine.length())};
  if (pass == Pass::FinishSegments) {
    summary = arguments.summaries[index - place.chunk];
  } else if constexpr (Op::kOp != RowOp::RmsNorm) {
    summary.centre =
        Op::centre(group_all_reduce(reduced, Reducer::kIdentity, Reducer{}), summary.count);
  }

  Sums sums{};
  mine.for_each_slot([&](int slot) {
#pragma unroll
    for (F& value : values[slot].values) value = Op::term(value - summary.centre);
    // The padding of the others has terms of 0 already.
    if constexpr (Op::kOp == RowOp::LayerNorm && !kAligned) mine.clear_padding(slot, values[slot]);
#pragma unroll
    for (const F term : values[slot].values) {
      sums[0] += term;
      if constexpr (Op::kOp != RowOp::Softmax) sums[1] += term * term;
    }
  });

  if (pass != Pass::FinishSegments) {
    sums = group_all_reduce(sums, Sums{},
                            [](Sums a, Sums b) { return Sums{a[0] + b[0], a[1] + b[1]}; });
    summary.sum = sums[0];
    summary.sum_of_squares = sums[1];
  }
  if (pass == Pass::SummariseSegments) {
    if (threadIdx.x == 0) arguments.summaries[index] = summary;
    return;
  }

  const Affine<F> affine = Op::finish(summary, arguments.eps);
  mine.for_each_slot([&](int slot) {
    auto& result = values[slot];
#pragma unroll
    for (F& value : result.values) value = value * affine.scale + affine.shift;
    if constexpr (Op::kOp == RowOp::LayerNorm) {
      const Words<kVectorBytes> weights[] = {mine.load(arguments.gamma, slot),
                                             mine.load(arguments.beta, slot)};
      const auto gamma = widen<T>(weights[0]);
      const auto beta = widen<T>(weights[1]);
#pragma unroll
      for (int i = 0; i < kWidth; ++i) result[i] = result[i] * gamma[i] + beta[i];
    } else if constexpr (Op::kOp == RowOp::RmsNorm) {
      const auto gamma = widen<T>(mine.load(arguments.gamma, slot));
#pragma unroll
      for (int i = 0; i < kWidth; ++i) result[i] *= gamma[i] + arguments.gamma_offset;
      if (arguments.residual != nullptr) {
        const auto residual = widen<T>(mine.load(arguments.residual + place.row_start[0], slot));
#pragma unroll
        for (int i = 0; i < kWidth; ++i) result[i] += residual[i];
      }
    }
    mine.store(out, slot, narrow<T>(result));
  });
}

/// A block for each row, whose summary replaces that of its first segment.
template <class Op, class F>
__global__ void __launch_bounds__(kSegmentThreads, 1)
    merge_kernel(RowSummary<F>* summaries, std::int64_t segments_per_row) {
  wait_for_previous_kernel();
  summaries += blockIdx.x * segments_per_row;
  RowSummary<F> row;
  for (std::int64_t segment = threadIdx.x; segment < segments_per_row; segment += kSegmentThreads) {
    row = Op::merge(row, summaries[segment]);
  }
  row = group_all_reduce(row, RowSummary<F>{}, [](auto a, auto b) { return Op::merge(a, b); });
  if (threadIdx.x == 0) summaries[0] = row;
}

template <class T>
bool is_aligned(const RowProblem& problem) {
  constexpr int kWidth = kVectorWidth<T>;
  const auto rows_aligned = [&](const void* data, int operand) {
    return has_aligned_inner_rows<kWidth>(static_cast<const T*>(data), problem.nest, operand);
  };
  return problem.nest.inner().size % kWidth == 0 && rows_aligned(problem.out, 0) &&
         rows_aligned(problem.x, 1) &&
         misalignment<kWidth>(static_cast<const T*>(problem.gamma)) == 0 &&
         misalignment<kWidth>(static_cast<const T*>(problem.beta)) == 0 &&
         misalignment<kWidth>(static_cast<const T*>(problem.residual)) == 0;
}

template <class Op, class T, bool kAligned>
void launch_rows(const RowProblem& problem, void* scratch, void* stream) {
  const RowPlan<T> plan(problem);
  RowArguments<T> arguments{.out = static_cast<T*>(problem.out),
                            .x = static_cast<const T*>(problem.x),
                            .gamma = static_cast<const T*>(problem.gamma),
                            .beta = static_cast<const T*>(problem.beta),
                            .residual = static_cast<const T*>(problem.residual),
                            .eps = static_cast<Wide<T>>(problem.eps),
                            .gamma_offset = static_cast<Wide<T>>(problem.gamma_offset),
                            .summaries = static_cast<RowSummary<Wide<T>>*>(scratch),
                            .pass = Pass::WholeRows,
                            .plan = plan,
                            .segments = {problem.nest, plan.segments_per_row}};
  const LaunchShape shape{grid_size(ceil_div(arguments.segments.count, plan.block.y)), plan.block};
  if (plan.segments_per_row > 1) {
    const unsigned rows = grid_size(arguments.segments.count / plan.segments_per_row);
    arguments.pass = Pass::SummariseSegments;
    launch<row_kernel<Op, T, kAligned>>(shape, stream, arguments);
    launch<merge_kernel<Op, Wide<T>>>({rows, kSegmentThreads}, stream, arguments.summaries,
                                      plan.segments_per_row);
    arguments.pass = Pass::FinishSegments;
  }
  launch<row_kernel<Op, T, kAligned>>(shape, stream, arguments);
}

}  // namespace

std::size_t scratch_bytes_for(const RowProblem& problem) {
  std::size_t bytes = 0;
  with_floating_type(problem.dtype, [&]<class T>(T) {
    const std::int64_t segments = RowPlan<T>(problem).segments_per_row;
    const std::int64_t rows = problem.nest.count() / problem.nest.inner().size;
    if (segments > 1) bytes = rows * segments * sizeof(RowSummary<Wide<T>>);
  });
  return bytes;
}

void run(const RowProblem& problem, void* scratch, void* stream) {
  with_floating_type(problem.dtype, [&]<class T>(T) {
    with_row_op<T, Wide<T>>(problem.op, [&]<class Op>(Op) {
      if (is_aligned<T>(problem)) {
        launch_rows<Op, T, true>(problem, scratch, stream);
      } else {
        launch_rows<Op, T, false>(problem, scratch, stream);
      }
    });
  });
}

}  // namespace tilewright::gpu
