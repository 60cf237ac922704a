// A model's checked weights, and where it runs.
#pragma once

#include "tilewright/context.hpp"
#include "tilewright/engine.hpp"

namespace tilewright::engine {

struct Sizes {
  int vocabulary = 0;
  int width = 0;
  int q_width = 0;
  int kv_width = 0;
  std::int64_t weight_bytes = 0;
  std::int64_t row_bytes = 0;  ///< about the most memory that a forward pass needs for each token
};

/// [..., out, in].
Dims shape_of(const LinearWeights& layer);

/// Throws ValueError or TypeError, naming the weight or the option that does not fit.
Sizes checked_sizes(const DecoderWeights& weights, const EngineOptions& options);

struct Model {
  Model(DecoderWeights its_weights, EngineOptions its_options);

  /// Puts this thread in the model's context and on its stream.
  class Scope {
   public:
    explicit Scope(const Model& model)
        : context_(model.context), stream_(model.device, model.stream) {}

   private:
    ContextScope context_;
    StreamScope stream_;
  };

  const DecoderWeights weights;
  const EngineOptions options;
  const Sizes sizes;
  const int step_tokens;
  const Device device;
  const DType dtype;
  const std::shared_ptr<Context> context;
  const std::unique_ptr<Stream> own_stream;  ///< if it was made on a GPU's default stream
  const StreamRef stream;
};

/// Throws ValueError, naming `op` and `name`, unless the ids and `new_tokens` more fit the model.
void check_ids(std::string_view op, std::string_view name, std::span<const std::int64_t> ids,
               std::int64_t new_tokens, const Model& model);

void check_options(std::string_view op, const GenerateOptions& options);

}  // namespace tilewright::engine
