// Chooses LU's kernels, and shares out a batch whose workspace would be too large.
//
// The blocked factorisation works on a row-major copy whose rows never move. It is recursive, as
// LAPACK's getrf2 is, so that most of the arithmetic is in a few deep updates.
#include "linalg/lu/cuda/kernels.hpp"
#include "linalg/lu/kernels.hpp"
#include "linalg/operands.hpp"
#include "op/copy.hpp"

namespace tilewright::ops::gpu_lu {
namespace {

using namespace gpu::lu;
using gpu::Block;
using gpu::triangular::kDeepestUpdate;
using gpu::triangular::solve_in_place;
using gpu::triangular::subtract_product;

// Scratch memory may exceed the size of the input by this much.
constexpr std::int64_t kSpareBytes = 48 << 20;

enum class Path : std::uint8_t { Small, Resident, Blocked };

template <class T>
Queue queue_for(const Call& call, std::int64_t batch) {
  return Queue::of<T>(batch, call.target(), call.stream().handle);
}

int rows_of(const TensorView& stack) { return static_cast<int>(stack.shape[1]); }
int cols_of(const TensorView& stack) { return static_cast<int>(stack.shape[2]); }

template <class T>
Path path_for(const Call& call, const TensorView& a) {
  if (std::max(rows_of(a), cols_of(a)) <= kLargestSmall) return Path::Small;
  return is_resident<T>(rows_of(a), cols_of(a), call.target()) ? Path::Resident : Path::Blocked;
}

template <class T>
void record(const Call& call, std::string_view kernel, bool has_products) {
  constexpr bool kIsFloat = std::is_same_v<T, float>;
  if (has_products && queue_for<T>(call, 1).on_tensor_cores) {
    return call.record(kernel, Tier::Sm80, kIsFloat ? KernelType::TF32_MMA : KernelType::FP64_MMA);
  }
  call.record(kernel, Tier::Simt, kIsFloat ? KernelType::FP32_FMA : KernelType::FP64_FMA);
}

template <class T>
void record_factoring(const Call& call, const TensorView& a, bool solves) {
  switch (path_for<T>(call, a)) {
    case Path::Small:
      return record<T>(call, "lu_warp", false);
    case Path::Resident:
      return record<T>(call, "lu_resident", solves);
    case Path::Blocked:
      return record<T>(
          call, rows_of(a) > tallest_panel<T>(call.target()) ? "lu_tall" : "lu_blocked", true);
  }
}

// Factors a stack in scratch memory, as many matrices at a time as that has room for.
template <class T>
class Workspace {
 public:
  Workspace(const Call& call, const TensorView& a)
      : call_(call), a_(a), rows_(rows_of(a)), cols_(cols_of(a)), path_(path_for<T>(call, a)) {
    // Rows start at a cache line where that costs little, and else at a vector.
    const std::int64_t batch = a.shape[0], input = std::int64_t{rows_} * cols_ * sizeof(T);
    const int line = round_up(cols_, (cols_ >= 512 ? 128 : 16) / sizeof(T));
    const bool pads = path_ == Path::Blocked &&
                      std::int64_t{rows_} * (line - cols_) * sizeof(T) <= kSpareBytes / 2;
    pitch_ = pads ? line : cols_;
    const bool is_tall = path_ == Path::Blocked && rows_ > tallest_panel<T>(call.target());
    const std::int64_t candidates = is_tall ? kTallPanelBytes : 0, entries = rows_ * pitch_;
    const std::int64_t indices = rows_ + steps() + 1;
    const std::int64_t each = candidates + entries * sizeof(T) + indices * sizeof(int);
    const std::int64_t most = std::max<std::int64_t>((batch * input + kSpareBytes) / each, 1);
    chunk_ = ceil_div(batch, ceil_div(batch, most));

    memory_ = call.scratch(chunk_ * each);
    T* const data = reinterpret_cast<T*>(memory_.data() + chunk_ * candidates);
    matrices_ = path_ == Path::Blocked ? Matrices<T>{data, entries, pitch_, 1}
                                       : Matrices<T>{data, entries, 1, rows_};
    int* const order = reinterpret_cast<int*>(data + chunk_ * entries);
    own_ = {.pivots = {order + rows_, indices, 1},
            .order = {order, indices, 1},
            .info = {order + rows_ + steps(), indices, 1}};
  }

  /// Calls `use(first, queue)` whenever the matrices from `first` on have been factored. `pivots`
  /// and `info` may be null.
  template <class Use>
  void for_each_chunk(const TensorView* pivots, const TensorView* info, const Use& use) {
    for (std::int64_t first = 0; first < a_.shape[0]; first += chunk_) {
      queue_ = queue_for<T>(call_, std::min(chunk_, a_.shape[0] - first));
      pivoting_ = {pivots != nullptr ? Matrices<int>::of(pivots).from(first) : own_.pivots,
                   own_.order, info != nullptr ? Matrices<int>::of(info).from(first) : own_.info};
      factor(linalg::narrowed(a_, 0, first, queue_.batch));
      use(first, queue_);
    }
  }

  const Pivoting& pivoting() const { return pivoting_; }

  Block<T> factors() const {
    const auto block = Block<T>::of(matrices_);
    return path_ == Path::Blocked ? block.with_rows_in(own_.order) : block;
  }

 private:
  int steps() const { return std::min(rows_, cols_); }

  void factor(const TensorView& part) {
    const auto a = Matrices<T>::of(&part);
    if (path_ == Path::Small) {
      return run_small<T>(
          {.a = a, .rows = rows_, .cols = cols_, .pivots = pivoting_.pivots, .lu = matrices_},
          queue_);
    }
    if (path_ == Path::Resident)
      return run_resident<T>({a, rows_, cols_, pivoting_, matrices_}, queue_);
    copy(
        call_, part,
        {matrices_.data, part.dtype, part.device, part.shape, {matrices_.batch_stride, pitch_, 1}});
    factor_columns(0, steps());
    if (cols_ > rows_) finish_rows(0, rows_, cols_);
  }

  // All the columns before `first` have been taken out of these.
  void factor_columns(int first, int last) const {
    const int count = last - first;
    if (count <= kPanelWidth) {
      const Panel<T> panel{matrices_, pivoting_, rows_, first, count};
      if (panel.height() > tallest_panel<T>(call_.target())) {
        return factor_tall_panel(panel, memory_.data(), queue_);
      }
      return factor_panel(panel, call_.target(), queue_);
    }
    const int middle = first + std::min<int>(std::bit_floor(count - 1U),
                                             gpu::triangular::tuning("BLOCK", kDeepestUpdate));
    factor_columns(first, middle);
    finish_rows(first, middle, last);
    const Block<T> lu = factors();
    subtract_product<T>({lu.from(middle, first), lu.from(first, middle), lu.from(middle, middle),
                         rows_ - middle, last - middle, middle - first},
                        queue_);
    factor_columns(middle, last);
  }

  // U's rows [first, middle), in the columns [middle, last).
  void finish_rows(int first, int middle, int last) const {
    const Block<T> lu = factors();
    solve_in_place<T>({lu.from(first, first), lu.from(first, middle), middle - first, last - middle,
                       /*upper=*/false, /*unitriangular=*/true},
                      queue_);
  }

  const Call& call_;
  const TensorView& a_;
  int rows_, cols_;
  Path path_;
  std::int64_t pitch_, chunk_;
  Buffer memory_;
  Matrices<T> matrices_;
  Pivoting own_, pivoting_;
  Queue queue_{};
};

}  // namespace

void run(const Call& call, const LuProblem& problem) {
  with_real_type(problem.a.dtype, [&]<class T>(T) {
    const int rows = rows_of(problem.a), cols = cols_of(problem.a);
    const auto a = Matrices<T>::of(&problem.a), lu = Matrices<T>::of(&problem.lu);
    const auto pivots = Matrices<int>::of(&problem.pivots), info = Matrices<int>::of(&problem.info);
    const Queue all = queue_for<T>(call, problem.a.shape[0]);
    record_factoring<T>(call, problem.a, /*solves=*/false);
    switch (path_for<T>(call, problem.a)) {
      case Path::Small:
        return run_small<T>(
            {.a = a, .rows = rows, .cols = cols, .pivots = pivots, .info = info, .lu = lu}, all);
      case Path::Resident:
        return run_resident<T>({a, rows, cols, {pivots, {}, info}, lu}, all);
      case Path::Blocked:
        Workspace<T> workspace(call, problem.a);
        workspace.for_each_chunk(
            &problem.pivots, &problem.info, [&](std::int64_t first, const Queue& queue) {
              gather_rows(workspace.factors(), lu.from(first), rows, cols, queue);
            });
    }
  });
}

void run(const Call& call, const LuSolveProblem& problem) {
  with_real_type(problem.lu.dtype, [&]<class T>(T) {
    const int n = rows_of(problem.x), sides = cols_of(problem.x);
    const bool transposed = problem.transposed;
    const TensorView factors = transposed ? problem.lu.transposed() : problem.lu;
    const auto b = Matrices<T>::of(&problem.b), x = Matrices<T>::of(&problem.x);
    const auto pivots = Matrices<int>::of(&problem.pivots);
    const Queue queue = queue_for<T>(call, problem.x.shape[0]);
    record<T>(call, n <= kLargestSmall ? "lu_warp" : "lu_substitute", n > kLargestSmall);
    if (n <= kLargestSmall) {
      return run_small<T>({.a = Matrices<T>::of(&factors),
                           .rows = n,
                           .cols = n,
                           .is_factored = true,
                           .pivots = pivots,
                           .b = b,
                           .x = x,
                           .sides = sides,
                           .transposed = transposed},
                          queue);
    }

    // The rows of b move before the solves, or if the factors are transposed, those of x after
    // them.
    Staging staging(call);
    const auto order = Matrices<int>::of(&staging.allocate(DType::Int32, {queue.batch, n}));
    order_from_pivots(pivots, order, n, /*inverse=*/transposed, queue);
    const Matrices<T> y =
        transposed ? Matrices<T>::of(&staging.copy_in(problem.b, column_major(problem.b.shape)))
                   : x;
    if (!transposed) gather_rows(Block<T>::of(b).with_rows_in(order), x, n, sides, queue);
    for (const bool upper : {false, true}) {
      solve_in_place<T>({Block<T>::of(factors), Block<T>::of(y), n, sides, upper,
                         /*unitriangular=*/upper == transposed},
                        queue);
    }
    if (transposed) gather_rows(Block<T>::of(y).with_rows_in(order), x, n, sides, queue);
  });
}

void run(const Call& call, const SolveProblem& problem) {
  with_real_type(problem.a.dtype, [&]<class T>(T) {
    const int n = rows_of(problem.x), sides = cols_of(problem.x);
    const auto b = Matrices<T>::of(problem.b ? &*problem.b : nullptr),
               x = Matrices<T>::of(&problem.x);
    record_factoring<T>(call, problem.a, /*solves=*/true);
    if (n <= kLargestSmall) {
      return run_small<T>({.a = Matrices<T>::of(&problem.a),
                           .rows = n,
                           .cols = n,
                           .info = Matrices<int>::of(&problem.info),
                           .b = b,
                           .x = x,
                           .sides = sides},
                          queue_for<T>(call, problem.a.shape[0]));
    }
    if (problem.b && sides <= kMostResidentSides &&
        path_for<T>(call, problem.a) == Path::Resident) {
      return run_resident<T>({.a = Matrices<T>::of(&problem.a),
                              .rows = n,
                              .cols = n,
                              .pivoting = {{}, {}, Matrices<int>::of(&problem.info)},
                              .b = b,
                              .x = x,
                              .sides = sides},
                             queue_for<T>(call, problem.a.shape[0]));
    }
    Workspace<T> workspace(call, problem.a);
    workspace.for_each_chunk(nullptr, &problem.info, [&](std::int64_t first, const Queue& queue) {
      const Matrices<int>& order = workspace.pivoting().order;
      gather_rows(Block<T>::of(b.from(first)).with_rows_in(order), x.from(first), n, sides, queue);
      // With its columns in the order of its rows, a permutation is the identity again.
      const Block<T> lu = workspace.factors(), plain = Block<T>::of(x.from(first));
      const Block<T> forward =
          problem.b ? plain : plain.transposed().with_rows_in(order).transposed();
      solve_in_place<T>({lu, forward, n, sides, /*upper=*/false, /*unitriangular=*/true,
                         /*b_is_lower=*/!problem.b},
                        queue);
      solve_in_place<T>({lu, plain, n, sides, /*upper=*/true, /*unitriangular=*/false}, queue);
    });
  });
}

void run(const Call& call, const DeterminantProblem& problem) {
  with_real_type(problem.a.dtype, [&]<class T>(T) {
    const auto value = Matrices<T>::of(&problem.value);
    const auto sign = Matrices<T>::of(problem.sign ? &*problem.sign : nullptr);
    record_factoring<T>(call, problem.a, /*solves=*/false);
    Workspace<T> workspace(call, problem.a);
    workspace.for_each_chunk(nullptr, nullptr, [&](std::int64_t first, const Queue& queue) {
      multiply_pivots(workspace.factors(), workspace.pivoting().pivots, rows_of(problem.a),
                      value.from(first), sign.from(first), queue);
    });
  });
}

}  // namespace tilewright::ops::gpu_lu
