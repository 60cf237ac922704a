// Reading the dataclasses of tilewright/llm/_decoder.py.
#pragma once

#include "array.hpp"
#include "tilewright/engine.hpp"

namespace tilewright::python {

using Storages = std::vector<std::shared_ptr<Storage>>;

/// Views the arrays of a `Decoder`, and adds their memory to `storages`. Errors name `op`.
DecoderWeights decoder_weights(std::string_view op, nb::handle decoder, Storages& storages);

}  // namespace tilewright::python
