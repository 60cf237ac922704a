// The consumers' main loops.
#pragma once

#include "device/ptx/swizzle.cuh"
#include "device/ptx/wgmma_tf32.cuh"
#include "gemm/cuda/dispatch.cuh"
#include "gemm/cuda/sm90/pipeline.cuh"

namespace tilewright::gpu::sm90 {

/// Descriptors of a consumer's rows of a, and of b, in stage 0.
struct Operands {
  std::uint64_t a;
  std::uint64_t b;
};

/// Queues the products of one stage.
template <Arithmetic kArithmetic, class Layout, int kRowBlocks, int kValues>
TW_DEVICE void multiply_stage(float (&sums)[kRowBlocks][kValues], Operands stage, bool accumulate) {
  // In a descriptor's units of 16 bytes. One instruction takes 32 bytes of a swizzled row, or 16
  // such rows.
  constexpr int kRowBlockStep = 64 * kSwizzleBytes / 16;
  constexpr int kStepA = Layout::a == Major::K ? 2 : kSwizzleBytes;
  constexpr int kStepB = Layout::b == Major::K ? 2 : kSwizzleBytes;
  const auto multiply = [&](int step_a, int step_b, bool keep) {
#pragma unroll
    for (int row_block = 0; row_block < kRowBlocks; ++row_block) {
      ptx::wgmma<ElementOf<kArithmetic>, Layout::a == Major::MN, Layout::b == Major::MN>(
          sums[row_block], stage.a + row_block * kRowBlockStep + step_a * kStepA,
          stage.b + step_b * kStepB, keep);
    }
  };

  ptx::wgmma_fence();
  if constexpr (kArithmetic == Arithmetic::Tf32x3) {
    // Steps 0 and 1 of a 128-byte row hold high parts, 2 and 3 their low parts. Small terms go
    // first.
    multiply(2, 0, accumulate);
    multiply(3, 1, true);
    multiply(0, 2, true);
    multiply(1, 3, true);
    multiply(0, 0, true);
    multiply(1, 1, true);
  } else {
#pragma unroll
    for (int step = 0; step < 4; ++step) multiply(step, step, accumulate || step > 0);
  }
  ptx::wgmma_commit();
}

/// sums (+)= the product of the next `blocks` stages. One stage's products are always queued behind
/// the running ones, so the tensor cores never wait. `all_queued()` is called after the last.
template <Arithmetic kArithmetic, class Layout, int kStageBytes, int kRowBlocks, int kValues,
          int kStages, class Callback>
TW_DEVICE void multiply_blocks(float (&sums)[kRowBlocks][kValues], Pipeline<kStages>& pipeline,
                               Operands operands, int blocks, bool accumulate,
                               Callback&& all_queued) {
  ptx::pin_registers(sums);
  // Not a for loop: with a path round it, ptxas would copy the sums while products are in flight,
  // and serialise every wgmma to make that safe.
  int block = 0;
#pragma unroll 1
  do {
    const int offset = pipeline.stage() * (kStageBytes / 16);
    pipeline.wait_full();
    multiply_stage<kArithmetic, Layout>(sums, {operands.a + offset, operands.b + offset},
                                        accumulate || block > 0);
    ptx::wgmma_wait<1>();
    if (block > 0) pipeline.release_previous();
    pipeline.advance();
  } while (++block < blocks);
  all_queued();
  ptx::wgmma_wait<0>();
  ptx::pin_registers(sums);
  pipeline.release_previous();
}

/// multiply_blocks for a TF32 a that is MN-major, which wgmma can take only from registers.
/// `stages` is the address of stage 0, and `first_row` the warp's. Half of a block's fragments are
/// read while the other half is multiplied.
template <int kStageBytes, int kValues, int kStages>
TW_DEVICE void multiply_through_registers(float (&sums)[1][kValues], Pipeline<kStages>& pipeline,
                                          std::uint32_t stages, int first_row, std::uint64_t b,
                                          int blocks) {
  // A lane has k and k + 4 of two rows. Half of the lanes read k + 4 first, or they would all crowd
  // into half of the banks.
  const int lane = static_cast<int>(threadIdx.x % 32);
  const bool is_reversed = lane >= 16;
  const int place = first_row / 32 * 32 * kSwizzleBytes +
                    ptx::swizzle(lane % 4 + lane / 16 * 4, 4 * (first_row % 32 + lane / 4));
  const auto read = [&](std::uint32_t (&fragment)[4], std::uint32_t lines) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto at = [&](int flipped) {
        return *static_cast<const std::uint32_t*>(
            __cvta_shared_to_generic(lines + (place ^ 32 * half ^ flipped)));
      };
      const std::uint32_t first = at(0), second = at(ptx::swizzle(4, 0));
      fragment[half] = is_reversed ? second : first;
      fragment[half + 2] = is_reversed ? first : second;
    }
  };

  std::uint32_t fragments[2][2][4];
  ptx::pin_registers(sums);
  int block = 0;
#pragma unroll 1
  do {
    const int offset = pipeline.stage() * kStageBytes;
    pipeline.wait_full();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int i = 0; i < 2; ++i)
        read(fragments[half][i], stages + offset + (2 * half + i) * 8 * kSwizzleBytes);
      ptx::pin_registers(fragments[half]);
      ptx::wgmma_fence();
#pragma unroll
      for (int i = 0; i < 2; ++i)
        ptx::wgmma_of_tf32(sums[0], fragments[half][i], b + offset / 16 + 2 * (2 * half + i), true);
      ptx::wgmma_commit();
      ptx::wgmma_wait<1>();
      if (half == 0 && block > 0) pipeline.release_previous();
    }
    pipeline.advance();
  } while (++block < blocks);
  ptx::wgmma_wait<0>();
  ptx::pin_registers(sums);
  pipeline.release_previous();
}

/// multiply_blocks for 3xTF32. Tensor cores truncate as they accumulate, which over a long
/// K would cost more accuracy than splitting won, so short sums are promoted by rounded additions
/// on the CUDA cores (Ootomo and Yokota, 2022).
template <int kStageBytes, int kRowBlocks, int kValues, int kStages>
TW_DEVICE void multiply_and_promote(float (&sums)[kRowBlocks][kValues], Pipeline<kStages>& pipeline,
                                    Operands operands, int blocks) {
  constexpr int kBlocksPerPromotion = 64 / kTf32x3Block;
  float part[kRowBlocks][kValues];
#pragma unroll 1
  for (; blocks > 0; blocks -= kBlocksPerPromotion) {
    multiply_blocks<Arithmetic::Tf32x3, Majors<Major::K, Major::K>, kStageBytes>(
        part, pipeline, operands, min(blocks, kBlocksPerPromotion), false, [] {});
#pragma unroll
    for (int i = 0; i < kRowBlocks * kValues; ++i) {
      sums[i / kValues][i % kValues] += part[i / kValues][i % kValues];
    }
  }
}

}  // namespace tilewright::gpu::sm90
