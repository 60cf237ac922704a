#include "engine/cache.hpp"

#include "tilewright/copy.hpp"

namespace tilewright::engine {
namespace {

TensorView layout_of(const Model& model, int pages) {
  const Dims shape = ops::kv_pages_shape(pages, model.weights.kv_heads, model.weights.head_size);
  return TensorView::contiguous(nullptr, model.dtype, shape, model.device);
}

}  // namespace

KvCache::KvCache(const Model& model, std::size_t layers)
    : model_(model),
      page_bytes_(layout_of(model, 1).numel() * size_of(model.dtype)),
      buffers_(2 * layers) {}

TensorView KvCache::view(const Buffer& buffer) const {
  TensorView pages = layout_of(model_, pages_);
  pages.data = buffer.data();
  return pages;
}

void KvCache::resize(Buffer& buffer, int pages) const {
  Buffer resized(pages * page_bytes_, model_.device, model_.stream);
  if (pages_ > 0) copy(view(buffer), view(resized), model_.stream);
  buffer = std::move(resized);
}

void KvCache::grow(int pages) {
  for (Buffer& buffer : buffers_) {
    if (buffer.size() < pages * page_bytes_) resize(buffer, pages);
  }
  pages_ = pages;
}

void KvCache::clear() {
  for (Buffer& buffer : buffers_) buffer = {};
  pages_ = 0;
}

}  // namespace tilewright::engine
