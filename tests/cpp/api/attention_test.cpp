// The C forms of attention and RMSNorm. The Python tests hold the kernels to their definitions.
#include <cmath>

#include "api/c_support.hpp"

namespace tilewright::testing {
namespace {

class Attention : public OnEveryTier {
 protected:
  static Array of(const Dims& shape, const std::vector<double>& values,
                  DType dtype = DType::Float32) {
    Array array = poisoned(shape, dtype);
    array.assign(values);
    return array;
  }
};

TEST_P(Attention, EachOptionOfCTakesEffect) {
  const Array q = of({1, 1, 2, 1}, {1, 1}), out = poisoned({1, 1, 2, 1}, DType::Float32);
  const Array k = of({1, 1, 3, 1}, {0, 0, 1}), v = of({1, 1, 3, 1}, {2, 4, 9});
  const Array one = of({1}, {1}, DType::Int32), two = of({1}, {2}, DType::Int64),
              sink = of({1}, {0});
  const auto gives = [&](const tw_attention_options* options, double first, double second) {
    EXPECT_TRUE(
        succeeds(tw_attention(CTensor(q), CTensor(k), CTensor(v), CTensor(out), options, nullptr)));
    return holds(out, {first, second});
  };
  const auto mean = [](double logit) { return (6 + 9 * std::exp(logit)) / (2 + std::exp(logit)); };
  EXPECT_TRUE(gives(nullptr, mean(1), mean(1)));

  tw_attention_options options = TW_ATTENTION_OPTIONS_INIT;
  options.causal = 1;
  options.softcap = 1;
  EXPECT_TRUE(gives(&options, 3, mean(std::tanh(1))));
  const double scale = 0;
  options.scale = &scale;
  options.window = 2;
  EXPECT_TRUE(gives(&options, 3, 6.5));
  const CTensor starts(one), lengths(two), sinks(sink);
  options.kv_starts = starts;
  options.kv_lengths = lengths;
  options.sinks = sinks;
  EXPECT_TRUE(gives(&options, 0, 2));

  options.window = -1;
  EXPECT_TRUE(
      fails(tw_attention(CTensor(q), CTensor(k), CTensor(v), CTensor(out), &options, nullptr),
            TW_ERROR_VALUE, {"window is -1"}));
}

TEST_P(Attention, RmsNormFromC) {
  const Array x = of({2}, {1, 7}), weight = of({2}, {1, 10}), out = poisoned({2}, DType::Float32);
  const CTensor result(out);
  ASSERT_TRUE(succeeds(tw_rmsnorm(CTensor(x), CTensor(weight), result, 0, nullptr, nullptr)));
  EXPECT_TRUE(holds(out, {0.2, 14}));

  tw_rmsnorm_options options = TW_RMSNORM_OPTIONS_INIT;
  options.weight_offset = 1;
  options.residual = result;
  ASSERT_TRUE(succeeds(tw_rmsnorm(CTensor(x), CTensor(weight), result, 75, &options, nullptr)));
  EXPECT_TRUE(holds(out, {0.2 + 0.2, 14 + 7.7}));
}

TW_RUN_ON_EVERY_TIER(Attention);

}  // namespace
}  // namespace tilewright::testing
