// Moving the elements of a row in vectors: one instruction where the layout allows it, and element
// by element at the ends of a row, in misaligned views and at other strides.
#pragma once

#include <cstdint>
#include <limits>

#include "core/loop_nest.hpp"
#include "device/element.cuh"

namespace tilewright::gpu {

inline constexpr int kVectorBytes = 16;
inline constexpr int kWarpSize = 32;

template <class T>
inline constexpr int kVectorWidth = kVectorBytes / sizeof(T);

/// Which elements of a vector lie inside their row.
template <int kWidth>
class Mask {
 public:
  Mask() = default;

  /// For the vector that starts at `first`, which is above -kWidth, in a row of `length` elements.
  TW_DEVICE Mask(int first, int length) : first_(first), length_(length) {}
  TW_DEVICE Mask(std::int64_t first, std::int64_t length) {
    const std::int64_t origin = max(first, std::int64_t{0});
    first_ = static_cast<int>(first - origin);
    length_ = max(static_cast<int>(min(length - origin, std::int64_t{kWidth})), 0);
  }

  TW_DEVICE bool any() const { return max(first_, 0) < length_; }
  TW_DEVICE bool all() const { return first_ >= 0 && first_ + kWidth <= length_; }
  TW_DEVICE bool operator[](int index) const {
    return static_cast<unsigned>(first_ + index) < static_cast<unsigned>(length_);
  }

 private:
  int first_ = 0;
  int length_ = 0;
};

/// The elements between `data` and the vector boundary before it.
template <int kWidth, class T>
TW_HOST_DEVICE int misalignment(const T* data) {
  return static_cast<int>(reinterpret_cast<std::uintptr_t>(data) / sizeof(T) % kWidth);
}

template <int kWidth, class T>
TW_DEVICE auto load_aligned(const T* first) {
  return *reinterpret_cast<const Words<kWidth * sizeof(T)>*>(first);
}

namespace detail {

template <int kWidth, class T>
TW_DEVICE bool moves_whole(const T* first, Mask<kWidth> mask) {
  return mask.all() && reinterpret_cast<std::uintptr_t>(first) % (kWidth * sizeof(T)) == 0;
}

template <int kWidth, class T>
TW_DEVICE auto gather(const T* first, std::int64_t stride, Mask<kWidth> mask, T padding) {
  Packed<T, kWidth> vector;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) vector[i] = mask[i] ? first[i * stride] : padding;
  return reinterpret<Words<sizeof(vector)>>(vector);
}

template <int kWidth, class T>
TW_DEVICE void scatter(T* first, std::int64_t stride, Mask<kWidth> mask,
                       const Packed<T, kWidth>& vector) {
#pragma unroll
  for (int i = 0; i < kWidth; ++i) {
    if (mask[i]) first[i * stride] = vector[i];
  }
}

}  // namespace detail

/// Elements outside the mask are not read, and come back as `padding`. A stride of 1 has branches
/// of its own, where the offsets are constants.
template <int kWidth, class T>
TW_DEVICE auto load(const T* first, std::int64_t stride, Mask<kWidth> mask, T padding = T{}) {
  if (stride != 1) return detail::gather(first, stride, mask, padding);
  if (!detail::moves_whole(first, mask)) return detail::gather(first, 1, mask, padding);
  return load_aligned<kWidth>(first);
}

template <int kWidth, class T>
TW_DEVICE void store(T* first, std::int64_t stride, Mask<kWidth> mask,
                     const Packed<T, kWidth>& vector) {
  if (stride != 1) return detail::scatter(first, stride, mask, vector);
  if (!detail::moves_whole(first, mask)) return detail::scatter(first, 1, mask, vector);
  store_aligned(first, vector);
}

/// By value, or a vector in memory would be read a byte at a time.
template <class T>
TW_DEVICE auto widen(Words<kVectorBytes> loaded) {
  const auto vector = reinterpret<Packed<T, kVectorWidth<T>>>(loaded);
  Packed<Wide<T>, kVectorWidth<T>> wide;
#pragma unroll
  for (int i = 0; i < kVectorWidth<T>; ++i) wide[i] = static_cast<Wide<T>>(vector[i]);
  return wide;
}

/// 16-bit elements are rounded in pairs, which takes half the instructions.
template <class T, int kWidth>
TW_DEVICE Packed<T, kWidth> narrow(const Packed<Wide<T>, kWidth>& wide) {
  if constexpr (kIs16BitFloat<T>) {
    Packed<std::uint32_t, kWidth / 2> pairs;
#pragma unroll
    for (int i = 0; i < kWidth; i += 2) {
      if constexpr (std::is_same_v<T, Half>) {
        pairs[i / 2] = reinterpret<std::uint32_t>(__floats2half2_rn(wide[i], wide[i + 1]));
      } else {
        pairs[i / 2] = reinterpret<std::uint32_t>(__floats2bfloat162_rn(wide[i], wide[i + 1]));
      }
    }
    return reinterpret<Packed<T, kWidth>>(pairs);
  } else {
    return wide;
  }
}

/// Whether every row of an operand starts on a vector boundary.
template <int kWidth, class T>
bool has_aligned_inner_rows(const T* data, const LoopNest& nest, int operand) {
  for (int level = 1; level < nest.depth(); ++level) {
    if (nest[level].strides[operand] % kWidth != 0) return false;
  }
  return misalignment<kWidth>(data) == 0;
}

/// How rows are cut into vectors. If those of operand 0 start off a vector boundary, each row's
/// vectors are shifted back to one, and only its first and last are partial.
template <int kWidth>
struct RowVectors {
  bool shifted;
  std::int64_t per_row;

  template <class T>
  RowVectors(const T* data, const LoopNest& nest) {
    constexpr int kLeastLength = 4 * kWidth;  // Shorter rows would be little but ends.
    shifted = nest.inner().strides[0] == 1 && nest.inner().size >= kLeastLength &&
              !has_aligned_inner_rows<kWidth>(data, nest, 0);
    per_row = ceil_div(nest.inner().size + (shifted ? kWidth - 1 : 0), kWidth);
  }

  /// The index, within its row, at which a vector starts.
  template <class T>
  TW_DEVICE std::int64_t start_of(std::int64_t vector, const T* row) const {
    return vector * kWidth - (shifted ? misalignment<kWidth>(row) : 0);
  }
};

inline unsigned grid_size(std::int64_t blocks) {
  if (blocks > std::numeric_limits<int>::max()) {
    throw ValueError("the operands need " + std::to_string(blocks) +
                     " blocks of threads; a GPU runs at most 2147483647 in one launch");
  }
  return static_cast<unsigned>(blocks);
}

}  // namespace tilewright::gpu
