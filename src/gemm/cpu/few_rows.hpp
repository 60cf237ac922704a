// Products of a few rows with weights that are not floats. Such a product reads each weight once,
// so it decodes them in vector registers and never writes them to a panel.
#pragma once

#include <span>

#include "gemm/cpu/encoded.hpp"

namespace tilewright::cpu {

inline constexpr std::int64_t kMostFewRows = 16;  // from about 20, OpenBLAS repays its panels

/// Whether this CPU can read those weights so. `dtype` is that of dense ones.
bool decodes_in_registers(const Matrix& weights, DType dtype, const Encoding& encoding,
                          std::int64_t k);

struct FewRowsLayer {
  Matrix weights;
  const Encoding* encoding;
  Panel<float> sums;
};

/// For each layer, sums = a @ window.T, or sums += that. `a` has at most kMostFewRows rows. The
/// layers are in one format, and share one parallel loop.
void multiply_few_rows(const Panel<float>& a, std::span<const FewRowsLayer> layers, DType dtype,
                       const Window& window, bool accumulate);

}  // namespace tilewright::cpu
