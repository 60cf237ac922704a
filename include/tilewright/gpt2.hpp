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

namespace llm {
class Model;
}

/// It belongs to the context and the stream that are current when it is made, and runs there
/// whoever calls it; in place of the default stream it takes one of its own. Threads may share it.
class TW_API Gpt2 {
 public:
  /// The weights must be ready in the current stream's order, stay unchanged, and outlive the
  /// model's work. Throws ValueError or TypeError, naming the weight that does not fit.
  explicit Gpt2(Gpt2Weights weights);

  const std::shared_ptr<Context>& context() const;
  StreamRef stream() const;

  /// Checks the ids, and returns [ids.size(), vocabulary].
  Dims logits_shape(std::span<const std::int64_t> ids) const;

  /// `out` is contiguous float32, and is ready in the order of stream().
  void logits(std::span<const std::int64_t> ids, const TensorView& out) const;

  /// Each prompt's new tokens.
  std::vector<TokenIds> generate(const std::vector<TokenIds>& prompts,
                                 const GenerateOptions& options = {}) const;

 private:
  friend class Generation;
  std::shared_ptr<llm::Model> model_;
};

/// Gpt2::generate, a little at a time. It has a cache of its own, and may be dropped at any point.
class TW_API Generation {
 public:
  /// Throws ValueError for an id out of range, an empty prompt, a prompt that leaves no room for
  /// the new tokens, or an option out of range.
  Generation(const Gpt2& model, std::vector<TokenIds> prompts, GenerateOptions options = {});
  ~Generation();
  Generation(const Generation&) = delete;
  Generation& operator=(const Generation&) = delete;

  bool done() const;

  /// Reads some prompts, or waits for some tokens. A GPU has more work queued when it returns.
  /// Throws Error, and is then done, if a sequence's logits have no finite maximum.
  void advance();

  /// Each prompt's new tokens so far.
  const std::vector<TokenIds>& tokens() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace tilewright
