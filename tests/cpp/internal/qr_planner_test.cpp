// The QR planner for each generation of GPU, none of which need be here.
#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

#include "core/text.hpp"
#include "core/tier.hpp"
#include "linalg/qr/planner.hpp"

namespace tilewright::ops {
namespace {

std::vector<QrShape> shapes_to_plan() {
  constexpr int kSides[] = {1, 8, 31, 32, 33, 176, 300, 512, 513, 1024, 1025, 4096, 8193, 1000000};
  constexpr std::int64_t kMostElements = std::int64_t{1} << 33;
  std::vector<QrShape> shapes;
  for (const DType dtype : {DType::Float32, DType::Float64}) {
    for (const std::int64_t batch : {1, 8, 640, 100000}) {
      for (const int rows : kSides) {
        for (const int cols : kSides) {
          if (batch * rows * cols > kMostElements) continue;
          const int k = std::min(rows, cols);
          shapes.push_back({QrJob::Factor, dtype, batch, rows, cols});
          shapes.push_back({QrJob::Decompose, dtype, batch, rows, cols});
          shapes.push_back({QrJob::Decompose, dtype, batch, rows, cols, k});
          shapes.push_back({QrJob::Multiply, dtype, batch, rows, k, cols});
        }
      }
    }
  }
  return shapes;
}

std::string label(const QrShape& shape, const Target& target) {
  return concat("job ", static_cast<int>(shape.job), ", ", shape.batch, " of ", shape.rows, "x",
                shape.cols, " ", shape.dtype, " on tier ", name_of(target.tier));
}

class QrPlanner : public ::testing::TestWithParam<int> {
 protected:
  template <class Check>
  static void for_each_plan(const Check& check) {
    Target target = Target::of(DeviceCapabilities::for_sm(GetParam()));
    for (const Tier tier : tiers_up_to(target.tier)) {
      target.tier = tier;
      for (const QrShape& shape : shapes_to_plan()) {
        check(shape, target, plan_qr(shape, target));
        ASSERT_FALSE(HasFailure()) << label(shape, target);
      }
    }
  }
};

TEST_P(QrPlanner, ScratchStaysUnderTheInputPlus64MiB) {
  for_each_plan([](const QrShape& shape, const Target&, const householder::Plan& plan) {
    const std::int64_t input = shape.batch * shape.rows * shape.cols * size_of(shape.dtype);
    EXPECT_LT(static_cast<std::int64_t>(plan.scratch_bytes()), input + (64 << 20));
    EXPECT_GE(plan.slice, 1);
  });
}

TEST_P(QrPlanner, ScratchOfOneVeryLongMatrix) {
  const Target target = Target::of(DeviceCapabilities::for_sm(GetParam()));
  for (const DType dtype : {DType::Float32, DType::Float64}) {
    for (const int side : {1, 5, 33, 200}) {
      for (int length = 1 << 30; length > 100000; length = length / 3 * 2 + 1) {
        const auto beyond_input = [&](QrJob job, int rows, int cols) {
          const int reflectors = job == QrJob::Multiply ? side : cols;
          const householder::Plan plan = plan_qr({job, dtype, 1, rows, reflectors, side}, target);
          return (plan.workspace.total() - std::int64_t{rows} * cols) * size_of(dtype);
        };
        for (const QrJob job : {QrJob::Factor, QrJob::Decompose, QrJob::Multiply}) {
          EXPECT_LT(beyond_input(job, side, length), 64 << 20) << side << "x" << length;
          EXPECT_LT(beyond_input(job, length, side), 64 << 20) << length << "x" << side;
        }
      }
    }
  }
}

// Walks one panel's tree, as the launches do.
std::int64_t squares_used_by_tree(int rows, const householder::Plan& plan) {
  using householder::kWidth;
  if (plan.panel_ctas(rows, 1, 1) != 0) return 0;
  const int leaf_rows = plan.rows_of_leaves(rows);
  const int leaves = householder::leaf_count(rows, leaf_rows);
  const int last_rows = rows - kWidth - (leaves - 2) * leaf_rows;
  return std::int64_t{2} * leaves +
         std::max({squares_used_by_tree(leaf_rows, plan), squares_used_by_tree(last_rows, plan),
                   squares_used_by_tree(leaves * kWidth, plan)});
}

TEST_P(QrPlanner, ScratchHoldsTheTreeOfEveryPanel) {
  constexpr int kCols = 200;
  const Target target = Target::of(DeviceCapabilities::for_sm(GetParam()));
  for (const DType dtype : {DType::Float32, DType::Float64}) {
    // Trees change their form at powers of two.
    for (int edge = 1 << 10; edge < 1 << 30; edge *= 2) {
      for (int rows = edge - 1; rows < edge + 2 * kCols; rows += 17) {
        const householder::Plan plan = plan_qr({QrJob::Factor, dtype, 1, rows, kCols}, target);
        for (int col = 0; col < kCols; col += householder::kWidth) {
          ASSERT_LE(squares_used_by_tree(rows - col, plan) * householder::kSquare,
                    plan.workspace.shared)
              << rows << " rows of " << name_of(dtype) << ", at column " << col;
        }
      }
    }
  }
}

TEST(QrPlannerOnHopper, OnlyOddMatricesOfManyPanelsAreFactoredInScratch) {
  const Target target = Target::of(DeviceCapabilities::for_sm(90));
  const auto pitch = [&](int rows, int cols) {
    return plan_qr({QrJob::Factor, DType::Float32, 1, rows, cols}, target).workspace.pitch;
  };
  EXPECT_EQ(pitch(129, 97), 132);
  EXPECT_EQ(pitch(129, 96), 0);
  EXPECT_EQ(pitch(132, 132), 0);
  EXPECT_EQ(pitch(129, 2000000), 0);
}

TEST(QrPlannerOnHopper, MatricesJustOverWholeTilesShedABorder) {
  const Target target = Target::of(DeviceCapabilities::for_sm(90));
  const auto has_border = [&](int rows, int cols, QrJob job = QrJob::Factor) {
    return plan_qr({job, DType::Float32, 640, rows, cols}, target).has_border;
  };
  for (const int side : {129, 132, 257, 513, 516, 1025}) EXPECT_TRUE(has_border(side, side));
  for (const int side : {1, 65, 128, 133, 512, 517, 4097}) EXPECT_FALSE(has_border(side, side));
  EXPECT_TRUE(has_border(513, 65));
  EXPECT_FALSE(has_border(513, 1));
  EXPECT_FALSE(has_border(513, 513, QrJob::Decompose));
}

TEST(QrPlannerOnAmpere, ABorderedMatrixIsNamedForWhatIsInside) {
  const Target target = Target::of(DeviceCapabilities::for_sm(80));
  const QrShape shape{QrJob::Factor, DType::Float64, 1, 257, 257};
  const auto plan = plan_qr(shape, target);
  ASSERT_TRUE(plan.has_border);
  EXPECT_EQ(describe(plan, shape).name, "qr_blocked");
}

TEST(QrPlannerOnHopper, ClustersFitHoweverAContextsSmsAreSpread) {
  Target target = Target::of(DeviceCapabilities::for_sm(90));
  for (const auto& [sm_count, cluster] :
       {std::pair{2, 1}, {8, 1}, {16, 2}, {40, 4}, {114, 8}, {132, 16}}) {
    target.sm_count = sm_count;
    const householder::Plan plan = plan_qr({QrJob::Factor, DType::Float32, 1, 8192, 64}, target);
    EXPECT_EQ(plan.cluster, cluster);
    for (const int rows : {500, 2000, 4000, 8192}) {
      const householder::RowSplit split = plan.row_split(rows, 1);
      EXPECT_TRUE(split.multi_launch || split.ctas <= cluster);
    }
  }
}

TEST_P(QrPlanner, UpdatesCoverTheirRowsWithinTheDevicesLimits) {
  for_each_plan([](const QrShape& shape, const Target& target, const householder::Plan& plan) {
    if (plan.register_tile) return;
    for (const std::int64_t tiles : {1, 100, 100000}) {
      const householder::RowSplit split = plan.row_split(shape.rows, tiles);
      EXPECT_GE(std::int64_t{split.ctas} * split.warps * split.strips * householder::kStripRows,
                shape.rows);
      EXPECT_LE(split.strips, householder::update_strips(plan.element_bytes));
      EXPECT_LE(static_cast<std::int64_t>(split.shared_bytes(plan.element_bytes)),
                target.shared_mem_per_block);
      EXPECT_TRUE(!split.clustered() || (target.tier == Tier::Sm90 && split.ctas <= 8));
    }
  });
}

TEST_P(QrPlanner, PanelsFitTheirCtas) {
  for_each_plan([](const QrShape& shape, const Target& target, const householder::Plan& plan) {
    if (plan.register_tile) return;
    for (const int panels : {1, 2}) {
      const int ctas = plan.panel_ctas(shape.rows, panels, shape.batch);
      EXPECT_LE(ctas, plan.cluster);
      EXPECT_TRUE(ctas != 0 || !plan.packs);
      if (ctas == 0) continue;
      const int bands = ceil_div(shape.rows, ctas * householder::kBandRows);
      ASSERT_LE(bands, householder::most_bands(plan.element_bytes));
      EXPECT_LE(panels, householder::resident_panels(bands, plan.element_bytes));
      EXPECT_LE(panels * householder::panel_shared_bytes(bands, plan.element_bytes),
                target.shared_mem_per_block);
    }
  });
}

TEST(QrPlannerOnHopper, WarpgroupsCoverTheirRowsWithinACluster) {
  Target target = Target::of(DeviceCapabilities::for_sm(90));
  for (const int sm_count : {8, 16, 40, 114, 132}) {
    target.sm_count = sm_count;
    for (int rows = 33; rows < 9000; rows += 32) {
      const auto plan = plan_qr({QrJob::Factor, DType::Float32, 1, rows, 200}, target);
      EXPECT_EQ(plan.packs, sm_count > 8 && rows <= 512 * plan.cluster);
      if (!plan.packs) continue;
      for (const std::int64_t tiles : {1, 20, 1000}) {
        const householder::ClusterSplit split = plan.cluster_split(rows, tiles);
        EXPECT_LE(split.ctas, plan.cluster);
        EXPECT_GE(split.ranks() * householder::kWarpgroupChunks * householder::kChunkRows, rows);
        // Warpgroups can only send to each other in a cluster.
        EXPECT_TRUE(split.ranks() == 1 || split.ctas > 1);
      }
    }
  }
}

TEST_P(QrPlanner, KernelsSuitTheTierAndThePrecision) {
  for_each_plan([](const QrShape& shape, const Target& target, const householder::Plan& plan) {
    const KernelInfo kernel = describe(plan, shape);
    EXPECT_TRUE(target.allows(kernel.tier));
    EXPECT_NE(kernel.type, KernelType::TF32_MMA);
    const bool by_mma = target.has_fp64_mma() && !plan.register_tile;
    EXPECT_EQ(kernel.type == (by_mma ? KernelType::FP64_MMA : KernelType::FP64_FMA),
              shape.dtype == DType::Float64);
    if (shape.dtype == DType::Float32 && std::min(shape.rows, shape.cols) >= 300) {
      EXPECT_EQ(kernel.type == (plan.packs ? KernelType::FP16_MMA : KernelType::TF32X3_MMA),
                target.tier != Tier::Simt);
    }
  });
}

INSTANTIATE_TEST_SUITE_P(, QrPlanner,
                         ::testing::Values(80, 86, 87, 89, 90, 100, 110, 120, 121, 130),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace tilewright::ops
