// The FMA kernel's arithmetic: which sums a thread owns, and how it reads their operands.
#pragma once

#include "device/element.cuh"
#include "device/ptx/opaque.cuh"
#include "gemm/plan/fma_tiles.hpp"

namespace tilewright::gpu::simt {

/// A thread owns groups of 4 rows spread over the tile, and a vector of 4 columns in each half of
/// it: so its reads of shared memory are 16 bytes wide and free of conflicts, and in a gated
/// product it holds both sums of an output.
template <FmaTile kTile>
struct ThreadPlace {
  static constexpr int kWidth = 4, kRows = kTile.thread_rows, kCols = FmaTile::kThreadCols;
  static constexpr int kThreadsN = kTile.n / kCols, kLanesN = std::min(kThreadsN, 8);

  int slice;  ///< of each k-block
  int row;    ///< its first, in the tile
  int col;

  TW_DEVICE ThreadPlace() {
    const unsigned thread = kSlices == 1 ? threadIdx.x : threadIdx.x % kSliceThreads;
    const int warp = static_cast<int>(thread / 32), lane = static_cast<int>(thread % 32);
    slice = kSlices == 1 ? 0 : static_cast<int>(threadIdx.x / kSliceThreads);
    row = (warp / kWarpsN * (32 / kLanesN) + row_of_lane(lane)) * kWidth;
    col = (warp % kWarpsN * kLanesN + col_of_lane(lane)) * kWidth;
  }

  /// Four neighbouring lanes form a square. Shared memory serves a warp's 16-byte reads in two
  /// cycles rather than four if each four lanes ask for only two vectors.
  static TW_DEVICE int row_of_lane(int lane) { return lane / (2 * kLanesN) * 2 + lane % 2; }
  static TW_DEVICE int col_of_lane(int lane) { return lane / 2 % kLanesN; }

  /// How far its row `i` is below its first.
  static TW_DEVICE int below(int i) { return i / kWidth * kRowSpread + i % kWidth; }

  /// Row `i` of its sums, in one half of the tile. The addition frees ptxas to choose the sums'
  /// registers. A vector store would put each in the bank of its b, and stall every FMA.
  template <class W>
  static TW_DEVICE Packed<W, kWidth> vector_of(const W (&sums)[kRows][kCols], int i, int half) {
    const W* values = sums[i] + half * kWidth;
    return {values[0] + 0, values[1] + 0, values[2] + 0, values[3] + 0};
  }

 private:
  static constexpr int kSlices = kTile.slices, kSliceThreads = kTile.threads() / kSlices;
  static constexpr int kWarpsN = kThreadsN / kLanesN, kRowSpread = kTile.m / (kRows / kWidth);
};

/// A stage holds a's tile [k][kPitchA], and then b's [k][kPitchB].
template <FmaTile kTile>
struct StageLayout {
  static constexpr int kPitchA = kTile.m + FmaTile::kPadding, kPitchB = kTile.n + FmaTile::kPadding;
  static constexpr int kStartOfB = kTile.k * kPitchA;
};

/// Multiplies k-blocks in shared memory. It has two sets of fragments, so that its reads run one k
/// ahead, from one block into the next.
template <class W, FmaTile kTile>
class BlockMultiplier {
 public:
  using Place = ThreadPlace<kTile>;
  using Sums = W[Place::kRows][Place::kCols];

  /// The first block must be in the first stage.
  TW_DEVICE explicit BlockMultiplier(const W* shared)
      : shared_(reinterpret_cast<const std::byte*>(shared)) {
    const Place mine;
    const int first_k = mine.slice * kSteps;
    a_ = (first_k * Layout::kPitchA + mine.row) * sizeof(W);
    b_ = (Layout::kStartOfB + first_k * Layout::kPitchB + mine.col) * sizeof(W);
    ptx::pin(a_, b_);
    load(fragments_[0], 0, 0);
  }

  /// Adds the block that is `stage` bytes into shared memory. `next_stage()` waits for the next
  /// block, and says where it is.
  template <class Next>
  TW_DEVICE void add_block(Sums& sums, unsigned stage, Next&& next_stage) {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      if (step == kSteps - 1) stage = next_stage();
      load(fragments_[(step + 1) % 2], stage, (step + 1) % kSteps);
      accumulate(sums, fragments_[step % 2]);
    }
  }

 private:
  using Layout = StageLayout<kTile>;
  static constexpr int kWidth = Place::kWidth, kRows = Place::kRows, kCols = Place::kCols;
  static constexpr int kSteps = kTile.k / kTile.slices;
  static_assert(kSteps % 2 == 0);
  using Vector = Packed<W, kWidth>;

  /// A thread's operands for one k.
  struct Fragments {
    Vector a[kRows / kWidth];
    Vector b[2];
  };

  TW_DEVICE void load(Fragments& fragments, unsigned stage, int step) const {
    const auto vector_at = [&](unsigned first, int element) {
      return *reinterpret_cast<const Vector*>(shared_ + stage + first + element * sizeof(W));
    };
#pragma unroll
    for (int i = 0; i < kRows / kWidth; ++i) {
      fragments.a[i] = vector_at(a_, step * Layout::kPitchA + Place::below(i * kWidth));
    }
#pragma unroll
    for (int j = 0; j < 2; ++j) {
      fragments.b[j] = vector_at(b_, step * Layout::kPitchB + j * (kTile.n / 2));
    }
  }

  // In serpentine order, so that each FMA shares an operand with the last and takes it from the
  // register file's reuse cache.
  static TW_DEVICE void accumulate(Sums& sums, const Fragments& fragments) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
#pragma unroll
      for (int step = 0; step < kCols; ++step) {
        const int j = i % 2 == 0 ? step : kCols - 1 - step;
        sums[i][j] = fma(fragments.a[i / kWidth][i % kWidth], fragments.b[j / kWidth][j % kWidth],
                         sums[i][j]);
      }
    }
  }

  const std::byte* shared_;
  unsigned a_, b_;  ///< where this thread's fragments start in a stage, in bytes
  Fragments fragments_[2];
};

}  // namespace tilewright::gpu::simt
