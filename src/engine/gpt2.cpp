// GPT-2 as a family of the engine.
#include "tilewright/gpt2.hpp"

#include "core/choices.hpp"
#include "core/text.hpp"

namespace tilewright {
namespace {

DecoderWeights decoder_of(const Gpt2Weights& weights) {
  const auto side = [](const TensorView& matrix, int axis) {
    return matrix.rank() == 2 ? matrix.shape[axis] : 1;
  };
  const std::int64_t width = side(weights.token_embedding, 1);
  if (weights.token_embedding.rank() == 2 && (weights.heads < 1 || width % weights.heads != 0)) {
    throw ValueError(concat("GPT2Model: there are ", weights.heads,
                            " heads; expected a divisor of the width, ", width));
  }
  check_activation("GPT2Model", weights.activation);
  const auto norm = [&](const NormWeights& of) {
    return Norm{of.weight, of.bias, weights.norm_eps};
  };
  DecoderWeights decoder{.embedding = weights.token_embedding,
                         .position_embedding = weights.position_embedding,
                         .final_norm = norm(weights.final_norm),
                         .head = weights.head,
                         .positions = side(weights.position_embedding, 0),
                         .heads = weights.heads,
                         .kv_heads = weights.heads,
                         .head_size = width / std::max<std::int64_t>(weights.heads, 1)};
  for (const Gpt2Block& block : weights.blocks) {
    decoder.layers.push_back(
        {norm(block.attention_norm),
         {{block.qkv}, block.attention_out, block.attention_scale},
         norm(block.mlp_norm),
         MlpWeights{std::nullopt, block.mlp_up, block.mlp_down, weights.activation}});
  }
  return decoder;
}

// A message of the engine, with the names of Gpt2Weights.
std::string renamed(std::string message) {
  using Names = std::pair<std::string_view, std::string_view>;
  for (const auto& [name, ours] : {Names{"layers[", "blocks["}, Names{"attention.qkv[0]", "qkv"},
                                   Names{"attention.", "attention_"}, Names{"mlp.", "mlp_"},
                                   Names{" embedding", " token_embedding"}}) {
    if (const auto at = message.find(name); at != std::string::npos)
      message.replace(at, name.size(), ours);
  }
  return message;
}

// With no shared prefixes, a result never depends on earlier calls.
Engine engine_of(const Gpt2Weights& weights) try {
  return Engine(decoder_of(weights), {.name = "GPT2Model", .share_prefixes = false});
} catch (const ValueError& error) {
  throw ValueError(renamed(error.what()));
} catch (const TypeError& error) {
  throw TypeError(renamed(error.what()));
}

}  // namespace

// NOLINTNEXTLINE(performance-unnecessary-value-param): the signature is public
Gpt2::Gpt2(Gpt2Weights weights) : Engine(engine_of(weights)) {}

// NOLINTNEXTLINE(performance-unnecessary-value-param)
Generation::Generation(const Gpt2& model, std::vector<TokenIds> prompts, GenerateOptions options)
    : engine_(model), requests_(model.submit(prompts, options)), tokens_(prompts.size()) {
  collect();
}

void Generation::advance() {
  if (done()) return;
  const Request* const first = &requests_[finished_];
  engine_.wait({&first, 1}, Engine::Seconds::max(), tokens_[finished_].size());
  try {
    collect();
  } catch (...) {
    requests_.clear();
    throw;
  }
}

void Generation::collect() {
  for (std::size_t index = finished_; index < requests_.size(); ++index) {
    if (index == finished_ && requests_[index].done()) ++finished_;
    const TokenIds fresh = requests_[index].tokens(tokens_[index].size());
    tokens_[index].insert(tokens_[index].end(), fresh.begin(), fresh.end());
    requests_[index].check();
  }
}

}  // namespace tilewright
