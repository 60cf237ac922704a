// A validated product of groups of rows with a bank of weights, as every tier sees it. A product
// with a quantized operand is always one of these, if only of one group.
#pragma once

#include <cstdint>

#include "formats/groups.hpp"
#include "formats/scales.hpp"
#include "gemm/problem.hpp"
#include "grouped/gate.hpp"

namespace tilewright {

/// The formula of `gemm` for the rows of each group, with no batch. `gemm.b` and `gemm.up` are
/// banks, with `outer_stride` between their matrices; every other batch stride is 0. `gemm.m` is
/// only the planner's guess at the rows of all groups together. n and k are at most Groups::kMost.
///
/// `gemm.dtype` is the type of the dense inputs, or bfloat16 if there are none. On a GPU it is a
/// 16-bit type if any operand is quantized. `b` and `up` have one scheme (see scales.hpp).
struct GroupedProduct {
  GemmProblem gemm{};
  Scales a{}, b{}, up{};

  /// If given, row r of the result is made from row `source_rows[r]` of a, and these must be in
  /// range for the rows of every group. Not with swizzled scales for a.
  const std::int32_t* source_rows = nullptr;

  // These two are for GPUs alone.

  ExpertGate gate{};

  /// float32 [rows, blocks of 128]. If given, the weights are FP8, and a holds FP8 codes that were
  /// widened without these scales.
  Matrix token_scales{};
};

/// One product, or a pair that shares the groups. A pair has one `gemm.dtype`, and weights of one
/// scheme or dense ones.
struct GroupedProblem {
  Groups groups{};
  GroupedProduct products[2]{};
  int product_count = 1;

  bool has_quantized_tokens() const {
    return products[0].a.quantized() || products[product_count - 1].a.quantized();
  }
};

/// Only for the GPU's kernel for few tokens. Group r is route r of a mixture of experts, a choice
/// by token r / top_k, and has row r unless its expert is out of range.
struct RouteGroups {
  int top_k = 0;         ///< 0 if the groups are not routes
  bool gathers = false;  ///< a has a row for each token

  /// The kernel before this one has waited for the ids and the weights, and writes neither.
  bool is_ready_early = false;

  /// If given, float32 [tokens, top_k]. The result then has a row for each token: the sum over its
  /// routes of weight * (the product, rounded to `gemm.dtype`, + bias), and then the epilogue.
  Matrix weights{};
  Matrix bias{};  ///< [matrices, n], if there is one

  TW_HOST_DEVICE bool are_summed() const { return weights.data != nullptr; }
};

}  // namespace tilewright
