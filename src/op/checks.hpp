// Argument checks that the ops share. Every message starts with the op's name.
#pragma once

#include <optional>
#include <string_view>

#include "tilewright/tensor.hpp"

namespace tilewright::ops {

/// An argument, with the name that error messages call it by.
struct Argument {
  std::string_view name;
  const TensorView& view;
};

/// A real dtype, one stride per axis, no negative size, and unless it is empty, data aligned to its
/// element.
void check_view(std::string_view op, Argument argument);

/// check_view, and a floating dtype.
void check_floating(std::string_view op, Argument argument);

/// float32, float16 or bfloat16.
void check_model_dtype(std::string_view op, Argument argument);

void check_same_device(std::string_view op, Argument first, Argument other);
void check_same_dtype(std::string_view op, Argument first, Argument other);

/// check_view, `first`'s device, the given shape, and no two elements in one place.
void check_output(std::string_view op, Argument first, Argument out, const Dims& shape);

/// check_output, and the dtype of `first`.
void check_result(std::string_view op, Argument first, Argument result, const Dims& shape);

/// check_view, and the device and dtype of `first`.
void check_companion(std::string_view op, Argument first, Argument other);

/// check_companion, and shapes [..., N] and [N].
void check_row_vector(std::string_view op, Argument rows, Argument vector);

/// What a kernel needs that loads whole vectors with no other path.
inline constexpr int kVectorAlignment = 16;

/// check_view, `first`'s device, the given dtype and shape, no gaps, and data that starts at a
/// multiple of `alignment` bytes.
void check_dense(std::string_view op, Argument first, Argument other, DType dtype,
                 const Dims& shape, int alignment = 1);

/// `axis`, counted from the front, if it is one of the `rank` axes that x of `shape` has.
int checked_axis(std::string_view op, std::int64_t axis, const Dims& shape, int rank);

/// The shape that two shapes broadcast to, if there is one.
std::optional<Dims> broadcast_shapes(const Dims& left, const Dims& right);

/// The argument with `shape`, repeated through strides of 0. Throws ValueError if it does not fit.
TensorView broadcast_to(std::string_view op, Argument argument, const Dims& shape);

/// Whether two views may share an element. False only if they certainly do not.
bool may_overlap(const TensorView& left, const TensorView& right);

/// Throws ValueError if `result` may share an element with `other`.
void check_apart(std::string_view op, Argument result, Argument other);

/// Throws ValueError only if two results certainly share an element, so they may be interleaved.
void check_distinct(std::string_view op, Argument result, Argument other);

/// Whether they have the same elements in the same places.
bool same_elements(const TensorView& left, const TensorView& right);

}  // namespace tilewright::ops
