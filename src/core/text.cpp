#include "core/text.hpp"

#include <sstream>

namespace tilewright {
namespace {

std::string printed(auto value) { return (std::ostringstream() << value).str(); }

}  // namespace

void append_text(std::string& text, std::string_view part) { text += part; }
void append_text(std::string& text, const char* part) { text += part; }
void append_text(std::string& text, char part) { text += part; }
void append_text(std::string& text, const void* address) { text += printed(address); }
void append_text(std::string& text, std::int64_t part) { text += std::to_string(part); }
void append_text(std::string& text, std::uint64_t part) { text += std::to_string(part); }
void append_text(std::string& text, double part) { text += printed(part); }
void append_text(std::string& text, DType part) { text += name_of(part); }
void append_text(std::string& text, Device part) { text += to_string(part); }
void append_text(std::string& text, const Dims& part) { text += to_string(part); }

}  // namespace tilewright
