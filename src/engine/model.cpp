#include "engine/model.hpp"

#include <bit>

namespace tilewright::engine {
namespace {

std::unique_ptr<Stream> stream_in_place_of_default(Device device) {
  if (!device.is_cuda() || current_stream(device).handle != nullptr) return nullptr;
  return std::make_unique<Stream>(device);
}

// Longer steps read the weights less often. Their activations may take a twentieth of the weights'
// memory, but a GPU needs 2048 rows to be kept busy.
int step_tokens_for(const Sizes& sizes, Device device) {
  const auto rows = static_cast<std::uint64_t>(sizes.weight_bytes / 20 / sizes.row_bytes);
  return static_cast<int>(
      device.is_cuda() ? std::clamp<std::uint64_t>(std::bit_floor(rows), 2048, 8192) : 512);
}

}  // namespace

Model::Model(DecoderWeights its_weights, EngineOptions its_options)
    : weights(std::move(its_weights)),
      options(std::move(its_options)),
      sizes(checked_sizes(weights, options)),
      step_tokens(static_cast<int>(
          options.step_tokens.value_or(step_tokens_for(sizes, weights.embedding.device)))),
      device(weights.embedding.device),
      dtype(weights.embedding.dtype),
      context(current_context()),
      own_stream(stream_in_place_of_default(device)),
      stream(own_stream ? own_stream->handle() : current_stream(device).handle,
             current_stream(device).scratch) {
  order_after(device, stream, current_stream(device));
}

}  // namespace tilewright::engine
