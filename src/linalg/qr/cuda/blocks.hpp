// Large float64 problems, in blocks of reflectors that the GEMM engine applies. The fused update is
// bound by its exchanges, and reaches a sixth of that speed.
//
// The views are as in gpu.hpp.
#pragma once

#include "linalg/matrices.hpp"
#include "op/call.hpp"

namespace tilewright::ops::gpu_qr {

inline constexpr int kBlock = 128;

/// Whether blocks are quicker for applying that many reflectors to `c`, and fit the scratch memory.
bool suits_blocks(const Call& call, const TensorView& c, std::int64_t reflectors);

/// The same for factoring `a`, whose trailing matrix shrinks.
bool factors_in_blocks(const Call& call, const TensorView& a);

void factor_in_blocks(const Call& call, const TensorView& a, const TensorView& h,
                      const TensorView& tau);

/// `q` may be `h`.
void form_q_in_blocks(const Call& call, const TensorView& h, const TensorView& tau,
                      const TensorView& q);

void apply_q_in_blocks(const Call& call, const TensorView& h, const TensorView& tau,
                       const TensorView& c, bool transpose);

/// Writes out the reflectors in `cols` columns of h, the first of which starts at row `first`.
struct Unpacking {
  std::int64_t batch;
  int rows, cols, first;
  Matrices<double> h;
  Matrices<double> v;         ///< from row `first` on
  Matrices<double> identity;  ///< if given, it becomes those columns of the identity. It may be h
};

void unpack(const Unpacking& problem, void* stream);

/// diag(tau) v.T c for up to kBlock reflectors, as one term for every `part_rows` rows.
struct Projection {
  std::int64_t batch;
  int rows, reflectors, cols, part_rows;
  Matrices<double> v, tau, c;
  double* parts = nullptr;  ///< [batch, part, cols, reflectors]

  std::int64_t ctas() const { return batch * ceil_div(rows, part_rows) * ceil_div(cols, kBlock); }
};

void project(const Projection& problem, void* stream);

}  // namespace tilewright::ops::gpu_qr
