// Validated conversions to NVFP4, and their kernels.
#pragma once

#include "formats/groups.hpp"
#include "formats/nvfp4/codec.hpp"
#include "formats/scales.hpp"
#include "formats/swizzle.hpp"

namespace tilewright::ops {
class Staging;
}

namespace tilewright::nvfp4 {

/// The same groups of rows, dense and in NVFP4. Each `outer_stride` is added once for each group,
/// on top of the group's offset.
struct QuantizedRows {
  Groups groups{};
  std::int64_t blocks = 0;  ///< in a row; positive
  DType dtype = DType::Float32;
  Matrix dense{};
  Matrix packed{};
  Scales scales{};  ///< if swizzled, a slab for each group

  /// If given, row r goes with row `source_rows[r]` of `dense`.
  const std::int32_t* source_rows = nullptr;

  /// One block: `row` counts from the first of `group`, which is groups[index].
  struct BlockIndex {
    std::int64_t index;
    Group group;
    std::int64_t row;
    std::int64_t block;
  };

  template <class T>
  TW_HOST_DEVICE T* values_at(const BlockIndex& at) const {
    const std::int64_t row = at.group.offset + at.row;
    return static_cast<T*>(dense.data) +
           dense.offset(at.index, 0, source_rows != nullptr ? source_rows[row] : row,
                        at.block * kBlock);
  }

  TW_HOST_DEVICE void store(const BlockIndex& at, Block block) const {
    std::uint8_t* bytes = codes_at(at);
    *scale_at(at) = block.scale;
    if (is_one_word(bytes)) {
      *reinterpret_cast<std::uint64_t*>(bytes) = block.codes;
    } else {
      for (int index = 0; index < 8; ++index) {
        bytes[index * packed.col_stride] = static_cast<std::uint8_t>(block.codes >> 8 * index);
      }
    }
  }

  TW_HOST_DEVICE bool is_one_word(const std::uint8_t* bytes) const {
    return packed.col_stride == 1 && reinterpret_cast<std::uintptr_t>(bytes) % 8 == 0;
  }

  TW_HOST_DEVICE std::uint8_t* codes_at(const BlockIndex& at) const {
    return static_cast<std::uint8_t*>(packed.data) +
           packed.offset(at.index, 0, at.group.offset + at.row, at.block * (kBlock / 2));
  }

  TW_HOST_DEVICE std::uint8_t* scale_at(const BlockIndex& at) const {
    auto* first = static_cast<std::uint8_t*>(scales.blocks.data);
    if (!scales.swizzled) {
      return first + scales.blocks.offset(at.index, 0, at.group.offset + at.row, at.block);
    }
    return first + at.index * scales.blocks.outer_stride +
           swizzled_scale_offset(at.row, at.block, blocks / kScaleTileBlocks);
  }
};

/// Raises `amax[matrix]` to the largest finite magnitude in the dense rows of each group.
struct AmaxProblem {
  QuantizedRows rows{};
  Magnitude* amax = nullptr;
};

struct QuantizeProblem {
  QuantizedRows rows{};

  /// If given, the global scales come from these. Otherwise each is the larger of those that
  /// `rows.scales` and `at_least` hold.
  const Magnitude* amax = nullptr;
  Scales at_least{.factor = 0};

  /// If given, it receives the global scale of each matrix that has rows.
  float* chosen = nullptr;
  std::int64_t chosen_stride = 1;

  bool least_error = false;

  TW_HOST_DEVICE float global_scale(std::int64_t matrix) const {
    if (amax != nullptr) return global_scale_for(amax[matrix]);
    const float given = rows.scales.global(matrix);
    return at_least.global(matrix) > given ? at_least.global(matrix) : given;
  }

  TW_HOST_DEVICE void keep(std::int64_t matrix, float scale) const {
    if (chosen != nullptr) chosen[matrix * chosen_stride] = scale;
  }
};

/// Quantizes and dequantizes each row under a global scale of its own, found from that row alone.
struct RoundRowsProblem {
  Groups rows{};            ///< each is one row, or is skipped
  std::int64_t blocks = 0;  ///< in a row; positive
  DType dtype = DType::Float32;
  Matrix in{};
  Matrix out{};  ///< `in` itself, or apart from it

  template <class T>
  static TW_HOST_DEVICE T* block_at(const Matrix& matrix, std::int64_t row, std::int64_t block) {
    return static_cast<T*>(matrix.data) + matrix.offset(0, 0, row, block * kBlock);
  }
};

/// Queues the kernels. The views are checked, not empty and [matrices, rows, ...], and a global
/// scale that is a view is [matrices].
void quantize(ops::Staging& staging, const TensorView& x, const QuantizedView& out,
              const QuantizeOptions& options);

}  // namespace tilewright::nvfp4

namespace tilewright::cpu {

void run(const nvfp4::AmaxProblem& problem);
void run(const nvfp4::QuantizeProblem& problem);
void run(const nvfp4::RoundRowsProblem& problem);

}  // namespace tilewright::cpu

namespace tilewright::gpu {

// Each queues one kernel on the current device.
void run(const nvfp4::AmaxProblem& problem, void* stream);
void run(const nvfp4::QuantizeProblem& problem, void* stream);
void run(const nvfp4::RoundRowsProblem& problem, void* stream);

}  // namespace tilewright::gpu
