// The forward pass of every family.
#pragma once

#include "engine/cache.hpp"
#include "engine/frame.hpp"

namespace tilewright::engine {

/// Runs the frame's rows, and caches their keys and values. `logits` gets those of its sample rows,
/// or of all rows if it has that many. `latest` is as in ops::EmbedOptions.
void forward(const Model& model, const Frame& frame, const KvCache& cache, const TensorView* latest,
             const TensorView& logits, StreamRef stream);

/// The logits after each of `ids`. It uses nothing that the model's requests do.
void all_logits(const Model& model, std::span<const std::int64_t> ids, const TensorView& out);

}  // namespace tilewright::engine
