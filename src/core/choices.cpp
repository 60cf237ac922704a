#include "core/choices.hpp"

#include "core/text.hpp"

namespace tilewright {

void check_range(std::string_view op, std::string_view name, int value, int first, int last) {
  if (value >= first && value <= last) return;
  throw ValueError(concat(op, ": ", name, " is ", value, "; expected ", first, " to ", last));
}

}  // namespace tilewright
