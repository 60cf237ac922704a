// Checking enums, since a cast can make one that names no choice.
#pragma once

#include <string_view>

#include "tilewright/activation.hpp"

namespace tilewright {

/// Throws ValueError unless `value` is from `first` to `last`.
void check_range(std::string_view op, std::string_view name, int value, int first, int last);

/// For an enum whose values run from 0 to `last`.
template <class Enum>
void check_choice(std::string_view op, std::string_view name, Enum value, Enum last) {
  check_range(op, name, static_cast<int>(value), 0, static_cast<int>(last));
}

inline void check_activation(std::string_view op, Activation activation,
                             std::string_view name = "activation") {
  check_choice(op, name, activation, Activation::Silu);
}

}  // namespace tilewright
