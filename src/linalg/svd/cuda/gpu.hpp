// The singular value decomposition on a GPU, once an op has checked its operands.
#pragma once

#include <functional>

#include "op/call.hpp"

namespace tilewright::ops::gpu_svd {

/// Gives `u`. It is first asked once scratch memory has passed its peak, and may allocate then.
using LeftVectors = std::function<TensorView()>;

/// a = u diag(s) v.T, for `a` [batch, m, n] with m >= n >= 1. `s` is [batch, n, 1], and descends.
/// `u` is [batch, m, n] or [batch, m, m], and `v` is [batch, n, n]; both are column-major. If `v`
/// is null, neither is found. No two views overlap. It records its kernel.
void decompose(const Call& call, const TensorView& a, const LeftVectors& u, const TensorView& s,
               const TensorView* v);

}  // namespace tilewright::ops::gpu_svd
