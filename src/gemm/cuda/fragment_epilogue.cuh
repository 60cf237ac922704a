// The epilogue of the tensor-core kernels. mma.sync and wgmma leave a warp's accumulators in one
// layout: in a row block of 16 rows, value 4j + 2h + e of a lane is row lane / 4 + 8h, column
// 8j + 2(lane % 4) + e. Stored from there, a row would get 16 bytes at a time, so results are
// staged in a swizzled box in shared memory. Each warp has boxes of its own, and waits for no
// other.
#pragma once

#include "device/ptx/cache.cuh"
#include "device/ptx/opaque.cuh"
#include "device/ptx/shared.cuh"
#include "gemm/cuda/epilogue.cuh"
#include "gemm/plan/plan.hpp"

namespace tilewright::gpu {

/// How a box is best written to the results by plain stores.
enum class StoreOrder : std::uint8_t { Vectors, AlongRows, AlongColumns };

inline StoreOrder store_order(const GemmProblem& problem) {
  bool vectors = true;
  for (int index = 0; index < problem.results(); ++index) {
    const Matrix& result = problem.result(index);
    vectors = vectors && result.col_stride == 1 &&
              has_aligned_rows(result, problem.m, problem.n, size_of(problem.out_dtype));
  }
  if (vectors) return StoreOrder::Vectors;
  return runs_along_rows(problem.out, problem.m, problem.n) ? StoreOrder::AlongRows
                                                            : StoreOrder::AlongColumns;
}

/// The first row and column of a warp's sums or of a box. Tensor-core problems fit in 32 bits.
struct Corner {
  int outer;
  int inner;
  int row;
  int col;

  TW_DEVICE Position position() const { return {outer, inner, row, col}; }
};

namespace detail {

template <class Word>
TW_DEVICE void store_words(const std::byte* box, const Matrix& matrix, const Corner& at, int rows,
                           int cols, StoreOrder order) {
  constexpr int kBytes = sizeof(Word);
  // Untraced, or the offsets made from it are held in registers through the main loop.
  const int lane = ptx::untraced_lane();
  const auto word = [box](int row, int col) {
    return *reinterpret_cast<const Word*>(box + ptx::swizzle(row, col * kBytes));
  };
  Word* out = element_at<Word>(matrix, at.position());

  if (order == StoreOrder::Vectors && cols * kBytes % 16 == 0) {
    const int col = lane % 8 * (16 / kBytes);
#pragma unroll
    for (int i = 0; i < kBoxRows / 4; ++i) {
      const int row = 4 * i + lane / 8;
      if (row >= rows || col >= cols) break;
      *reinterpret_cast<uint4*>(out + row * matrix.row_stride + col) =
          *reinterpret_cast<const uint4*>(box + ptx::swizzle(row, col * kBytes));
    }
  } else if (order == StoreOrder::AlongColumns) {
    const int row = lane % kBoxRows;
    if (row >= rows) return;
#pragma unroll 4
    for (int col = lane / kBoxRows; col < cols; col += 2) {
      out[row * matrix.row_stride + col * matrix.col_stride] = word(row, col);
    }
  } else {
#pragma unroll 1
    for (int col = lane; col < cols; col += 32) {
      Word words[kBoxRows];
#pragma unroll
      for (int row = 0; row < kBoxRows; ++row) words[row] = word(row, col);
      Word* cursor = out + col * matrix.col_stride;
#pragma unroll
      for (int row = 0; row < kBoxRows; ++row, cursor += matrix.row_stride) {
        if (row < rows) *cursor = words[row];
      }
    }
  }
}

// Calls `use(index, element)` with each element of `matrix` that matches one of a lane's kCount
// values, in the first kHalves halves of the row block at `at`.
template <class T, int kCount, int kHalves, class Use>
TW_DEVICE void gather(const GemmProblem& problem, const Matrix& matrix, const Corner& at,
                      Use&& use) {
  using Pair = Packed<T, 2>;
  const int m = static_cast<int>(problem.m), n = static_cast<int>(problem.n);
  const int first_col = at.col + lane_index() % 4 * 2;
  // Past the last row any will do, since those sums are never stored.
  const T* rows[kHalves];
  bool paired = matrix.col_stride == 1 && at.col + 2 * kCount <= n;
#pragma unroll
  for (int h = 0; h < kHalves; ++h) {
    const int row = min(at.row + lane_index() / 4 + 8 * h, m - 1);
    rows[h] = element_at<const T>(matrix, {at.outer, at.inner, row, first_col});
    paired &= is_aligned_for<Pair>(rows[h]);
  }

  if (paired) {
#pragma unroll
    for (int i = 0; i < kCount / 4 * kHalves; ++i) {
      const int j = i / kHalves, h = i % kHalves;
      const Pair pair = reinterpret_cast<const Pair*>(rows[h])[4 * j];
      use(4 * j + 2 * h, Wide<T>(pair[0]));
      use(4 * j + 2 * h + 1, Wide<T>(pair[1]));
    }
    return;
  }
#pragma unroll
  for (int h = 0; h < kHalves; ++h) {
    const T* source = rows[h];
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) {
      ptx::pin(source);  // one address at a time: all at once would spill
      const int j = i / 2, e = i % 2;
      use(4 * j + 2 * h + e, 8 * j + e < n - first_col ? Wide<T>(*source) : 0);
      source += (e == 0 ? 1 : 7) * matrix.col_stride;
    }
  }
}

}  // namespace detail

/// Writes a warp's results, 4 kCount columns of a row block, to `box` from byte `first_byte` of its
/// rows.
template <class Pair, int kCount>
TW_DEVICE void write_to_box(std::byte* box, int first_byte, const Pair (&pairs)[kCount], int lane) {
  if constexpr (std::is_same_v<Pair, std::uint32_t> && ptx::kHasStoreMatrices) {
#pragma unroll
    for (int i = 0; i < kCount; i += 4) {
      const int place = ptx::swizzle(lane % 16, first_byte + 8 * i + lane / 16 * 16);
      ptx::store_matrices(ptx::shared_address(box) + place,
                          {pairs[i], pairs[i + 1], pairs[i + 2], pairs[i + 3]});
    }
  } else {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int byte = first_byte + (i / 2 * 4 + lane % 4) * int{sizeof(Pair)};
      *reinterpret_cast<Pair*>(box + ptx::swizzle(lane / 4 + i % 2 * 8, byte)) = pairs[i];
    }
  }
}

/// Stores the part of a box's first `cols` columns that lies inside result number `result`.
TW_DEVICE void store_box(const std::byte* box, const GemmProblem& problem, StoreOrder order,
                         const Corner& at, int cols, int result = GemmProblem::kOut) {
  const int rows = static_cast<int>(problem.m) - at.row;
  cols = min(cols, static_cast<int>(problem.n) - at.col);
  __syncwarp();
  if (problem.out_dtype == DType::Float32) {
    detail::store_words<std::uint32_t>(box, problem.result(result), at, rows, cols, order);
  } else {
    detail::store_words<std::uint16_t>(box, problem.result(result), at, rows, cols, order);
  }
  __syncwarp();
}

/// A warp's one box, stored as soon as it is full.
struct WarpBox {
  std::byte* memory;
  const GemmProblem& problem;
  const StoreOrder& order;

  TW_DEVICE std::byte* next() const { return memory; }
  TW_DEVICE void store(const std::byte* box, const Corner& at, int cols, int result) const {
    store_box(box, problem, order, at, cols, result);
  }
};

/// Sets a warp's sums to the bias. Before the main loop its loads overlap the first operands', and
/// after it they would hold up every subtile in turn.
template <class T, int kRowBlocks, int kValues>
TW_DEVICE void start_from_bias(const GemmProblem& problem, Wide<T> (&sums)[kRowBlocks][kValues],
                               const Corner& corner, int row_block_step) {
  if (problem.epilogue.bias.row_stride == 0) {
    detail::gather<T, kValues, 1>(problem, problem.epilogue.bias, corner,
                                  [&](int index, Wide<T> bias) {
#pragma unroll
                                    for (int row_block = 0; row_block < kRowBlocks; ++row_block)
                                      sums[row_block][index] = sums[row_block][index + 2] = bias;
                                  });
    return;
  }
#pragma unroll
  for (int i = 0; i < 2 * kRowBlocks; ++i) {  // swapped operands: one value for each row
    const int row_block = i / 2, h = i % 2;
    const int row = min(corner.row + row_block * row_block_step + lane_index() / 4 + 8 * h,
                        static_cast<int>(problem.m) - 1);
    const Wide<T> bias =
        *element_at<const T>(problem.epilogue.bias, {corner.outer, corner.inner, row, 0});
#pragma unroll
    for (int j = 2 * h; j < kValues; j += 4) sums[row_block][j] = sums[row_block][j + 1] = bias;
  }
}

/// Starts fetching the c of a warp's sums, so that its epilogue finds it in L2.
template <class T, int kRowBlocks, int kCols>
TW_DEVICE void prefetch_c(const GemmProblem& problem, const Corner& corner, int row_block_step) {
  constexpr int kPerCacheLine = kCacheLineBytes / sizeof(T);
  if (problem.epilogue.c.data == nullptr) return;
#pragma unroll 1
  for (int row_block = 0; row_block < kRowBlocks; ++row_block) {
    const int row = min(corner.row + row_block * row_block_step + lane_index() % kBoxRows,
                        static_cast<int>(problem.m) - 1);
#pragma unroll 1
    for (int col = lane_index() / kBoxRows * kPerCacheLine; col < kCols; col += 2 * kPerCacheLine) {
      const Position at{corner.outer, corner.inner, row,
                        min(corner.col + col, static_cast<int>(problem.n) - 1)};
      ptx::prefetch_to_l2(element_at<const T>(problem.epilogue.c, at));
    }
  }
}

/// Adds beta * c to a lane's values of the row block at `at`.
template <class T, int kCount>
TW_DEVICE void add_c(const GemmProblem& problem, Wide<T> (&values)[kCount], const Corner& at,
                     Wide<T> beta) {
  detail::gather<T, kCount, 2>(problem, problem.epilogue.c, at, [&](int index, Wide<T> c) {
    values[index] = fma(beta, c, values[index]);
  });
}

/// Stores a lane's values of the row block at `at`. In float64 a warp fills 64 bytes of each row or
/// column at a time, so it needs no box.
template <int kCount>
TW_DEVICE void store_from_registers(const GemmProblem& problem, const Matrix& matrix,
                                    const Corner& at, const double (&values)[kCount]) {
  using Pair = Packed<double, 2>;
  const int first_col = at.col + lane_index() % 4 * 2;
  const int cols = static_cast<int>(problem.n) - first_col;
#pragma unroll
  for (int h = 0; h < 2; ++h) {
    const int row = at.row + lane_index() / 4 + 8 * h;
    if (row >= problem.m) return;
    double* out = element_at<double>(matrix, {at.outer, at.inner, row, first_col});
    const bool paired = matrix.col_stride == 1 && is_aligned_for<Pair>(out);
#pragma unroll
    for (int j = 0; j < kCount / 4; ++j, out += 8 * matrix.col_stride) {
      const Pair pair{values[4 * j + 2 * h], values[4 * j + 2 * h + 1]};
      if (paired && 8 * j + 1 < cols) {
        store_aligned(out, pair);
      } else {
        if (8 * j < cols) out[0] = pair[0];
        if (8 * j + 1 < cols) out[matrix.col_stride] = pair[1];
      }
    }
  }
}

/// Finishes a warp's sums: row blocks that start `row_block_step` apart, whose second half of
/// columns is the up product if the problem is gated. T is the inputs' type. `boxes.next()` gives a
/// free box, and `boxes.store(box, corner, cols, result)` sends it on. The loop takes a subtile of
/// 16 rows by up to 32 columns at a time.
template <class T, int kRowBlocks, int kValues, class Boxes>
TW_DEVICE void finish_fragments(const GemmProblem& problem,
                                const Wide<T> (&sums)[kRowBlocks][kValues], const Corner& corner,
                                int row_block_step, Boxes& boxes) {
  constexpr int kSubtileValues = kValues < 16 ? kValues : 16;
  constexpr int kSubtileCols = 2 * kSubtileValues;
  constexpr int kSubtiles = kValues / kSubtileValues;
  const int m = static_cast<int>(problem.m);
  const int n = static_cast<int>(problem.n);
  const int subtiles =
      min(problem.gated ? kSubtiles / 2 : kSubtiles, ceil_div(n - corner.col, kSubtileCols));

  // One counter for the results and their row blocks, since the largest tiles have no register to
  // spare.
#pragma unroll 1
  for (unsigned pass = 0; pass < problem.results() * kRowBlocks; ++pass) {
    const int result = static_cast<int>(pass / kRowBlocks),
              row_block = static_cast<int>(pass % kRowBlocks);
    if (corner.row + row_block * row_block_step >= m) continue;
    std::byte* box = nullptr;
#pragma unroll 1
    for (int subtile = 0; subtile < subtiles; ++subtile) {
      Corner at{corner.outer, corner.inner, corner.row + row_block * row_block_step,
                corner.col + subtile * kSubtileCols};
      Wide<T> values[kSubtileValues];
      select_vector(values, sums,
                    row_block * kSubtiles +
                        (result == GemmProblem::kUpProduct ? kSubtiles / 2 : 0) + subtile);
      const auto multiply_by_up = [&] {
        Wide<T> ups[kSubtileValues];
        select_vector(ups, sums, row_block * kSubtiles + kSubtiles / 2 + subtile);
#pragma unroll
        for (int i = 0; i < kSubtileValues; ++i) values[i] *= ups[i];
      };
      if (result == GemmProblem::kOut) {
        fuse(problem, values, multiply_by_up,
             [&](Wide<T> beta) { add_c<T>(problem, values, at, beta); });
      }

      if constexpr (std::is_same_v<T, double>) {
        store_from_registers(problem, problem.result(result), at, values);
      } else {
        // Wide tiles have no registers for offsets that are hoisted out of this loop.
        const int lane = kValues >= 64 ? ptx::fresh_lane() : lane_index();

        // A box takes one subtile of float32, or two of a 16-bit type.
        const bool wide = problem.out_dtype == DType::Float32;
        const int place = wide ? 0 : subtile % 2;
        if (place == 0) box = boxes.next();
        with_result_type<float>(problem.out_dtype, [&]<class Out>(Out) {
          RoundedPair<Out> pairs[kSubtileValues / 2];
#pragma unroll
          for (int i = 0; i < kSubtileValues / 2; ++i)
            pairs[i] = round_pair<Out>(values[2 * i], values[2 * i + 1]);
          write_to_box(box, place * kSwizzleBytes / 2, pairs, lane);
        });
        at.col -= place * kSubtileCols;
        if (wide || place == 1 || subtile == subtiles - 1) {
          boxes.store(box, at, (place + 1) * kSubtileCols, result);
        }
      }
    }
  }
}

}  // namespace tilewright::gpu
