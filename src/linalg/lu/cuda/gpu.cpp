// Chooses LU's kernels, and shares out a batch whose workspace would be too large.
#include "linalg/triangular/cuda/gpu.hpp"

#include "linalg/lu/cuda/blocked.hpp"
#include "linalg/lu/kernels.hpp"
#include "linalg/operands.hpp"
#include "op/copy.hpp"

namespace tilewright::ops::gpu_lu {
namespace {

using namespace gpu::lu;
using gpu::Block;
using gpu::triangular::solve_in_place;
using linalg::narrowed;

// Scratch memory may exceed the size of the input by twice this, and a little.
constexpr std::int64_t kSpareBytes = 24 << 20;

enum class Path : std::uint8_t { Small, Resident, Blocked, Tall };

template <class T>
Queue queue_for(const Call& call, std::int64_t batch) {
  return Queue::of<T>(batch, call.target(), call.stream().handle);
}

int rows_of(const TensorView& stack) { return static_cast<int>(stack.shape[1]); }
int cols_of(const TensorView& stack) { return static_cast<int>(stack.shape[2]); }

const TensorView* pointer_to(const std::optional<TensorView>& view) {
  return view ? &*view : nullptr;
}

// It records the kernel too.
template <class T>
Path choose_path(const Call& call, const TensorView& a) {
  const int rows = rows_of(a), cols = cols_of(a);
  const bool is_small = std::max(rows, cols) <= kLargestSmall;
  if (is_small || is_resident<T>(a.shape[0], rows, cols, call.target())) {
    call.record(is_small ? "lu_warp" : "lu_resident", Tier::Simt, linalg::fma_type(a.dtype));
    return is_small ? Path::Small : Path::Resident;
  }
  const bool is_tall = rows > tallest_panel<T>(call.target());
  call.record(queue_for<T>(call, 1).template kernel<T>(is_tall ? "lu_tall" : "lu_blocked"));
  return is_tall ? Path::Tall : Path::Blocked;
}

// The factors of some neighbouring matrices of a stack.
template <class T>
struct Chunk {
  std::int64_t first;
  Block<T> lu;
  Pivoting pivoting;
  Queue queue;
};

// Factors a stack, as many matrices at a time as scratch memory has room for.
template <class T>
class Workspace {
 public:
  /// `home`, if there is one, is a row-major stack that takes the place of scratch memory.
  Workspace(const Call& call, const TensorView& a, Path path, const TensorView* home = nullptr)
      : call_(call), a_(a), home_(home), path_(path), rows_(rows_of(a)), cols_(cols_of(a)) {
    const int padded = round_up(cols_, 16 / sizeof(T));
    const bool pads =
        is_blocked() && std::int64_t{rows_} * (padded - cols_) * sizeof(T) <= kSpareBytes;
    pitch_ = pads ? padded : cols_;
    const std::int64_t candidates = path == Path::Tall ? kTallPanelBytes : 0;
    const std::int64_t entries = home != nullptr ? 0 : rows_ * pitch_;
    const std::int64_t steps = std::min(rows_, cols_), indices = rows_ + steps + 1;
    const std::int64_t each = candidates + entries * sizeof(T) + indices * sizeof(int);
    const std::int64_t budget = (home != nullptr ? 0 : a.numel() * sizeof(T)) + kSpareBytes;
    chunk_ = ceil_div(a.shape[0], ceil_div(a.shape[0], std::max<std::int64_t>(budget / each, 1)));

    const std::int64_t mailboxes = path == Path::Tall ? kMailboxBytes : 0;
    memory_ = call.scratch(mailboxes + chunk_ * each);
    entries_ = reinterpret_cast<T*>(memory_.data() + mailboxes + chunk_ * candidates);
    int* const order = reinterpret_cast<int*>(entries_ + chunk_ * entries);
    own_ = {.pivots = {order + rows_, indices, 1},
            .order = {order, indices, 1},
            .info = {order + rows_ + steps, indices, 1}};
  }

  /// Calls `use(chunk)` on each in turn. `pivots` and `info` may be null.
  template <class Use>
  void for_each_chunk(const TensorView* pivots, const TensorView* info, const Use& use) const {
    for (std::int64_t first = 0; first < a_.shape[0]; first += chunk_) {
      const Queue queue = queue_for<T>(call_, std::min(chunk_, a_.shape[0] - first));
      Pivoting pivoting = own_;
      if (pivots != nullptr) pivoting.pivots = Matrices<int>::of(pivots).from(first);
      if (info != nullptr) pivoting.info = Matrices<int>::of(info).from(first);
      use(Chunk<T>{first, factor(first, pivoting, queue), pivoting, queue});
    }
  }

 private:
  bool is_blocked() const { return path_ == Path::Blocked || path_ == Path::Tall; }

  Block<T> factor(std::int64_t first, const Pivoting& pivoting, const Queue& queue) const {
    const TensorView part = narrowed(a_, 0, first, queue.batch);
    const auto a = Matrices<T>::of(&part);
    if (!is_blocked()) {
      const Matrices<T> lu{entries_, rows_ * pitch_, 1, rows_};
      if (path_ == Path::Resident) {
        run_resident<T>({a, rows_, cols_, pivoting, lu}, queue);
      } else {
        run_small<T>({.a = a, .rows = rows_, .cols = cols_, .pivots = pivoting.pivots, .lu = lu},
                     queue);
      }
      return Block<T>::of(lu);
    }

    const TensorView work =
        home_ != nullptr
            ? narrowed(*home_, 0, first, queue.batch)
            : TensorView{
                  entries_, part.dtype, part.device, part.shape, {rows_ * pitch_, pitch_, 1}};
    const auto lu = Matrices<T>::of(&work);
    const auto shift = static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(a.data) -
                                                 reinterpret_cast<std::uintptr_t>(lu.data));
    const bool reads_a = path_ == Path::Blocked && shift % 16 == 0 && a.col_stride == 1 &&
                         a.row_stride == lu.row_stride &&
                         (queue.batch == 1 || a.batch_stride == lu.batch_stride);
    if (!reads_a) copy(call_, part, work);
    BlockedFactorization<T>{
        lu, rows_, cols_, pivoting, reads_a ? shift : 0, memory_.data(), call_.target(), queue}
        .run();
    return Block<T>::of(lu).with_rows_in(pivoting.order);
  }

  const Call& call_;
  const TensorView& a_;
  const TensorView* home_;
  Path path_;
  int rows_, cols_;
  std::int64_t pitch_, chunk_;
  Buffer memory_;
  T* entries_;
  Pivoting own_;
};

// Puts the rows of factors that lie in `lu` in their order, a piece at a time.
template <class T>
void reorder_in_place(const Call& call, const Chunk<T>& chunk, const TensorView& lu) {
  const std::int64_t rows = rows_of(lu), cols = cols_of(lu);
  const std::int64_t columns = std::max<std::int64_t>(kSpareBytes / (rows * sizeof(T)), 1);
  const std::int64_t width = std::min(columns, cols),
                     count = std::min(columns / width, chunk.queue.batch);
  Staging staging(call);
  const TensorView& room = linalg::allocate_matrices(staging, lu.dtype, {count, rows, width});
  for (std::int64_t first = 0; first < chunk.queue.batch; first += count) {
    const Queue queue = queue_for<T>(call, std::min(count, chunk.queue.batch - first));
    for (std::int64_t col = 0; col < cols; col += width) {
      const TensorView piece =
          narrowed(narrowed(room, 0, 0, queue.batch), 2, 0, std::min(width, cols - col));
      gather_rows(chunk.lu.matrix(first).from(0, col), Matrices<T>::of(&piece), rows_of(piece),
                  cols_of(piece), queue);
      copy(call, piece,
           narrowed(narrowed(lu, 0, chunk.first + first, queue.batch), 2, col, cols_of(piece)));
    }
  }
}

}  // namespace

void run(const Call& call, const LuProblem& problem) {
  with_real_type(problem.a.dtype, [&]<class T>(T) {
    const int rows = rows_of(problem.a), cols = cols_of(problem.a);
    const auto a = Matrices<T>::of(&problem.a), lu = Matrices<T>::of(&problem.lu);
    const auto pivots = Matrices<int>::of(&problem.pivots), info = Matrices<int>::of(&problem.info);
    const Queue queue = queue_for<T>(call, problem.a.shape[0]);
    const Path path = choose_path<T>(call, problem.a);
    if (path == Path::Small) {
      return run_small<T>(
          {.a = a, .rows = rows, .cols = cols, .pivots = pivots, .info = info, .lu = lu}, queue);
    }
    if (path == Path::Resident)
      return run_resident<T>({a, rows, cols, {pivots, {}, info}, lu}, queue);

    const bool is_row_major = lu.row_stride != 1;
    const Workspace<T> workspace(call, problem.a, path, is_row_major ? &problem.lu : nullptr);
    workspace.for_each_chunk(&problem.pivots, &problem.info, [&](const Chunk<T>& chunk) {
      if (is_row_major) return reorder_in_place(call, chunk, problem.lu);
      gather_rows(chunk.lu, lu.from(chunk.first), rows, cols, chunk.queue);
    });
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
    if (n <= kLargestSmall) {
      call.record("lu_warp", Tier::Simt, linalg::fma_type(factors.dtype));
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

    // The rows of b move before the solves. If the factors are transposed, those of x move after.
    Staging staging(call);
    const auto order = Matrices<int>::of(&staging.allocate(DType::Int32, {queue.batch, n}));
    order_from_pivots(pivots, order, n, /*inverse=*/transposed, queue);
    const TensorView& y =
        transposed ? linalg::allocate_matrices(staging, factors.dtype, problem.x.shape) : problem.x;
    if (!transposed) gather_rows(Block<T>::of(b).with_rows_in(order), x, n, sides, queue);
    gpu_triangular::substitute(
        call, {factors, transposed ? problem.b : y, y, /*upper=*/false, !transposed});
    gpu_triangular::substitute(call, {factors, y, y, /*upper=*/true, transposed});
    if (transposed) gather_rows(Block<T>::of(y).with_rows_in(order), x, n, sides, queue);
  });
}

void run(const Call& call, const SolveProblem& problem) {
  with_real_type(problem.a.dtype, [&]<class T>(T) {
    const int n = rows_of(problem.x), sides = cols_of(problem.x);
    const auto a = Matrices<T>::of(&problem.a), b = Matrices<T>::of(pointer_to(problem.b)),
               x = Matrices<T>::of(&problem.x);
    const auto info = Matrices<int>::of(&problem.info);
    const Queue queue = queue_for<T>(call, problem.a.shape[0]);
    const Path path = choose_path<T>(call, problem.a);
    if (path == Path::Small) {
      return run_small<T>(
          {.a = a, .rows = n, .cols = n, .info = info, .b = b, .x = x, .sides = sides}, queue);
    }
    if (path == Path::Resident && sides <= kMostResidentSides) {
      return run_resident<T>({a, n, n, {{}, {}, info}, {}, b, x, sides}, queue);
    }

    const Workspace<T> workspace(call, problem.a, path);
    workspace.for_each_chunk(nullptr, &problem.info, [&](const Chunk<T>& chunk) {
      const Matrices<int>& order = chunk.pivoting.order;
      const Matrices<T> part = x.from(chunk.first);
      gather_rows(Block<T>::of(b.from(chunk.first)).with_rows_in(order), part, n, sides,
                  chunk.queue);
      // With its columns in the order of its rows, a permutation is the identity again.
      const Block<T> plain = Block<T>::of(part);
      const Block<T> forward =
          problem.b ? plain : plain.transposed().with_rows_in(order).transposed();
      solve_in_place<T>({chunk.lu, forward, n, sides, /*upper=*/false, /*unitriangular=*/true,
                         /*b_is_lower=*/!problem.b},
                        chunk.queue);
      solve_in_place<T>({chunk.lu, plain, n, sides, /*upper=*/true, /*unitriangular=*/false},
                        chunk.queue);
    });
  });
}

void run(const Call& call, const DeterminantProblem& problem) {
  with_real_type(problem.a.dtype, [&]<class T>(T) {
    const auto value = Matrices<T>::of(&problem.value),
               sign = Matrices<T>::of(pointer_to(problem.sign));
    const Workspace<T> workspace(call, problem.a, choose_path<T>(call, problem.a));
    workspace.for_each_chunk(nullptr, nullptr, [&](const Chunk<T>& chunk) {
      multiply_pivots(chunk.lu, chunk.pivoting.pivots, rows_of(problem.a), value.from(chunk.first),
                      sign.from(chunk.first), chunk.queue);
    });
  });
}

}  // namespace tilewright::ops::gpu_lu
