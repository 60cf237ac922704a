// The weights' operand loaders: a producer warp's copies of a warpgroup's 64 rows, a k-block at a
// time, with zeros past the end of k. Rows past the edge keep stale values, since their sums are
// never stored.
#pragma once

#include "grouped/cuda/loader.cuh"

namespace tilewright::gpu::grouped {

inline constexpr int kHalfRows = GroupedGeometry::kRows / 2;

/// A consumer warp has 16 weight rows, and the MMA gives a thread the sums of rows g and g + 8. So
/// those two halves are the gate and up, or else the even and the odd rows, and each half of a
/// producer warp copies one of them for all four consumer warps. In a stage, the first halves come
/// before the second.
struct RowHalf {
  unsigned lane;  ///< of 16
  unsigned index;
  bool of_up;
  int row_step;
  int first_row;  ///< in the matrix
  int rows_left;  ///< of this half

  TW_DEVICE explicit RowHalf(const TileSource& source, unsigned warp_lane = ptx::fresh_lane())
      : lane(warp_lane % 16),
        index(warp_lane / 16),
        of_up(source.gemm().gated && index == 1),
        row_step(source.gemm().gated ? 1 : 2),
        first_row(source.role.first_col(source.tile, source.gemm().gated) +
                  (source.gemm().gated ? 0 : index)),
        rows_left((static_cast<int>(source.gemm().n) - first_row + row_step - 1) >>
                  (row_step - 1)) {}

  TW_DEVICE int stage_row(unsigned row) const { return index * kHalfRows + row; }
};

/// The same rows, as a consumer warp reads them.
struct WarpRows {
  const Scales& scheme;  ///< that all share. The compiler knows that the first product's is uniform
  const GroupedProduct& product;
  const LoadPlan& loads;
  const Tile& tile;
  Role role;
  int warp;  ///< of its warpgroup

  /// A lane's row within each half.
  TW_DEVICE unsigned stage_row(unsigned lane) const { return 8 * warp + lane / 4; }

  TW_DEVICE int matrix_row(unsigned lane, int half) const {
    const bool gated = product.gemm.gated;
    return role.first_col(tile, gated) + (gated ? stage_row(lane) : 2 * stage_row(lane) + half);
  }
};

/// Where values of E go: dense ones, or bytes of codes. Rows stay whole and side by side, since a
/// copy into padded rows takes three times the bandwidth of shared memory.
template <class E, int kPitch>
struct ValueLayout {
  static constexpr int kChunks = kPitch / 16;
  static constexpr int kPerChunk = 16 / sizeof(E);
  static constexpr int kPassRows = 16 / kChunks;  ///< that half a warp copies at once

  /// TMA's swizzle for rows of that length. It does not change from one eight rows to the next.
  static TW_DEVICE int offset_of(unsigned row, int chunk) {
    return row * kPitch + 16 * (chunk ^ row * kPitch / kSwizzleBytes % kChunks);
  }
};

template <class E, int kPitch>
class AlignedValues : ValueLayout<E, kPitch> {
  using Layout = ValueLayout<E, kPitch>;
  using Layout::kChunks, Layout::kPassRows, Layout::kPerChunk;

 public:
  TW_DEVICE explicit AlignedValues(const TileSource& source) {
    const RowHalf half(source);
    const Matrix& matrix = half.of_up ? source.gemm().up : source.gemm().b;
    const int chunk = half.lane % kChunks, row = half.lane / kChunks;
    source_ = element_at<const E>(
                  matrix, {source.tile.matrix, 0, half.first_row + row * half.row_step, 0}) +
              chunk * kPerChunk;
    pitch_ = static_cast<unsigned>(matrix.row_stride * sizeof(E)) * half.row_step;
    offset_ = Layout::offset_of(half.stage_row(row), chunk);
    rows_left_ = half.rows_left - row;
    blocks_ = ceil_div(source.loads.length / kPerChunk - chunk, kChunks);
  }

  TW_DEVICE void load(std::byte* rows, int block) const {
    const std::byte* source = ptx::advanced(source_, block, 16 * kChunks);
    const std::uint32_t offset = ptx::shared_address(rows) + offset_;
    const auto copy = [&](unsigned row) {
      ptx::copy_whole_async<16>((offset ^ Layout::offset_of(row, 0) % kPitch) + row * kPitch,
                                source, block < blocks_);
      source = ptx::advanced(source, kPassRows, pitch_);
    };
    if (rows_left_ > kHalfRows - kPassRows) {
#pragma unroll
      for (int row = 0; row < kHalfRows; row += kPassRows) copy(row);
    } else {
#pragma unroll 1
      for (int row = 0; row < rows_left_; row += kPassRows) copy(row);
    }
  }

 private:
  const E* source_;
  unsigned pitch_;
  int offset_;
  int rows_left_;
  int blocks_;  ///< that have this lane's chunk
};

template <class E, int kPitch>
class GeneralValues : ValueLayout<E, kPitch> {
  using Layout = ValueLayout<E, kPitch>;
  using Layout::kChunks, Layout::kPassRows, Layout::kPerChunk;

 public:
  TW_DEVICE explicit GeneralValues(const TileSource& source) : source_(source) {}

  TW_DEVICE void load(std::byte* rows, int block) const {
    const RowHalf half(source_);
    const Matrix& matrix = half.of_up ? source_.gemm().up : source_.gemm().b;
    const E* origin = element_at<const E>(matrix, {source_.tile.matrix, 0, 0, 0});
    const int length = source_.loads.length;

    if (kIs16BitFloat<E> && source_.loads.weights == Access::Columns) {
      // A 128-byte row in shared memory is then all 64 rows at one k, and a half is 8 neighbouring
      // rows.
      constexpr int kConsumerWarps = 4;
      const int warp = half.lane % kConsumerWarps, first = block * kSwizzleElements;
      const int row = source_.role.first_col(source_.tile, source_.gemm().gated) +
                      8 * (source_.gemm().gated ? warp : 2 * warp + half.index);
      if (row >= source_.gemm().n) return;
      origin += row;
#pragma unroll 4
      for (int i = 0; i < kSwizzleElements; i += 4) {
        const int k = i + half.lane / kConsumerWarps;
        ptx::copy_whole_async<16>(
            ptx::shared_address(rows) + Layout::offset_of(k, 2 * warp + half.index),
            origin + (first + k) * matrix.col_stride, first + k < length);
      }
      return;
    }

    const int chunk = half.lane % kChunks, first = (block * kChunks + chunk) * kPerChunk;
    origin += first * matrix.col_stride;
#pragma unroll 1
    for (int row = half.lane / kChunks; row < min(kHalfRows, half.rows_left); row += kPassRows) {
      copy_chunk(rows + Layout::offset_of(half.stage_row(row), chunk),
                 origin + (half.first_row + row * half.row_step) * matrix.row_stride,
                 matrix.col_stride, length - first, source_.loads.weights);
    }
  }

 private:
  const TileSource& source_;
};

/// A loader that works out its addresses for each stage, where there are no registers to keep them.
template <class Loader>
struct Forgetful {
  const TileSource& source;

  TW_DEVICE void load(std::byte* rows, int block) const { Loader(source).load(rows, block); }
};

/// Two loaders as one.
template <class First, class Second>
struct Both {
  First first;
  Second second;

  TW_DEVICE explicit Both(const TileSource& source) : first{source}, second{source} {}

  TW_DEVICE void load(std::byte* rows, int block) const {
    first.load(rows, block);
    second.load(rows, block);
  }
};

}  // namespace tilewright::gpu::grouped
