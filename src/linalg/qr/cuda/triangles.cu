// The lesser kernels: T from stored reflectors, long sums of squares, and results from h.
#include <type_traits>

#include "device/launch.cuh"
#include "linalg/qr/cuda/compact_wy.cuh"

namespace tilewright::householder {
namespace {

constexpr int kTriangleWarps = 8;
constexpr int kTriangleThreads = 32 * kTriangleWarps;
constexpr int kExtractRows = 512;

// A sum of many terms, to the precision of T. Where rows repeat, so do their rounding errors, and a
// plain sum would drift in proportion to its length.
template <class T>
class LongSum {
 public:
  TW_DEVICE void operator+=(double term) {
    const double next = sum_ + term;
    if constexpr (std::is_same_v<T, double>) {
      const double added = next - sum_;
      lost_ += (sum_ - (next - added)) + (term - added);
    }
    sum_ = next;
  }

  TW_DEVICE double value() const { return sum_ + lost_; }

 private:
  double sum_ = 0, lost_ = 0;
};

// One CTA's rows of one panel's V.T V. A thread has four entries, and the rows pass in squares.
template <class T>
__global__ void __launch_bounds__(kTriangleThreads) gram_kernel(const Triangles<T> problem) {
  __shared__ Square<T> slab;
  gpu::wait_for_previous_kernel();
  const unsigned parts = ceil_div(problem.rows, problem.gram_rows);
  const unsigned panels = ceil_div(problem.reflectors, kWidth);
  const int corner = blockIdx.x / parts % panels * kWidth;
  const Window<T> v{problem.v.from(blockIdx.x / parts / panels, corner, corner),
                    problem.rows - corner, problem.reflectors - corner};
  const int begin = blockIdx.x % parts * problem.gram_rows;
  const int end = min(begin + problem.gram_rows, v.rows);
  const auto read = [&](int row) {
    Quad<T> entries;
#pragma unroll
    for (int j = 0; j < 4; ++j)
      entries[j] = v.read_reflector(row + lane_index(), threadIdx.x / 32 * 4 + j);
    return entries;
  };

  LongSum<T> totals[4];
  Quad<T> entries = read(begin);
  for (int row = begin; row < end; row += kWidth) {
    quad_at(slab[lane_index()][threadIdx.x / 32 * 4]) = entries;
    __syncthreads();
    entries = read(row + kWidth);
    Quad<T> sums{};
#pragma unroll
    for (int k = 0; k < kWidth; ++k) {
      sums.add_scaled(quad_at(slab[k][threadIdx.x % 8 * 4]), slab[k][threadIdx.x / 8]);
    }
#pragma unroll
    for (int j = 0; j < 4; ++j) totals[j] += sums[j];
    __syncthreads();
  }
  T* const out = (parts > 1 ? problem.grams : problem.t.data) + std::int64_t{blockIdx.x} * kSquare +
                 4 * threadIdx.x;
#pragma unroll
  for (int j = 0; j < 4; ++j) out[j] = static_cast<T>(totals[j].value());
}

// A CTA turns a panel's V.T V into its T, in place.
template <class T>
__global__ void __launch_bounds__(kTriangleThreads) triangle_kernel(const Triangles<T> problem) {
  __shared__ Square<T> gram;
  gpu::wait_for_previous_kernel();
  const unsigned panels = ceil_div(problem.reflectors, kWidth);
  const int matrix = blockIdx.x / panels, corner = blockIdx.x % panels * kWidth;
  T* const square = problem.t.from(matrix, corner).data;
  gram.quad(threadIdx.x) = quad_at(square[4 * threadIdx.x]);
  const T tau =
      Window<T>{problem.tau.from(matrix), problem.reflectors, 1}.read(corner + lane_index(), 0);
  __syncthreads();
  const int first_row = 4 * warp_index();
  store_triangle_rows(square, first_row, triangle_rows(first_row, gram, tau));
}

// A CTA to each row of a run's squares.
template <class T>
__global__ void __launch_bounds__(kTriangleThreads)
    sum_kernel(T* sums, int spacing, const T* squares, int length) {
  __shared__ double partials[kTriangleWarps][kWidth];
  gpu::wait_for_previous_kernel();
  const T* const first = squares + std::int64_t{blockIdx.x / kWidth} * length * kSquare +
                         blockIdx.x % kWidth * kWidth + lane_index();
  const int warp = warp_index();
  LongSum<T> sum;
#pragma unroll 16
  for (int i = warp; i < length; i += kTriangleWarps) sum += first[std::int64_t{i} * kSquare];
  partials[warp][lane_index()] = sum.value();
  __syncthreads();
  if (warp != 0) return;
  for (int i = 1; i < kTriangleWarps; ++i) sum += partials[i][lane_index()];
  const std::int64_t square = std::int64_t{blockIdx.x / kWidth} * spacing;
  sums[square * kSquare + blockIdx.x % kWidth * kWidth + lane_index()] =
      static_cast<T>(sum.value());
}

// A CTA to kExtractRows rows of a tile of columns. A warp takes four of the columns, a row in each
// lane. The rows are rotated so that its stores fill whole sectors, at any alignment.
template <class T>
__global__ void __launch_bounds__(kTriangleThreads) extract_kernel(const Extraction<T> problem) {
  gpu::wait_for_previous_kernel();
  const unsigned parts = ceil_div(problem.rows, kExtractRows);
  const unsigned tiles = ceil_div(problem.cols, kWidth), matrix = blockIdx.x / parts / tiles;
  const int first_col = blockIdx.x / parts % tiles * kWidth + warp_index() * 4;
  const int begin = blockIdx.x % parts * kExtractRows;
  const int end = min(begin + kExtractRows, problem.rows);
  const Window<T> h{problem.h.from(matrix), end, problem.cols};
  const Matrices<T> out = problem.out.from(matrix);

  const int span = round_up(end - begin, 128);
  const auto row_of = [&](int place, int col) {
    const auto address = reinterpret_cast<std::uintptr_t>(&out(begin, col));
    place += static_cast<int>(-address % 32 / sizeof(T));
    return begin + (place < span ? place : place - span);
  };
  for (int first = lane_index(); first < span; first += 128) {
    T values[16];
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int col = first_col + i / 4, row = row_of(first + i % 4 * 32, col);
      values[i] = problem.upper && row > col ? 0 : h.read(row, col);
    }
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int col = first_col + i / 4, row = row_of(first + i % 4 * 32, col);
      if (row < end && col < problem.cols) out(row, col) = values[i];
    }
  }
}

}  // namespace

template <class T>
void Kernels<T>::build_triangles(const Triangles<T>& problem, void* stream) {
  const auto panels = static_cast<unsigned>(problem.batch * ceil_div(problem.reflectors, kWidth));
  const int parts = ceil_div(problem.rows, problem.gram_rows);
  gpu::launch<gram_kernel<T>>({panels * parts, kTriangleThreads}, stream, problem);
  if (parts > 1) sum_squares(problem.t.data, 1, problem.grams, panels, parts, stream);
  gpu::launch<triangle_kernel<T>>({panels, kTriangleThreads}, stream, problem);
}

template <class T>
void Kernels<T>::sum_squares(T* sums, int spacing, const T* squares, std::int64_t runs, int length,
                             void* stream) {
  gpu::launch<sum_kernel<T>>({static_cast<unsigned>(runs * kWidth), kTriangleThreads}, stream, sums,
                             spacing, squares, length);
}

template <class T>
void Kernels<T>::extract(const Extraction<T>& problem, void* stream) {
  const std::int64_t tiles = problem.batch * ceil_div(problem.cols, kWidth);
  const auto ctas = static_cast<unsigned>(tiles * ceil_div(problem.rows, kExtractRows));
  if (ctas > 0) gpu::launch<extract_kernel<T>>({ctas, kTriangleThreads}, stream, problem);
}

template void Kernels<float>::build_triangles(const Triangles<float>&, void*);
template void Kernels<double>::build_triangles(const Triangles<double>&, void*);
template void Kernels<float>::sum_squares(float*, int, const float*, std::int64_t, int, void*);
template void Kernels<double>::sum_squares(double*, int, const double*, std::int64_t, int, void*);
template void Kernels<float>::extract(const Extraction<float>&, void*);
template void Kernels<double>::extract(const Extraction<double>&, void*);

}  // namespace tilewright::householder
