// Quantized matrices. A value is code * block scale * global scale: a block is a rectangle of
// neighbours, and each matrix has one global scale.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <variant>

#include "tilewright/stream.hpp"
#include "tilewright/tensor.hpp"

namespace tilewright {

// clang-format off
enum class QuantizedFormat : std::uint8_t {
  //           codes                    block scales          blocks, the default first
  Nvfp4,  ///< E2M1                     E4M3, as uint8        (1, 16)
  Mxfp4,  ///< E2M1                     E8M0, as uint8        (1, 32)
  Fp8,    ///< E4M3                     float32               (1, K), (1, 128), (128, 128), (N, K)
  Int4,   ///< 0 to 15, less a zero     float16 or bfloat16   (1, 128), (1, 64), (1, 32), (1, K)
};
// clang-format on

/// "nvfp4", "mxfp4", "fp8" or "int4".
TW_API std::string_view name_of(QuantizedFormat format);

/// The inverse of name_of. Throws ValueError, listing the names.
TW_API QuantizedFormat parse_format(std::string_view name, std::string_view op = "quantize");

/// A positive, finite number; or float32 on the matrices' device, which broadcasts to their
/// leading axes [...].
using GlobalScale = std::variant<float, TensorView>;

/// The values that share a scale. In FP8 and INT4, the last block of an axis may be short.
struct BlockShape {
  static constexpr std::int64_t kWhole = -1;  ///< all of an axis, as its size also says

  std::int64_t rows = 1;
  std::int64_t cols = kWhole;

  friend constexpr bool operator==(BlockShape, BlockShape) = default;
};

/// Matrices [..., N, K], or one vector [K]. K is a multiple of 16 in NVFP4, of 32 in MXFP4 and of 8
/// in INT4.
struct QuantizedView {
  TensorView packed;  ///< uint8 [..., N, K / 2], the even k in the low nibble; in FP8, [..., N, K]
  TensorView scales;  ///< [..., the blocks along N, the blocks along K]
  GlobalScale global_scale = 1.0F;

  /// Of a weight: the global scale that was calibrated for its input. See MoeOptions.
  std::optional<GlobalScale> input_scale{};

  /// Of an NVFP4 weight: what swizzle_scales made of `scales`. Without it, Blackwell's FP4 tensor
  /// cores need the scales of the chosen matrices to be swizzled again in every product.
  std::optional<TensorView> swizzled_scales{};

  QuantizedFormat format = QuantizedFormat::Nvfp4;
  std::optional<BlockShape> block{};  ///< if absent, the format's default

  /// Of INT4: the code that means 0 in each block. uint8 from 0 to 16, in the shape of `scales`. If
  /// absent, it is 8.
  std::optional<TensorView> zero_points{};
};

/// An argument that may be dense or quantized.
using Operand = std::variant<TensorView, QuantizedView>;

/// Checks that the parts fit each other, and returns [..., N, K]. Errors name `op` and `name`.
TW_API Dims dequantize_shape(const QuantizedView& q, std::string_view op = "dequantize",
                             std::string_view name = "q");

/// out = code * block scale * global scale, rounded to float32 and then to out's floating dtype.
/// It is exact in float64, unless FP8 has both a block scale and a global scale of many bits.
TW_API void dequantize(const QuantizedView& q, const TensorView& out, StreamRef stream = {});

/// Checks block scales [..., N, K / 16], and returns [..., the bytes of one swizzled matrix].
TW_API Dims swizzle_scales_shape(const TensorView& scales, std::string_view op = "swizzle_scales");

/// Copies block scales to the order that Blackwell's FP4 tensor cores read, with zeros as padding.
/// `out` is that many contiguous bytes, in any shape.
TW_API void swizzle_scales(const TensorView& scales, const TensorView& out, StreamRef stream = {},
                           std::string_view op = "swizzle_scales");

struct QuantizedShapes {
  Dims packed;
  Dims scales;  ///< and zero points
  Dims global_scale;
  DType scale_dtype = DType::UInt8;  ///< the one that suits x
};

/// Checks x, and returns the shapes of its quantized parts.
TW_API QuantizedShapes quantize_shapes(const TensorView& x,
                                       QuantizedFormat format = QuantizedFormat::Nvfp4,
                                       std::optional<BlockShape> block = {});

struct QuantizeOptions {
  /// Whether out.global_scale is an input: in NVFP4, or in FP8 with one block for a matrix, whose
  /// scale is then 1. Otherwise, in NVFP4 it must be a view, and each matrix's largest finite
  /// magnitude / 2688 is written to it (1 if that magnitude is 0). In the other formats it is 1.
  bool use_global_scale = false;

  /// Whether each block of NVFP4 tries several scales, and keeps the one with the least
  /// squared error. That may clip its largest values, which the default scale is made to hold.
  bool least_error = false;
};

/// Rounds x, of any floating dtype, to out.format: to nearest even, in float32 arithmetic. Finite
/// values saturate. A NaN or an infinity becomes NaN, and in a 4-bit format so does the rest of its
/// block. INT4 is asymmetric if `out` has zero points. Each part of `out` may overlap x, but not
/// another part.
TW_API void quantize(const TensorView& x, const QuantizedView& out,
                     const QuantizeOptions& options = {}, StreamRef stream = {});

}  // namespace tilewright
