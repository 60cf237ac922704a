// Causal attention over a paged cache of keys and values, for a decoder's layers.
//
// Both ops take qkv [rows, heads + 2 kv_heads, head_size]: each token's queries, then its keys,
// then its values. They normalise and rotate the queries and keys, append the keys and values to
// the cache, and write out [rows, heads, head_size]. They may overwrite qkv.
//
// Every view is on one device, and all but the page table are contiguous. The values are float32,
// float16 or bfloat16, and the indices int32. The ops check that, but cannot see the indices.
#pragma once

#include "tilewright/stream.hpp"

namespace tilewright::ops {

inline constexpr int kPageTokens = 64;

/// [pages, kv_heads, kPageTokens, head_size rounded up to whole vectors].
Dims kv_pages_shape(std::int64_t pages, std::int64_t kv_heads, std::int64_t head_size);

/// The most values in a head.
std::int64_t largest_paged_head(Device device);

/// One layer's cache. Nothing past a sequence's last token is used, in the pages or in the table.
struct PagedCache {
  TensorView keys;  ///< both of kv_pages_shape(), aligned to 16 bytes
  TensorView values;
  TensorView page_table;  ///< [sequences, pages of each], with any stride between its rows
  /// No sequence is longer, with its new tokens. The plan follows from it, so a close bound helps.
  std::int64_t longest = 0;
};

/// What a layer does to its heads. A null view leaves that step out.
struct AttentionLayer {
  double scale = 1;
  std::int64_t window = 0;            ///< 0 for none
  double softcap = 0;                 ///< 0 for none
  const TensorView* sinks = nullptr;  ///< [heads], of qkv's dtype or float32

  /// RMSNorm over each head, times weight + weight_offset. Both are [head_size], of qkv's dtype.
  const TensorView* query_norm = nullptr;
  const TensorView* key_norm = nullptr;
  double eps = 1e-6;
  double weight_offset = 0;

  /// RoPE, after the norm, which pairs i with i + head_size / 2. float32 [head_size / 2].
  const TensorView* inverse_frequencies = nullptr;
  double rope_factor = 1;  ///< of the cosines and sines
};

/// Prefill. Sequence i has the rows from starts[i] up to starts[i + 1], which are 1 to
/// `longest_chunk` tokens in a row. positions is [rows]. Earlier tokens are in the cache.
void attend_chunks(const TensorView& qkv, const TensorView& starts, const TensorView& positions,
                   std::int64_t longest_chunk, const PagedCache& cache, const AttentionLayer& layer,
                   const TensorView& out, StreamRef stream);

/// Decode: one token of each sequence. A row whose position is negative is padding, which touches
/// no page and gives zeros.
///
/// `prefetches` lets the kernel read all but qkv before the kernels ahead of it have finished
/// (programmatic dependent launch). Ask for it only if an op that does not prefetch has been queued
/// since the last one that wrote the positions, the table or this layer's pages.
void attend_steps(const TensorView& qkv, const TensorView& positions, const PagedCache& cache,
                  const AttentionLayer& layer, const TensorView& out, bool prefetches,
                  StreamRef stream);

}  // namespace tilewright::ops
