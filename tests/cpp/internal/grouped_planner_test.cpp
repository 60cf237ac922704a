// The grouped planner for each generation of GPU, none of which need be here.
#include <gtest/gtest.h>

#include "core/tier.hpp"
#include "grouped/plan/few_tokens_planner.hpp"
#include "grouped/plan/planner.hpp"

namespace tilewright::ops {
namespace {

struct Experts {
  std::int64_t count;
  std::int64_t rows;  ///< of all of them
  std::int64_t n;
  std::int64_t k;
};

GroupedProblem problem_of(const Experts& experts, DType dtype, bool quantized) {
  static std::byte scale;
  GroupedProblem problem{.groups = {experts.count, experts.count, experts.rows, experts.rows}};
  problem.products[0].gemm = {.m = experts.rows, .n = experts.n, .k = experts.k, .dtype = dtype};
  problem.products[0].b.blocks.data = quantized ? &scale : nullptr;
  return problem;
}

class GroupedPlanner : public ::testing::TestWithParam<int> {};

TEST_P(GroupedPlanner, EveryPlanFitsTheDeviceAndStaysOnItsTensorCores) {
  Target target = Target::of(DeviceCapabilities::for_sm(GetParam()));
  for (const Tier tier : tiers_up_to(target.tier)) {
    target.tier = tier;
    for (const DType dtype : {DType::Float16, DType::BFloat16, DType::Float32, DType::Float64}) {
      const bool narrow = size_of(dtype) == 2;
      const Tier expected = !narrow || tier == Tier::Simt ? Tier::Simt
                            : tier == Tier::Sm90          ? Tier::Sm90
                                                          : Tier::Sm80;
      for (const bool quantized : {false, narrow}) {
        for (const Experts& experts : {Experts{1, 1, 1, 0}, {128, 32768, 1536, 2048}}) {
          const GroupedProblem problem = problem_of(experts, dtype, quantized);
          const std::vector<GroupedPlan> plans = rank_grouped_plans(problem, target);
          ASSERT_GE(plans.size(), 2);
          for (const GroupedPlan& plan : plans) {
            EXPECT_LE(plan.shared_bytes, target.shared_mem_per_block);
            EXPECT_GE(plan.stages, dtype == DType::Float64 ? 1 : 2);
            EXPECT_EQ(describe(plan, problem).tier, expected);
          }
        }
      }
    }
  }
}

TEST_P(GroupedPlanner, WarpgroupsShareKOnlyWhereSmsWouldIdle) {
  const Target target = Target::of(DeviceCapabilities::for_sm(GetParam()));
  const auto splits = [&](const Experts& experts) {
    const auto plans = rank_grouped_plans(problem_of(experts, DType::BFloat16, true), target);
    return std::ranges::find(plans, 1, &GroupedPlan::slices)->splits;
  };
  EXPECT_EQ(splits({1, 1, 768, 3072}), 4);
  EXPECT_EQ(splits({8, 8192, 28672, 4096}), 1);
}

TEST_P(GroupedPlanner, OnlyFewTokensOnHopperTakeDeepStages) {
  const Target target = Target::of(DeviceCapabilities::for_sm(GetParam()));
  const auto is_deep = [&](const Experts& experts) {
    return rank_grouped_plans(problem_of(experts, DType::BFloat16, true), target).front().atoms ==
           GroupedGeometry::kDeepAtoms;
  };
  EXPECT_EQ(is_deep({64, 256, 2048, 2048}), GetParam() == 90);
  EXPECT_FALSE(is_deep({64, 16384, 2048, 2048}));
}

TEST_P(GroupedPlanner, CtasShareKOnlyWhereTilesAreFewAndNoTableGivesTheRows) {
  const Target target = Target::of(DeviceCapabilities::for_sm(GetParam()));
  GroupedProblem narrow = problem_of({1, 64, 256, 16384}, DType::BFloat16, true);
  EXPECT_GT(rank_grouped_plans(narrow, target).front().slices, 1);
  static const std::int32_t rows = 64;
  narrow.groups.rows = {&rows};
  for (const GroupedProblem& problem :
       {narrow, problem_of({1, 4096, 4096, 4096}, DType::BFloat16, true)}) {
    for (const GroupedPlan& plan : rank_grouped_plans(problem, target)) EXPECT_EQ(plan.slices, 1);
  }
}

TEST_P(GroupedPlanner, ManyTokensOnHopperTakeWideTilesIfTmaCanReadThem) {
  const Target target = Target::of(DeviceCapabilities::for_sm(GetParam()));
  const auto best = [&](std::int64_t rows, std::int64_t token_stride) {
    alignas(16) static std::byte scales;
    GroupedProblem problem = problem_of({1, rows, 4096, 4096}, DType::BFloat16, true);
    GroupedProduct& product = problem.products[0];
    product.gemm.a = {nullptr, token_stride, 1};
    product.gemm.b = {nullptr, 2048, 1};
    product.b.blocks = {&scales, 256, 1};
    return rank_grouped_plans(problem, target).front();
  };
  const GroupedPlan plan = best(4096, 4096);
  EXPECT_EQ(plan.is_wide(), GetParam() == 90);
  EXPECT_LE(plan.shared_bytes, target.shared_mem_per_block);
  EXPECT_FALSE(best(4096, 4098).is_wide());
  EXPECT_FALSE(best(64, 4096).is_wide());
  EXPECT_EQ(best(16, 4096).has_twins, GetParam() == 90);
}

TEST_P(GroupedPlanner, OneTokenTakesTheKernelForFewIfItsRowsAreAligned) {
  const Target target = Target::of(DeviceCapabilities::for_sm(GetParam()));
  const auto plan_for = [&](std::int64_t tokens, std::int64_t k, const Target& on) {
    GroupedProblem problem = problem_of({1, tokens, 2048, k}, DType::BFloat16, false);
    problem.products[0].gemm.a = problem.products[0].gemm.b = {nullptr, k, 1};
    return plan_few_tokens(problem, {}, on);
  };
  const FewTokensPlan plan = plan_for(1, 2880, target).value();
  EXPECT_TRUE(plan.is_quickest);
  EXPECT_GE(plan.splits * plan.steps * FewTokensPlan::kStepBytes, 2 * 2880);
  EXPECT_FALSE(plan_for(1, 2884, target));
  EXPECT_FALSE(plan_for(256, 2880, target));
  EXPECT_FALSE(plan_for(1, 2880, target.capped(Tier::Simt)));
}

INSTANTIATE_TEST_SUITE_P(Generations, GroupedPlanner,
                         ::testing::Values(80, 86, 89, 90, 100, 110, 120));

}  // namespace
}  // namespace tilewright::ops
