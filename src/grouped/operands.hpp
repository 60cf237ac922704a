// The operands of grouped and quantized products: their checks, and their place in a problem.
#pragma once

#include <initializer_list>

#include "formats/operand.hpp"
#include "grouped/problem.hpp"

namespace tilewright::ops {

/// Checks that the inputs of a product share a device and that their dtypes go together, and
/// returns GroupedProduct's `gemm.dtype`. Null entries are skipped, but the first is not null.
DType check_together(std::string_view op, std::initializer_list<const Input*> inputs);

/// Checks that the dtype of `dense` can multiply a quantized operand on its device.
void check_multiplies_quantized(std::string_view op, Argument dense);

/// Checks that `up` has the shape of `gate`, and is stored as it is.
void check_gated_weights(std::string_view op, const Input& gate, const Input& up);

/// Checks that an index array is on `first`'s device, and is int32, uint32 or int64.
void check_indices(std::string_view op, Argument first, Argument indices);

/// Checks sizes against Groups::kMost.
void check_sizes(std::string_view op, std::string_view name, const Dims& shape);

/// A view [count].
IndexVector indices_of(const TensorView& view);

/// x [m, k] @ weight [(matrices,) n, k].T, with its result still to be set.
GroupedProduct product_of(const Input& x, const Input& weight, DType dtype);
void set_up(GroupedProduct& product, const Input& up);
void set_out(GroupedProduct& product, const TensorView& out);

}  // namespace tilewright::ops
