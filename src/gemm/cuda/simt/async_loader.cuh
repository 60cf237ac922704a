// The FMA kernel's loader of float32: any strides, by cp.async, into shared memory as [k][row].
#pragma once

#include <numeric>

#include "device/dispatch.cuh"
#include "device/matrix.cuh"
#include "device/ptx/cp_async.cuh"
#include "device/ptx/opaque.cuh"
#include "gemm/cuda/scheduler.cuh"

namespace tilewright::gpu::simt {

/// How a warp's lanes copy an operand [rows, k].
struct CopyPattern {
  enum class Kind : std::uint8_t {
    AlongK,     ///< an element each, which transposes it
    AlongRows,  ///< an element each
    Vectors,    ///< four rows each
    Strided,    ///< slowly, for any strides
  };

  Kind kind = Kind::Strided;
  bool along_k = false;
  int pitch = 0;  ///< in bytes, across the lanes

  static CopyPattern of(const Matrix& matrix, std::int64_t rows, std::int64_t k) {
    constexpr int kBytes = sizeof(float);
    const bool along_k = runs_along_rows(matrix, rows, k);
    const Matrix lines = along_k ? matrix : matrix.transposed();
    const std::int64_t pitch = (along_k ? rows : k) == 1 ? 0 : lines.row_stride;
    const bool is_regular = lines.col_stride == 1 && pitch >= 0 && pitch < kLongestPitch;
    const Kind kind = !is_regular                                                 ? Kind::Strided
                      : along_k                                                   ? Kind::AlongK
                      : rows % 4 == 0 && has_aligned_rows(lines, k, rows, kBytes) ? Kind::Vectors
                                                                                  : Kind::AlongRows;
    return {kind, along_k, is_regular ? static_cast<int>(pitch) * kBytes : 0};
  }

  friend bool operator==(const CopyPattern&, const CopyPattern&) = default;
};

/// One thread's share of copying kRows rows, a k-block at a time. What lies past an edge is zero.
template <int kRows, int kBlockK, int kThreads, int kPitch>
class AsyncLoader {
 public:
  /// `first` is the place in `matrix`, of `rows` rows, that goes to the address `tile`.
  TW_DEVICE AsyncLoader(const CopyPattern& pattern, const Matrix& matrix, std::int64_t rows,
                        const Position& first, std::uint32_t tile)
      : pattern_(pattern), matrix_(matrix) {
    Place mine{0, 0};
    with_lanes([&]<class L>(L) { mine = L::first(); }, [] {});
    source_ = element_at<const std::byte>(matrix, {}) +
              sizeof(float) *
                  matrix.offset(first.outer, first.inner, first.row + mine.row, first.col + mine.k);
    rows_left_ = static_cast<int>(min(rows - first.row, std::int64_t{kRows})) - mine.row;
    first_k_ = mine.k;
    place_ = tile + bytes_to(mine.row, mine.k);
    // Opaque, or they would be worked out again for every block.
    ptx::pin(rows_left_, place_);
  }

  /// Starts to copy the next block, which is whole, to `stage` bytes past the tile.
  TW_DEVICE void fetch(std::uint32_t stage) {
    copy<true>(stage, source_, kBlockK);
    advance();
  }

  /// The same for the block that is `blocks` ahead and has `columns` columns. It does not advance.
  TW_DEVICE void fetch_part(std::uint32_t stage, int blocks, int columns) const {
    copy<false>(stage, source_ + blocks * block_bytes(), columns - first_k_);
  }

  TW_DEVICE void advance(int blocks = 1) { source_ += blocks * block_bytes(); }

 private:
  using Kind = CopyPattern::Kind;

  struct Place {
    int row;
    int k;
  };

  TW_DEVICE std::int64_t block_bytes() const {
    return matrix_.col_stride * kBlockK * std::int64_t{sizeof(float)};
  }

  static TW_DEVICE unsigned thread() { return threadIdx.x % kThreads; }

  /// kLanes threads lie side by side on a line, which is a row if kIsAlongK and else a column. Each
  /// copies kElements at a time.
  template <bool kIsAlongK, int kLanes, int kElements>
  struct Lanes {
    static constexpr bool kAlongK = kIsAlongK;
    static constexpr int kBytes = kElements * sizeof(float);
    static constexpr int kLength = kAlongK ? kBlockK : kRows, kLines = kAlongK ? kRows : kBlockK;
    static constexpr int kStep = kLanes * kElements, kLineStep = kThreads / kLanes;
    static_assert(kLines < kLineStep || kLines % kLineStep == 0);

    static TW_DEVICE bool has_share() { return kLines >= kLineStep || thread() < kLines * kLanes; }

    static TW_DEVICE Place first() {
      const int along = static_cast<int>(thread() % kLanes) * kElements;
      const int line = static_cast<int>(thread() / kLanes);
      return kAlongK ? Place{line, along} : Place{along, line};
    }
  };

  template <class Regular, class Strided>
  TW_DEVICE void with_lanes(Regular&& regular, Strided&& strided) const {
    // Along k, a warp takes a sector from each of four rows: its writes then hit 32 banks.
    if (pattern_.kind == Kind::AlongK) return regular(Lanes<true, 8, 1>{});
    if (pattern_.kind == Kind::Vectors) return regular(Lanes<false, std::gcd(kRows / 4, 32), 4>{});
    if (pattern_.kind == Kind::AlongRows) return regular(Lanes<false, std::gcd(kRows, 32), 1>{});
    strided();
  }

  static TW_DEVICE unsigned bytes_to(int row, int k) { return (k * kPitch + row) * sizeof(float); }

  template <bool kWhole>
  TW_DEVICE void copy(std::uint32_t stage, const std::byte* source, int k_left) const {
    const auto start = [&]<int kBytes>(Constant<kBytes>, int row, int k, const void* from) {
      ptx::copy_whole_async<kBytes>(stage + place_ + bytes_to(row, k), from,
                                    (row < rows_left_) & (kWhole || k < k_left));
    };
    with_lanes(
        [&]<class L>(L) {
          if (!L::has_share()) return;
          const std::byte* from = source;
#pragma unroll
          for (int line = 0; line < L::kLines; line += L::kLineStep) {
#pragma unroll
            for (int along = 0; along < L::kLength; along += L::kStep) {
              start(Constant<L::kBytes>{}, L::kAlongK ? line : along, L::kAlongK ? along : line,
                    from + along * sizeof(float));
            }
            from = ptx::advanced(from, L::kLineStep, pattern_.pitch);
          }
        },
        [&] {
#pragma unroll 1
          for (unsigned index = 0; index < kRows * kBlockK; index += kThreads) {
            const unsigned at = index + thread();
            const int row = pattern_.along_k ? at / kBlockK : at % kRows;
            const int k = pattern_.along_k ? at % kBlockK : at / kRows;
            start(Constant<sizeof(float)>{}, row, k,
                  source + sizeof(float) * matrix_.offset(0, 0, row, k));
          }
        });
  }

  static_assert(kRows * kBlockK % kThreads == 0);

  const CopyPattern& pattern_;
  const Matrix& matrix_;
  const std::byte* source_;
  int rows_left_;  ///< from this thread's first
  int first_k_;
  std::uint32_t place_;
};

}  // namespace tilewright::gpu::simt
