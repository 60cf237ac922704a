// The persistent kernel's epilogue: TMA stores, which run on while the next tile is multiplied.
#pragma once

#include "device/ptx/global.cuh"
#include "device/ptx/tma.cuh"
#include "device/sm90/tensor_map.hpp"
#include "gemm/cuda/dispatch.cuh"
#include "gemm/cuda/fragment_epilogue.cuh"
#include "gemm/cuda/kernels.hpp"

namespace tilewright::gpu::sm90 {

/// What the straight-line store path supports. The bias is in the sums from their start. Only
/// 3xTF32 has registers free by then to load all of its c at once.
constexpr EpilogueSteps direct_steps(Arithmetic arithmetic) {
  using enum EpilogueSteps;
  if (arithmetic == Arithmetic::Tf32x3) return Bias | kUpdateSteps;
  return arithmetic == Arithmetic::Tf32 ? Bias : Bias | Activate;
}

struct Output {
  CUtensorMap maps[GemmProblem::kMostResults];
  bool by_tma;
  bool direct;      ///< by TMA, in the inputs' type, with only direct_steps
  bool by_columns;  ///< plain float32 whose columns are contiguous
  StoreOrder order;
};

inline Output make_output(const GemmLaunch& launch) {
  const GemmProblem& problem = launch.problem;
  const int bytes = size_of(problem.out_dtype);
  const int tile_cols = launch.plan.tile_n / (problem.gated ? 2 : 1);
  Output output{};
  output.order = store_order(problem);
  // TMA stores whole 128-byte rows of a box, and stops at a row's end only in steps of 16 bytes.
  const bool can_use_tma = output.order == StoreOrder::Vectors &&
                           tile_cols * bytes >= kSwizzleBytes && problem.n * bytes % 16 == 0;
  output.direct = can_use_tma && problem.out_dtype == problem.dtype &&
                  includes(direct_steps(launch.plan.arithmetic), problem.steps());
  output.by_columns = problem.out_dtype == DType::Float32 && problem.out.row_stride == 1 &&
                      includes(EpilogueSteps::Bias, problem.steps());
  output.by_tma = output.direct || (can_use_tma && tile_cols * bytes % kSwizzleBytes == 0);
  for (int index = 0; output.by_tma && index < problem.results(); ++index) {
    output.maps[index] = make_tensor_map(
        problem.result(index), is_half(problem.out_dtype) ? MapElement::Bits16 : MapElement::Bits32,
        problem.m, problem.n, problem.outer_batch * launch.plan.splits, problem.inner_batch,
        kBoxRows);
  }
  return output;
}

/// A warp's boxes, used in rotation.
template <int kBoxes>
class WarpBoxes {
 public:
  TW_DEVICE WarpBoxes(std::byte* memory, const GemmProblem& problem, const Output& output)
      : memory_(memory), problem_(problem), output_(output) {}

  TW_DEVICE std::byte* next() {
    ptx::wait_stores<kBoxes - 1>();
    __syncwarp();
    current_ = (current_ + 1) % kBoxes;
    return memory_ + current_ * kBoxBytes;
  }

  TW_DEVICE void store(const std::byte* box, const Corner& at, int cols, int result) const {
    if (output_.by_tma) {
      store_by_tma(box, at, result);
    } else {
      store_box(box, problem_, output_.order, at, cols, result);
    }
  }

  TW_DEVICE void store_by_tma(const std::byte* box, const Corner& at,
                              int result = GemmProblem::kOut) const {
    ptx::fence_async_proxy();
    __syncwarp();
    if (ptx::elect_one()) {
      ptx::store_box(output_.maps[result], {at.col, at.row, at.inner, at.outer},
                     ptx::shared_address(box));
    }
  }

  /// Shared memory has to outlive the stores that read it.
  TW_DEVICE void drain() const { ptx::wait_stores<0>(); }

 private:
  std::byte* memory_;
  const GemmProblem& problem_;
  const Output& output_;
  unsigned current_ = 0;
};

/// The M of a wgmma instruction, and so the distance between a warp's row blocks.
inline constexpr int kWgmmaM = 64;

/// Activates and stores a warp's sums in straight-line code, a box at a time.
template <class T, Activation kActivation, int kRowBlocks, int kValues, int kBoxes>
TW_DEVICE void store_directly(const float (&sums)[kRowBlocks][kValues], const Corner& corner, int n,
                              WarpBoxes<kBoxes>& boxes) {
  constexpr int kPerBox = kSwizzleBytes / sizeof(T) / 2, kBoxesAcross = ceil_div(kValues, kPerBox);
#pragma unroll
  for (int box_index = 0; box_index < kRowBlocks * kBoxesAcross; ++box_index) {
    // If the tile is not whole boxes wide, the last one repeats some columns.
    const int row_block = box_index / kBoxesAcross;
    const int first = min(box_index % kBoxesAcross * kPerBox, kValues - kPerBox);
    // The test also ends a basic block. In one long block ptxas starts on every sum, and spills.
    if (corner.col + 2 * first >= n) continue;
    // Before the wait for a box, so that the last store drains meanwhile.
    RoundedPair<T> pairs[kPerBox / 2];
#pragma unroll
    for (int j = 0; j < kPerBox; j += 2) {
      pairs[j / 2] = round_pair<T>(activate<kActivation>(sums[row_block][first + j]),
                                   activate<kActivation>(sums[row_block][first + j + 1]));
    }
    std::byte* box = boxes.next();
    write_to_box(box, 0, pairs, lane_index());
    boxes.store_by_tma(box, {corner.outer, corner.inner, corner.row + row_block * kWgmmaM,
                             corner.col + 2 * first});
  }
}

/// Stores a row block of a swapped product. Eight lanes fill a sector of a float32 column, so it
/// needs no box.
template <int kValues>
TW_DEVICE void store_by_columns(const GemmProblem& problem, const float (&sums)[kValues],
                                const Corner& corner) {
  const int lane = static_cast<int>(ptx::fresh_lane());
  const int row = corner.row + lane / 4, col = corner.col + lane % 4 * 2;
  const int rows = static_cast<int>(problem.m) - row, cols = static_cast<int>(problem.n) - col;
  float* out = element_at<float>(problem.out, {corner.outer, corner.inner, row, col});
#pragma unroll
  for (int i = 0; i < kValues / 2; ++i) {
    const int j = i / 2, e = i % 2;
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      ptx::store_if(8 * h < rows && 8 * j + e < cols, out + 8 * h,
                    __float_as_uint(sums[4 * j + 2 * h + e]));
    }
    ptx::advance(out, (e == 0 ? 1 : 7) * sizeof(float) * problem.out.col_stride);
  }
}

/// Stores a consumer warp's part of a tile. With one warp to a scheduler, nothing hides the
/// branches of the general loop, and a short K cannot hide the loop. So the commonest cases are
/// unrolled.
template <Arithmetic kArithmetic, int kRowBlocks, int kValues, int kBoxes>
TW_DEVICE void finish_tile(const GemmProblem& problem, const Output& output,
                           float (&sums)[kRowBlocks][kValues], const Corner& corner,
                           WarpBoxes<kBoxes>& boxes) {
  using T = ElementOf<kArithmetic>;
  constexpr EpilogueSteps kSteps = direct_steps(kArithmetic);
  const Epilogue& epilogue = problem.epilogue;
  if constexpr (2 * kValues * sizeof(T) >= kSwizzleBytes) {
    if (output.direct) {
      if constexpr (includes(kSteps, kUpdateSteps)) {
        static_assert(kRowBlocks == 1 && !includes(kSteps, EpilogueSteps::Activate));
        if (epilogue.alpha.as<float>() != 1) scale(epilogue, sums[0]);
        if (epilogue.c.data != nullptr)
          add_c<T>(problem, sums[0], corner, epilogue.beta.as<float>());
      }
      return with_activation(
          includes(kSteps, EpilogueSteps::Activate) ? epilogue.activation : Activation::None,
          [&](auto kind) {
            store_directly<T, decltype(kind)::value>(sums, corner, static_cast<int>(problem.n),
                                                     boxes);
          });
    }
  }
  if constexpr (kArithmetic == Arithmetic::Tf32 && kRowBlocks == 1) {
    if (output.by_columns) return store_by_columns(problem, sums[0], corner);
  }
  finish_fragments<T>(problem, sums, corner, kWgmmaM, boxes);
}

}  // namespace tilewright::gpu::sm90
