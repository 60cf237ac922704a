// What only C and C++ callers can do: results of any layout, that may overlap the inputs.
#include "api/on_every_tier.hpp"
#include "tilewright/tilewright.h"

namespace tilewright::testing {
namespace {

constexpr DType kDType = DType::Float64;

using Linalg = OnEveryTier;

::testing::AssertionResult near(const std::vector<double>& actual,
                                const std::vector<double>& expected) {
  if (actual.size() != expected.size()) return ::testing::AssertionFailure() << "the sizes differ";
  for (std::size_t index = 0; index < actual.size(); ++index) {
    if (!(std::abs(actual[index] - expected[index]) <= 1e-11)) {
      return ::testing::AssertionFailure()
             << "element " << index << " is " << actual[index] << "; expected " << expected[index];
    }
  }
  return ::testing::AssertionSuccess();
}

tw_tensor in_c(const Array& array) {
  const TensorView& view = array.view();
  return TW_TENSOR_INIT(view.data, TW_FLOAT64,
                        view.device.is_cuda() ? view.device.index : TW_DEVICE_CPU, view.rank(),
                        view.shape.begin());
}

TEST_P(Linalg, QrWritesEitherLayout) {
  const Array a = random({kM, kN}, kDType);
  const Array q = poisoned({kM, kN}, kDType);
  const Array r_transposed = poisoned({kN, kN}, kDType);
  EXPECT_EQ(qr_shapes(a.view()).q, q.view().shape);
  qr(a.view(), q.view(), r_transposed.view().transposed());
  EXPECT_NE(last_kernel().value().type, KernelType::POINTWISE);
  EXPECT_TRUE(near(reference_product(q, r_transposed), a.values()));
}

TEST_P(Linalg, EveryResultMayBeAnInput) {
  for (const bool column_major : {false, true}) {
    const auto laid_out = [&](const Array& array) {
      return column_major ? array.view().transposed() : array.view();
    };
    const Array a = random({kN, kN}, kDType);
    const Array b = random({kN, kN}, kDType);
    const Array tau = poisoned({kN}, kDType);
    const Array apart = poisoned({kN, kN}, kDType);
    const auto check = [&](const Array& input, const char* name, const auto& op) {
      op(laid_out(apart));
      op(laid_out(input));
      EXPECT_EQ(input.values(), apart.values()) << name << (column_major ? ", column-major" : "");
    };
    check(b, "lstsq", [&](const auto& out) { lstsq(laid_out(a), laid_out(b), out); });
    static_assert(requires(TensorView x) { lstsq(x, x, x, {}), lstsq(x, x, x, {.rcond = 0.5}); });
    check(a, "geqrf", [&](const auto& out) { geqrf(laid_out(a), out, tau.view()); });
    check(b, "ormqr", [&](const auto& out) { ormqr(laid_out(a), tau.view(), laid_out(b), out); });
    check(b, "solve_triangular",
          [&](const auto& out) { solve_triangular(laid_out(a), laid_out(b), out, {}); });
    check(a, "householder_product",
          [&](const auto& out) { householder_product(laid_out(a), tau.view(), out); });
    check(b, "qr", [&](const auto& out) { qr(laid_out(b), {}, out, QrMode::R); });
  }
}

TEST_P(Linalg, RefusalsLeaveTheResultsUntouched) {
  const Array a = random({5, 3}, kDType);
  const Array h = poisoned({5, 3}, kDType);
  const Array tau = poisoned({3}, kDType);
  const Array long_tau = poisoned({4}, kDType);
  const Array narrow = poisoned({3, 3}, DType::Float32);
  EXPECT_TRUE(throws<ValueError>([&] { geqrf(a.view(), h.view(), long_tau.view()); },
                                 {"geqrf", "tau", "(4,)", "(3,)"}));
  EXPECT_TRUE(throws<TypeError>([&] { qr(a.view(), h.view(), narrow.view()); },
                                {"qr", "r has", "float32", "float64"}));
  EXPECT_TRUE(throws<Error>([&] { geqrf(a.view(), h.view(), tau.view(), {Precision::Tf32}); },
                            {"geqrf", "float32"}));
  EXPECT_TRUE(is_untouched(h) && is_untouched(tau) && is_untouched(narrow));
}

TEST_P(Linalg, TheCFormsTakeTheirOptions) {
  const Array a = poisoned({2, 2}, kDType);
  const Array h = poisoned({2, 2}, kDType);
  const Array tau = poisoned({2}, kDType);
  const Array out = poisoned({2, 2}, kDType);
  a.assign({3, 1, 4, 2});
  const tw_tensor a_view = in_c(a), h_view = in_c(h), tau_view = in_c(tau), out_view = in_c(out);
  const auto gives = [&](int status, const std::vector<double>& expected) {
    return status == TW_SUCCESS ? near(out.values(), expected)
                                : ::testing::AssertionFailure() << tw_last_error();
  };

  const tw_qr_options accurate = TW_QR_OPTIONS_INIT;
  ASSERT_EQ(tw_geqrf(&a_view, &h_view, &tau_view, &accurate, nullptr), TW_SUCCESS);
  EXPECT_TRUE(near(h.values(), {-5, -2.2, 0.5, 0.4}));
  EXPECT_TRUE(near(tau.values(), {1.6, 0}));
  EXPECT_TRUE(
      gives(tw_qr(&a_view, nullptr, &out_view, TW_QR_R, nullptr, nullptr), {-5, -2.2, 0, 0.4}));
  EXPECT_TRUE(gives(tw_householder_product(&h_view, &tau_view, &out_view, nullptr),
                    {-0.6, -0.8, -0.8, 0.6}));
  EXPECT_TRUE(gives(tw_lstsq(&a_view, &a_view, &out_view, nullptr), {1, 0, 0, 1}));
  EXPECT_TRUE(gives(tw_lstsq_rcond(&a_view, &a_view, &out_view, 1e-3, nullptr), {1, 0, 0, 1}));
  EXPECT_TRUE(gives(tw_lstsq_rcond(&a_view, &a_view, &out_view, 2, nullptr), {0, 0, 0, 0}));

  tw_ormqr_options from_the_right = TW_ORMQR_OPTIONS_INIT;
  from_the_right.right = 1;
  EXPECT_TRUE(gives(tw_ormqr(&h_view, &tau_view, &a_view, &out_view, &from_the_right, nullptr),
                    {-2.6, -1.8, -4, -2}));

  tw_triangular_options unit_lower = TW_TRIANGULAR_OPTIONS_INIT;
  unit_lower.lower = unit_lower.unitriangular = 1;
  EXPECT_TRUE(gives(tw_solve_triangular(&a_view, &a_view, &out_view, &unit_lower, nullptr),
                    {3, 1, -8, -2}));

  EXPECT_EQ(tw_qr(&a_view, nullptr, &out_view, TW_QR_REDUCED, nullptr, nullptr), TW_ERROR_VALUE);
  EXPECT_TRUE(mentions(tw_last_error(), {"tw_qr", "q is NULL"}));
  EXPECT_EQ(tw_qr(&a_view, &h_view, &out_view, 3, nullptr, nullptr), TW_ERROR_VALUE);
  EXPECT_TRUE(mentions(tw_last_error(), {"mode is 3"}));
}

TW_RUN_ON_EVERY_TIER(Linalg);

}  // namespace
}  // namespace tilewright::testing
