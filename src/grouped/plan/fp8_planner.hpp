// Plans for FP8 tokens times FP8 weights on Hopper's FP8 tensor cores.
#pragma once

#include <array>
#include <vector>

#include "core/target.hpp"
#include "gemm/plan/tiles.hpp"
#include "grouped/problem.hpp"

namespace tilewright {

/// A stage holds one 128-byte row of each token and weight, which is also one block of scales.
inline constexpr int kFp8BlockK = kSwizzleBytes;

/// Tokens by weight rows. Each of the two consumers has 64 tokens.
inline constexpr std::array kFp8Tiles = {
    WgmmaTile{128, 256, 2, false, 2},
    WgmmaTile{128, 128, 2, false, 1},
    WgmmaTile{128, 64, 2, false, 1},
};

struct Fp8Plan {
  int tile = 0;     ///< an index into kFp8Tiles
  int cluster = 1;  ///< CTAs along the tokens, which share the weights by multicast: 1 or 2
  int splits = 1;   ///< split-K through scratch, for one group that is not gated
  int blocks_per_split = 0;
};

namespace ops {

/// Quickest first. There are none if the target or an operand's layout does not allow any.
std::vector<Fp8Plan> rank_fp8_plans(const GroupedProblem& problem, const Target& target);

KernelInfo describe(const Fp8Plan& plan, const GroupedProblem& problem);

}  // namespace ops
}  // namespace tilewright
