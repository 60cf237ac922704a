// Reading tw.QuantizedTensor, which is a Python class so that torch.compile can look inside it.
#pragma once

#include "call.hpp"
#include "tilewright/quantize.hpp"

namespace tilewright::python {

bool is_quantized(nb::handle object);

/// A pair of integers, or "tensor".
BlockShape block_argument(std::string_view op, nb::handle block);

/// A QuantizedTensor, as an input of `call`.
QuantizedView quantized_input(Call& call, std::string_view name, nb::handle q);

/// The same, with its input scale if it has one.
QuantizedView calibrated_input(Call& call, std::string_view name, nb::handle q);

/// A number, or an array as an input of `call`.
GlobalScale scale_input(Call& call, std::string_view name, nb::handle scale);

}  // namespace tilewright::python
