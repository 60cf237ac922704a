// The C plans, and the C forms of the NVFP4 ops.
#include <filesystem>
#include <memory>

#include "api/c_support.hpp"
#include "api/nvfp4.hpp"

namespace tilewright::testing {
namespace {

constexpr double kMinusOne = 0xFFFFFFFF;

template <class T = void>
T* pointer(const Array& array) {
  return static_cast<T*>(array.view().data);
}

// One slab for `slab_rows` rows, of which `rows` come from `scales`. The padding is `padding`.
void append_slab(Values& slabs, const int* scales, std::int64_t rows, std::int64_t slab_rows,
                 std::int64_t k, int padding = 0x7F) {
  const std::int64_t tiles = (k + 63) / 64, blocks = k / 16;
  const std::size_t start = slabs.size();
  const std::size_t bytes = (slab_rows + 127) / 128 * tiles * 512;
  slabs.insert(slabs.end(), bytes, padding);
  for (std::int64_t r = 0; r < rows; ++r) {
    for (std::int64_t c = 0; c < blocks; ++c) {
      slabs[start + (r / 128 * tiles + c / 4) * 512 + r % 32 * 16 + r % 128 / 32 * 4 + c % 4] =
          scales[r * blocks + c];
    }
  }
}

Values weight_slabs(const Encoded& b, int padding = 0x7F) {
  const auto n = b.shape[1], k = b.shape[2];
  Values slabs;
  for (std::int64_t matrix = 0; matrix < b.shape[0]; ++matrix) {
    append_slab(slabs, &b.scales[matrix * n * (k / 16)], n, n, k, padding);
  }
  return slabs;
}

Values activation_slabs(const Encoded& a, const Routing& routing, int max_rows) {
  const auto k = a.shape[1];
  Values slabs;
  for (std::size_t group = 0; group < routing.rows.size(); ++group) {
    const double rows = std::min<double>(routing.rows[group], max_rows);
    const bool fits = routing.offsets[group] + rows <= a.shape[0];
    const std::int64_t first = fits ? routing.offsets[group] : 0;
    append_slab(slabs, a.scales.data() + first * (k / 16), fits ? rows : 0, max_rows, k);
  }
  return slabs;
}

class Fp4Plans : public WithNvfp4 {
 protected:
  using Plan = std::unique_ptr<tw_grouped_fp4_plan, decltype(&tw_grouped_fp4_destroy)>;

  // The buffers of one product. b's global scales are the alphas, and a's must be 1.
  struct Side {
    Array a, a_scales, b, b_scales, alphas, c;
    Values expected;
  };

  struct Indices {
    Array indices, rows, offsets;

    explicit Indices(const Routing& routing)
        : indices(vector(routing.indices, DType::UInt32)),
          rows(vector(routing.rows, DType::UInt32)),
          offsets(vector(routing.offsets, DType::UInt32)) {}
  };

  static Side side(const Encoded& a, const Encoded& b, const Routing& routing, int max_rows) {
    return {vector(a.packed(), DType::UInt8),
            vector(activation_slabs(a, routing, max_rows), DType::UInt8),
            vector(b.packed(), DType::UInt8),
            vector(weight_slabs(b), DType::UInt8),
            vector(b.globals, DType::Float32),
            poisoned({a.shape[0], b.shape[1]}, DType::BFloat16),
            reference_grouped(a.values(), b.values(), b.shape, routing, max_rows)};
  }

  static Plan create(int groups, const Dims& bank, int max_rows) {
    tw_grouped_fp4_plan* plan = nullptr;
    EXPECT_TRUE(succeeds(
        tw_grouped_fp4_create(groups, bank[0], max_rows, bank[1], bank[2], nullptr, &plan)));
    return {plan, tw_grouped_fp4_destroy};
  }

  static int execute(const Plan& plan, const Side& side, const Indices& at,
                     void* stream = nullptr) {
    return tw_grouped_fp4_execute(
        plan.get(), stream, pointer(side.a), pointer(side.a_scales), pointer(side.b),
        pointer(side.b_scales), pointer<float>(side.alphas), pointer<uint32_t>(at.indices),
        pointer<uint32_t>(at.rows), pointer<uint32_t>(at.offsets), pointer(side.c));
  }

  // Checks the result against the reference, and returns its first column.
  static Values run(const Plan& plan, const Encoded& a, const Encoded& b, const Routing& routing,
                    int max_rows) {
    const Side buffers = side(a, b, routing, max_rows);
    EXPECT_TRUE(succeeds(execute(plan, buffers, Indices(routing))));
    EXPECT_TRUE(matches(buffers.c, buffers.expected));
    Values column = gathered(sliced(buffers.c.view(), 1, 0, 1)).values();
    std::ranges::replace_if(column, [](double value) { return std::isnan(value); }, kUntouched);
    return column;
  }

  Encoded random_activations(const Dims& shape) {
    Encoded a = random_codes(shape);
    for (int& scale : a.scales) scale -= 0x20;
    a.globals = {1};
    return a;
  }

  static constexpr double kUntouched = -1;
};

TEST_P(Fp4Plans, OnePlanServesChangingGroups) {
  const Encoded a = Encoded::constant({6, 128});
  Encoded b = Encoded::constant({3, 128, 128});
  std::fill_n(b.codes.begin(), 128 * 128, 0);
  b.globals = {1, 0.5, 0.25};
  const Plan plan = create(4, b.shape, 4);
  const auto with = [&](const Routing& routing) { return run(plan, a, b, routing, 4); };
  EXPECT_EQ(with({{1, 0, 2, 1}, {3, 0, 2, 1}, {0, 3, 3, 5}}), Values({64, 64, 64, 32, 32, 64}));
  EXPECT_EQ(with({{1, 0, 2, 1}, {0, 1, 1, 4}, {0, 0, 1, 2}}), Values({0, 32, 64, 64, 64, 64}));
  EXPECT_EQ(with({{0, kMinusOne, 3, 1}, {1, 2, 2, 1}, {0, 1, 3, 5}}),
            Values({0, kUntouched, kUntouched, kUntouched, kUntouched, 64}));
  EXPECT_EQ(with({{1, 0, 2, 1}, {0, 0, 0, 0}, {0, 0, 0, 0}}), Values(6, kUntouched));
  EXPECT_EQ(with({{1, 0, 2, 1}, {kMinusOne, 0, 0, 0}, {1, 0, 0, 0}}),
            Values({kUntouched, 64, 64, 64, 64, kUntouched}));
}

TEST_P(Fp4Plans, NeverReadsPaddingNorWritesPastARow) {
  for (const auto& [n, k] : {std::pair{72, 64}, {130, 256}, {232, 256}, {464, 256}}) {
    const Encoded b = Encoded::constant({1, n, k});
    EXPECT_EQ(run(create(1, b.shape, 3), Encoded::constant({5, k}), b, {{0}, {3}, {1}}, 3),
              Values({kUntouched, double(k), double(k), double(k), kUntouched}));
  }
}

TEST_P(Fp4Plans, TakesTheLeastAndTheLargestScale) {
  Encoded b = Encoded::constant({1, 2, 64});
  b.scales = {0x01, 0x01, 0x01, 0x01, 0x7E, 0x7E, 0x7E, 0x7E};
  const Routing routing{{0}, {1}, {0}};
  const Side buffers = side(Encoded::constant({1, 64}), b, routing, 1);
  ASSERT_TRUE(succeeds(execute(create(1, b.shape, 1), buffers, Indices(routing))));
  EXPECT_TRUE(equals(buffers.c, {0.125, 28672}));
}

TEST_P(Fp4Plans, RandomDataMatchesFloat64) {
  for (const auto& [n, k, max_rows] : {std::tuple{136, 192, 140}, {75, 576, 8}, {257, 64, 40}}) {
    const Encoded b = random_codes({3, n, k});
    run(create(5, b.shape, max_rows), random_activations({190, k}), b,
        {{2, 0, 1, 2, 0}, {135, 0, 1, 37, 5}, {50, 7, 189, 12, 3}}, max_rows);
  }
}

// The CPU widens a weight in panels of up to 1024 by 1024.
TEST_P(Fp4Plans, RandomDataMatchesAcrossPanels) {
  Encoded b = random_codes({1, 1030, 1088});
  b.globals = {0.01F};
  run(create(1, b.shape, 9), random_activations({9, 1088}), b, {{0}, {9}, {0}}, 9);
}

TEST_P(Fp4Plans, CapacityGuardsAgainstBadOffsets) {
  const Encoded a = Encoded::constant({4, 64}), b = Encoded::constant({1, 8, 64});
  const Plan plan = create(4, b.shape, 4);
  ASSERT_TRUE(succeeds(tw_grouped_fp4_set_capacity(plan.get(), 4)));
  const Routing routing{{0, 0, 0, 0}, {2, 2, 1, 2}, {3, kMinusOne, 1 << 30, 0}};
  EXPECT_EQ(run(plan, a, b, routing, 4), Values({64, 64, kUntouched, kUntouched}));
  ASSERT_TRUE(succeeds(tw_grouped_fp4_set_capacity(plan.get(), 0)));
  const Side buffers = side(a, b, routing, 4);
  EXPECT_TRUE(succeeds(execute(plan, buffers, Indices(routing))));
  EXPECT_TRUE(is_untouched(buffers.c));
}

// Only the last matrix is ever written, so the rest takes no pages on the host.
TEST_P(Fp4Plans, ReachesPastFourGibibytes) {
  const Encoded last = random_codes({1, 128, 1024});
  constexpr std::int64_t kMatrices = 65538;
  const Side one = side(random_activations({3, 1024}), last, {{0}, {3}, {0}}, 3);
  std::vector<Buffer> banks;
  try {
    for (const Array* part : {&one.b, &one.b_scales, &one.alphas}) {
      TensorView end = part->view();
      const std::int64_t bytes = end.numel() * size_of(end.dtype);
      end.data = banks.emplace_back(kMatrices * bytes, device()).data() + (kMatrices - 1) * bytes;
      copy(part->view(), end);
    }
  } catch (const MemoryError& error) {
    GTEST_SKIP() << error.what();
  }
  const Indices at({{kMatrices - 1}, {3}, {0}});
  ASSERT_TRUE(succeeds(tw_grouped_fp4_execute(
      create(1, {kMatrices, 128, 1024}, 3).get(), nullptr, pointer(one.a), pointer(one.a_scales),
      banks[0].data(), banks[1].data(), reinterpret_cast<float*>(banks[2].data()),
      pointer<uint32_t>(at.indices), pointer<uint32_t>(at.rows), pointer<uint32_t>(at.offsets),
      pointer(one.c))));
  EXPECT_TRUE(matches(one.c, one.expected));
}

TEST_P(Fp4Plans, ReplaysGiveTheBitsOfEagerCalls) {
  if (!device().is_cuda()) GTEST_SKIP() << "the CPU has no graphs";
  const Encoded a = random_activations({60, 128}), b = random_codes({3, 136, 128});
  const Routing first{{0, 1}, {30, 30}, {0, 30}};
  const Plan plan = create(2, b.shape, 60);
  const Side replayed = side(a, b, first, 60);
  const Indices at(first);
  Graph graph(device());
  ASSERT_TRUE(succeeds(execute(plan, replayed, at, graph.begin_capture().handle)));
  graph.end_capture();
  for (const Routing& routing :
       {first, Routing{{2, 2}, {0, 60}, {0, 0}}, Routing{{1, 0}, {1, 59}, {59, 0}}}) {
    const Side eager = side(a, b, routing, 60);
    replayed.a_scales.assign(eager.a_scales.values());
    at.indices.assign(routing.indices);
    at.rows.assign(routing.rows);
    at.offsets.assign(routing.offsets);
    graph.replay();
    ASSERT_TRUE(succeeds(execute(plan, eager, at)));
    EXPECT_TRUE(equals(replayed.c, eager.c.values()));
  }
}

TEST_P(Fp4Plans, PairsAreIndependent) {
  const Routing routing{{1, 0, 5, 1}, {33, 4, 2, 9}, {6, 0, 4, 39}};
  const Indices at(routing);
  const Side left = side(random_activations({40, 192}), random_codes({2, 136, 192}), routing, 40);
  const Side right = side(random_activations({40, 192}), random_codes({2, 136, 192}), routing, 40);
  tw_paired_grouped_fp4_plan* plan = nullptr;
  ASSERT_TRUE(succeeds(tw_paired_grouped_fp4_create(4, 2, 40, 136, 192, nullptr, &plan)));
  ASSERT_TRUE(succeeds(tw_paired_grouped_fp4_set_capacity(plan, 40)));
  const auto execute_into = [&](void* right_c) {
    return tw_paired_grouped_fp4_execute(
        plan, nullptr, pointer(left.a), pointer(left.a_scales), pointer(left.b),
        pointer(left.b_scales), pointer<float>(left.alphas), pointer(right.a),
        pointer(right.a_scales), pointer(right.b), pointer(right.b_scales),
        pointer<float>(right.alphas), pointer<uint32_t>(at.indices), pointer<uint32_t>(at.rows),
        pointer<uint32_t>(at.offsets), pointer(left.c), right_c);
  };
  EXPECT_TRUE(fails(execute_into(nullptr), TW_ERROR_VALUE, {"right_c", "NULL"}));
  EXPECT_TRUE(fails(execute_into(pointer(left.c)), TW_ERROR_VALUE, {"two buffers"}));
  EXPECT_TRUE(is_untouched(left.c));
  EXPECT_TRUE(succeeds(execute_into(pointer(right.c))));
  EXPECT_TRUE(matches(left.c, left.expected));
  EXPECT_TRUE(matches(right.c, right.expected));
  tw_paired_grouped_fp4_destroy(plan);
}

TEST_P(Fp4Plans, SwizzlesScales) {
  for (const int k : {128, 80}) {
    const Encoded b = random_codes({2, 131, k});
    const QuantizedArray stored(b, device());
    const Array out = vector(Values(2 * tw_fp4_swizzled_scale_bytes(131, k), 99), DType::UInt8);
    ASSERT_TRUE(succeeds(tw_fp4_swizzle_scales(CTensor(stored.scales), CTensor(out), nullptr)));
    EXPECT_TRUE(equals(out, weight_slabs(b, 0)));
    EXPECT_TRUE(
        fails(tw_fp4_swizzle_scales(CTensor(stored.scales), CTensor(stored.packed), nullptr),
              TW_ERROR_VALUE, {"out", "4096"}));
    if (k != 128) continue;
    const Values bytes = out.values();
    for (const auto& [row, block, place] :
         {std::tuple{1, 0, 16}, {32, 0, 4}, {0, 4, 512}, {130, 5, 1569}}) {
      EXPECT_EQ(bytes[place], b.scales[row * 8 + block]);
    }
  }
}

TEST_P(Fp4Plans, QuantizesTheRowsOfEachGroup) {
  constexpr int kRows = 150, kDepth = 192, kMaxRows = 130;
  const Routing routing{{1, 0, 2, 0}, {140, 3, 4, 9}, {10, 0, 4, 145}};  // the last two are skipped
  const Indices at(routing);
  const Array x = random({kRows, kDepth}, DType::BFloat16);
  const Array globals = vector({1e-3, 3e-4}, DType::Float32);
  Encoded expected = Encoded::constant({kRows, kDepth}, 9, 0x7F);
  for (const auto& [first, rows, global] : {std::tuple{10, kMaxRows, 3e-4F}, {0, 3, 1e-3F}}) {
    const Encoded group =
        Encoded::of(gathered(sliced(x.view(), 0, first, rows)).values(), {rows, kDepth}, global);
    std::ranges::copy(group.codes, expected.codes.begin() + first * kDepth);
    std::ranges::copy(group.scales, expected.scales.begin() + first * kDepth / 16);
  }
  const Array a = vector(Values(kRows * kDepth / 2, 0x99), DType::UInt8);
  const Array a_scales =
      vector(Values(4 * tw_fp4_swizzled_scale_bytes(kMaxRows, kDepth), 0x7F), DType::UInt8);
  const Plan plan = create(4, {2, 8, kDepth}, kMaxRows);
  ASSERT_TRUE(succeeds(tw_grouped_fp4_set_capacity(plan.get(), kRows)));
  const auto quantize_from = [&](int dtype) {
    return tw_grouped_fp4_quantize(plan.get(), nullptr, pointer(x), dtype, pointer<float>(globals),
                                   pointer<uint32_t>(at.indices), pointer<uint32_t>(at.rows),
                                   pointer<uint32_t>(at.offsets), pointer(a), pointer(a_scales));
  };
  EXPECT_TRUE(fails(quantize_from(TW_INT16), TW_ERROR_TYPE, {"x", "int16"}));
  ASSERT_TRUE(succeeds(quantize_from(TW_BFLOAT16)));
  EXPECT_TRUE(equals(a, expected.packed()));
  EXPECT_TRUE(equals(a_scales, activation_slabs(expected, routing, kMaxRows)));
}

TEST_P(Fp4Plans, RefusesBadSizesAndNullPointers) {
  const Plan valid = create(1, {1, 8, 64}, 1);
  tw_grouped_fp4_plan* plan = valid.get();
  EXPECT_TRUE(fails(tw_grouped_fp4_create(1, 1, 1, 8, 48, nullptr, &plan), TW_ERROR_VALUE,
                    {"k is 48", "64"}));
  EXPECT_EQ(plan, nullptr);
  EXPECT_TRUE(fails(tw_grouped_fp4_create(0, 1, 1, 8, 64, nullptr, &plan), TW_ERROR_VALUE,
                    {"groups is 0"}));
  EXPECT_TRUE(fails(tw_grouped_fp4_create(1, 1, -1, 8, 64, nullptr, &plan), TW_ERROR_VALUE,
                    {"max_rows is -1"}));
  EXPECT_TRUE(fails(tw_grouped_fp4_create(1, 1, 1, 8, 64, nullptr, nullptr), TW_ERROR_VALUE,
                    {"plan", "NULL"}));
  EXPECT_TRUE(fails(tw_grouped_fp4_set_capacity(nullptr, 1), TW_ERROR_VALUE, {"plan", "NULL"}));
  EXPECT_TRUE(fails(tw_grouped_fp4_set_capacity(valid.get(), -1), TW_ERROR_VALUE, {"rows is -1"}));
  tw_grouped_fp4_destroy(nullptr);
  tw_paired_grouped_fp4_destroy(nullptr);

  const Array memory = poisoned({512}, DType::Float32);
  constexpr std::string_view kNames[] = {"plan",   "a",       "a_scales", "b",       "b_scales",
                                         "alphas", "indices", "rows",     "offsets", "c"};
  for (int null = 0; null < std::ssize(kNames); ++null) {
    const auto at = [&](int place) { return place == null ? nullptr : pointer<uint32_t>(memory); };
    EXPECT_TRUE(fails(
        tw_grouped_fp4_execute(null == 0 ? nullptr : valid.get(), nullptr, at(1), at(2), at(3),
                               at(4), reinterpret_cast<float*>(at(5)), at(6), at(7), at(8), at(9)),
        TW_ERROR_VALUE, {"tw_grouped_fp4_execute: " + std::string(kNames[null]) + " is NULL"}));
  }
  EXPECT_TRUE(is_untouched(memory));
}

TW_RUN_ON_EVERY_TIER(Fp4Plans);

TEST(Fp4PlansWithNoGpu, TakeHostPointers) {
  if (std::filesystem::exists("/dev/nvidiactl") || std::filesystem::exists("/dev/dxg") ||
      is_cuda_available()) {
    GTEST_SKIP() << "this machine has a GPU";
  }
  const std::vector<float> x(64, -6);
  const float one = 1;
  const std::uint32_t zero = 0, rows = 1;
  std::uint8_t a[32] = {}, a_scales[512] = {};
  tw_paired_grouped_fp4_plan* plan = nullptr;
  ASSERT_TRUE(succeeds(tw_paired_grouped_fp4_create(1, 1, 1, 1, 64, nullptr, &plan)));
  EXPECT_TRUE(succeeds(tw_paired_grouped_fp4_quantize(plan, nullptr, x.data(), TW_FLOAT32, &one,
                                                      &zero, &rows, &zero, a, a_scales)));
  tw_paired_grouped_fp4_destroy(plan);
  EXPECT_EQ(a[31], 0xFF);
  EXPECT_EQ(a_scales[3], 0x38);
}

// The C description of a quantized array.
struct COperand {
  CTensor packed, scales, globals;
  tw_operand operand = TW_QUANTIZED_INIT(packed, scales, globals);

  explicit COperand(const QuantizedArray& array)
      : packed(array.packed), scales(array.scales), globals(array.globals) {}

  operator const tw_operand*() const { return &operand; }
};

using CNvfp4 = WithNvfp4;

TEST_P(CNvfp4, QuantizeAndLayers) {
  const Array dense = random({kN, 48}, DType::Float32);
  const Encoded expected = Encoded::of(dense.values(), {kN, 48});
  const QuantizedArray weight(Encoded::constant({kN, 48}), device());
  ASSERT_TRUE(succeeds(tw_quantize(CTensor(dense), COperand(weight), nullptr, nullptr)));
  ASSERT_TRUE(succeeds(tw_dequantize(COperand(weight), CTensor(dense), nullptr)));
  EXPECT_TRUE(matches(dense, expected.values()));

  const Array x = random({3, 48}, DType::Float16), out = poisoned({3, kN}, DType::Float16);
  const CTensor x_values(x);
  const tw_operand x_operand = TW_DENSE_INIT(x_values);
  const Values product = multiply_rows(x.values(), 0, 3, expected.values(), 0, kN, 48);
  const auto global = static_cast<float>(expected.globals[0]);
  const CTensor on_host(TensorView::contiguous(&global, DType::Float32, {}));
  COperand with_host_scale(weight);
  with_host_scale.operand.global_scale = on_host;
  ASSERT_TRUE(
      succeeds(tw_quantized_linear(&x_operand, with_host_scale, CTensor(out), nullptr, nullptr)));
  EXPECT_TRUE(matches(out, product));
  ASSERT_TRUE(
      succeeds(tw_quantized_gated_linear(&x_operand, COperand(weight), COperand(weight),
                                         CTensor(out), TW_ACTIVATION_RELU, nullptr, nullptr)));
  EXPECT_TRUE(matches(out, gate_values(product, product, Activation::Relu)));
  EXPECT_TRUE(fails(tw_dequantize(&x_operand, CTensor(out), nullptr), TW_ERROR_VALUE,
                    {"q.scales", "NULL"}));
  EXPECT_TRUE(fails(tw_quantized_linear(&x_operand, nullptr, CTensor(out), nullptr, nullptr),
                    TW_ERROR_VALUE, {"weight", "NULL"}));
}

TEST_P(CNvfp4, GroupedProductsAndMoe) {
  const Encoded left = random_codes({2, 32, 32}), right = random_codes({2, 32, 32});
  const QuantizedArray w_left(left, device()), w_right(right, device());
  const Array x = random({6, 32}, DType::BFloat16);
  const CTensor x_values(x);
  const tw_operand x_operand = TW_DENSE_INIT(x_values);
  const Routing routing{{1, 0}, {3, 1}, {2, 0}};
  const Array indices = vector(routing.indices, DType::Int32),
              rows = vector(routing.rows, DType::UInt32);
  const Array offsets = vector(routing.offsets, DType::Int64);
  const Array out = poisoned({6, 32}, DType::BFloat16), other = poisoned({6, 32}, DType::BFloat16);

  ASSERT_TRUE(succeeds(tw_paired_grouped_linear(
      &x_operand, COperand(w_left), &x_operand, COperand(w_right), CTensor(indices), CTensor(rows),
      CTensor(offsets), CTensor(out), CTensor(other), nullptr, nullptr)));
  EXPECT_TRUE(matches(out, reference_grouped(x.values(), left.values(), left.shape, routing)));
  EXPECT_TRUE(matches(other, reference_grouped(x.values(), right.values(), right.shape, routing)));

  const tw_grouped_options grouped{sizeof(tw_grouped_options), 2, 1};
  ASSERT_TRUE(
      succeeds(tw_grouped_linear(&x_operand, COperand(w_right), CTensor(indices), CTensor(rows),
                                 CTensor(offsets), CTensor(out), &grouped, nullptr)));
  EXPECT_TRUE(
      matches(out, reference_grouped(x.values(), right.values(), right.shape, routing, 2, 0)));

  const Array ids = array({0, 1, 1, 0, -1, 1}, {6, 1}, DType::Int32),
              weights = random({6, 1}, DType::Float32);
  tw_moe_options options = TW_MOE_OPTIONS_INIT;
  options.quantize_activations = 1;
  ASSERT_TRUE(succeeds(tw_moe(x_values, COperand(w_left), COperand(w_right), COperand(w_left),
                              CTensor(ids), CTensor(weights), CTensor(out), &options, nullptr)));
  moe(x.view(), w_left.view(), w_right.view(), w_left.view(), ids.view(), weights.view(),
      other.view(), {.quantize_activations = true});
  EXPECT_TRUE(equals(out, other.values()));

  const Dims bias_shape{w_left.view().packed.shape[0], x.view().shape[1]};
  const Array gate_bias = random(bias_shape, x.view().dtype),
              up_bias = random(bias_shape, x.view().dtype),
              down_bias = random(bias_shape, x.view().dtype);
  const CTensor c_gate_bias(gate_bias), c_up_bias(up_bias), c_down_bias(down_bias);
  options = {sizeof options, TW_ACTIVATION_SILU, 0,        c_gate_bias,
             c_up_bias,      c_down_bias,        x_values, 0.5F};
  const auto run = [&] {
    return tw_moe(x_values, COperand(w_left), COperand(w_right), COperand(w_left), CTensor(ids),
                  CTensor(weights), CTensor(out), &options, nullptr);
  };
  ASSERT_TRUE(succeeds(run()));
  moe(x.view(), w_left.view(), w_right.view(), w_left.view(), ids.view(), weights.view(),
      other.view(),
      {.gate_bias = gate_bias.view(),
       .up_bias = up_bias.view(),
       .down_bias = down_bias.view(),
       .swiglu_limit = 0.5F,
       .residual = x.view()});
  EXPECT_TRUE(equals(out, other.values()));
  options.activation = TW_ACTIVATION_RELU;
  EXPECT_TRUE(fails(run(), TW_ERROR_VALUE, {"swiglu_limit", "activation"}));
}

TW_RUN_ON_EVERY_TIER(CNvfp4);

}  // namespace
}  // namespace tilewright::testing
