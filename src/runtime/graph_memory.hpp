// The memory that the ops of a graph ask for.
#pragma once

#include <vector>

#include "tilewright/memory.hpp"

namespace tilewright::runtime {

/// Ordinary pool memory, held as long as this object, so a replay has no allocation nodes to run.
/// A graph is one stream, so a block that was given back can serve a later op. Graphs that never
/// run at the same time may share one.
class GraphMemory final : public Allocator {
 public:
  /// New blocks come from that stream's allocator, and go back in its order.
  void draw_on(StreamRef source) { source_ = source; }

  void* allocate(std::size_t bytes, Device device, void* /*stream*/) override {
    Block* best = nullptr;
    for (Block& block : blocks_) {
      const bool fits = !block.lent && block.buffer.size() >= bytes;
      if (fits && (best == nullptr || block.buffer.size() < best->buffer.size())) best = &block;
    }
    if (best == nullptr) best = &blocks_.emplace_back(Block{Buffer(bytes, device, source_)});
    best->lent = true;
    return best->buffer.data();
  }

  void deallocate(void* data, std::size_t /*bytes*/, Device /*device*/,
                  void* /*stream*/) noexcept override {
    for (Block& block : blocks_) {
      if (block.buffer.data() == data) block.lent = false;
    }
  }

  /// Once the graphs that use it have been queued for the last time.
  void clear() { blocks_.clear(); }

 private:
  struct Block {
    Buffer buffer;
    bool lent = false;
  };

  StreamRef source_;
  std::vector<Block> blocks_;
};

}  // namespace tilewright::runtime
