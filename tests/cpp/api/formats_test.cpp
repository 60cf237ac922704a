// MXFP4, FP8 and INT4 through the C interface, and so through the C++ one.
#include <gtest/gtest.h>

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "tilewright/quantize.hpp"
#include "tilewright/tilewright.h"

namespace tilewright::testing {
namespace {

constexpr std::int64_t kRows = 3, kDepth = 96;

struct HostMatrix {
  std::vector<float> values;  // or room for a narrower dtype
  std::array<std::int64_t, 2> shape;
  tw_tensor tensor;

  HostMatrix(int dtype, std::int64_t rows, std::int64_t cols)
      : values(rows * cols),
        shape{rows, cols},
        tensor(TW_TENSOR_INIT(values.data(), dtype, TW_DEVICE_CPU, 2, shape.data())) {}
};

struct Scheme {
  int format;
  std::int64_t block_cols;
  int scale_dtype;
  std::int64_t blocks;
  std::vector<float> held;  // values that it holds exactly, the extremes among them
};

TEST(Formats, HoldTheirOwnValuesAndMultiplyThem) {
  for (const Scheme& scheme : {Scheme{TW_MXFP4, 32, TW_UINT8, 3, {6, -0.5, 1.5, 0}},
                               Scheme{TW_FP8, TW_BLOCK_WHOLE, TW_FLOAT32, 1, {448, -18, 0.25, 0}},
                               Scheme{TW_INT4, 64, TW_FLOAT16, 2, {12, -3, 5, 0}}}) {
    HostMatrix x(TW_FLOAT32, kRows, kDepth), back(TW_FLOAT32, kRows, kDepth);
    for (int i = 0; i < kRows * kDepth; ++i) x.values[i] = scheme.held[i % 4] * (1 << i / kDepth);
    HostMatrix codes(TW_UINT8, kRows, scheme.format == TW_FP8 ? kDepth : kDepth / 2);
    HostMatrix scales(scheme.scale_dtype, kRows, scheme.blocks);
    HostMatrix zeros(TW_UINT8, kRows, scheme.blocks);
    tw_operand q = TW_QUANTIZED_INIT(&codes.tensor, &scales.tensor, nullptr);
    q.format = scheme.format;
    q.block_rows = 1;
    q.block_cols = scheme.block_cols;
    if (scheme.format == TW_INT4) q.zero_points = &zeros.tensor;
    ASSERT_EQ(tw_quantize(&x.tensor, &q, nullptr, nullptr), TW_SUCCESS) << tw_last_error();
    ASSERT_EQ(tw_dequantize(&q, &back.tensor, nullptr), TW_SUCCESS) << tw_last_error();
    EXPECT_EQ(back.values, x.values);

    HostMatrix out(TW_FLOAT32, kRows, kRows);
    const tw_operand dense = TW_DENSE_INIT(&x.tensor);
    ASSERT_EQ(tw_quantized_linear(&dense, &q, &out.tensor, nullptr, nullptr), TW_SUCCESS);
    double expected = 0;
    for (const double value : scheme.held) expected += 2 * value * value * kDepth / 4;
    EXPECT_FLOAT_EQ(out.values[1], expected);

    tw_quantize_options options = TW_QUANTIZE_OPTIONS_INIT;
    options.least_error = 1;
    EXPECT_EQ(tw_quantize(&x.tensor, &q, &options, nullptr), TW_ERROR_VALUE);
    q.block_cols = 16;
    EXPECT_EQ(tw_dequantize(&q, &back.tensor, nullptr), TW_ERROR_VALUE);
    EXPECT_NE(std::string(tw_last_error()).find("block is (1, 16)"), std::string::npos);
    q.format = TW_INT4 + 1;
    EXPECT_EQ(tw_dequantize(&q, &back.tensor, nullptr), TW_ERROR_VALUE);
  }
}

TEST(Formats, GiveTheShapesOfTheirParts) {
  const float value = 0;
  const TensorView x{const_cast<float*>(&value), DType::Float16, {}, {2, 130, 2880}, {0, 0, 0}};
  const QuantizedShapes int4 = quantize_shapes(x, QuantizedFormat::Int4);
  EXPECT_EQ(int4.packed, (Dims{2, 130, 1440}));
  EXPECT_EQ(int4.scales, (Dims{2, 130, 23}));
  EXPECT_EQ(int4.scale_dtype, DType::Float16);
  EXPECT_EQ(quantize_shapes(x, QuantizedFormat::Fp8, BlockShape{128, 128}).scales,
            (Dims{2, 2, 23}));
  EXPECT_EQ(quantize_shapes(x, QuantizedFormat::Fp8, BlockShape{130, 2880}).scales,
            (Dims{2, 1, 1}));
}

}  // namespace
}  // namespace tilewright::testing
