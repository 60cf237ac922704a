// Plain products of many small matrices. Each warp has a tile to itself, and loads its fragments
// straight from global memory, so nothing waits at a barrier and an SM has many matrices in flight.
#include "device/launch.cuh"
#include "device/matrix.cuh"
#include "device/ptx/cache.cuh"
#include "device/ptx/cluster.cuh"
#include "device/ptx/mma.cuh"
#include "gemm/cuda/dispatch.cuh"
#include "gemm/cuda/kernels.hpp"
#include "gemm/cuda/scheduler.cuh"
#include "gemm/cuda/tf32_rounding.cuh"

namespace tilewright::gpu::sm80 {
namespace {

constexpr int kSide = DirectMmaTile::kSide, kBlockK = DirectMmaTile::kBlockK, kWarps = 4;

/// Rows and k may be in any order if the result is put back in order. So of a block of each operand
/// a lane holds a square patch, which in either major is a few vectors.
constexpr int kPatch = 4;

struct DirectParams {
  Matrix a, b, out;
  int m, n, k;
  int warps;
  int folds, fold_side;  ///< their product is kSide
  Divisor32 tiles, tiles_n, inner_batch;
  unsigned a_lines, b_lines;  ///< the cache lines of one matrix, or 0 if it has wide gaps
  Major a_major, b_major;
  bool loads_vectors, stores_vectors;
};

template <class T>
using BitsOf = std::conditional_t<kIs16BitFloat<T>, std::uint16_t, std::uint32_t>;

/// A lane's share of one operand of a tile. Past the last row it repeats others, whose sums are
/// never stored.
template <class T, Major kMajor, bool kInVectors>
class Patch {
 public:
  /// The registers of mma.sync that each row fills.
  static constexpr int kWords = kPatch * sizeof(T) / 4;

  TW_DEVICE Patch(const Matrix& matrix, const Position& tile, int first_row, int rows)
      : source_(element_at<const Bits>(matrix, tile)),
        row_step_(static_cast<int>(matrix.row_stride)),
        k_step_(static_cast<int>(matrix.col_stride)),
        first_row_(first_row),
        last_row_(rows - static_cast<int>(tile.row) - 1) {}

  TW_DEVICE void load_next(int k_left, int k_at_once) {
#pragma unroll
    for (int i = 0; i < kPatch; ++i) {
      const int row = min(first_row_ + (kMajor == Major::K ? i : 0),
                          last_row_ - (kMajor == Major::K ? 0 : kPatch - 1));
      const int k = kMajor == Major::K ? 0 : i;
      const Bits* from = source_ + (row * row_step_ + k * k_step_);
      if constexpr (kInVectors) {
        vectors_[i] = k < k_left ? *reinterpret_cast<const Vector*>(from) : Vector{};
      } else {
#pragma unroll
        for (int j = 0; j < kPatch; ++j) vectors_[i][j] = k + j < k_left ? from[j * k_step_] : 0;
      }
    }
    source_ += k_at_once * k_step_;
  }

  TW_DEVICE std::uint32_t word(int row, int index) const {
    const auto at = [&](int k) -> std::uint32_t {
      return kMajor == Major::K ? vectors_[row][k] : vectors_[k][row];
    };
    if constexpr (kIs16BitFloat<T>) {
      return __byte_perm(at(2 * index), at(2 * index + 1), 0x5410);
    } else {
      return plus_half_ulp(at(index));
    }
  }

 private:
  using Bits = BitsOf<T>;
  using Vector = Packed<Bits, kPatch>;

  const Bits* source_;
  int row_step_, k_step_, first_row_, last_row_;
  Vector vectors_[kPatch];
};

/// Element [i][j][2h + e] of lane 4g + t is row 4g + 2i + h, column 8t + 4e + j.
using Sums = float[2][kPatch][4];

template <class T, class Layout, bool kInVectors>
TW_DEVICE void multiply(const DirectParams& params, const Position& tile, Sums& sums) {
  // Each fold has the same rows, and the next k-block.
  const int tile_row = static_cast<int>(threadIdx.x % 32 / 4) * kPatch;
  const int row = tile_row & (params.fold_side - 1), fold = tile_row * params.folds / kSide;
  const int k = fold * kBlockK + static_cast<int>(threadIdx.x % 4) * kPatch;
  Patch<T, Layout::a, kInVectors> a(params.a, {tile.outer, tile.inner, tile.row, k}, row, params.m);
  Patch<T, Layout::b, kInVectors> b(params.b, {tile.outer, tile.inner, tile.col, k}, row, params.n);
  const int k_at_once = params.folds * kBlockK;
#pragma unroll 1
  for (int k_left = params.k; k_left > 0; k_left -= k_at_once) {
    a.load_next(k_left - k, k_at_once);
    b.load_next(k_left - k, k_at_once);
#pragma unroll
    for (int word = 0; word < a.kWords; word += 2) {
#pragma unroll
      for (int index = 0; index < 2 * kPatch; ++index) {
        const int i = index / kPatch, j = index % kPatch;
        const std::uint32_t of_b[] = {b.word(j, word), b.word(j, word + 1)};
        ptx::mma<T>(sums[i][j],
                    {a.word(2 * i, word), a.word(2 * i + 1, word), a.word(2 * i, word + 1),
                     a.word(2 * i + 1, word + 1)},
                    of_b);
      }
    }
  }
}

// Adds the parts along the diagonal into the first. The sum that is 8 rows down and 8 columns
// across from a lane's is 9 lanes on.
TW_DEVICE void unfold(int folds, Sums& sums) {
#pragma unroll 1
  for (int parts = 2; parts <= folds; parts *= 2) {
#pragma unroll
    for (int index = 0; index < 2 * kPatch * 4; ++index) {
      float& sum = sums[index / (4 * kPatch)][index / 4 % kPatch][index % 4];
      sum += __shfl_down_sync(~0U, sum, parts == 2 ? 18 : 9);
    }
  }
}

template <class T>
using Results = T[kSide][kSide + 16 / sizeof(T)];

// The lanes run on from one row into the next, so a compact matrix is written in long runs.
template <int kWidth, class T>
TW_DEVICE void store(const DirectParams& params, const Position& tile, const Results<T>& results) {
  using Vector = Packed<T, kWidth>;
  const int across = min(params.n - static_cast<int>(tile.col), kSide) / kWidth;
  const int count = min(params.m - static_cast<int>(tile.row), kSide) * across;
  const int reciprocal = (1 << 16) / across + 1;
  T* out = element_at<T>(params.out, tile);
#pragma unroll 2
  for (int index = static_cast<int>(threadIdx.x % 32); index < count; index += 32) {
    const int row = index * reciprocal >> 16, col = (index - row * across) * kWidth;
    *reinterpret_cast<Vector*>(out + (row * static_cast<int>(params.out.row_stride) + col)) =
        *reinterpret_cast<const Vector*>(&results[row][col]);
  }
}

// Before Hopper it spills with more than three.
constexpr int kResidentCtas = ptx::kHasClusters ? DirectMmaTile::kResidentWarps / kWarps : 3;

template <class T>
__global__ void __launch_bounds__(32 * kWarps, kResidentCtas)
    direct_kernel(const __grid_constant__ DirectParams params) {
  __shared__ __align__(16) Results<T> results[kWarps];
  const int warp = static_cast<int>(threadIdx.x / 32), lane = static_cast<int>(threadIdx.x % 32);
  int outer = static_cast<int>(blockIdx.x) * kWarps + warp;
  if (outer >= params.warps) return;
  int down = params.tiles.take_from(outer);
  const int inner = params.inner_batch.take_from(outer);

  // The loop has one block in flight, so a matrix's warps first ask L2 for all of it.
  const auto prefetch = [&](const Matrix& matrix, unsigned lines) {
    const auto* first =
        reinterpret_cast<const std::byte*>(element_at<const T>(matrix, {outer, inner, 0, 0}));
#pragma unroll 1
    for (unsigned line = down * 32 + lane; line < lines; line += params.tiles.value() * 32)
      ptx::prefetch_to_l2(first + line * kCacheLineBytes);
  };
  prefetch(params.a, params.a_lines);
  prefetch(params.b, params.b_lines);
  const int across = params.tiles_n.take_from(down);
  const Position tile{outer, inner, down * kSide, across * kSide};
  wait_for_previous_kernel();

  Sums sums = {};
  if (params.loads_vectors) {
    with_majors<true, true>(params.a_major, params.b_major, [&]<class Layout>(Layout) {
      multiply<T, Layout, true>(params, tile, sums);
    });
  } else {
    multiply<T, Majors<Major::K, Major::K>, false>(params, tile, sums);
  }
  unfold(params.folds, sums);

#pragma unroll
  for (int index = 0; index < 2 * kPatch; ++index) {
    const int row = index / 2, e = index % 2;
    Packed<T, kPatch> vector;
#pragma unroll
    for (int j = 0; j < kPatch; ++j) vector[j] = static_cast<T>(sums[row / 2][j][row % 2 * 2 + e]);
    *reinterpret_cast<Packed<T, kPatch>*>(
        &results[warp][lane / 4 * kPatch + row][(lane % 4 * 2 + e) * kPatch]) = vector;
  }
  __syncwarp();
  params.stores_vectors ? store<kPatch, T>(params, tile, results[warp])
                        : store<1, T>(params, tile, results[warp]);
}

// Whether the contiguous rows of `matrix` are whole, aligned vectors.
bool is_in_vectors(const Matrix& matrix, std::int64_t cols, int bytes) {
  return (reinterpret_cast<std::intptr_t>(matrix.data) / bytes | cols | matrix.row_stride |
          matrix.outer_stride | matrix.inner_stride) %
             kPatch ==
         0;
}

}  // namespace

void launch_direct(const GemmLaunch& request) {
  const GemmProblem& problem = request.problem;
  const GemmPlan& plan = request.plan;
  const int bytes = size_of(problem.dtype);
  const auto loads_vectors = [&](const Matrix& matrix, std::int64_t rows, Major major) {
    return major == Major::K ? is_in_vectors(matrix, problem.k, bytes)
                             : is_in_vectors(matrix.transposed(), rows, bytes);
  };
  const auto lines = [&](const Matrix& matrix, std::int64_t rows) {
    const std::int64_t span = matrix.offset(0, 0, rows - 1, problem.k - 1) + 1;
    const bool is_wanted =
        problem.k > kBlockK && span <= std::min<std::int64_t>(2 * rows * problem.k, 1 << 16);
    return static_cast<unsigned>(is_wanted ? ceil_div(span * bytes, kCacheLineBytes) : 0);
  };
  const std::int64_t tiles_n = ceil_div(problem.n, kSide),
                     tiles = ceil_div(problem.m, kSide) * tiles_n;
  const int folds = DirectMmaTile::folds(problem.m, problem.n, problem.k);
  const DirectParams params{problem.a,
                            problem.b,
                            problem.out,
                            static_cast<int>(problem.m),
                            static_cast<int>(problem.n),
                            static_cast<int>(problem.k),
                            static_cast<int>(tiles * problem.batch()),
                            folds,
                            kSide / folds,
                            Divisor32(tiles),
                            Divisor32(tiles_n),
                            Divisor32(problem.inner_batch),
                            lines(problem.a, problem.m),
                            lines(problem.b, problem.n),
                            plan.a.major,
                            plan.b.major,
                            loads_vectors(problem.a, problem.m, plan.a.major) &&
                                loads_vectors(problem.b, problem.n, plan.b.major),
                            is_in_vectors(problem.out, problem.n, bytes)};
  const LaunchShape shape{static_cast<unsigned>(ceil_div(params.warps, kWarps)), 32 * kWarps};
  with_constant<3>(static_cast<int>(plan.arithmetic), [&]<int kIndex>(Constant<kIndex>) {
    launch<direct_kernel<ElementOf<static_cast<Arithmetic>(kIndex)>>>(shape, request.stream,
                                                                      params);
  });
}

}  // namespace tilewright::gpu::sm80
