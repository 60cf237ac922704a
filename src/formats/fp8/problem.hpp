// Quantizing to FP8. The work comes in segments: the part of one row that lies in one block.
#pragma once

#include "formats/matrices.hpp"

namespace tilewright::ops {
class Staging;
}

namespace tilewright::fp8 {

enum class Pass : std::uint8_t {
  Whole,     ///< a block is one segment, which finds its scale and is rounded
  Measure,   ///< raises `amax` to each segment's largest finite magnitude, and writes nothing else
  Measured,  ///< rounds under the scale that `amax` gives
  Given,     ///< rounds under the global scale, with block scales of 1
};

struct QuantizeProblem : formats::Conversion {
  Pass pass = Pass::Whole;
  Matrix amax{};  ///< of formats::Magnitude, indexed as the scales are

  TW_HOST_DEVICE std::int64_t segments_per_row() const {
    return quantized.scales.per_row(quantized.k);
  }

  /// The segment that starts at `at`.
  TW_HOST_DEVICE std::int64_t length_of(const formats::Place& at) const {
    const std::int64_t left = quantized.k - at.col,
                       side = std::int64_t{1} << quantized.scales.log_cols;
    return left < side || quantized.scales.log_cols == Scales::kWholeRow ? left : side;
  }

  TW_HOST_DEVICE formats::Magnitude* amax_at(const formats::Place& at) const {
    return formats::element_at<formats::Magnitude>(amax, quantized.block_of(at));
  }

  /// What to divide a segment by, given its own largest magnitude if the pass is Whole.
  TW_HOST_DEVICE float divisor(const formats::Place& at, formats::Magnitude own) const {
    if (pass == Pass::Given) return quantized.scales.global(at.matrix);
    return scale_for(pass == Pass::Whole ? own : *amax_at(at));
  }

  /// Stores the block's scale, if this is its first segment.
  TW_HOST_DEVICE void keep(const formats::Place& at, float divisor) const {
    const Scales& scales = quantized.scales;
    const bool is_shared = pass != Pass::Whole && scales.log_rows == 0;  // by the whole matrix
    if ((is_shared ? at.row : at.row & ((1 << scales.log_rows) - 1)) != 0) return;
    *quantized.scale_at<Codec>(at) = pass == Pass::Given ? 1 : divisor;
  }
};

/// Queues the passes that blocks of this shape need.
void quantize(ops::Staging& staging, const formats::Conversion& conversion, BlockShape block,
              bool use_global_scale);

}  // namespace tilewright::fp8

namespace tilewright::cpu {
void run(const fp8::QuantizeProblem& problem);
}

namespace tilewright::gpu {
void run(const fp8::QuantizeProblem& problem, void* stream);
}
