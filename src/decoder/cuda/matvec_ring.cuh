// How weights reach one warp of matvec. A lane copies the very chunks that it will multiply into a
// ring of its own in shared memory, so it waits for nothing but its own copies. A ring of registers
// would not do: all of a warp's loads share one scoreboard, so it would wait for the newest.
#pragma once

#include "decoder/cuda/matvec_chunks.cuh"
#include "decoder/matvec_plan.hpp"
#include "device/ptx/cp_async.cuh"
#include "device/ptx/shared.cuh"

namespace tilewright::gpu::sm80 {

inline constexpr int kTileRows = MatvecPlan::kTileRows;
inline constexpr int kWarps = MatvecPlan::kWarps;
inline constexpr int kStages = MatvecPlan::kStages;

TW_DEVICE int lane() { return threadIdx.x % kWarpSize; }
TW_DEVICE int warp() { return threadIdx.x / kWarpSize; }

template <class Value>
TW_DEVICE Value* shared(int offset) {
  return reinterpret_cast<Value*>(ptx::dynamic_shared<std::byte, 16>() + offset);
}

/// Where one row of weights starts. A CTA has a table of them.
struct RowSource {
  const std::uint8_t* codes;
  const std::uint8_t* scales;
  const std::uint8_t* zero_points;
};

/// A warp's first tile and first step, and the distances to its others.
struct Share {
  TW_DEVICE explicit Share(const MatvecPlan& plan)
      : tile(warp() >> plan.log_splits),
        tile_stride(kWarps >> plan.log_splits),
        step_stride(1 << plan.log_splits),
        split(warp() & (step_stride - 1)) {}

  int tile;
  int tile_stride;
  int step_stride;
  int split;
};

template <class Format>
class WeightRing {
  using Stored = typename Format::Stored;
  static constexpr int kThreads = kWarps * kWarpSize;
  static constexpr int kStageBytes =
      MatvecPlan::stage_bytes(Format::kScaleBytes > 0, Format::kIsInt4);
  static constexpr int kScales = MatvecPlan::stage_bytes(false, false);
  static constexpr int kZeroPoints = MatvecPlan::stage_bytes(true, false);

 public:
  /// The low bits of the addresses of a lane's two rows of scales and of zero points. No copy is
  /// smaller than a word, so they say where in its word each one lies.
  struct Alignments {
    unsigned scales[2];
    unsigned zero_points[2];
  };

  /// Starts to fill it, with a group of copies for each stage.
  TW_DEVICE WeightRing(const MatvecProblem& problem, const MatvecPlan& plan, int tiles)
      : scheme_(problem.weights[0].scales),
        plan_(plan),
        tiles_(tiles),
        last_chunk_(problem.k / Format::kValues - 1),
        stage_(plan.rings + threadIdx.x * kVectorBytes),
        tile_(Share(plan).tile) {
    open_tile();
#pragma unroll 1
    for (int stage = 0; stage < kStages; ++stage) {
#if __CUDA_ARCH__ >= 900
      if (plan.pause > 0) __nanosleep(plan.pause);
#endif
      refill();
    }
  }

  TW_DEVICE Alignments alignments_of(int tile) const {
    // Where each chunk has its own scales, whole steps leave the low bits as they are.
    const unsigned offset = Format::kIsInt4 ? 0 : Format::scale_offset(scheme_, lane() % 4);
    Alignments alignments;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const RowSource& row = source(tile, half);
      alignments.scales[half] = (reinterpret_cast<std::uintptr_t>(row.scales) + offset) % 4;
      alignments.zero_points[half] = reinterpret_cast<std::uintptr_t>(row.zero_points) % 4;
    }
    return alignments;
  }

  /// The oldest stage, which holds that step.
  TW_DEVICE Chunks<Stored> read(const Alignments& alignments, int step) const {
    ptx::wait_copies<kStages - 1>(kStages - 1);
    const unsigned offset =
        Format::kIsInt4 ? Format::scale_offset(scheme_, min(step * 4 + lane() % 4, last_chunk_))
                        : 0;
    Chunks<Stored> chunks{};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      chunks.codes[half] = *shared<Pairs>(codes_at(half));
      if constexpr (Format::kScaleBytes > 0) {
        const unsigned within = sizeof(Stored) < 4 ? (alignments.scales[half] + offset) % 4 : 0;
        chunks.scales[half] = *shared<Stored>(word_at(kScales, half) + within);
      }
      if constexpr (Format::kIsInt4) {
        const unsigned within = (alignments.zero_points[half] + offset / 2) % 4;
        chunks.zero_points[half] = scheme_.has_zero_points()
                                       ? *shared<std::uint8_t>(word_at(kZeroPoints, half) + within)
                                       : formats::kSymmetricZero;
      }
    }
    __syncwarp();  // so that no load is put off until the stage is being refilled
    return chunks;
  }

  /// Gives the oldest stage to the warp's next step that has none.
  TW_DEVICE void refill() {
    if (tile_ < tiles_) {
      copy_step();
      chunk_ += 4 << plan_.log_splits;
      if (chunk_ >= 4 * plan_.steps) {
        tile_ += kWarps >> plan_.log_splits;
        open_tile();
      }
    }
    ptx::commit_copies();
    stage_ += kStageBytes;
    if (stage_ >= plan_.rings + kStages * kStageBytes) stage_ -= kStages * kStageBytes;
  }

 private:
  TW_DEVICE const RowSource& source(int tile, int half) const {
    return shared<RowSource>(plan_.sources)[tile * kTileRows + half * 8 + lane() / 4];
  }

  TW_DEVICE int codes_at(int half) const { return stage_ + half * kThreads * kVectorBytes; }
  TW_DEVICE int word_at(int array, int half) const {
    return stage_ + to_words_ + array + half * kThreads * 4;
  }

  TW_DEVICE void open_tile() {
    chunk_ = Share(plan_).split * 4 + lane() % 4;
    if (tile_ < tiles_) rows_[0] = source(tile_, 0), rows_[1] = source(tile_, 1);
  }

  TW_DEVICE void copy_step() const {
    const auto address = [](int offset) { return ptx::shared_address(shared<std::byte>(offset)); };
    const auto copy_word = [&](int offset, const std::uint8_t* within) {
      const auto word = reinterpret_cast<std::uintptr_t>(within) & ~std::uintptr_t{3};
      ptx::copy_whole_async<4>(address(offset), reinterpret_cast<const void*>(word), true);
    };
    // A lane past the end of k takes the last chunk again, and x is 0 there.
    const unsigned chunk = min(chunk_, last_chunk_), offset = Format::scale_offset(scheme_, chunk);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      // INT4 has no registers to spare for its three addresses.
      const RowSource& row = Format::kIsInt4 ? source(tile_, half) : rows_[half];
      ptx::copy_whole_async<kVectorBytes>(address(codes_at(half)), row.codes + chunk * kVectorBytes,
                                          true);
      if (Format::kScaleBytes > 0) copy_word(word_at(kScales, half), row.scales + offset);
      if (Format::kIsInt4 && scheme_.has_zero_points()) {
        copy_word(word_at(kZeroPoints, half), row.zero_points + offset / 2);
      }
    }
  }

  const Scales& scheme_;
  const MatvecPlan& plan_;
  int tiles_;
  int last_chunk_;
  int stage_;  // of this thread's first chunk, in shared memory
  int to_words_ = -static_cast<int>(threadIdx.x) * (kVectorBytes - 4);

  // The next step to be copied.
  int tile_;
  int chunk_ = 0;
  RowSource rows_[2];
};

}  // namespace tilewright::gpu::sm80
