// eigh, the SVD and their functions from C and C++: results of any layout, over the input or apart.
#include "api/c_support.hpp"

namespace tilewright::testing {
namespace {

constexpr DType kDType = DType::Float64;
constexpr std::int64_t kSide = 37;

using Spectral = OnEveryTier;
using Values = std::vector<double>;

::testing::AssertionResult near(const Values& actual, const Values& expected, bool signs = true) {
  if (actual.size() != expected.size()) return ::testing::AssertionFailure() << "the sizes differ";
  for (std::size_t index = 0; index < actual.size(); ++index) {
    if (!(std::abs((signs ? actual[index] : std::abs(actual[index])) - expected[index]) <= 1e-9)) {
      return ::testing::AssertionFailure()
             << "element " << index << " is " << actual[index] << "; expected " << expected[index];
    }
  }
  return ::testing::AssertionSuccess();
}

// Lends memory that is full of NaN.
class PoisonedMemory final : public Allocator {
 public:
  void* allocate(std::size_t bytes, Device device, void* stream) override {
    void* const data = lent_.emplace_back(bytes, device, stream).data();
    const Dims shape{static_cast<std::int64_t>(bytes)};
    fill(TensorView::contiguous(data, DType::UInt8, shape, device), 255, stream);
    return data;
  }
  void deallocate(void*, std::size_t, Device, void*) noexcept override {}

 private:
  std::vector<Buffer> lent_;
};

TEST_P(Spectral, AResultMayHaveAnyLayoutOrBeTheInput) {
  const Array a = random({kSide, kSide}, kDType);
  const Array values = poisoned({kSide}, kDType);
  const Array other = poisoned({kSide, kSide}, kDType);
  PoisonedMemory memory;
  const StreamRef stream{nullptr, &memory};

  const auto check = [&](const char* name, const auto& op) {
    const Array expected = poisoned({kSide, kSide}, kDType);
    op(a.view(), expected.view());
    const auto gives_the_same = [&](const TensorView& input, const TensorView& out) {
      op(input, out);
      copy(out, other.view());
      return near(other.values(), expected.values());
    };
    const Array by_columns = poisoned({kSide, kSide}, kDType);
    EXPECT_TRUE(gives_the_same(a.view(), by_columns.view().transposed())) << name;

    const Array wide = poisoned({kSide, 2 * kSide}, kDType);
    TensorView with_gaps = wide.view();
    with_gaps.shape[1] = kSide;
    with_gaps.strides[1] = 2;
    EXPECT_TRUE(gives_the_same(a.view(), with_gaps)) << name << ", with gaps";
    EXPECT_EQ(std::ranges::count_if(wide.values(), [](double x) { return std::isnan(x); }),
              kSide * kSide);

    const Array both = poisoned({kSide, kSide}, kDType);
    copy(a.view(), both.view());
    EXPECT_TRUE(gives_the_same(both.view(), both.view().transposed())) << name << ", in place";
  };
  using View = const TensorView&;
  check("eigh", [&](View in, View out) { eigh(in, values.view(), out, Triangle::Upper, stream); });
  check("u", [&](View in, View out) { svd(in, out, values.view(), other.view(), {}, stream); });
  check("vh", [&](View in, View out) { svd(in, other.view(), values.view(), out, {}, stream); });
  check("polar's u", [&](View in, View out) { polar(in, out, other.view(), stream); });
  check("polar's h", [&](View in, View out) { polar(in, other.view(), out, stream); });
  check("spd_power", [&](View in, View out) { spd_power(in, -0.5, out, 1, stream); });
  check("pinv", [&](View in, View out) { pinv(in, out, {}, stream); });
  check("hermitian", [&](View in, View out) { pinv(in, out, {.hermitian = true}, stream); });
}

TEST_P(Spectral, RefusalsLeaveTheResultsUntouched) {
  const Array a = random({5, 3}, kDType);
  const Array u = poisoned({5, 3}, kDType);
  const Array s = poisoned({3}, kDType);
  const Array vh = poisoned({3, 3}, kDType);
  const Array rank = poisoned({}, kDType);
  EXPECT_TRUE(throws<ValueError>([&] { svd(a.view(), u.view(), s.view(), vh.view()); },
                                 {"svd", "u has", "(5, 3)", "(5, 5)"}));
  EXPECT_TRUE(throws<ValueError>([&] { eigh(a.view(), s.view(), vh.view()); }, {"eigh", "square"}));
  EXPECT_TRUE(
      throws<ValueError>([&] { polar(a.view(), vh.view(), vh.view()); }, {"polar", "u has"}));
  const TensorView square = vh.view();
  const TensorView row = TensorView::contiguous(square.data, kDType, {3}, square.device);
  EXPECT_TRUE(throws<ValueError>([&] { polar(square, square, square); }, {"h overlaps u"}));
  EXPECT_TRUE(throws<ValueError>([&] { svd(square, square, s.view(), square); }, {"overlaps u"}));
  EXPECT_TRUE(throws<ValueError>([&] { eigh(square, row, square); }, {"overlaps values"}));
  EXPECT_TRUE(throws<ValueError>([&] { qr(square, square, square); }, {"r overlaps q"}));
  EXPECT_TRUE(throws<ValueError>([&] { geqrf(square, square, row); }, {"tau overlaps h"}));
  EXPECT_TRUE(throws<ValueError>([&] { pinv(a.view(), u.view()); }, {"pinv", "(3, 5)"}));
  EXPECT_TRUE(throws<TypeError>([&] { matrix_rank(a.view(), rank.view()); }, {"float64", "int64"}));
  EXPECT_TRUE(is_untouched(u) && is_untouched(s) && is_untouched(vh) && is_untouched(rank));
}

TEST_P(Spectral, TheCFormsTakeTheirOptions) {
  const Array a = poisoned({2, 2}, kDType);
  const Array values = poisoned({2}, kDType);
  const Array first = poisoned({2, 2}, kDType);
  const Array second = poisoned({2, 2}, kDType);
  const CTensor in(a), vector(values), out(first), other(second);
  a.assign({5, 0, 4, 5});
  const double root = std::sqrt(0.5);

  ASSERT_TRUE(succeeds(tw_eigh(in, vector, out, TW_TRIANGLE_LOWER, nullptr)));
  EXPECT_TRUE(near(values.values(), {1, 9}));
  EXPECT_TRUE(near(first.values(), {root, root, root, root}, false));
  ASSERT_TRUE(succeeds(tw_eigvalsh(in, vector, TW_TRIANGLE_UPPER, nullptr)));
  EXPECT_TRUE(near(values.values(), {5, 5}));
  ASSERT_TRUE(succeeds(tw_spd_power(in, 0.5, out, 0, nullptr)));
  EXPECT_TRUE(near(first.values(), {2, 1, 1, 2}));

  a.assign({0, -2, 4, 0});
  ASSERT_TRUE(succeeds(tw_svd(in, out, vector, other, TW_SVD_REDUCED, nullptr)));
  EXPECT_TRUE(near(first.values(), {0, 1, 1, 0}, false));
  EXPECT_TRUE(near(second.values(), {1, 0, 0, 1}, false));
  values.assign({0, 0});
  ASSERT_TRUE(succeeds(tw_svdvals(in, vector, nullptr)));
  EXPECT_TRUE(near(values.values(), {4, 2}));
  ASSERT_TRUE(succeeds(tw_polar(in, out, other, nullptr)));
  EXPECT_TRUE(near(first.values(), {0, -1, 1, 0}));
  EXPECT_TRUE(near(second.values(), {4, 0, 0, 2}));

  ASSERT_TRUE(succeeds(tw_pinv(in, out, nullptr, nullptr)));
  EXPECT_TRUE(near(first.values(), {0, 0.25, -0.5, 0}));
  tw_rank_options options = TW_RANK_OPTIONS_INIT;
  options.atol = 3;
  ASSERT_TRUE(succeeds(tw_pinv(in, out, &options, nullptr)));
  EXPECT_TRUE(near(first.values(), {0, 0.25, 0, 0}));

  const Buffer memory(sizeof(std::int64_t), device());
  const TensorView rank = TensorView::contiguous(memory.data(), DType::Int64, {}, device());
  for (const int hermitian : {0, 1}) {
    options.hermitian = hermitian;
    ASSERT_TRUE(succeeds(tw_matrix_rank(in, CTensor(rank), &options, nullptr)));
    std::int64_t found = 0;
    transfer(rank, TensorView::contiguous(&found, DType::Int64, {}));
    EXPECT_EQ(found, 1 + hermitian);
  }

  options.rtol = -2;
  EXPECT_TRUE(fails(tw_pinv(in, out, &options, nullptr), TW_ERROR_VALUE, {"rtol is -2"}));
  EXPECT_TRUE(fails(tw_eigvalsh(in, vector, 2, nullptr), TW_ERROR_VALUE, {"triangle is 2"}));
  EXPECT_TRUE(fails(tw_svd(in, out, vector, other, 2, nullptr), TW_ERROR_VALUE, {"mode is 2"}));
}

TEST_P(Spectral, OpsOnSideStreamsGiveWhatTheyDoInARow) {
  std::vector<Array> inputs, results;
  for (const std::int64_t side : {40, 3, 35, 9, 50, 33}) {
    inputs.push_back(random({side, side}, kDType));
    results.push_back(poisoned({side, side}, kDType));
  }
  PoisonedMemory memory;
  {
    SideStreams sides(device());
    for (std::size_t index = 0; index < inputs.size(); ++index) {
      spd_power(inputs[index].view(), 2, results[index].view(), 0, sides.fork({nullptr, &memory}));
    }
  }
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    spd_power(inputs[index].view(), 2, inputs[index].view());
    EXPECT_EQ(results[index].values(), inputs[index].values()) << index;
  }
}

TW_RUN_ON_EVERY_TIER(Spectral);

}  // namespace
}  // namespace tilewright::testing
