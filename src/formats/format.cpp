#include "formats/format.hpp"

#include "core/names.hpp"
#include "core/text.hpp"

namespace tilewright {

std::string_view name_of(QuantizedFormat format) { return info_of(format).name; }

QuantizedFormat parse_format(std::string_view name, std::string_view op) {
  std::array<std::string_view, kFormatCount> names;
  for (int index = 0; index < kFormatCount; ++index) {
    names[index] = name_of(static_cast<QuantizedFormat>(index));
  }
  if (const auto format = find_name<QuantizedFormat>(names, name)) return *format;
  throw ValueError(concat(op, ": format is '", name, "'; expected ", list_choices(names)));
}

}  // namespace tilewright
