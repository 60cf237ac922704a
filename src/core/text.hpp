// Building error messages.
#pragma once

#include <concepts>
#include <string>
#include <string_view>

#include "tilewright/tensor.hpp"

namespace tilewright {

// Out of line: inlined into every check, they would be a third of its file's compile time.
void append_text(std::string& text, std::string_view part);
void append_text(std::string& text, const char* part);
void append_text(std::string& text, char part);
void append_text(std::string& text, const void* address);
void append_text(std::string& text, std::int64_t part);
void append_text(std::string& text, std::uint64_t part);
void append_text(std::string& text, double part);  ///< as %g prints it
void append_text(std::string& text, DType part);
void append_text(std::string& text, Device part);
void append_text(std::string& text, const Dims& part);

template <std::integral T>
void append_text(std::string& text, T part) {
  append_text(text, std::conditional_t<std::is_signed_v<T>, std::int64_t, std::uint64_t>{part});
}

/// The parts, printed one after another.
template <class... Parts>
std::string concat(const Parts&... parts) {
  std::string text;
  (append_text(text, parts), ...);
  return text;
}

}  // namespace tilewright
