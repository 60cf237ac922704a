// Where a head's queries, keys and values lie, for every attention kernel.
#pragma once

#include "attention/contiguous/problem.hpp"
#include "device/model_element.cuh"
#include "device/vector.cuh"
#include "math/scalar.hpp"

namespace tilewright::gpu {

enum Part { kQueries, kKeys, kValues };

/// KvCache::kVector neighbouring elements of a head, as they were loaded.
template <class T>
using HeadVector = Words<KvCache::kVector * sizeof(T)>;

template <class T>
struct Head {
  const Attention& problem;
  int sequence;
  int index;

  TW_DEVICE const T* input(Part part, std::int64_t row) const {
    return static_cast<const T*>(problem.qkv) + (3 * row + part) * problem.width() +
           index * problem.head_size;
  }

  TW_DEVICE T* output(std::int64_t row) const {
    return static_cast<T*>(problem.out) + row * problem.width() + index * problem.head_size;
  }

  TW_DEVICE T* cached(Part part, int position) const {
    return static_cast<T*>(part == kKeys ? problem.cache.keys : problem.cache.values) +
           problem.cache_offset(sequence, index, position);
  }

  /// Zeros beyond the head's size.
  TW_DEVICE HeadVector<T> load_input(Part part, std::int64_t row, int first) const {
    return load(input(part, row) + first, 1, Mask<KvCache::kVector>(first, problem.head_size));
  }

  /// One vector of a row's key and value.
  TW_DEVICE void append_to_cache(std::int64_t row, int position, int first) const {
    const HeadVector<T> key = load_input(kKeys, row, first),
                        value = load_input(kValues, row, first);
    *reinterpret_cast<HeadVector<T>*>(cached(kKeys, position) + first) = key;
    *reinterpret_cast<HeadVector<T>*>(cached(kValues, position) + first) = value;
  }
};

/// A block's share of a prompt: kRows queries of one head. The last, which see most keys, go first.
template <class T, int kRows>
struct QueryTile {
  Head<T> head;
  int first;   ///< position
  int start;   ///< the sequence's first row
  int length;  ///< of the sequence, which may end before `first`

  static unsigned count(const PromptAttention& problem) {
    return grid_size(std::int64_t{ceil_div(problem.longest, kRows)} * problem.heads *
                     problem.sequences);
  }

  TW_DEVICE static QueryTile of_block(const PromptAttention& problem) {
    const int block = blockIdx.x, heads = problem.heads * problem.sequences;
    const int sequence = block % heads / problem.heads, start = problem.starts[sequence];
    return {{problem, sequence, block % problem.heads},
            (ceil_div(problem.longest, kRows) - 1 - block / heads) * kRows,
            start,
            problem.starts[sequence + 1] - start};
  }

  /// Copies the keys and values of the tile's own positions.
  TW_DEVICE void append_to_cache() const {
    if (head.problem.cache.keys == nullptr) return;
    const int vectors = ceil_div(head.problem.head_size, KvCache::kVector);
    for (int i = threadIdx.x; i < min(kRows, length - first) * vectors; i += blockDim.x) {
      const int position = first + i / vectors;
      head.append_to_cache(start + position, position, i % vectors * KvCache::kVector);
    }
  }
};

}  // namespace tilewright::gpu
