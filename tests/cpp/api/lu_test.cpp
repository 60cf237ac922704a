// What only C and C++ callers can do: results of any layout, that may overlap the inputs.
#include "api/c_support.hpp"

namespace tilewright::testing {
namespace {

class Lu : public OnEveryTier {
 protected:
  static Array matrix(std::int64_t n, DType dtype, const auto& entry) {
    Array array = poisoned({n, n}, dtype);
    std::vector<double> values(n * n);
    for (std::int64_t index = 0; index < n * n; ++index) {
      values[index] = static_cast<double>(entry(index / n, index % n));
    }
    array.assign(values);
    return array;
  }

  static std::vector<double> values(std::int64_t n, const auto& entry) {
    return matrix(n, DType::Float64, entry).values();
  }

  // An upper triangle of ones, with its first row moved to the end. No step rounds.
  static Array rotated(std::int64_t n, DType dtype) {
    return matrix(n, dtype, [&](auto row, auto col) { return (row + 1) % n <= col; });
  }
};

TEST_P(Lu, FactorsInPlaceInEitherLayout) {
  for (const DType dtype : {DType::Float32, DType::Float64}) {
    for (const std::int64_t n : {19, 50, 131}) {
      const Array a = rotated(n, dtype), crossed = rotated(n, dtype);
      const Array pivots = poisoned({n}, DType::Int32);
      lu_factor(a.view(), a.view(), pivots.view());
      EXPECT_TRUE(holds(a, values(n, [](auto row, auto col) { return row <= col; })));
      EXPECT_EQ(pivots.values(), std::vector(n, static_cast<double>(n)));
      lu_factor(crossed.view(), crossed.view().transposed(), pivots.view());
      EXPECT_TRUE(holds(crossed, values(n, [](auto row, auto col) { return row >= col; })));
    }
  }
}

TEST_P(Lu, CxxThrowsWhereCReportsInfo) {
  constexpr std::int64_t kOrder = 75;
  const auto entry = [](auto row, auto col) { return row == col && row != 70; };
  const Array a = matrix(kOrder, DType::Float32, entry);
  const Array out = poisoned({kOrder, kOrder}, DType::Float32);
  const Array pivots = poisoned({kOrder}, DType::Int32);
  EXPECT_THROW(lu_factor(a.view(), out.view(), pivots.view()), LinAlgError);
  EXPECT_THROW(solve(a.view(), a.view(), out.view()), LinAlgError);
  EXPECT_THROW(inv(a.view(), out.view()), LinAlgError);

  const auto info_of = [](const auto& call) {
    const Array info = poisoned({}, DType::Int32);
    EXPECT_TRUE(succeeds(call(CTensor(info))));
    return info.values()[0];
  };
  const CTensor in(a), result(out), swaps(pivots);
  EXPECT_EQ(info_of([&](auto info) { return tw_lu_factor(in, result, swaps, info, nullptr); }), 71);
  EXPECT_EQ(info_of([&](auto info) { return tw_solve(in, in, result, info, 1, nullptr); }), 71);
  EXPECT_EQ(info_of([&](auto info) { return tw_inv(in, result, info, nullptr); }), 71);
  EXPECT_TRUE(fails(tw_inv(in, result, result, nullptr), TW_ERROR_TYPE, {"info", "int32"}));
}

TEST_P(Lu, SolvesAndInvertsInPlaceFromC) {
  constexpr std::int64_t kOrder = 42;
  constexpr DType kType = DType::Float64;
  const Array info = poisoned({}, DType::Int32), pivots = poisoned({kOrder}, DType::Int32);
  const auto identity = values(kOrder, [](auto row, auto col) { return row == col; });
  for (const int left : {0, 1}) {
    const Array a = rotated(kOrder, kType), b = rotated(kOrder, kType), c = rotated(kOrder, kType);
    ASSERT_TRUE(
        succeeds(tw_solve(CTensor(a), CTensor(b), CTensor(b), CTensor(info), left, nullptr)));
    EXPECT_TRUE(holds(b, identity));
    ASSERT_TRUE(
        succeeds(tw_lu_factor(CTensor(a), CTensor(a), CTensor(pivots), CTensor(info), nullptr)));
    ASSERT_TRUE(succeeds(
        tw_lu_solve(CTensor(a), CTensor(pivots), CTensor(c), CTensor(c), left, 0, nullptr)));
    EXPECT_TRUE(holds(c, identity));
  }

  const Array a = rotated(kOrder, kType), sign = poisoned({}, kType), value = poisoned({}, kType);
  ASSERT_TRUE(succeeds(tw_det(CTensor(a), CTensor(value), nullptr)));
  EXPECT_EQ(value.values()[0], -1);
  ASSERT_TRUE(succeeds(tw_slogdet(CTensor(a), CTensor(sign), CTensor(value), nullptr)));
  EXPECT_EQ(sign.values()[0], -1);
  EXPECT_EQ(value.values()[0], 0);
  ASSERT_TRUE(succeeds(tw_inv(CTensor(a), CTensor(a), CTensor(info), nullptr)));
  EXPECT_TRUE(holds(a, values(kOrder, [](auto row, auto col) {
                      const auto unrotated = (col + 1) % kOrder;
                      return int{row == unrotated} - int{row + 1 == unrotated};
                    })));
}

TW_RUN_ON_EVERY_TIER(Lu);

}  // namespace
}  // namespace tilewright::testing
