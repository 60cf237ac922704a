// Chooses how a GPU runs a batched QR, from its shape alone.
#pragma once

#include "core/target.hpp"
#include "linalg/qr/plan.hpp"

namespace tilewright::ops {

enum class QrJob : std::uint8_t {
  Factor,     ///< a to h and tau
  Decompose,  ///< a to r, and q if it has columns
  Multiply,   ///< h and tau to q, or to a product with it
};

struct QrShape {
  QrJob job = QrJob::Factor;
  DType dtype = DType::Float32;
  std::int64_t batch = 0;
  int rows = 0;
  int cols = 0;    ///< of a; for Multiply, the number of reflectors
  int q_cols = 0;  ///< of q, or of the matrix that it multiplies
  bool tf32 = false;
};

/// `batch` and `rows` are at least 1.
householder::Plan plan_qr(const QrShape& whole, const Target& target);

/// The name and kind of the plan's main kernel.
KernelInfo describe(const householder::Plan& plan, const QrShape& shape);

}  // namespace tilewright::ops
