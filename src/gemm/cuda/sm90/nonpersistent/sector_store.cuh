// The store path for a plain tile at any alignment. L2 takes several times as long over part of a
// 32-byte sector as over a whole one, so each row is written in whole sectors but for its two ends.
#pragma once

#include "gemm/cuda/fragment_epilogue.cuh"

namespace tilewright::gpu::sm90::nonpersistent {

inline bool can_store_sectors(const GemmProblem& problem) {
  return includes(EpilogueSteps::Bias, problem.steps()) && problem.out_dtype == problem.dtype &&
         problem.out.col_stride == 1;
}

/// A tile of kM by kN results in shared memory, where each row starts as far into a sector as it
/// will in global memory.
template <class T, int kM, int kN>
class SectorStore {
 public:
  TW_DEVICE SectorStore(std::byte* shared, const GemmProblem& problem, const Corner& tile)
      : shared_(shared),
        out_(reinterpret_cast<std::byte*>(element_at<T>(problem.out, tile.position()))),
        pitch_(problem.out.row_stride * kBytes),
        rows_(min(static_cast<int>(problem.m) - tile.row, kM)),
        row_bytes_(min(static_cast<int>(problem.n) - tile.col, kN) * kBytes) {}

  /// Rounds a warp's row block, which starts at that place in the tile.
  template <int kValues>
  TW_DEVICE void put(const float (&sums)[kValues], int first_row, int first_col) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = first_row + lane_index() / 4 + 8 * half;
      T* to = reinterpret_cast<T*>(shared_ + row * kPitch + shift_of(row)) + first_col +
              lane_index() % 4 * 2;
#pragma unroll
      for (int j = 0; j < kValues / 4; ++j) {
        const auto pair = round_pair<T>(sums[4 * j + 2 * half], sums[4 * j + 2 * half + 1]);
        const auto values = __builtin_bit_cast(Packed<T, 2>, pair);
        to[8 * j] = values[0];
        to[8 * j + 1] = values[1];
      }
    }
  }

  /// For the whole CTA. Sixteen threads take every sixteenth row, and those all have one shift.
  TW_DEVICE void send() const {
    constexpr int kLanes = 16, kRowStep = NonPersistentTile::kThreads / kLanes;
    constexpr int kChunks = ceil_div(kN * kBytes, 16 * kLanes);
    const int lane = static_cast<int>(threadIdx.x % kLanes);
    int row = static_cast<int>(threadIdx.x / kLanes);
    const int shift = shift_of(row), end = shift + row_bytes_;
    const int first_whole = shift > 0 ? kSector : 0,
              end_of_whole = max(first_whole, end & -kSector);
    const int head = shift + lane * kBytes, tail = end_of_whole + lane * kBytes;
    const std::byte* from = shared_ + row * kPitch;
    std::byte* to = out_ + row * pitch_ - shift;
    const auto copy = [&]<class Unit>(Unit, int at, int limit) {
      if (at < limit) *reinterpret_cast<Unit*>(to + at) = *reinterpret_cast<const Unit*>(from + at);
    };
#pragma unroll 2
    for (; row < rows_; row += kRowStep, from += kRowStep * kPitch, to += kRowStep * pitch_) {
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk)
        copy(uint4{}, first_whole + 16 * (chunk * kLanes + lane), end_of_whole);
      copy(T{}, head, min(first_whole, end));
      copy(T{}, tail, end);
    }
  }

 private:
  static constexpr int kBytes = sizeof(T), kSector = 32;
  static constexpr int kPitch = kN * kBytes + (kBytes == 2 ? 48 : 32);  ///< spreads rows over banks

  TW_DEVICE int shift_of(int row) const {
    return static_cast<int>(reinterpret_cast<std::uintptr_t>(out_ + row * pitch_) % kSector);
  }

  std::byte* shared_;
  std::byte* out_;
  std::int64_t pitch_;
  int rows_;
  int row_bytes_;
};

}  // namespace tilewright::gpu::sm90::nonpersistent
