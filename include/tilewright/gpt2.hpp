// GPT-2: logits, and text generation with a KV cache, on weights that the caller has loaded.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "tilewright/engine.hpp"

namespace tilewright {

struct Gpt2Block {
  NormWeights attention_norm;
  LinearWeights qkv;
  LinearWeights attention_out;
  NormWeights mlp_norm;
  LinearWeights mlp_up;
  LinearWeights mlp_down;
  double attention_scale = 1;  ///< of the scores; usually 1 / sqrt(width / heads)
};

/// The dense views are contiguous, on one device, and all float32, all float16 or all bfloat16.
struct Gpt2Weights {
  TensorView token_embedding;     ///< [vocabulary, width]
  TensorView position_embedding;  ///< [positions, width]
  std::vector<Gpt2Block> blocks;
  NormWeights final_norm;
  LinearWeights head;  ///< if it is tied, its weight is token_embedding
  std::int64_t heads = 1;
  double norm_eps = 1e-5;
  Activation activation = Activation::GeluTanh;
};

/// An Engine with GPT-2's layers.
class TW_API Gpt2 : public Engine {
 public:
  /// The weights must be ready in the current stream's order, stay unchanged, and outlive the
  /// model's work. Throws ValueError or TypeError, naming the weight that does not fit.
  explicit Gpt2(Gpt2Weights weights);
};

/// Gpt2::generate, a little at a time. It may be dropped at any point.
class TW_API Generation {
 public:
  /// Throws ValueError for an id out of range, an empty prompt, a prompt that leaves no room for
  /// the new tokens, or an option out of range.
  Generation(const Gpt2& model, std::vector<TokenIds> prompts, GenerateOptions options = {});
  Generation(const Generation&) = delete;
  Generation& operator=(const Generation&) = delete;

  bool done() const { return finished_ >= requests_.size(); }

  /// Waits for some tokens. A GPU has more work queued when it returns.
  /// Throws Error, and is then done, if a sequence's logits have no finite maximum.
  void advance();

  /// Each prompt's new tokens so far.
  const std::vector<TokenIds>& tokens() const { return tokens_; }

 private:
  void collect();

  Engine engine_;
  std::vector<Request> requests_;
  std::vector<TokenIds> tokens_;
  std::size_t finished_ = 0;  // all requests before this one have given their last token
};

}  // namespace tilewright
