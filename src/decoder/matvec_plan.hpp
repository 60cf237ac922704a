// How matvec shares out its work, and lays out its shared memory.
//
// A tile is 16 rows of weights: of one matrix, or 8 of a gate and 8 of its up. A group is the tiles
// that add up to the same results: one, or in Contract one for each route. A CTA has whole groups.
// A step is 128 bytes of each row of a tile, and `splits` warps take a tile's steps in turn.
#pragma once

#include <optional>

#include "core/target.hpp"
#include "decoder/matvec_problem.hpp"

namespace tilewright {

struct MatvecPlan {
  static constexpr int kTileRows = 16;
  static constexpr int kStepBytes = 128;
  static constexpr int kWindowBytes = 32;  ///< holds a step's scales of one row
  static constexpr int kSourceBytes = 32;  ///< says where one row is
  static constexpr int kTermsBytes = 16;   ///< and how to finish it

  static constexpr int kWarps = 16;
  static constexpr int kStages = 2;  ///< of each warp's ring of steps

  /// A step in shared memory: the codes, then the scales, then the zero points.
  TW_HOST_DEVICE static constexpr int stage_bytes(bool has_scales, bool is_int4) {
    return kTileRows * (kStepBytes + (int{has_scales} + int{is_int4}) * kWindowBytes);
  }

  int ctas = 0;         ///< for each token, if it is routed
  int groups_each = 0;  ///< and the first `groups_left` CTAs have one more
  int groups_left = 0;
  int group_tiles = 1;
  int steps = 0;
  int log_splits = 0;
  int early_stages = 0;  ///< filled before the wait for the kernel ahead
  int pause = 0;         ///< nanoseconds before each of them

  int tokens = 0;         ///< of a CTA
  int x_rows = 0;         ///< in shared memory: its tokens, or in Contract one token's routes
  int x_pitch = 0;        ///< in vectors of 16 bytes
  int log_x_threads = 0;  ///< that share a row of it

  // Offsets in shared memory, which starts with x.
  int gamma = 0;
  int sources = 0;
  int terms = 0;
  int partials = 0;
  int rings = 0;
  int shared_bytes = 0;
};

/// Nothing if matvec cannot run it.
std::optional<MatvecPlan> plan_matvec(const MatvecProblem& problem, const Target& target);

}  // namespace tilewright
