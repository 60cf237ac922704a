// From a format to a template argument.
#pragma once

#include <type_traits>

#include "formats/format.hpp"

namespace tilewright {

/// Calls `body` with `format` as a std::integral_constant.
template <int kIndex = 0, class Body>
void with_format(QuantizedFormat format, const Body& body) {
  if constexpr (kIndex < kFormatCount) {
    constexpr auto kFormat = static_cast<QuantizedFormat>(kIndex);
    if (format == kFormat) return body(std::integral_constant<QuantizedFormat, kFormat>{});
    with_format<kIndex + 1>(format, body);
  }
}

}  // namespace tilewright
