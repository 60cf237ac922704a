#include "engine/frame.hpp"

#include "attention/paged.hpp"
#include "decoder/ops.hpp"
#include "runtime/device_state.hpp"

namespace tilewright::engine {

std::size_t Frame::words_for(const FrameShape& shape) {
  const std::size_t sequences = shape.decodes + shape.chunks, rows = shape.rows;
  return shape.samples * (ops::kChooserWords + 1) + 2 * rows +
         sequences * (shape.longest / ops::kPageTokens) + shape.chunks + 1;
}

Frame::Frame(const FrameShape& its_shape, const void* words, Device device) : shape(its_shape) {
  const auto* next = static_cast<const std::int32_t*>(words);
  const auto array = [&](const Dims& dims) {
    TensorView view = TensorView::contiguous(next, DType::Int32, dims, device);
    next += view.numel();
    return view;
  };
  choosers = array({shape.samples, ops::kChooserWords});  // first, for its alignment
  ids = array({shape.rows});
  positions = array({shape.rows});
  page_table = array({shape.decodes + shape.chunks, shape.longest / ops::kPageTokens});
  starts = array({shape.chunks + 1});
  sample_rows = array({shape.samples});
}

TensorView rows_of(TensorView view, std::int64_t first, std::int64_t count) {
  view.data = static_cast<std::byte*>(view.data) + first * view.strides[0] * size_of(view.dtype);
  view.shape[0] = count;
  return view;
}

// CUDA has read pageable memory by the time that it returns from an asynchronous copy.
void upload(const Model& model, std::span<const std::int32_t> words, const Buffer& out) {
  const Dims shape{std::ssize(words)};
  runtime::backend_of(model.device)
      .copy(TensorView::contiguous(words.data(), DType::Int32, shape),
            TensorView::contiguous(out.data(), DType::Int32, shape, model.device),
            words.size_bytes(), model.stream.handle);
}

}  // namespace tilewright::engine
