#include "formats/format.hpp"

#include "core/names.hpp"
#include "core/text.hpp"
#include "formats/nvfp4/routines.hpp"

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

FormatRoutines routines_of(QuantizedFormat format) {
  switch (format) {
    case QuantizedFormat::Nvfp4:
      return {nvfp4::quantize, nvfp4::dequantize, nvfp4::decode_row};
    case QuantizedFormat::Mxfp4:
    case QuantizedFormat::Fp8:
    case QuantizedFormat::Int4:
      break;
  }
  throw Error(concat("no conversion of ", name_of(format), " is in this build"));
}

}  // namespace tilewright
