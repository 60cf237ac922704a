// Decoder models: logits, and text generation for many requests at once, on weights that the caller
// has loaded.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "tilewright/layer_weights.hpp"

namespace tilewright {

class Context;

/// Rotary position embedding, which pairs value i of a head with value i + head_size / 2.
struct RopeWeights {
  TensorView inverse_frequencies;  ///< float32 [head_size / 2]
  double factor = 1;               ///< of the cosines and sines
};

struct AttentionWeights {
  /// One to three layers, whose outputs side by side are the queries, the keys and the values.
  std::vector<LinearWeights> qkv;
  LinearWeights out;
  double scale = 1;                      ///< of the scores; usually 1 / sqrt(head_size)
  std::optional<std::int64_t> window{};  ///< the keys that a query sees, its own among them
  std::optional<double> softcap{};
  std::optional<TensorView> sinks{};  ///< [heads]
  std::optional<Norm> q_norm{};       ///< an RMSNorm of each head, before RoPE; both or neither
  std::optional<Norm> k_norm{};
  std::optional<RopeWeights> rope{};
};

struct DecoderLayer {
  Norm attention_norm;
  AttentionWeights attention;
  Norm mlp_norm;
  std::variant<MlpWeights, ExpertWeights> mlp;

  /// RMSNorms of each branch's result, before it is added to the residual stream.
  std::optional<Norm> post_attention_norm{};
  std::optional<Norm> post_mlp_norm{};
};

/// The dense views are contiguous, on one device, and all float32, all float16 or all bfloat16.
struct DecoderWeights {
  TensorView embedding;                            ///< [vocabulary, width]
  double embedding_scale = 1;                      ///< it is rounded to the dtype
  std::optional<TensorView> position_embedding{};  ///< [positions, width]
  std::vector<DecoderLayer> layers{};
  Norm final_norm;
  LinearWeights head;
  std::optional<double> logit_softcap{};  ///< c turns a logit s into c tanh(s / c)
  std::int64_t positions = 0;             ///< the most tokens in a sequence
  std::int64_t heads = 1;
  std::int64_t kv_heads = 1;
  std::int64_t head_size = 1;
};

struct EngineOptions {
  std::string name = "Model";  ///< for error messages

  /// The most tokens in the KV cache, which grows as it is needed. Without it, only the device's
  /// memory and the context's budget limit the cache.
  std::optional<std::int64_t> cache_tokens{};

  std::int64_t max_batch = 256;  ///< the most requests that run at once

  /// The most tokens in one forward pass. Without it, that follows from the model's size.
  std::optional<std::int64_t> step_tokens{};

  /// Whether a prompt reuses the cached keys and values of any earlier sequence that began alike.
  bool share_prefixes = true;
};

using TokenIds = std::vector<std::int64_t>;

/// The penalty applies first, then the temperature, top_k, top_p and min_p.
struct GenerateOptions {
  std::int64_t max_new_tokens = 20;
  double temperature = 0;  ///< 0 takes the likeliest token
  std::optional<std::int64_t> top_k{};
  std::optional<double> top_p{};
  std::uint64_t seed = 0;
  TokenIds stop_ids{};  ///< a sequence ends with the first of these that it generates

  /// Whether error messages speak of `stream` in place of `generate`.
  bool streaming = false;

  /// Drops the tokens that are less likely than this share of the likeliest.
  std::optional<double> min_p{};

  /// Divides the positive logits of the tokens so far, the prompt's too, and multiplies the others.
  std::optional<double> repetition_penalty{};
};

enum class FinishReason : std::uint8_t { None, Stop, Length, Cancelled, Error };

struct EngineStats {
  std::int64_t running = 0;
  std::int64_t waiting = 0;
  std::int64_t cache_tokens = 0;       ///< that the cache now has room for
  std::int64_t cache_tokens_used = 0;  ///< by running requests

  // Since the engine was made.
  std::int64_t prompt_tokens = 0;
  std::int64_t cached_prompt_tokens = 0;  ///< of those, the ones that a shared prefix supplied
  std::int64_t generated_tokens = 0;
  std::int64_t steps = 0;
  std::int64_t preemptions = 0;  ///< times that a request gave up its cache, to start again later
};

namespace engine {
class Service;
struct Ticket;
}  // namespace engine

/// One prompt's generation. It keeps its engine alive, and dropping it cancels it.
class TW_API Request {
 public:
  Request(std::shared_ptr<engine::Service> service, std::shared_ptr<engine::Ticket> ticket);
  ~Request();
  Request(Request&&) noexcept = default;
  Request& operator=(Request&& other) noexcept;

  std::uint64_t id() const;

  /// The new tokens so far, from the `first` on. Once done() is true, no more come.
  TokenIds tokens(std::size_t first = 0) const;

  FinishReason finish_reason() const;
  bool done() const { return finish_reason() != FinishReason::None; }

  /// Throws what ended it, if that was an error.
  void check() const;

  void cancel() noexcept;

 private:
  friend class Engine;
  std::shared_ptr<engine::Service> service_;
  std::shared_ptr<engine::Ticket> ticket_;
};

/// It belongs to the context and the stream that are current when it is made, and runs there
/// whoever calls it; in place of the default stream it takes one of its own. Threads may share it,
/// and their requests form one batch. It has no thread: a caller that waits runs everyone's steps.
class TW_API Engine {
 public:
  using Seconds = std::chrono::duration<double>;

  /// The weights must be ready in the current stream's order, stay unchanged, and outlive the
  /// engine's work. Throws ValueError or TypeError, naming the weight that does not fit.
  explicit Engine(DecoderWeights weights, EngineOptions options = {});

  const std::shared_ptr<Context>& context() const;
  StreamRef stream() const;

  /// Checks the ids, and returns [ids.size(), vocabulary].
  Dims logits_shape(std::span<const std::int64_t> ids) const;

  /// `out` is contiguous float32, and is ready in the order of stream().
  void logits(std::span<const std::int64_t> ids, const TensorView& out) const;

  /// A request for each prompt. Throws ValueError, and submits none, for an id or an option out of
  /// range, an empty prompt, or a prompt that leaves no room for the new tokens.
  std::vector<Request> submit(const std::vector<TokenIds>& prompts,
                              const GenerateOptions& options = {}) const;

  /// Whether, within about that time, all of them are done or one has failed; or, with `seen`, the
  /// first has more tokens than that. With no time at all, it runs one step if it can.
  bool wait(std::span<const Request* const> requests, Seconds timeout,
            std::optional<std::size_t> seen = {}) const;

  /// The ids of the requests that have got tokens or ended since the last call, leaving out those
  /// that were dropped. It waits up to that long for there to be any.
  std::vector<std::uint64_t> news(Seconds timeout) const;

  /// Runs steps for that long, whenever there are requests.
  void run(Seconds time) const;

  /// Each prompt's new tokens.
  std::vector<TokenIds> generate(const std::vector<TokenIds>& prompts,
                                 const GenerateOptions& options = {}) const;

  EngineStats stats() const;

 private:
  std::shared_ptr<engine::Service> service_;
};

}  // namespace tilewright
