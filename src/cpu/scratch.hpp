// Memory for the length of one loop.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tilewright/memory.hpp"

namespace tilewright::cpu {

/// A little of it lies on the stack, since malloc costs much beside a small product.
template <class T>
class Scratch {
 public:
  explicit Scratch(std::int64_t count)
      : heap_(count > kMostInline ? count * sizeof(T) : 0, Device::cpu(), {}),
        data_(count > kMostInline ? reinterpret_cast<T*>(heap_.data()) : inline_) {}

  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  T* data() const { return data_; }

 private:
  static constexpr std::int64_t kMostInline = (8 << 10) / sizeof(T);

  alignas(64) mutable T inline_[kMostInline];
  Buffer heap_;
  T* data_;
};

}  // namespace tilewright::cpu
