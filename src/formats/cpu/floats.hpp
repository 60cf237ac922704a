// Dense values as floats, which is what every format is rounded from.
#pragma once

#include "cpu/element.hpp"
#include "formats/matrices.hpp"

namespace tilewright::cpu {

/// `count` values of one row from `at` on.
inline void load_floats(const formats::Conversion& from, const formats::Place& at,
                        std::int64_t count, float* to) {
  with_floating_type(from.dtype, [&]<class T>(T) {
    const T* first = formats::element_at<const T>(from.dense, at);
    if constexpr (std::is_same_v<T, double>) {
      for (std::int64_t i = 0; i < count; ++i) to[i] = first[i * from.dense.col_stride];
    } else {
      widen(first, to, count, from.dense.col_stride);
    }
  });
}

}  // namespace tilewright::cpu
