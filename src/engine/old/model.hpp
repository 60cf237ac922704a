// What a Gpt2 and its generations share.
#pragma once

#include <mutex>

#include "tilewright/context.hpp"
#include "tilewright/gpt2.hpp"

namespace tilewright::llm {

class Decoder;

struct Sizes {
  int vocabulary = 0;
  int positions = 0;
  int width = 0;
  int heads = 0;
  int widest = 0;  ///< of the rows inside a block

  int head_size() const { return width / heads; }
};

/// The dense weight, or else its codes: a row for each output.
inline const TensorView& rows_of(const LinearWeights& layer) {
  const auto* quantized = std::get_if<QuantizedView>(&layer.weight);
  return quantized != nullptr ? quantized->packed : std::get<TensorView>(layer.weight);
}

/// Throws ValueError or TypeError, naming the weight that does not fit.
Sizes checked_sizes(const Gpt2Weights& weights);

/// Throws ValueError, naming `op` and `name`, unless the ids and `new_tokens` more fit the model.
void check_ids(std::string_view op, std::string_view name, std::span<const std::int64_t> ids,
               std::int64_t new_tokens, const Sizes& sizes);

void check_options(std::string_view op, const GenerateOptions& options);

class Model {
 public:
  explicit Model(Gpt2Weights its_weights);
  ~Model();
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  /// Puts this thread in the model's context and on its stream.
  class Scope {
   public:
    explicit Scope(const Model& model)
        : context_(model.context), stream_(model.device, model.stream) {}

   private:
    ContextScope context_;
    StreamScope stream_;
  };

  /// A decoder for `sequences` of up to `length` tokens: the last one, with its graph, if it fits.
  std::unique_ptr<Decoder> lend_decoder(int sequences, int length);
  void take_back(std::unique_ptr<Decoder> decoder) noexcept;

  const Gpt2Weights weights;
  const Sizes sizes;
  const Device device;
  const DType dtype;
  const std::shared_ptr<Context> context;
  const std::unique_ptr<Stream> own_stream;  ///< if it was made on a GPU's default stream
  const StreamRef stream;

 private:
  std::mutex spare_mutex_;
  std::unique_ptr<Decoder> spare_;
};

}  // namespace tilewright::llm
