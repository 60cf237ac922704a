// An enum that was cast from some other number is refused, and not taken for one of its members.
#include "api/on_every_tier.hpp"

namespace tilewright::testing {
namespace {

using Choices = OnEveryTier;

template <class Enum>
Enum after(Enum last) {
  return static_cast<Enum>(static_cast<int>(last) + 1);
}

TEST_P(Choices, AnUnknownActivationIsRefused) {
  const Array input = random({16, 16}, DType::BFloat16);
  const Array result = poisoned({16, 16}, DType::BFloat16);
  const Array other = poisoned({16, 16}, DType::BFloat16);
  const Array codes = poisoned({16, 16}, DType::UInt8), scales = random({16, 1}, DType::Float32);
  const Array bank = random({1, 16, 16}, DType::BFloat16), ids = poisoned({16, 1}, DType::Int32);
  const TensorView x = input.view(), out = result.view(), w = bank.view();
  QuantizedView fp8{codes.view(), scales.view()};
  fp8.format = QuantizedFormat::Fp8;

  const Activation unknown = after(Activation::Silu);
  const std::function<void()> calls[] = {
      [&] { linear(x, x, out, {.activation = unknown}); },
      [&] { linear(x, fp8, out, {.activation = unknown}); },
      [&] { linear_forward(x, x, out, other.view(), {.activation = unknown}); },
      [&] { gated_linear(x, x, x, out, unknown); },
      [&] { gated_linear(x, fp8, fp8, out, unknown); },
      [&] { activation_backward(x, x, out, unknown); },
      [&] { gate_backward(x, x, x, {out, other.view()}, unknown); },
      [&] { moe(x, w, w, w, ids.view(), scales.view(), out, {.activation = unknown}); },
  };
  for (const auto& call : calls) {
    EXPECT_TRUE(throws<ValueError>(call, {"activation is 5; expected 0 to 4"}));
  }
  EXPECT_TRUE(is_untouched(result) && is_untouched(other));
}

TEST_P(Choices, AnUnknownModeIsRefused) {
  const Array input = random({4, 4}, DType::Float32), values = poisoned({4}, DType::Float32);
  const Array left = poisoned({4, 4}, DType::Float32), right = poisoned({4, 4}, DType::Float32);
  const TensorView a = input.view(), u = left.view(), s = values.view(), v = right.view();
  const Precision precision = after(Precision::Tf32);
  const std::pair<const char*, std::function<void()>> calls[] = {
      {"matmul: precision is 4", [&] { matmul(a, a, u, {.precision = precision}); }},
      {"geqrf: precision is 4", [&] { geqrf(a, u, s, {.precision = precision}); }},
      {"qr: mode is 3", [&] { qr(a, u, v, after(QrMode::R)); }},
      {"svd: mode is 2", [&] { svd(a, u, s, v, after(SvdMode::Full)); }},
      {"eigh: triangle is 2", [&] { eigh(a, s, u, after(Triangle::Upper)); }},
      {"gelu: approximate is 2", [&] { gelu(a, u, after(GeluApproximation::None)); }},
      {"Context: priority is 3",
       [&] { const Context context("", {.device = device(), .priority = after(Priority::High)}); }},
  };
  for (const auto& [message, call] : calls) EXPECT_TRUE(throws<ValueError>(call, {message}));
  EXPECT_TRUE(is_untouched(left) && is_untouched(values) && is_untouched(right));
}

TW_RUN_ON_EVERY_TIER(Choices);

}  // namespace
}  // namespace tilewright::testing
