// Attention, as every tier sees it. All memory is contiguous and on one device, and `dtype` is
// float32, float16 or bfloat16.
#pragma once

#include <cstdint>

#include "core/portable.hpp"
#include "tilewright/dtype.hpp"

namespace tilewright {

/// One layer's keys and values, each [sequences, heads, capacity, pitch_for(head_size)].
struct KvCache {
  /// Rows are padded with zeros to a multiple of this, so that they can be read in whole vectors.
  static constexpr int kVector = 8;

  void* keys = nullptr;  ///< null if nothing is cached
  void* values = nullptr;
  int capacity = 0;

  TW_HOST_DEVICE static constexpr int pitch_for(int head_size) {
    return round_up(head_size, kVector);
  }
};

/// Causal attention for rows that hold a token's queries, keys and values side by side. It also
/// appends those keys and values to the cache.
struct Attention {
  static constexpr int kLargestGpuHead = 256;

  DType dtype = DType::Float32;
  int sequences = 0;
  int heads = 0;
  int head_size = 0;
  float scale = 1;            ///< of the scores; positive
  const void* qkv = nullptr;  ///< [rows, 3, heads, head_size]
  void* out = nullptr;        ///< [rows, heads, head_size]
  KvCache cache{};

  TW_HOST_DEVICE int width() const { return heads * head_size; }

  /// The scale times log2(e), so that the softmax can use exp2.
  TW_HOST_DEVICE float scale_log2() const { return scale * 1.44269504F; }

  TW_HOST_DEVICE std::int64_t cache_offset(std::int64_t sequence, int head, int position) const {
    return ((sequence * heads + head) * cache.capacity + position) * KvCache::pitch_for(head_size);
  }
};

/// Prefill: whole sequences, one after another, none of them empty.
struct PromptAttention : Attention {
  const std::int32_t* starts = nullptr;  ///< each sequence's first row, and then the row count
  int longest = 0;
};

/// Decode: one more token of each sequence, whose earlier tokens are in the cache.
struct StepAttention : Attention {
  const std::int32_t* positions = nullptr;
  bool prefetches = false;  ///< see StepOptions
};

}  // namespace tilewright
