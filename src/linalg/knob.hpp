// Overrides a plan's constant from the environment, while it is tuned.
#pragma once

#include <cstdlib>

namespace tilewright {

inline int knob(const char* name, int otherwise) {
  const char* const text = std::getenv(name);
  return text != nullptr ? std::atoi(text) : otherwise;
}

}  // namespace tilewright
