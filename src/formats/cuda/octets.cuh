// Eight dense values of a row, as floats, which is what every format is rounded from.
#pragma once

#include "device/vector.cuh"
#include "formats/matrices.hpp"

namespace tilewright::gpu {

using formats::kOctet, formats::Place;

/// Values past `count`, which is from 0 to 8, are not read and come back as 0.
template <class T>
TW_DEVICE Words<kOctet * sizeof(T)> load_octet(const Matrix& dense, const Place& at, int count) {
  return load(formats::element_at<const T>(dense, at), dense.col_stride, Mask<kOctet>(0, count));
}

template <class T>
TW_DEVICE void widen_octet(const Words<kOctet * sizeof(T)>& loaded, float (&octet)[kOctet]) {
  const auto values = reinterpret<Packed<T, kOctet>>(loaded);
#pragma unroll
  for (int i = 0; i < kOctet; ++i) octet[i] = static_cast<float>(values[i]);
}

/// Numbers the items of matrices whose rows have `per_row` each.
struct Items {
  std::int64_t count;
  Divisor per_row;
  Divisor rows;

  Items(const formats::Conversion& conversion, std::int64_t in_a_row)
      : count(conversion.matrices * conversion.rows * in_a_row),
        per_row(in_a_row),
        rows(conversion.rows) {}

  /// Its `col` counts items.
  TW_DEVICE Place operator[](std::int64_t index) const {
    const std::int64_t col = per_row.split(index), row = rows.split(index);
    return {index, row, col};
  }
};

}  // namespace tilewright::gpu
