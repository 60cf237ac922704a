// A fixture that runs a test on the CPU and on each GPU tier, and arrays that live there.
#pragma once

#include <algorithm>
#include <functional>
#include <limits>
#include <numeric>
#include <optional>
#include <random>
#include <vector>

#include "reference.hpp"
#include "support.hpp"
#include "tilewright/tilewright.hpp"

namespace tilewright::testing {

/// A contiguous array that starts as NaN. Its values go in and out as float64.
class Array {
 public:
  Array(const Dims& shape, DType dtype, Device device)
      : view_(TensorView::contiguous(nullptr, dtype, shape, device)),
        memory_(view_.numel() * size_of(dtype), device) {
    view_.data = memory_.data();
    assign(std::vector(view_.numel(), std::numeric_limits<double>::quiet_NaN()));
  }

  const TensorView& view() const { return view_; }

  void assign(const std::vector<double>& values) const {
    const Buffer staging(memory_.size(), Device::cpu());
    copy(on_host(values.data(), DType::Float64), on_host(staging.data(), view_.dtype));
    transfer(on_host(staging.data(), view_.dtype), view_);
    synchronize(view_.device);
  }

  std::vector<double> values() const {
    std::vector<double> result(view_.numel());
    const Buffer staging(memory_.size(), Device::cpu());
    synchronize(view_.device);
    transfer(view_, on_host(staging.data(), view_.dtype));
    copy(on_host(staging.data(), view_.dtype), on_host(result.data(), DType::Float64));
    return result;
  }

 private:
  TensorView on_host(const void* data, DType dtype) const {
    return TensorView::contiguous(data, dtype, view_.shape);
  }

  TensorView view_;
  Buffer memory_;
};

/// x [m, k] @ weight [n, k].T in float64.
inline std::vector<double> reference_product(const Array& x, const Array& weight) {
  const auto k = x.view().shape[1];
  const auto left = x.values();
  const auto right = weight.values();
  std::vector<double> result;
  for (auto row = left.begin(); row != left.end(); row += k) {
    for (auto col = right.begin(); col != right.end(); col += k) {
      result.push_back(std::inner_product(row, row + k, col, 0.0));
    }
  }
  return result;
}

inline std::vector<double> reference_linear(const Array& x, const Array& weight, const Array& bias,
                                            Activation activation) {
  auto result = reference_product(x, weight);
  const auto terms = bias.values();
  for (std::size_t index = 0; index < result.size(); ++index) {
    result[index] = reference_activation(activation, result[index] + terms[index % terms.size()]);
  }
  return result;
}

inline std::vector<double> reference_gated(const Array& x, const Array& w_gate, const Array& w_up,
                                           Activation activation) {
  auto result = reference_product(x, w_gate);
  std::ranges::transform(
      result, reference_product(x, w_up), result.begin(),
      [&](double gate, double up) { return reference_activation(activation, gate) * up; });
  return result;
}

inline std::vector<double> plus(std::vector<double> values, const Array& other) {
  std::ranges::transform(values, other.values(), values.begin(), std::plus{});
  return values;
}

inline ::testing::AssertionResult holds(const Array& out, const std::vector<double>& expected) {
  const auto actual = out.values();
  for (std::size_t index = 0; index < actual.size(); ++index) {
    if (!(std::abs(actual[index] - expected[index]) <=
          tolerance(out.view().dtype, expected[index]))) {
      return ::testing::AssertionFailure() << name_of(out.view().dtype) << " element " << index
                                           << " of " << to_string(out.view().shape) << " is "
                                           << actual[index] << "; expected " << expected[index];
    }
  }
  return ::testing::AssertionSuccess();
}

inline bool is_untouched(const Array& out) {
  return std::ranges::all_of(out.values(), [](double value) { return std::isnan(value); });
}

class OnEveryTier : public ::testing::TestWithParam<Tier> {
 protected:
  // Ragged on every tier, and more than one tile down.
  static constexpr std::int64_t kM = 131;
  static constexpr std::int64_t kN = 75;
  static constexpr std::int64_t kK = 107;

  void SetUp() override {
    if (GetParam() != Tier::Cpu && !is_cuda_available()) GTEST_SKIP() << cuda_unavailable_reason();
    if (std::ranges::count(available_tiers(device()), GetParam()) == 0) {
      GTEST_SKIP() << "this GPU and build cannot run the tier";
    }
    scope_.emplace(GetParam());
  }

  static Device device() { return GetParam() == Tier::Cpu ? Device::cpu() : default_device(); }

  static Array poisoned(const Dims& shape, DType dtype) { return {shape, dtype, device()}; }

  Array random(const Dims& shape, DType dtype) {
    Array array = poisoned(shape, dtype);
    std::vector<double> values(array.view().numel());
    std::normal_distribution<double> normal(0, 0.3);
    std::ranges::generate(values, [&] { return normal(generator_); });
    array.assign(values);
    return array;
  }

 private:
  std::optional<TierScope> scope_;
  std::mt19937 generator_{0};
};

#define TW_RUN_ON_EVERY_TIER(Suite)                                                               \
  INSTANTIATE_TEST_SUITE_P(                                                                       \
      , Suite,                                                                                    \
      ::testing::Values(Tier::Cpu, Tier::Simt, Tier::Sm80, Tier::Sm90, Tier::Sm100, Tier::Sm120), \
      [](const auto& test) { return std::string(name_of(test.param)); })

}  // namespace tilewright::testing
