// The engine's C++ interface. Its arithmetic is tested from Python, against float64.
#include <deque>
#include <future>

#include "on_every_tier.hpp"

namespace tilewright::testing {
namespace {

class Gpt2Test : public OnEveryTier {
 protected:
  static constexpr std::int64_t kVocabulary = 53;
  static constexpr std::int64_t kWidth = 32;

  Gpt2Weights weights() {
    const auto norm = [&] { return NormWeights{tensor({kWidth}), tensor({kWidth})}; };
    const auto layer = [&](std::int64_t out, std::int64_t in) {
      return LinearWeights{tensor({out, in}), tensor({out})};
    };
    const TensorView tokens = tensor({kVocabulary, kWidth});
    const Gpt2Block block{norm(), layer(3 * kWidth, kWidth), layer(kWidth, kWidth),
                          norm(), layer(40, kWidth),         layer(kWidth, 40)};
    return {tokens, tensor({24, kWidth}), {block, block}, norm(), {tokens}, 2};
  }

  TensorView tensor(const Dims& shape) {
    return arrays_.emplace_back(random(shape, DType::Float32)).view();
  }

 private:
  std::deque<Array> arrays_;
};

TEST_P(Gpt2Test, EachTokenIsTheLikeliestAfterThoseBeforeIt) {
  const Gpt2 model(weights());
  const std::vector<TokenIds> prompts{{3, 1, 4, 1, 5}, {9}};
  const auto generated = model.generate(prompts, {.max_new_tokens = 12});
  for (std::size_t index = 0; index < prompts.size(); ++index) {
    ASSERT_EQ(generated[index].size(), 12U);
    TokenIds ids = prompts[index];
    for (const std::int64_t token : generated[index]) {
      const Array out = poisoned(model.logits_shape(ids), DType::Float32);
      model.logits(ids, out.view());
      const auto logits = out.values();
      const auto last_row = logits.end() - kVocabulary;
      EXPECT_NEAR(last_row[token], *std::max_element(last_row, logits.end()), 1e-5);
      ids.push_back(token);
    }
  }
}

TEST_P(Gpt2Test, AGenerationGivesTheSameTokensALittleAtATime) {
  const Gpt2 model(weights());
  const GenerateOptions options{.temperature = 1, .seed = 5, .streaming = true};
  Generation generation(model, {{7}}, options);
  for (std::size_t before = 0; !generation.done(); before = generation.tokens()[0].size()) {
    generation.advance();
    EXPECT_LE(generation.tokens()[0].size(), before + 1);
  }
  EXPECT_EQ(generation.tokens(), model.generate({{7}}, {.temperature = 1, .seed = 5}));
  EXPECT_TRUE(model.generate({}).empty());
}

TEST_P(Gpt2Test, ThreadsShareABatchThatRequestsMayLeave) {
  const Gpt2 model(weights());
  const auto generate = [&](std::int64_t token) { return model.generate({{token}}).at(0); };
  std::vector<Request> requests = model.submit({{1}, {2}});
  const Request* const first = &requests[0];
  ASSERT_TRUE(model.wait({&first, 1}, Engine::Seconds::max(), 2));
  requests[0].cancel();

  std::vector<std::future<TokenIds>> others(4);
  for (int token = 0; token < 4; ++token)
    others[token] = std::async(std::launch::async, generate, token);
  for (int token = 0; token < 4; ++token) EXPECT_EQ(others[token].get(), generate(token));
  EXPECT_EQ(requests[0].finish_reason(), FinishReason::Cancelled);
  EXPECT_EQ(requests[0].tokens().size(), 3U);
  EXPECT_EQ(requests[1].finish_reason(), FinishReason::Length);
  EXPECT_EQ(requests[1].tokens(), generate(2));
  EXPECT_EQ(model.stats().cache_tokens_used, 0);
}

TEST_P(Gpt2Test, ARequestThatIsReplacedIsCancelled) {
  const Gpt2 model(weights());
  std::vector<Request> requests = model.submit({{1}, {2}});
  const std::uint64_t second = requests[1].id();
  requests[0] = std::move(requests[1]);
  requests[1].cancel();  // it is no request now
  const Request* const kept = &requests[0];
  ASSERT_TRUE(model.wait({&kept, 1}, Engine::Seconds::max()));
  EXPECT_EQ(kept->id(), second);
  EXPECT_EQ(kept->finish_reason(), FinishReason::Length);
  EXPECT_EQ(model.stats().generated_tokens, std::ssize(kept->tokens()));

  const Request* const null = nullptr;
  EXPECT_TRUE(throws<ValueError>([&] { model.wait({&null, 1}, {}); }, {"null pointer"}));
}

TEST_P(Gpt2Test, ExpertsNeedOneFormatAndAKnownActivation) {
  const Norm norm{tensor({kWidth})};
  const LinearWeights square{tensor({kWidth, kWidth})}, bank{tensor({2, kWidth, kWidth})};
  const Array codes = poisoned({2, kWidth, kWidth}, DType::UInt8);
  QuantizedView fp8{codes.view(), tensor({2, kWidth, 1})};
  fp8.format = QuantizedFormat::Fp8;
  DecoderWeights model{.embedding = tensor({kWidth, kWidth}),
                       .final_norm = norm,
                       .head = square,
                       .positions = 8,
                       .head_size = kWidth};
  model.layers.push_back(
      {norm,
       {{square, square, square}, square},
       norm,
       ExpertWeights{.router = {tensor({2, kWidth})}, .gate = {fp8}, .up = bank, .down = bank}});
  EXPECT_TRUE(throws<TypeError>([&] { Engine{model}; }, {"layers[0].mlp.gate", "quantized"}));

  auto& experts = std::get<ExpertWeights>(model.layers[0].mlp);
  experts.gate = bank;
  experts.activation = static_cast<Activation>(5);
  EXPECT_TRUE(throws<ValueError>([&] { Engine{model}; }, {"layers[0].mlp.activation is 5"}));
}

TEST_P(Gpt2Test, WhatDoesNotFitIsNamed) {
  const Gpt2Weights good = weights();
  Gpt2Weights bad = good;
  bad.blocks[1].mlp_down.weight = tensor({kWidth, 41});
  EXPECT_TRUE(throws<ValueError>([&] { Gpt2{bad}; }, {"blocks[1].mlp_down.weight", "(32, 40)"}));
  bad = good;
  bad.head.weight = tensor({kWidth, kVocabulary}).transposed();
  EXPECT_TRUE(throws<ValueError>([&] { Gpt2{bad}; }, {"head.weight", "contiguous"}));
  bad = good;
  bad.heads = 5;
  EXPECT_TRUE(throws<ValueError>([&] { Gpt2{bad}; }, {"5 heads"}));
  bad = good;
  bad.activation = static_cast<Activation>(5);
  EXPECT_TRUE(throws<ValueError>([&] { Gpt2{bad}; }, {"GPT2Model: activation is 5"}));

  const Array narrow = poisoned({1, kVocabulary}, DType::Float16);
  EXPECT_TRUE(throws<TypeError>([&] { Gpt2(good).logits(TokenIds{1}, narrow.view()); },
                                {"out has dtype float16"}));
  EXPECT_TRUE(is_untouched(narrow));
}

TW_RUN_ON_EVERY_TIER(Gpt2Test);

}  // namespace
}  // namespace tilewright::testing
