// c -= a @ b on Blocks. The GEMM engine cannot follow their tables, and splits float32 operands in
// a pass of its own, which these shallow products would not repay. Here they are split in
// registers.
//
// A sum may be taken in any order, and columns dealt out in any way. Both are chosen so that a lane
// moves 16-byte vectors only, with no bank conflicts.
#include <cstring>

#include "device/launch.cuh"
#include "device/ptx/cache.cuh"
#include "device/ptx/cp_async.cuh"
#include "device/ptx/shared.cuh"
#include "linalg/triangular/cuda/arithmetic.cuh"
#include "linalg/triangular/cuda/blocked.hpp"

namespace tilewright::gpu::triangular {
namespace {

constexpr int kStages = 4;

template <class T>
struct alignas(16) Vector {
  static constexpr int kSize = 16 / sizeof(T);

  T values[kSize];
};

// A warp has kRowTiles x 4 products of 16 x 8.
template <int kWarpsDown, int kWarpsAcross, int kTilesDown, int kCtas>
struct Tiling {
  static constexpr int kAcross = kWarpsAcross, kRowTiles = kTilesDown, kCtasInSm = kCtas;
  static constexpr int kThreads = 32 * kWarpsDown * kWarpsAcross;
  static constexpr int kRows = 16 * kTilesDown * kWarpsDown, kCols = 32 * kWarpsAcross;
};

// A slice of the depth: four vectors, one for each lane of a quad.
template <class T, class Tile>
struct Stage {
  Vector<T> a[Tile::kRows * 4];
  Vector<T> b[Tile::kCols * 4 + 4];
};

struct Grid {
  int down, across;
  bool loads_vectors, stores_vectors;
};

// The first `count` elements, and zeros after them.
template <bool kWhole, class T>
TW_DEVICE void copy_vector(Vector<T>& to, const T* from, std::int64_t stride, int count) {
  if constexpr (kWhole) {
    ptx::copy_async(ptx::shared_address(&to), from, min(max(count, 0), to.kSize) * sizeof(T));
  } else {
#pragma unroll
    for (int i = 0; i < to.kSize; ++i) {
      ptx::copy_small_async<sizeof(T)>(ptx::shared_address(to.values + i), from + i * stride,
                                       i < count ? sizeof(T) : 0);
    }
  }
}

template <class T>
using BuiltinVector = std::conditional_t<kIsFloat32<T>, float4, double2>;

// Both move the first `count` elements of a vector in global memory: with kWhole, all or none.
template <bool kWhole, class T>
TW_DEVICE Vector<T> load_vector(const T* from, int count) {
  Vector<T> vector{};
  if (kWhole && count > 0) {
    const BuiltinVector<T> bits = __ldcg(reinterpret_cast<const BuiltinVector<T>*>(from));
    memcpy(&vector, &bits, sizeof bits);
  }
#pragma unroll
  for (int i = 0; i < vector.kSize; ++i) {
    if (!kWhole && i < count) vector.values[i] = __ldca(from + i);
  }
  return vector;
}

template <bool kWhole, class T>
TW_DEVICE void store_vector(T* to, const Vector<T>& vector, int count) {
  if (kWhole && count > 0) {
    BuiltinVector<T> bits;
    memcpy(&bits, &vector, sizeof bits);
    __stwb(reinterpret_cast<BuiltinVector<T>*>(to), bits);
  }
#pragma unroll
  for (int i = 0; i < vector.kSize; ++i) {
    if (!kWhole && i < count) __stwb(to + i, vector.values[i]);
  }
}

// This thread's share of kLines lines that run along the depth. Those past `count` repeat the last.
template <class T, int kLines, int kThreads>
struct DepthLines {
  static constexpr int kOwn = ceil_div(4 * kLines, kThreads);

  const T* starts[kOwn];

  template <class LineAt>
  TW_DEVICE DepthLines(const Block<T>& lines, int count, const LineAt& line_at) {
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      const int line = line_at((i * kThreads + threadIdx.x) / 4);
      starts[i] = lines.data + lines.rows.offset(min(line, count - 1));
    }
  }

  template <bool kWhole>
  TW_DEVICE void copy(Vector<T>* to, std::int64_t stride, int first, int depth) const {
    const int k = first + threadIdx.x % 4 * Vector<T>::kSize;
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      if (4 * kLines < kThreads && threadIdx.x >= 4 * kLines) break;
      copy_vector<kWhole>(to[i * kThreads + threadIdx.x], starts[i] + (kWhole ? k : k * stride),
                          stride, depth - k);
    }
  }
};

// Which of its warp's 32 columns is column `col` of product `tile`.
template <class T>
TW_DEVICE int column_of(int tile, int col) {
  constexpr int kSize = Vector<T>::kSize;
  return (tile / kSize * 8 + col % 2 * 4 + col / 2) * kSize + tile % kSize;
}

template <class Products, class Tile, bool kBRunsAlongRows, class T = typename Products::Real>
__global__ void __launch_bounds__(Tile::kThreads, Tile::kCtasInSm)
    update_kernel(const Update<T> in, const Grid grid) {
  constexpr int kSize = Vector<T>::kSize, kSlice = 4 * kSize, kSteps = kSize / 2;
  constexpr int kRowVectors = Tile::kCols / kSize;
  __shared__ std::int64_t b_rows[kBRunsAlongRows ? kDeepestUpdate : 1];
  __shared__ T* c_rows[Tile::kRows];
  auto* const stages = ptx::dynamic_shared<Stage<T, Tile>>();
  const int tile = blockIdx.x % (grid.down * grid.across);
  const int matrix = blockIdx.x / (grid.down * grid.across);
  const int top = tile / grid.across * Tile::kRows, left = tile % grid.across * Tile::kCols;
  const int rows = in.rows - top, cols = in.cols - left;
  const Block<T> a = in.a.matrix(matrix).from(top, 0), b = in.b.matrix(matrix).from(0, left),
                 c = in.c.matrix(matrix).from(top, left);
  const int g = lane_index() / 4, t = lane_index() % 4;
  const int warp_top = warp_index() / Tile::kAcross * Tile::kRowTiles * 16;
  const int warp_left = warp_index() % Tile::kAcross * 32;
  wait_for_previous_kernel();

  const DepthLines<T, Tile::kRows, Tile::kThreads> a_lines(a, rows, [](int slot) { return slot; });
  const DepthLines<T, Tile::kCols, Tile::kThreads> b_lines(b.transposed(), cols, [](int slot) {
    return slot / 32 * 32 + column_of<T>(slot / 8 % 4, slot % 8);
  });
  // Each row of c is looked up now, and its lines are sent for, so that they are near by the end.
  for (int row = threadIdx.x; row < Tile::kRows; row += Tile::kThreads) {
    c_rows[row] = c.data + c.rows.offset(min(row, rows - 1));
#pragma unroll
    for (int col = 0; col < Tile::kCols; col += 128 / sizeof(T)) {
      if (col < cols) ptx::prefetch_to_l2(shifted(c_rows[row] + col, in.source_shift));
    }
  }
  if constexpr (kBRunsAlongRows) {
#pragma unroll 1
    for (int k = threadIdx.x; k < round_up(in.depth, kSlice); k += Tile::kThreads) {
      b_rows[k] = b.rows.offset(min(k, in.depth - 1));
    }
    __syncthreads();
  }

  const auto copy_slice = [&]<bool kWhole>(int slice) {
    Stage<T, Tile>& stage = stages[slice % kStages];
    a_lines.template copy<kWhole>(stage.a, a.cols.stride, slice * kSlice, in.depth);
    if constexpr (kBRunsAlongRows) {
      const int col = threadIdx.x % kRowVectors * kSize;
#pragma unroll
      for (int i = 0; i < 4 * Tile::kCols; i += Tile::kThreads) {
        const int row = (i + threadIdx.x) / kRowVectors, k = slice * kSlice + row;
        copy_vector<kWhole>(stage.b[i + threadIdx.x + row / kSize],
                            b.data + b_rows[k] + (kWhole ? col : col * b.cols.stride),
                            b.cols.stride, k < in.depth ? cols - col : 0);
      }
    } else {
      b_lines.template copy<kWhole>(stage.b, b.rows.stride, slice * kSlice, in.depth);
    }
  };
  const int slices = ceil_div(in.depth, kSlice);
  const auto request = [&](int slice) {
    if (slice < slices) {
      grid.loads_vectors ? copy_slice.template operator()<true>(slice)
                         : copy_slice.template operator()<false>(slice);
    }
    ptx::commit_copies();
  };
#pragma unroll 1
  for (int slice = 0; slice < kStages - 1; ++slice) request(slice);

  T sums[Tile::kRowTiles][4][4] = {};  // apart from c, which would round them at its own size
#pragma unroll 1
  for (int slice = 0; slice < slices; ++slice) {
    ptx::wait_copies<kStages - 2>(kStages - 2);
    __syncthreads();
    request(slice + kStages - 1);
    if (warp_top >= rows || warp_left >= cols) continue;

    const Stage<T, Tile>& stage = stages[slice % kStages];
    Vector<T> of_b[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = t * kSize + i % kSize, col = warp_left + column_of<T>(i / kSize * kSize, g);
      of_b[i] = stage.b[kBRunsAlongRows ? row * kRowVectors + t + col / kSize
                                        : (warp_left + 8 * i) * 4 + lane_index()];
    }
    const auto b_at = [&](int j, int k) {
      return kBRunsAlongRows ? of_b[j / kSize * kSize + k].values[j % kSize] : of_b[j].values[k];
    };
    typename Products::Right right[4][kSteps];
#pragma unroll
    for (int i = 0; i < 4 * kSteps; ++i) {
      const int j = i / kSteps, k = i % kSteps * 2;
      right[j][k / 2] = right_fragment<Products>(b_at(j, k), b_at(j, k + 1));
    }
#pragma unroll
    for (int i = 0; i < Tile::kRowTiles; ++i) {
      const Vector<T>* const lines = stage.a + (warp_top + 16 * i) * 4 + lane_index();
      const Vector<T> upper = lines[0], lower = lines[32];
      typename Products::Left of_a[kSteps];
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        of_a[step] = left_fragment<Products>(upper.values + 2 * step, lower.values + 2 * step);
      }
#pragma unroll
      for (int j = 0; j < 4; ++j) Products::subtract(sums[i][j], of_a, right[j]);
    }
  }

  constexpr int kVectors = 8 / kSize;  // of a row of c, in this lane
  const auto column = [&](int j) { return warp_left + column_of<T>(j / 2 * kSize, 2 * t + j % 2); };
  const auto finish = [&]<bool kWhole> {
    Vector<T> entries[Tile::kRowTiles * 2][kVectors];
#pragma unroll
    for (int i = 0; i < Tile::kRowTiles * 2 * kVectors; ++i) {
      const int row = warp_top + i / kVectors * 8 + g, col = column(i % kVectors);
      entries[i / kVectors][i % kVectors] = load_vector<kWhole>(
          shifted(c_rows[row] + col, in.source_shift), row < rows ? cols - col : 0);
    }
#pragma unroll
    for (int i = 0; i < Tile::kRowTiles * 2 * kVectors; ++i) {
      const int line = i / kVectors, j = i % kVectors, row = warp_top + line * 8 + g;
      Vector<T>& vector = entries[line][j];
#pragma unroll
      for (int e = 0; e < kSize; ++e) {
        vector.values[e] += sums[line / 2][j / 2 * kSize + e][line % 2 * 2 + j % 2];
      }
      store_vector<kWhole>(c_rows[row] + column(j), vector, row < rows ? cols - column(j) : 0);
    }
  };
  grid.stores_vectors&& warp_left + 32 <= cols ? finish.template operator()<true>()
                                               : finish.template operator()<false>();
}

template <class T>
bool loads_vectors(const Update<T>& in) {
  return in.a.has_row_vectors() &&
         (in.b.runs_along_rows() ? in.b : in.b.transposed()).has_row_vectors();
}

// Its tiles are large, and it overlaps nothing with their first loads and their stores.
[[maybe_unused]] bool suits_wgmma(const Update<float>& in, const Queue& queue) {
  const std::int64_t tiles =
      queue.batch * ceil_div(in.rows, kWgmmaTile) * ceil_div(in.cols, kWgmmaTile);
  const std::int64_t room = round_up(tiles, queue.sm_count) * kWgmmaTile * kWgmmaTile;
  return queue.has_wgmma && in.depth >= 128 && loads_vectors(in) && in.c.has_row_vectors() &&
         100 * queue.batch * in.rows * in.cols >= 55 * room;
}

template <class Products, class Tile, class T>
void launch_update_tiles(const Update<T>& in, const Queue& queue) {
  const bool along_rows = in.b.runs_along_rows();
  const Grid grid{ceil_div(in.rows, Tile::kRows), ceil_div(in.cols, Tile::kCols), loads_vectors(in),
                  in.c.has_row_vectors()};
  const LaunchShape shape{static_cast<unsigned>(queue.batch * grid.down * grid.across),
                          Tile::kThreads, kStages * sizeof(Stage<T, Tile>)};
  if (along_rows) return launch<update_kernel<Products, Tile, true>>(shape, queue.stream, in, grid);
  launch<update_kernel<Products, Tile, false>>(shape, queue.stream, in, grid);
}

}  // namespace

template <class T>
void subtract_product(const Update<T>& update, const Queue& queue) {
  const auto& [a, b, c, rows, cols, depth, source_shift] = update;
  const Update<T> in = c.cols.stride == 1 && c.cols.order == nullptr && a.runs_along_rows()
                           ? update
                           : Update<T>{b.transposed(), a.transposed(), c.transposed(), cols,
                                       rows,           depth,          source_shift};
  using Products = TensorCoreProducts<T>;
  constexpr int kWide = sizeof(T) / 8;
  using Flat = Tiling<1, 2, 1, 4>;
  using Narrow = Tiling<4, 1, 1, 4>;
  using Small = Tiling<2, 2, 2, 4 - kWide>;
  if (!queue.on_tensor_cores) return launch_update_tiles<FmaProducts<T>, Narrow>(in, queue);
#ifdef TILEWRIGHT_WITH_SM90
  if constexpr (kIsFloat32<T>) {
    if (suits_wgmma(in, queue)) return subtract_product_by_wgmma(in, queue);
  }
#endif
  if (in.rows <= Flat::kRows) return launch_update_tiles<Products, Flat>(in, queue);
  const std::int64_t area = queue.batch * in.rows * in.cols / queue.sm_count;
  if (in.cols <= Narrow::kCols || area < 4096)
    return launch_update_tiles<Products, Narrow>(in, queue);
  launch_update_tiles<Products, Small>(in, queue);
}

template void subtract_product(const Update<float>&, const Queue&);
template void subtract_product(const Update<double>&, const Queue&);

}  // namespace tilewright::gpu::triangular
