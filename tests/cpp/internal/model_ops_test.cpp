// The ops that the engine stands on refuse operands that their kernels would misread.
#include <cmath>
#include <vector>

#include "attention/attention.hpp"
#include "decoder/ops.hpp"
#include "support.hpp"
#include "tilewright/memory.hpp"

namespace tilewright::testing {
namespace {

class ModelOps : public ::testing::Test {
 protected:
  template <class T = float>
  TensorView array(const Dims& shape, const std::vector<T>& values = {}) {
    const DType dtype = std::is_same_v<T, float> ? DType::Float32 : DType::Int32;
    TensorView view = TensorView::contiguous(nullptr, dtype, shape);
    view.data = memory_.emplace_back(view.numel() * sizeof(T), Device::cpu()).data();
    std::fill_n(static_cast<T*>(view.data), view.numel(), T{});
    std::ranges::copy(values, static_cast<T*>(view.data));
    return view;
  }

 private:
  std::vector<Buffer> memory_;
};

TEST_F(ModelOps, AStepAttendsToWhatThePromptCached) {
  const Dims cached = ops::kv_cache_shape(1, 1, 2, 1);
  const ops::KvCacheView cache{array(cached), array(cached)};
  const TensorView out = array({1, 1, 1});
  ops::attend_prompts(array<float>({1, 3, 1, 1}, {9, 1, 10}), array<int>({2}, {0, 1}), 1, &cache,
                      out, 1, {});
  EXPECT_FLOAT_EQ(*static_cast<float*>(out.data), 10);
  ops::attend_step(array<float>({1, 3, 1, 1}, {2, 3, 20}), array<int>({1}, {1}), cache, out, 0.5,
                   {}, {});
  const double first = std::exp(1.0), second = std::exp(3.0);
  EXPECT_NEAR(*static_cast<float*>(out.data), (10 * first + 20 * second) / (first + second), 1e-5);
}

TEST_F(ModelOps, AttentionNamesWhatDoesNotFit) {
  const TensorView qkv = array({3, 3, 2, 4}), out = array({3, 2, 4});
  const TensorView starts = array<int>({2}, {0, 3});
  const ops::KvCacheView small{array({1, 2, 2, 8}), array({1, 2, 2, 8})};
  const ops::KvCacheView unpadded{array({1, 2, 4, 4}), array({1, 2, 4, 4})};
  EXPECT_TRUE(throws<ValueError>([&] { ops::attend_prompts(qkv, starts, 3, &small, out, 1, {}); },
                                 {"longest", "1 to 2"}));
  EXPECT_TRUE(
      throws<ValueError>([&] { ops::attend_prompts(qkv, starts, 3, &unpadded, out, 1, {}); },
                         {"cached keys", "(1, 2, 4, 8)"}));
  EXPECT_TRUE(throws<TypeError>(
      [&] { ops::attend_prompts(qkv, array({2}), 3, nullptr, out, 1, {}); }, {"starts", "int32"}));
  EXPECT_TRUE(throws<ValueError>(
      [&] { ops::attend_prompts(qkv, starts, 3, nullptr, array({3, 8}), 1, {}); },
      {"out", "(3, 2, 4)"}));
  EXPECT_TRUE(throws<ValueError>(
      [&] { ops::attend_prompts(qkv, starts, 3, nullptr, out, NAN, {}); }, {"scale"}));
}

TEST_F(ModelOps, TheOthersNameWhatDoesNotFit) {
  const TensorView one = array<int>({1});
  EXPECT_TRUE(throws<ValueError>([&] { ops::embed({array({5, 3}), one}, array({1, 4}), {}, {}); },
                                 {"table", "(5, 4)"}));
  EXPECT_TRUE(throws<ValueError>(
      [&] {
        ops::project(array({1, 8}), std::array{LinearWeights{array({4, 16})}}, array({1, 4}), {},
                     {});
      },
      {"weight", "16"}));
  const ops::SequenceState state{array<int>({ops::kSamplingWords}), array<int>({2}),
                                 array<int>({2}), array<int>({2}), array<int>({1, 2})};
  EXPECT_TRUE(
      throws<ValueError>([&] { ops::sample(array({2, 5}), state, {}); }, {"logits", "strides"}));
}

}  // namespace
}  // namespace tilewright::testing
