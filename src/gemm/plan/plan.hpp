// The planner's decisions about one dense product.
#pragma once

#include <cstddef>
#include <utility>

#include "gemm/plan/tiles.hpp"
#include "gemm/problem.hpp"

namespace tilewright {

enum class GemmFamily : std::uint8_t {
  Blas,
  Direct,
  Gemv,
  Fma,
  Mma,
  Wgmma,
  NonPersistent,
  Tcgen05,
  DirectMma
};

/// How a tensor-core kernel reads an operand: in place, or from an aligned copy in scratch.
struct OperandPlan {
  Major major = Major::K;
  std::int64_t staged_pitch = 0;  ///< in elements; 0 if it is read in place
  std::size_t staged_bytes = 0;
  bool realigned =
      false;  ///< misaligned, but the non-persistent kernel realigns it in shared memory
};

struct GemmPlan {
  GemmFamily family = GemmFamily::Blas;
  Arithmetic arithmetic = Arithmetic::Fp16;  ///< of the tensor-core families
  int tile = 0;                              ///< an index into the family's list
  int tile_m = 0;
  int tile_n = 0;
  int stages = 0;
  int cluster_m = 1;
  int cluster_n = 1;
  int cluster_k = 1;  ///< split-K within a cluster, reduced through its shared memory
  bool stores_from_registers =
      false;             ///< the non-persistent kernel skips the epilogue's shared memory
  bool swapped = false;  ///< the kernel computes out.T; `a`, `b` and the tile refer to that form

  int splits = 1;                ///< split-K through scratch, reduced by a second kernel
  std::int64_t k_per_split = 0;  ///< whole k-blocks

  OperandPlan a{}, b{}, up{};
  std::size_t partial_bytes = 0;
  std::size_t shared_bytes = 0;

  int cluster_size() const { return cluster_m * cluster_n * cluster_k; }

  std::size_t scratch_bytes() const {
    return partial_bytes + a.staged_bytes + b.staged_bytes + up.staged_bytes;
  }
};

/// For kernels that have a CTA for each tile, along any axis of their grid.
inline constexpr std::int64_t kLongestGridAxis = 65535;

/// In elements. The non-persistent kernel steps over 64 rows in 32 bits.
inline constexpr std::int64_t kLongestPitch = 1 << 24;

/// The non-persistent kernel's shared memory, in bytes. A 16-bit stage holds a's swizzled rows,
/// b's, and then, aside, an overhang of 16 bytes for each row of a misaligned operand. TF32 has the
/// swizzled rows just once, and its stages are all aside. The buffer and the barrier of a cluster
/// reduction follow the stages, unless that would leave no room for a second CTA. The buffer then
/// takes the stages' place.
struct NonPersistentLayout {
  int a_aside = 0;
  int b_aside = 0;
  int stage_bytes;
  int reduction_buffer = 0;
  int reduction_barrier = 0;
  int shared_bytes;

  explicit NonPersistentLayout(const GemmPlan& plan) {
    if (plan.arithmetic == Arithmetic::Tf32) {
      a_aside = (plan.tile_m + plan.tile_n) * kSwizzleBytes;
      b_aside = a_aside + plan.tile_m * NonPersistentTile::kLineBytes;
      stage_bytes = (plan.tile_m + plan.tile_n) * NonPersistentTile::kLineBytes;
      shared_bytes = a_aside + plan.stages * stage_bytes;
    } else {
      const int b_rows =
          plan.b.major == Major::K ? plan.tile_n : round_up(plan.tile_n, kSwizzleElements);
      int end = (plan.tile_m + b_rows) * kSwizzleBytes;
      if (plan.a.realigned) a_aside = std::exchange(end, end + 16 * plan.tile_m);
      if (plan.b.realigned) b_aside = std::exchange(end, end + 16 * b_rows);
      stage_bytes = round_up(end, 8 * kSwizzleBytes);
      shared_bytes = plan.stages * stage_bytes;
    }
    if (plan.cluster_k == 1) return;
    const int buffer_bytes = reduction_buffer_bytes(plan.tile_m, plan.tile_n);
    if (shared_bytes + buffer_bytes < NonPersistentTile::kSharedByTwo)
      reduction_buffer = shared_bytes;
    reduction_barrier = std::max(shared_bytes, reduction_buffer + buffer_bytes);
    shared_bytes = reduction_barrier + 8;
  }
};

/// A CTA of the staging kernel copies a square of this side.
inline constexpr int kStagedSide = 64;

/// The rows of split-K partial sums are padded to this many elements.
inline constexpr int kPartialWidth = 4;

/// 3xTF32 stores 16 values of k in a 128-byte row: their high parts, then their low parts.
inline constexpr int kTf32x3Block = 16;

/// Whether the FMA kernel's straight-line store paths support an epilogue.
constexpr bool fma_unrolls(EpilogueSteps steps, DType dtype, DType out_dtype) {
  return !is_half(out_dtype) && (includes(EpilogueSteps::Bias, steps) ||
                                 (!is_half(dtype) && includes(kUpdateSteps, steps)));
}

/// A thread of the direct kernel has one result or a vector of them: the plan's `tile_n`.
inline constexpr int kDirectWidth = 4;
constexpr int direct_loads_at_once(int width) { return width == 1 ? 8 : 2; }

/// The GEMV kernels split K in multiples of this.
inline constexpr int kGemvBlock = 256;

/// The threads of a GEMV kernel's CTA, and how many of them lie side by side along the `length`
/// contiguous elements of its matrix, each reading 16 bytes.
inline constexpr int kGemvThreads = 256;
inline int gemv_lanes(std::int64_t length, int element_bytes) {
  int lanes = 1;
  while (lanes < 32 && lanes * 16 < length * element_bytes) lanes *= 2;
  return lanes;
}

}  // namespace tilewright
