// The steps of a mixture of experts before and after its products. A route is one choice of an
// expert by a token, numbered token * top_k + choice; there are from 1 to Groups::kMost of them.
#pragma once

#include "core/matrix.hpp"
#include "formats/groups.hpp"
#include "formats/scales.hpp"
#include "grouped/gate.hpp"
#include "tilewright/activation.hpp"

namespace tilewright {

struct Routes {
  std::int64_t tokens = 0;
  std::int64_t top_k = 0;
  std::int64_t experts = 0;
  IndexVector ids{};  ///< of each route; those out of range take no part

  TW_HOST_DEVICE std::int64_t count() const { return tokens * top_k; }
  TW_HOST_DEVICE bool is_expert(std::int64_t id) const { return id >= 0 && id < experts; }
};

/// Gives each route a row, in the order of the experts and then of the routes.
struct SortProblem {
  Routes routes{};
  std::int32_t* rows = nullptr;        ///< of each expert: how many
  std::int32_t* offsets = nullptr;     ///< of each expert: its first
  std::int32_t* row_tokens = nullptr;  ///< of each row
  std::int32_t* route_rows = nullptr;  ///< of each route; -1 if it takes no part
};

/// Rounds the input of each route to FP8, into the route's row, as `quantize` would round it alone.
struct QuantizeRoutesProblem {
  static constexpr int kBlock = 128;

  Groups routes{};         ///< each a group of one row
  std::int64_t top_k = 0;  ///< if `dense` has a row for each token; else 0
  Matrix dense{};
  DType dtype = DType::Float32;
  std::int64_t width = 0;
  Matrix codes{};   ///< contiguous along a row
  Matrix scales{};  ///< float32: one for each row, or for each kBlock of it
  bool in_blocks = false;

  /// If so, a row's scale is the larger of its expert's global scales in `given`.
  bool is_given = false;
  Scales given[2]{};

  TW_HOST_DEVICE std::int64_t source_row(std::int64_t route, const Group& group) const {
    return top_k > 0 ? route / top_k : group.offset;
  }
  TW_HOST_DEVICE float given_scale(std::int64_t expert) const {
    const float first = given[0].global(expert), second = given[1].global(expert);
    return first < second ? second : first;
  }
  TW_HOST_DEVICE std::uint8_t* codes_at(const Group& group, std::int64_t col) const {
    return static_cast<std::uint8_t*>(codes.data) + codes.offset(0, 0, group.offset, col);
  }
  TW_HOST_DEVICE float* scale_at(const Group& group, std::int64_t col) const {
    return static_cast<float*>(scales.data) + scales.offset(0, 0, group.offset, col / kBlock);
  }
};

/// out = activation(gates) * ups, after the ExpertGate. A GPU does this in the product's epilogue.
struct GateProblem {
  Groups groups{};
  ExpertGate gate{};
  Activation activation = Activation::Silu;
  Matrix gates{};  ///< [rows, width], in the compute dtype of `gate.dtype`
  Matrix ups{};    ///< likewise
  Matrix out{};    ///< in `gate.dtype`
  std::int64_t width = 0;
};

/// out[token] = the sum over its routes, in order, of their weights times their rows of `results`
/// and their experts' of `bias`, and then its row of `residual`.
struct CombineProblem {
  /// Rows of `results` start at multiples of this many elements.
  static constexpr int kRowAlignment = 8;

  Routes routes{};
  const std::int32_t* route_rows = nullptr;  ///< if absent, route r has row r
  Matrix weights{};                          ///< float32 [tokens, top_k]
  Matrix results{};                          ///< [routes, width], contiguous along a row
  Matrix bias{};                             ///< [experts, width], or absent
  Matrix residual{};                         ///< [tokens, width], or absent
  Matrix out{};                              ///< [tokens, width]
  std::int64_t width = 0;
  DType dtype = DType::Float32;
  DType out_dtype = DType::Float32;

  /// Negative for a route that takes no part.
  TW_HOST_DEVICE std::int64_t row_of(std::int64_t route) const {
    if (route_rows != nullptr) return route_rows[route];
    return routes.is_expert(routes.ids[route]) ? route : -1;
  }

  TW_HOST_DEVICE float weight(std::int64_t token, std::int64_t choice) const {
    return static_cast<const float*>(weights.data)[weights.offset(0, 0, token, choice)];
  }
};

}  // namespace tilewright
