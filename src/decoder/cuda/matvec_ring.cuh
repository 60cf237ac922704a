// How weights reach one warp of matvec: through a ring of its own in shared memory, so that it
// waits for nothing but its own copies. A ring of registers would not do: all of a warp's loads
// share one scoreboard, so it would wait for the newest.
//
// A copy costs L1 a cycle for each cache line that it touches, and L1 is what four-bit weights run
// out of. So eight lanes copy a whole line of codes, and one instruction all of a step's scales.
#pragma once

#include "decoder/cuda/matvec_chunks.cuh"
#include "decoder/cuda/matvec_shared.cuh"
#include "device/ptx/cp_async.cuh"

namespace tilewright::gpu::sm80 {

inline constexpr int kStages = MatvecPlan::kStages;

/// Where one row of weights starts, and the x that it meets. A CTA has a table of them.
struct alignas(kVectorBytes) RowSource {
  const std::uint8_t* codes;
  const std::uint8_t* scales;
  const std::uint8_t* zero_points;
  int x_row;
};
static_assert(sizeof(RowSource) == MatvecPlan::kSourceBytes);

/// A warp's first tile and first step, and the distances to its others.
struct Share {
  TW_DEVICE explicit Share(const MatvecPlan& plan)
      : Share(plan, __shfl_sync(~0U, warp(), 0)) {}  // now the compiler knows that it is uniform

  TW_DEVICE Share(const MatvecPlan& plan, int warp)
      : tile(warp >> plan.log_splits),
        tile_stride(kWarps >> plan.log_splits),
        step_stride(1 << plan.log_splits),
        split(warp & (step_stride - 1)) {}

  int tile;
  int tile_stride;
  int step_stride;
  int split;
};

template <class Format>
class WeightRing {
  using Stored = typename Format::Stored;
  static constexpr bool kHasScales = Format::kScaleBytes > 0;
  static constexpr int kStageBytes = MatvecPlan::stage_bytes(kHasScales, Format::kIsInt4);
  static constexpr int kScales = MatvecPlan::stage_bytes(false, false);
  static constexpr int kZeroPoints = MatvecPlan::stage_bytes(true, false);
  static constexpr int kUnitBytes = Format::kValues == 32 ? kVectorBytes : sizeof(float);
  static constexpr int kWindowBytes = 2 * kUnitBytes;
  static_assert(kWindowBytes <= MatvecPlan::kWindowBytes);

 public:
  /// The low bits of the addresses of a lane's first scales and zero points, in its two rows.
  struct Alignments {
    unsigned scales[2];
    unsigned zero_points[2];
  };

  TW_DEVICE WeightRing(const MatvecProblem& problem, const MatvecPlan& plan, const Share& share,
                       int tiles)
      : scheme_(problem.weights[0].scales),
        plan_(plan),
        share_(share),
        tiles_(tiles),
        last_chunk_(problem.k / Format::kValues - 1),
        code_sources_(pinned_address(plan.sources + lane() / kStepChunks * sizeof(RowSource))),
        window_sources_(pinned_address(plan.sources + lane() / 2 * sizeof(RowSource))),
        read_codes_(own_address(codes_at(lane() / 4, lane() % 4))),
        read_windows_(own_address(lane() / 4 * kWindowBytes)),
        copied_codes_(own_address(codes_at(lane() / kStepChunks, lane() % kStepChunks))),
        copied_windows_(own_address(lane() * kUnitBytes)),
        tile_(share.tile),
        step_(share.split) {}

  TW_DEVICE Alignments alignments_of(int tile) const {
    const unsigned offset = Format::scale_offset(scheme_, lane() % 4);
    Alignments alignments;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const RowSource& row =
          shared<RowSource>(plan_.sources)[tile * kTileRows + i * 8 + lane() / 4];
      alignments.scales[i] = reinterpret_cast<std::uintptr_t>(row.scales) + offset;
      alignments.zero_points[i] = reinterpret_cast<std::uintptr_t>(row.zero_points) + offset / 2;
    }
    return alignments;
  }

  /// The oldest stage, which holds that step.
  TW_DEVICE void read(Chunks<Stored> (&halves)[2], const Alignments& alignments, int step) const {
    ptx::wait_copies<kStages - 1>(kStages - 1);
    __syncwarp();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const unsigned chunk = step * kStepChunks + half * kHalfStepChunks;
      const unsigned offset = Format::scale_offset(scheme_, chunk);
      const unsigned codes = (read_codes_ + stage_) ^ half * kHalfStepChunks * kVectorBytes;
      Chunks<Stored>& chunks = halves[half];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const int row = i * 8;
        chunks.codes[i] = ptx::shared_at<Pairs>(codes + codes_at(row, 0));
        if constexpr (kHasScales) {
          chunks.scales[i] = in_window<Stored>(kScales, row, alignments.scales[i] + offset);
        }
        if constexpr (Format::kIsInt4) {
          const unsigned address = alignments.zero_points[i] + offset / 2;
          chunks.zero_points[i] = scheme_.has_zero_points()
                                      ? in_window<std::uint8_t>(kZeroPoints, row, address)
                                      : formats::kSymmetricZero;
        }
      }
    }
    __syncwarp();
  }

  /// Gives the oldest stage to the warp's next step that has none, as one group of copies.
  TW_DEVICE void refill() {
    if (tile_ < tiles_) copy_step();
    step_ += share_.step_stride;
    if (step_ >= plan_.steps) tile_ += share_.tile_stride, step_ = share_.split;
    ptx::commit_copies();
    stage_ += kStageBytes;
    if (stage_ == kStages * kStageBytes) stage_ = 0;
  }

 private:
  static constexpr int kCopiedRows = kWarpSize / kStepChunks;  // by one instruction

  // A lane past the end of k takes the last chunk again, and x is 0 there.
  TW_DEVICE unsigned chunk_of(int step, unsigned within) const {
    return min(step * kStepChunks + within, last_chunk_);
  }

  // Odd rows have their halves swapped, so that two rows can be read at once.
  static TW_DEVICE int codes_at(unsigned row, unsigned chunk) {
    return (row * kStepChunks + (chunk ^ row % 2 * kHalfStepChunks)) * kVectorBytes;
  }

  TW_DEVICE const RowSource& source(std::uint32_t own, int rows_on = 0) const {
    return ptx::shared_at<RowSource>(own + (tile_ * kTileRows + rows_on) * sizeof(RowSource));
  }

  TW_DEVICE std::uint32_t own_address(int offset) const {
    return pinned_address(plan_.rings + warp() * kStages * kStageBytes + offset);
  }

  // A step's scales of one row fill at most a unit, but may start anywhere. So a row has a window
  // of two aligned units, in which a byte's place is the low bits of its address. Past the row's
  // end it holds zeros.
  template <class Value>
  TW_DEVICE Value in_window(int array, unsigned row, unsigned address) const {
    const unsigned within = (read_windows_ + stage_) | address % kWindowBytes;
    return ptx::shared_at<Value>(within + array + row * kWindowBytes);
  }

  TW_DEVICE void copy_window(int array, const std::uint8_t* first, int bytes) const {
    const unsigned own = lane() % 2 * kUnitBytes;
    const unsigned ahead = reinterpret_cast<std::uintptr_t>(first) + kUnitBytes - own;
    const int start = kUnitBytes - static_cast<int>(ahead % kWindowBytes);
    ptx::copy_small_async<kUnitBytes>(copied_windows_ + stage_ + array, first + start,
                                      max(min(bytes - start, kUnitBytes), 0));
  }

  TW_DEVICE void copy_step() const {
    const unsigned offset = chunk_of(step_, lane() % kStepChunks) * kVectorBytes;
    const std::uint8_t* codes[kTileRows / kCopiedRows];
#pragma unroll
    for (int i = 0; i < kTileRows / kCopiedRows; ++i) {
      codes[i] = source(code_sources_, i * kCopiedRows).codes + offset;
    }
    const std::uint8_t* const scales = source(window_sources_).scales;
#pragma unroll
    for (int i = 0; i < kTileRows / kCopiedRows; ++i) {
      ptx::copy_async(copied_codes_ + stage_ + codes_at(i * kCopiedRows, 0), codes[i],
                      kVectorBytes);
    }
    if constexpr (kHasScales) {
      const unsigned first = Format::scale_offset(scheme_, step_ * kStepChunks);
      const unsigned last = Format::scale_offset(scheme_, chunk_of(step_, kStepChunks - 1));
      const int bytes = last - first + sizeof(Stored);
      copy_window(kScales, scales + first, bytes);
      if (Format::kIsInt4 && scheme_.has_zero_points()) {
        copy_window(kZeroPoints, source(window_sources_).zero_points + first / 2, bytes / 2);
      }
    }
  }

  const Scales& scheme_;
  const MatvecPlan& plan_;
  Share share_;
  int tiles_;
  unsigned last_chunk_;

  // Addresses in shared memory: this lane's places in the table, and in the first stage.
  std::uint32_t code_sources_, window_sources_;
  std::uint32_t read_codes_, read_windows_, copied_codes_, copied_windows_;
  int stage_ = 0;  // the oldest one's offset from those

  // The next step to be copied.
  int tile_;
  int step_;
};

}  // namespace tilewright::gpu::sm80
