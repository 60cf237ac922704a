// Products of a few rows with weights that are not floats. Such a product reads each weight once,
// so it decodes them in vector registers and never writes them to a panel.
#pragma once

#include "gemm/cpu/encoded.hpp"

namespace tilewright::cpu {

inline constexpr std::int64_t kMostFewRows = 16;  // from about 20, OpenBLAS repays its panels

/// Whether this CPU can read those weights so. `dtype` is that of dense ones.
bool decodes_in_registers(const Matrix& weights, DType dtype, const Encoding& encoding,
                          std::int64_t k);

/// sums = a @ window.T, or sums += that. `a` has at most kMostFewRows rows.
void multiply_few_rows(const Panel<float>& a, const Matrix& weights, DType dtype,
                       const Encoding& encoding, const Window& window, const Panel<float>& sums,
                       bool accumulate);

}  // namespace tilewright::cpu
