// Attention, as every tier sees it. One problem describes both the public op, whose operands are
// strided, and a decoder's, whose queries are packed and whose keys lie in pages.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

#include "core/matrix.hpp"
#include "tilewright/dtype.hpp"

namespace tilewright::attn {

inline constexpr int kPageKeys = 64;
inline constexpr int kLargestHead = 256;
inline constexpr int kNoWindow = 1 << 30;

/// One sequence's counts, which only the device knows.
struct Sequence {
  int index;
  int first_row;  ///< of its queries, in q and out
  int queries;
  int first_key;  ///< the row of k and v that holds its key 0
  int keys;
};

struct KeyRange {
  int begin;
  int end;

  TW_HOST_DEVICE bool has(int key) const { return key >= begin && key < end; }
};

/// What a decoder does to its new tokens before they attend. Their keys and then their values are
/// further heads of q, and are appended to k and v. A null pointer leaves a step out.
struct NewTokens {
  bool are_appended = false;
  const void* query_norm = nullptr;
  const void* key_norm = nullptr;
  float eps = 0;
  float weight_offset = 0;
  const float* inverse_frequencies = nullptr;
  float rope_factor = 1;

  TW_HOST_DEVICE bool changes_queries() const {
    return query_norm != nullptr || inverse_frequencies != nullptr;
  }
};

/// A matrix for each sequence (the outer axis) and head (the inner), with a row for each token and
/// no gaps in a row. On a GPU the rows of k and v are aligned to 16 bytes. `out` overlaps nothing.
struct Problem {
  DType dtype = DType::Float32;
  int sequences = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  int most_queries = 0;  ///< of one sequence
  int most_keys = 0;
  Matrix q{}, k{}, v{}, out{};

  /// Packed queries: each sequence's first row, and then the count of `rows`.
  const std::int32_t* query_starts = nullptr;
  int rows = 0;
  /// Of each packed row, or else of each sequence's one query. The last query has the last key.
  const std::int32_t* positions = nullptr;

  /// Without positions: a sequence has the rows of k and v from kv_starts up to kv_lengths.
  const std::int32_t* kv_starts = nullptr;
  const std::int32_t* kv_lengths = nullptr;

  /// With a table, the outer axis of k and v counts `pages` of kPageKeys rows.
  const std::int32_t* page_table = nullptr;
  std::int64_t table_pitch = 0;
  int pages = 0;

  bool causal = false;
  int window = kNoWindow;  ///< only if causal
  double scale = 1;
  double softcap = 0;
  const void* sinks = nullptr;
  bool has_wide_sinks = false;  ///< in the type of the arithmetic, rather than in `dtype`

  NewTokens new_tokens{};
  bool prefetches = false;  ///< see attend_steps

  /// The query heads that share a head of keys.
  TW_HOST_DEVICE int group() const { return heads / kv_heads; }

  TW_HOST_DEVICE Sequence sequence(int index) const {
    Sequence found{index, 0, most_queries, 0, most_keys};
    if (query_starts != nullptr) {
      found.first_row = read(query_starts + index);
      found.queries = read(query_starts + index + 1) - found.first_row;
    }
    if (positions != nullptr) {
      found.keys = read(positions + (query_starts != nullptr ? found.first_row : index));
      found.keys += found.queries;
    }
    if (kv_lengths != nullptr) found.keys = read(kv_lengths + index);
    found.keys = std::max(std::min(found.keys, most_keys), 0);
    if (kv_starts != nullptr) {
      found.first_key = std::max(std::min(read(kv_starts + index), found.keys), 0);
      found.keys -= found.first_key;
    }
    return found;
  }

  /// Both ends grow with the query.
  TW_HOST_DEVICE KeyRange visible(const Sequence& of, int query) const {
    const int end = causal ? std::max(of.keys - of.queries + query + 1, 0) : of.keys;
    return {std::max(end - window, 0), end};
  }

  /// The index of a key along the outer axis of k and v, and its row there.
  TW_HOST_DEVICE int outer_of(const Sequence& of, int key) const {
    if (page_table == nullptr) return of.index;
    return read(page_table + of.index * table_pitch + key / kPageKeys);
  }
  TW_HOST_DEVICE int row_of(const Sequence& of, int key) const {
    return page_table == nullptr ? of.first_key + key : key % kPageKeys;
  }

  template <class T, class Wide>
  TW_HOST_DEVICE Wide sink(int head) const {
    if (sinks == nullptr) return -std::numeric_limits<Wide>::infinity();
    return has_wide_sinks ? static_cast<const Wide*>(sinks)[head]
                          : static_cast<Wide>(static_cast<const T*>(sinks)[head]);
  }

 private:
  // From L2: before a kernel has waited for its predecessor, L1 may hold what an earlier step saw.
  TW_HOST_DEVICE static int read(const std::int32_t* index) {
#ifdef __CUDA_ARCH__
    return __ldcg(index);
#else
    return *index;
#endif
  }
};

template <class T>
TW_HOST_DEVICE T* row_at(const Matrix& matrix, int outer, int head, int row) {
  return static_cast<T*>(matrix.data) + matrix.offset(outer, head, row, 0);
}

}  // namespace tilewright::attn
