// Rows of any format to floats.
#pragma once

#include "formats/matrices.hpp"

namespace tilewright::cpu {

/// `count` values from `at` on, without the global scale. `at.col` is a multiple of 64.
void decode_row(const formats::QuantizedMatrices& q, formats::Place at, std::int64_t count,
                float* to);

}  // namespace tilewright::cpu
