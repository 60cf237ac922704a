// The memory of the KV cache: pages of keys and of values for each layer.
#pragma once

#include "attention/paged.hpp"
#include "engine/model.hpp"
#include "tilewright/memory.hpp"

namespace tilewright::engine {

class KvCache {
 public:
  /// With fewer `layers` than the model has, they take turns: that serves a pass that keeps
  /// nothing.
  KvCache(const Model& model, std::size_t layers);

  int pages() const { return pages_; }

  /// For all layers.
  std::size_t page_bytes() const { return buffers_.size() * page_bytes_; }

  /// Keeps what the pages hold, and needs little more memory meanwhile than it does afterwards.
  /// After a MemoryError it has the pages that it had, though perhaps at other addresses.
  void grow(int pages);
  void clear();

  TensorView keys(std::size_t layer) const { return view(buffers_[2 * layer % buffers_.size()]); }
  TensorView values(std::size_t layer) const {
    return view(buffers_[(2 * layer + 1) % buffers_.size()]);
  }

 private:
  TensorView view(const Buffer& buffer) const;
  void resize(Buffer& buffer, int pages) const;

  const Model& model_;
  std::size_t page_bytes_;  // of one buffer
  int pages_ = 0;
  std::vector<Buffer> buffers_;
};

}  // namespace tilewright::engine
