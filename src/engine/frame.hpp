// All that the device must know of one forward pass, as a block of integers for one copy.
#pragma once

#include "engine/model.hpp"
#include "tilewright/memory.hpp"

namespace tilewright::engine {

/// The rows of a pass are `decodes` sequences of one token, and then `chunks` of prompts.
struct FrameShape {
  int rows = 0;
  int decodes = 0;
  int chunks = 0;
  int samples = 0;  ///< the rows that get a token: the decodes, and the ends of some chunks
  int longest = 0;  ///< bounds the sequences' lengths; whole pages
  int longest_chunk = 0;

  friend auto operator<=>(const FrameShape&, const FrameShape&) = default;
};

/// Its arrays, on the host or the device.
struct Frame {
  static std::size_t words_for(const FrameShape& shape);

  Frame(const FrameShape& its_shape, const void* words, Device device);

  FrameShape shape;
  TensorView choosers;     ///< [samples, kChooserWords]
  TensorView ids;          ///< [rows]; ~slot for a token that only the device knows
  TensorView positions;    ///< [rows]; -1 in a row of padding
  TensorView page_table;   ///< [decodes + chunks, longest / kPageTokens]
  TensorView starts;       ///< [chunks + 1]: their rows, counted from the first chunk's
  TensorView sample_rows;  ///< [samples]
};

inline std::int32_t* words_of(const TensorView& view) {
  return static_cast<std::int32_t*>(view.data);
}

/// Rows [first, first + count) of a view.
TensorView rows_of(TensorView view, std::int64_t first, std::int64_t count);

/// Queues a copy in the model's stream. The words may change as soon as it returns.
void upload(const Model& model, std::span<const std::int32_t> words, const Buffer& out);

}  // namespace tilewright::engine
